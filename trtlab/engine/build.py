"""Building a serialized engine."""

import time
from dataclasses import dataclass
from typing import Any

from trtlab.edition import TensorRT
from trtlab.engine import kernels
from trtlab.errors import TrtlabError
from trtlab.ops.case import Program
from trtlab.ops.params import Config


class BuildFailed(TrtlabError):
    """The builder refused a network."""


@dataclass(frozen=True)
class Built:
    plan: bytes
    size: int
    seconds: float
    kernels: list[kernels.Kernel] | None
    reused: bool = False


def build(tensorrt: TensorRT, network: Any, program: Program, settings: Config) -> Built:
    """Raises BuildFailed."""
    trt, builder = tensorrt.trt, tensorrt.builder
    config = builder.create_builder_config()
    if settings["precision"] != "tf32":
        config.clear_flag(trt.BuilderFlag.TF32)
    # No REQUIRE_USER_ALLOCATION: with it, TensorRT-RTX 1.6 segfaults on dynamic shapes, and graphs work without it.
    if settings["arch"] and tensorrt.edition == "rtx":
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, settings["arch"].upper()), 0)
    _apply(trt, config, settings["builder"] or {})
    _add_profile(builder, config, network, program)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    kernels.tag_layers(trt, network)
    tensorrt.kernel_log = None
    started = time.perf_counter()
    plan = builder.build_serialized_network(network, config)
    seconds = time.perf_counter() - started
    if plan is None:
        raise BuildFailed(tensorrt.take_errors())
    return Built(bytes(plan), plan.nbytes, seconds, kernels.from_log(tensorrt.kernel_log))


def _apply(trt: Any, config: Any, wanted: Config) -> None:
    if "optimization_level" in wanted:
        config.builder_optimization_level = wanted["optimization_level"]
    if "workspace" in wanted:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, wanted["workspace"])
    for flag in wanted.get("flags", ()):
        config.set_flag(getattr(trt.BuilderFlag, flag))


def _add_profile(builder: Any, config: Any, network: Any, program: Program) -> None:
    profile, needed = builder.create_optimization_profile(), False
    for tensor in (network.get_input(index) for index in range(network.num_inputs)):
        if tensor.name not in program.main_feed:
            continue
        value = program.main_feed[tensor.name]
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *[[int(each) for each in value.flat]] * 3)
            needed = True
        if -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *program.profile.get(tensor.name, [value.shape] * 3))
            needed = True
    if needed:
        config.add_optimization_profile(profile)
