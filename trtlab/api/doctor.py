"""What this machine can do, and how to get further."""

from collections.abc import Iterator

from trtlab.core.environment import EDITIONS, Environment
from trtlab.core.errors import UnavailableError
from trtlab.execution.workers import machine
from trtlab.version import __version__


def diagnose() -> Iterator[str]:
    yield f"trtlab {__version__}"
    for edition in EDITIONS:
        try:
            found = machine.environment(edition)
        except UnavailableError as reason:
            yield f"edition {edition}: {reason}"
        else:
            yield f"edition {edition}: {found.title}, up to depth {found.deepest}; builds for {', '.join(found.archs)}"
    try:
        yield from _in_use(machine.environment())
    except UnavailableError:
        yield f"depth: none. Saved runs open here; to scan, install {EDITIONS['rtx']} or pass a Dask scheduler."


def _in_use(found: Environment) -> Iterator[str]:
    yield f"in use: {found.title}"
    if found.gpu:
        yield f"driver: CUDA {found.cuda}, through {found.driver}"
        yield f"GPU: {found.gpu} ({found.gpu_arch}), {found.gpu_count} visible"
    else:
        yield f"driver and GPU: {found.obstacle}"
    if found.deepest == "run":
        yield f"depth: run. Engines are run and timed. {found.caveat}".strip()
        return
    yield "depth: build. Engines are built, and values come from their layers in NumPy. There is no latency."
    if found.gpu:
        other = "" if "R580" in found.obstacle else " Classic TensorRT supports more GPUs."
        yield f"to get further: {found.obstacle}{other}"
    else:
        yield "to get further: use a machine with an NVIDIA GPU and driver, directly or as a Dask worker."
