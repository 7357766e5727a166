"""What a built engine made of each node: the type that it ran in, and the Q/DQ pairs that gained nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtlab.core.facts import Fact, fact
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import Node, NodeGraph, Role
from trtlab.core.quantization import Pair

QUANTIZED_TYPES = frozenset({"int8", "fp8", "int4", "fp4"})


@dataclass(frozen=True)
class FusedNodes:
    """One kernel of an engine."""

    nodes: frozenset[str]
    dtype: str  # that it computes on
    reads_quantized: bool
    is_generated: bool  # it only joins elementwise steps, such as those that finish a product


def ran_as(kernels: Sequence[FusedNodes]) -> dict[str, str]:
    """By node. One that lies in several kernels goes by the one that does the main work."""
    types: dict[str, str] = {}
    for kernel in sorted(kernels, key=lambda kernel: kernel.is_generated):
        for node in kernel.nodes:
            types.setdefault(node, kernel.dtype)
    return types


def unfused_pairs(
    graph: NodeGraph, pairs: list[Pair], kernels: list[FusedNodes], products: set[str], cuts: set[str]
) -> Iterator[Finding]:
    """`products` are the convolutions and matrix products, and `cuts` the nodes that were not built."""
    types = ran_as(kernels)
    rounded = graph.downstream([name for pair in pairs for name in pair.outputs], _passes_on)
    for pair in pairs:
        reached = graph.downstream(pair.outputs, _passes_on)
        readers = [node for node in graph.nodes if reached.intersection(node.inputs) and not _passes_on(node)]
        readers = [node for node in readers if node.role is not Role.MEASURES]
        is_packed = pair.is_weight and "4" in pair.dtype.name  # a kernel reads such weights as they are stored
        if is_packed or cuts & {pair.name, *pair.dequantizers, *(node.name for node in readers)}:
            continue
        if any(types.get(node.name) in QUANTIZED_TYPES for node in readers):
            continue
        # A residual is read quantised by the kernel that finishes a product.
        finishing = (kernel for kernel in kernels if kernel.reads_quantized and kernel.nodes & products)
        is_residual = any(kernel.nodes & {*pair.dequantizers} and pair.name not in kernel.nodes for kernel in finishing)
        if pair.is_weight or not is_residual or any(node.name in products for node in readers):
            why, remedy = _why(readers, rounded, products, types)
            yield Finding(FindingKind.UNFUSED, pair.name, (fact("unfused"), why), remedies=(remedy,))


def _passes_on(node: Node) -> bool:
    return node.role is Role.MOVES and node.op not in ("Concat", "Gather")


def _why(readers: list[Node], rounded: set[str], products: set[str], types: dict[str, str]) -> tuple[Fact, Fact]:
    for node in (node for node in readers if node.name in products):
        if not rounded.issuperset(node.inputs[:2]):
            return fact("operand_in_float", node=node.name), fact("quantise_both")
        return fact("float_kernel", node=node.name, dtype=types.get(node.name, "float")), fact("no_kernel_fits")
    for node in (node for node in readers if node.op == "Cast"):
        return fact("cast_after_pair", node=node.name), fact("scales_in_16_bits")
    if readers:
        return fact("no_quantised_kernel", op=readers[0].op, node=readers[0].name), fact("for_unfused")
    return fact("pair_at_output"), fact("for_unfused")
