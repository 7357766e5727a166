"""Settling a call's options against what this machine can do."""

import importlib.util
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from trtlab.core.environment import DEPTHS, EDITIONS, Environment
from trtlab.core.errors import UnavailableError, unknown
from trtlab.core.options import Options
from trtlab.execution.workers.pool import Pool, pool_for
from trtlab.execution.workers.process import WorkerServices
from trtlab.execution.workers.watching import Watch
from trtlab.trt.edition import HOW_TO_INSTALL, installed

# The settings that not every machine can meet.
DEMANDS = ("arch", "builder")


@cache
def default_driver() -> str:
    has = importlib.util.find_spec
    return "pycuda" if has("pycuda") and not (has("cuda") and has("cuda.bindings")) else "cuda-bindings"


@cache
def default_edition(driver: str) -> str:
    if installed("tensorrt"):
        with suppress(UnavailableError):
            return environment("tensorrt", driver).edition
    return "rtx" if installed("rtx") or not installed("tensorrt") else "tensorrt"


def environment(
    edition: str | None = None, driver: str | None = None, workers: int = 1, framework: str = ""
) -> Environment:
    """Asks a worker, starting `workers` of them meanwhile. Raises UnavailableError."""
    driver = driver or default_driver()
    edition = edition or default_edition(driver)
    if not installed(edition):
        raise UnavailableError(f"{EDITIONS[edition]} is not installed: {HOW_TO_INSTALL[edition]}")
    pool = pool_for(edition, driver, framework=framework)
    pool.warm(workers)
    return pool.use(lambda worker: worker.environment)


def pool_of(options: Options, framework: str = "") -> Pool:
    driver = options.driver or default_driver()
    return pool_for(options.edition or default_edition(driver), driver, options.libraries, framework)


def call_worker(
    function: Callable[[WorkerServices, Any], Any], argument: Any, options: Options, watch: Watch, framework: str = ""
) -> Any:
    """Calls a function in a worker. Raises WorkerLost, Stopped, CancelledError, or what the function does."""
    return pool_of(options, framework).use(lambda worker: worker.call(function, argument, options.timeout, watch))


def settle(options: Options, found: Environment, demands: Mapping[str, Iterable[Any]]) -> Options:
    """Options with edition, driver and depth filled in. `demands` has the values that `arch` and `builder` take.

    Raises UnavailableError for what can't be had.
    """
    if options.libraries and found.edition == "rtx":
        raise UnavailableError("plugins need classic TensorRT; TensorRT-RTX has no plugin layers")
    for flag in (flag for builder in filter(None, demands["builder"]) for flag in builder.get("flags", ())):
        if flag not in found.builder_flags:
            raise unknown(f"builder flag of {found.title}", flag, found.builder_flags)
    if options.depth and DEPTHS.index(options.depth) > DEPTHS.index(found.deepest):
        raise UnavailableError(f"depth {options.depth!r} needs a GPU that runs engines, but {found.obstacle}")
    for arch in filter(None, demands["arch"]):
        if arch not in found.archs:
            raise UnavailableError(f"{found.title} builds here for {', '.join(found.archs)}, not for {arch}")
        if options.depth == "run" and arch != found.gpu_arch:
            raise UnavailableError(f"depth 'run' for {arch} needs such a GPU; this one is {found.gpu_arch}")
    return replace(options, edition=found.edition, driver=found.driver, depth=options.depth or found.deepest)
