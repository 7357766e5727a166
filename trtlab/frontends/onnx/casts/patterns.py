"""The nodes that must share a type for TensorRT to fuse them into a quantised kernel."""

from collections.abc import Collection

from trtlab.core.graph import NodeGraph
from trtlab.frontends.onnx.custom.nvidia_quantizing import DEQUANTIZERS, QUANTIZERS
from trtlab.frontends.onnx.pairs.finding import COMMUTING, PRODUCTS, dequantizers_of


class Patterns:
    """Each is a product with the pairs of its operands. A Cast anywhere within one would cost its kernel."""

    def __init__(self, graph: NodeGraph) -> None:
        self._of: dict[str, frozenset[str]] = {}  # by node
        for node in graph.nodes:
            if node.op in QUANTIZERS:
                members = dequantizers_of(node.outputs[0], graph)
                self._join([node.name, *(name for name in members if graph.named[name].op != "Cast")])
            elif node.op in DEQUANTIZERS:
                reached = graph.downstream(node.outputs, lambda later: later.op in COMMUTING)
                products = [own for own in graph.nodes if own.op in PRODUCTS and reached & set(own.inputs[:2])]
                operands = [name for own in products for name in own.inputs[:2]]
                between = reached & graph.upstream(operands, lambda earlier: earlier.op in COMMUTING)
                self._join([node.name, *(own.name for own in (*products, *graph.giving(between)))])

    def _join(self, names: list[str]) -> None:
        joined = frozenset(names).union(*(self._of.get(name, ()) for name in names))
        self._of |= dict.fromkeys(joined, joined)

    def __contains__(self, name: str) -> bool:
        return name in self._of

    def whole(self, names: Collection[str]) -> list[str]:
        """These nodes, without those of a pattern that they hold only a part of."""
        given = set(names)
        return [name for name in names if self._of.get(name, frozenset()) <= given]
