"""One engine for the networks of many cases, which share no tensor. It tells only that all of them build."""

import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtlab.core.case import Settings
from trtlab.core.network import Conversion, Joinable, Network
from trtlab.core.program import Program
from trtlab.trt.build import InputRange, configure, input_ranges
from trtlab.trt.edition import TensorRT
from trtlab.trt.network.products import has_products
from trtlab.trt.shared_builds import is_fully_read

_MAX_WEIGHT_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class Member:
    kind: Hashable  # equal for those that can share an engine
    joinable: Joinable
    network: Network
    ranges: dict[str, InputRange]
    settings: Settings


def settings_that_matter(network: Network, settings: Settings) -> Settings:
    """TF32 bears only on inner products. With none, two plans differ in nothing but their record of the flag."""
    is_idle = settings.precision == "tf32" and is_fully_read(network) and not has_products(network)
    return replace(settings, precision="fp32") if is_idle else settings


def member_of(conversion: Conversion, program: Program, settings: Settings) -> Member | None:
    """None where a shared engine would not prove that the case builds alone."""
    network, joinable = conversion.network, conversion.joinable
    # A limit on the workspace, for one, is not the same limit for many.
    if joinable is None or settings.builder or conversion.warnings:
        return None
    ranges = input_ranges(conversion.definition, program)
    kind = (joinable.join, joinable.kind, settings.precision == "tf32", settings.arch, bool(ranges))
    return Member(kind, joinable, network, ranges, settings)


def is_costly(network: Network) -> bool:
    """A cubic resize can take the builder seconds alone, and twice as long in company."""
    is_cubic = any(layer.type == "RESIZE" and layer.params["resize_mode"] == "CUBIC" for layer in network.layers)
    return is_cubic or _weight_bytes(network) > _MAX_WEIGHT_BYTES


def _weight_bytes(network: Network) -> int:
    values = (value for layer in network.layers for value in layer.params.values())
    return sum(value.nbytes for value in values if isinstance(value, np.ndarray))


def builds_together(tensorrt: TensorRT, members: Sequence[Member]) -> bool:
    """False blames no member: each is then judged by a smaller group, and in the end alone."""
    by_prefix = {f"case{number}/": member for number, member in enumerate(members)}
    ranges = {prefix + name: own for prefix, member in by_prefix.items() for name, own in member.ranges.items()}
    parts = {prefix: (member.joinable.source, member.network) for prefix, member in by_prefix.items()}
    try:
        definition = members[0].joinable.join(tensorrt, parts)
        if definition is None or _counts(members) != (
            definition.num_inputs,
            definition.num_layers,
            definition.num_outputs,
        ):
            return False
        config = configure(tensorrt, tensorrt.builder, members[0].settings, ranges)
        config.profiling_verbosity = tensorrt.trt.ProfilingVerbosity.NONE  # nobody reads its kernels
        return tensorrt.builder.build_serialized_network(definition, config) is not None
    except (Exception, SystemExit):  # a user's converter may raise anything; alone, it is reported
        return False
    finally:
        tensorrt.take_errors()


def _counts(members: Sequence[Member]) -> tuple[int, ...]:
    networks = [member.network for member in members]
    counts = [(len(network.inputs), len(network.layers), len(network.outputs)) for network in networks]
    return tuple(map(sum, zip(*counts, strict=True)))


def fixed_seconds(tensorrt: TensorRT) -> float:
    """What the builder takes for one trivial layer."""
    trt, builder, times = tensorrt.trt, tensorrt.builder, []
    for _ in range(2):  # a process's first build is slower
        definition = tensorrt.new_network()
        layer = definition.add_activation(definition.add_input("x", trt.float32, (1,)), trt.ActivationType.RELU)
        definition.mark_output(layer.get_output(0))
        began = time.perf_counter()
        builder.build_serialized_network(definition, builder.create_builder_config())
        times.append(time.perf_counter() - began)
    return min(times)
