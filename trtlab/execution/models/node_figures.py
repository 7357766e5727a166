"""What a model's engine and its Q/DQ pairs show of each node."""

from collections.abc import Collection
from dataclasses import replace

from trtlab.core.facts import Fact, fact
from trtlab.core.findings import Finding, ModelFigures, NodeFigures
from trtlab.core.graph import Node, NodeGraph
from trtlab.core.model import ModelParts, Seen
from trtlab.core.network import Network
from trtlab.core.outcome import Kernel
from trtlab.core.quantization import Pair
from trtlab.judge.models.fusion import QUANTIZED_TYPES, FusedNodes, ran_as, unfused_pairs
from trtlab.judge.models.quantization import QuantizationVerdict
from trtlab.judge.models.tracing import Trace
from trtlab.trt.kernels import PRODUCTS, launches

_FLOATS = ("fp32", "fp16", "bf16")


class BuiltNodes:
    """The kernels of a model's engine in terms of its nodes. There are none where nothing was built."""

    def __init__(self, graph: NodeGraph, network: Network | None, kernels: list[Kernel] | None) -> None:
        self._graph, layers = graph, network.layers if network else []
        owners = [graph.owners[layer.origin].name if layer.origin in graph.owners else None for layer in layers]
        self._products = {
            owner for owner, layer in zip(owners, layers, strict=True) if owner and layer.type in PRODUCTS
        }
        self._kernels = [
            FusedNodes(
                frozenset(filter(None, (owners[place] for place in kernel["places"] if place < len(owners)))),
                _type_of(kernel),
                reads_quantized=not QUANTIZED_TYPES.isdisjoint(kernel["inputs"]),
                is_generated=kernel["type"] == "kgen",
            )
            for kernel in launches(kernels or [])
            if kernel["inputs"] or kernel["outputs"]
        ]
        self._types = ran_as(self._kernels)

    def warnings(self, pairs: list[Pair], cuts: set[str]) -> list[Finding]:
        return list(unfused_pairs(self._graph, pairs, self._kernels, self._products, cuts)) if self._kernels else []

    @property
    def notes(self) -> list[Fact]:
        """For a quantised model."""
        types = [self._types[node] for node in self._products if node in self._types]
        quantized = [dtype for dtype in types if dtype in QUANTIZED_TYPES]
        names = " or ".join(sorted(set(quantized))) or "a quantised type"
        return [fact("ran_quantized", count=len(quantized), total=len(types), dtype=names)] if types else []

    def figures(self, figures: ModelFigures, quantized: QuantizationVerdict) -> ModelFigures:
        """With a row for each node. An output shows the worse of its errors, from the file and from the float model."""
        varying = self._graph.varying
        nodes = tuple(
            NodeFigures(
                node.name,
                node.op,
                node.module,
                self._types.get(node.name),
                varying.isdisjoint(node.outputs),
                quantized.fits[node.name].clipped if node.name in quantized.fits else None,
                quantized.costs.get(node.name),
            )
            for node in _by_depth(self._graph, varying)
        )
        outputs = {output.name: output for output in figures.outputs}
        for output in quantized.outputs:
            outputs[output.name] = max(output, outputs.get(output.name, output), key=lambda own: own.ratio)
        return replace(figures, nodes=nodes, outputs=tuple(outputs.values()))


def with_the_graph(
    figures: ModelFigures,
    graph: NodeGraph,
    parts: ModelParts,
    traces: list[Trace],
    cuts: set[str],
    unbuilt: Collection[str] | None,
) -> ModelFigures:
    """Adds each node's edges, and how far it was checked. `unbuilt` is None where nothing was built."""
    followed = {name for trace in traces for name in (*trace.tensors, *trace.outputs, *trace.misshapen)}
    compared = graph.upstream(followed, lambda node: node.name not in cuts)
    labels = {name: _label(seen) for name, seen in parts.survey.tensors.items() if name in graph.varying}

    def completed(row: NodeFigures) -> NodeFigures:
        node = graph.named[row.node]
        edges = [
            (graph.producers[name].name if name in graph.producers else name, labels.get(name, ""))
            for name in node.sources
            if name in graph.varying
        ]
        return replace(
            row,
            is_compared=node.name not in cuts and not compared.isdisjoint(node.outputs),
            is_built=unbuilt is not None and node.name not in unbuilt,
            gives=labels.get(node.outputs[0]) if node.outputs else None,
            reads=edges,
        )

    return replace(figures, nodes=tuple(map(completed, figures.nodes)))


def _label(seen: Seen) -> str:
    """A size that varies between the points is given as its range."""
    if seen.dims is None:
        return seen.dtype.name
    by_axis = zip(*seen.shapes.values(), strict=True)
    sizes = (f"{min(own)}..{max(own)}" if len(set(own)) > 1 else str(own[0]) for own in by_axis)
    return f"{seen.dtype.name}[{', '.join(sizes)}]"


def share_notes(figures: ModelFigures) -> list[Fact]:
    """How much of a model was compared, where a node has been left out of it."""
    nodes = [node for node in figures.nodes if not node.is_weight]
    count = sum(bool(node.is_compared) for node in nodes)
    if not nodes:
        return []
    share = count / len(nodes)
    # Rounding must not make all of nearly all.
    return [fact("share_compared", count=count, total=len(nodes), share=share if share == 1 else min(share, 0.99))]


def _by_depth(graph: NodeGraph, varying: set[str]) -> list[Node]:
    """Quantisers write the pairs of all weights first, so those are moved to where they are read."""
    depths = dict(graph.depths)
    for node in reversed(graph.nodes):
        readers = [reader for name in node.outputs for reader in graph.readers.get(name, ())]
        if readers and varying.isdisjoint(node.outputs):
            depths[node] = min(depths[reader] for reader in readers)
    return sorted(graph.nodes, key=depths.__getitem__)


def _type_of(kernel: Kernel) -> str:
    """A generated kernel turns what is quantised into floats, so it goes by the floats that it reads or gives."""
    if kernel["type"] != "kgen" and kernel["inputs"]:
        return kernel["inputs"][0]
    types = [*kernel["inputs"], *kernel["outputs"]]
    if kernel["inputs"] and QUANTIZED_TYPES.issuperset(kernel["inputs"]) and PRODUCTS.intersection(kernel["layers"]):
        return types[0]
    return next((dtype for dtype in types if dtype in _FLOATS), types[0])
