"""Building a serialized engine."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.core.case import Settings
from trtlab.core.errors import BuildFailed
from trtlab.core.files import drafting
from trtlab.core.network import Conversion
from trtlab.core.outcome import Kernel
from trtlab.core.program import Program
from trtlab.core.values import Config
from trtlab.trt import kernels
from trtlab.trt.edition import TensorRT


@dataclass(frozen=True)
class Engine:
    plan: bytes  # the serialized engine
    size: int
    seconds: float
    kernels: list[Kernel] | None
    reused: bool = False


def build(
    tensorrt: TensorRT, conversion: Conversion, program: Program, settings: Settings, timings: Path | None = None
) -> Engine:
    """`timings` is a file for classic TensorRT's timing cache. Raises BuildFailed."""
    trt, builder, definition = tensorrt.trt, conversion.builder, conversion.definition
    config = builder.create_builder_config()
    if settings.precision != "tf32":
        config.clear_flag(trt.BuilderFlag.TF32)
    # No REQUIRE_USER_ALLOCATION: with it, TensorRT-RTX 1.6 segfaults on dynamic shapes, and graphs work without it.
    if settings.arch and tensorrt.edition == "rtx":
        target(trt, config, settings.arch)
    _apply(trt, config, settings.builder)
    if settings.builder.get("decomposable"):
        _let_attention_decompose(trt, definition)
    _add_profile(builder, config, definition, program)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    kernels.tag_layers(trt, definition)
    if timings:
        cache = config.create_timing_cache(timings.read_bytes() if timings.exists() else b"")
        config.set_timing_cache(cache, False)
    tensorrt.kernel_log = None
    started = time.perf_counter()
    plan = builder.build_serialized_network(definition, config)
    seconds = time.perf_counter() - started
    if plan is None:
        raise BuildFailed(tensorrt.take_refusal())
    if timings:
        with suppress(OSError), drafting(timings) as draft:  # a full disk only costs the reuse
            draft.write_bytes(config.get_timing_cache().serialize())
    return Engine(bytes(plan), plan.nbytes, seconds, kernels.from_log(tensorrt.kernel_log))


def target(trt: Any, config: Any, arch: str) -> None:
    """For TensorRT-RTX."""
    config.num_compute_capabilities = 1
    config.set_compute_capability(getattr(trt.ComputeCapability, arch.upper()), 0)


def _let_attention_decompose(trt: Any, definition: Any) -> None:
    for layer in map(definition.get_layer, range(definition.num_layers)):
        if trt.ILayer.type.__get__(layer).name == "ATTENTION_OUTPUT":
            layer.__class__ = trt.IAttentionOutputLayer
            layer.attention.decomposable = True


def _apply(trt: Any, config: Any, wanted: Config) -> None:
    if "optimization_level" in wanted:
        config.builder_optimization_level = wanted["optimization_level"]
    if "workspace" in wanted:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, wanted["workspace"])
    for flag in wanted.get("flags", ()):
        config.set_flag(getattr(trt.BuilderFlag, flag))


def _add_profile(builder: Any, config: Any, definition: Any, program: Program) -> None:
    profile, needed = builder.create_optimization_profile(), False
    for tensor in (definition.get_input(index) for index in range(definition.num_inputs)):
        if tensor.name not in program.main_feed:
            continue
        value = program.main_feed[tensor.name]
        if tensor.is_shape_tensor:
            fed = np.array([feed[tensor.name].ravel() for feed in program.feeds.values()]).astype(np.int64)
            profile.set_shape_input(tensor.name, fed.min(0).tolist(), fed[0].tolist(), fed.max(0).tolist())
            needed = True
        if -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *program.profile.get(tensor.name, [value.shape] * 3))
            needed = True
    if needed:
        config.add_optimization_profile(profile)
