"""Building a serialized engine."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.core.case import Settings
from trtlab.core.endings import BeyondTheBindings, BuildFailed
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
    parts: tuple["Engine", ...] = ()  # in place of a plan, for a network that joins several


@dataclass(frozen=True)
class InputRange:
    """Each has the least, the optimal and the greatest."""

    shapes: Sequence[Sequence[int]] | None
    values: Sequence[Sequence[int]] | None  # of an input that is itself a shape


def build(
    tensorrt: TensorRT,
    conversion: Conversion,
    program: Program,
    settings: Settings,
    timings: Path | None = None,
    keeps_plan: bool = True,
) -> Engine:
    """`timings` is a file for classic TensorRT's timing cache. A plan can be large. Raises BuildFailed."""
    trt, builder, definition = tensorrt.trt, conversion.builder, conversion.definition
    if definition is None:
        engines = [
            build(tensorrt, part.conversion, program, settings, timings, keeps_plan) for part in conversion.parts
        ]
        return _together(engines, [part.layers.start for part in conversion.parts])
    own = conversion.configure and conversion.configure()
    ranges = {} if own and own.num_optimization_profiles else input_ranges(definition, program)
    config = configure(tensorrt, builder, settings, ranges, own)
    if settings.builder.get("decomposable"):
        _let_attention_decompose(trt, definition)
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
    return Engine(bytes(plan) if keeps_plan else b"", plan.nbytes, seconds, kernels.from_log(tensorrt.kernel_log))


def _together(engines: list[Engine], first_layers: list[int]) -> Engine:
    listed = [
        kernel | {"places": [first + place for place in kernel["places"]]}
        for engine, first in zip(engines, first_layers, strict=True)
        for kernel in engine.kernels or ()
    ]
    size, seconds = sum(engine.size for engine in engines), sum(engine.seconds for engine in engines)
    return Engine(b"", size, seconds, listed or None, parts=tuple(engines))


def configure(
    tensorrt: TensorRT, builder: Any, settings: Settings, ranges: dict[str, InputRange], start: Any = None
) -> Any:
    trt, config = tensorrt.trt, start or builder.create_builder_config()
    if settings.precision != "tf32":
        config.clear_flag(trt.BuilderFlag.TF32)
    # No REQUIRE_USER_ALLOCATION: with it, TensorRT-RTX 1.6 segfaults on dynamic shapes, and graphs work without it.
    if settings.arch and tensorrt.edition == "rtx":
        target(trt, config, settings.arch)
    _apply(trt, config, settings.builder)
    if ranges:
        config.add_optimization_profile(_profile(builder, ranges))
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    return config


def target(trt: Any, config: Any, arch: str) -> None:
    """Sets the GPU architecture that TensorRT-RTX builds for."""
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


def input_ranges(definition: Any, program: Program) -> dict[str, InputRange]:
    """The ranges of the inputs that need a profile, by name."""
    ranges = {}
    for tensor in map(definition.get_input, range(definition.num_inputs)):
        if tensor.name not in program.main_feed:
            continue
        values = shapes = None
        if tensor.is_shape_tensor:
            fed = np.array([feed[tensor.name].ravel() for feed in program.feeds.values()]).astype(np.int64)
            values = [fed.min(0).tolist(), fed[0].tolist(), fed.max(0).tolist()]
        if -1 in tuple(tensor.shape):
            shapes = program.profile.get(tensor.name, [program.main_feed[tensor.name].shape] * 3)
        if values or shapes:
            ranges[tensor.name] = InputRange(shapes, values)
    return ranges


def _profile(builder: Any, ranges: dict[str, InputRange]) -> Any:
    profile = builder.create_optimization_profile()
    for name, own in ranges.items():
        if own.values and own.values[0]:  # no profile takes an empty one, and the builder says so
            try:
                profile.set_shape_input(name, *own.values)
            except TypeError:
                raise BeyondTheBindings(
                    f"these bindings take only int32 values for a shape, and {name} has others"
                ) from None
        if own.shapes:
            profile.set_shape(name, *own.shapes)
    return profile
