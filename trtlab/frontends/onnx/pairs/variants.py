"""Running a model with any choice of its Q/DQ pairs, behind the contract of `core.quantization.Quantization`."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np
import onnx

from trtlab.core.dtypes import Array, is_float
from trtlab.core.model import Point
from trtlab.core.quantization import Fit
from trtlab.frontends.onnx.custom.nvidia_quantizing import limits_of
from trtlab.frontends.onnx.graph import sources_of
from trtlab.frontends.onnx.models.flow import node_graph
from trtlab.frontends.onnx.models.node_runner import NodeRunner
from trtlab.frontends.onnx.models.points import wide_feed
from trtlab.frontends.onnx.models.stepping import Stepper
from trtlab.frontends.onnx.pairs.finding import PairNodes, find_pairs
from trtlab.frontends.onnx.pairs.removing import nodes_without
from trtlab.frontends.protocol import Tell
from trtlab.judge.drift import drift_of

_LEAST_LIKENESS = 0.5  # the cosine between a stored weight and the float one that it is taken to come from
_FLOAT_MARGIN = 1.03  # a float type rounds what lies this near to its highest value


class Variants:
    """`original` is the float model, from which the values of weights that are stored quantised may be taken."""

    def __init__(self, model: onnx.ModelProto, original: onnx.ModelProto | None, tell: Tell) -> None:
        self.model, self._tell, self._runner = model, tell, NodeRunner(model, is_widened=True)
        self.graph = node_graph(model.graph)
        self.nodes = {pair.name: pair for pair in find_pairs(model, original)}
        weights = [pair for pair in self.nodes.values() if pair.is_weight]
        outputs = [name for pair in weights for name in pair.outputs]
        quantised_here = [pair for pair in weights if pair.quantize]
        # By the names of what the pairs of weights give.
        self.rounded = self._constants(outputs, model.graph.node)
        self.exact = self._constants(outputs, nodes_without(model, quantised_here, feeds_weights=False))
        stored = [pair for pair in weights if pair.quantize is None and pair.outputs[0] in self.rounded]
        found = self._weights_in(original, stored) if original and stored else {}
        self.exact |= found
        self.pairs = [pair.plain for pair in self.nodes.values() if not pair.is_bias]
        self.measurable = [
            pair.name
            for pair in self.pairs
            if not pair.is_weight or (pair.outputs[0] in (found if pair.is_stored else self.rounded))
        ]

    def _constants(self, names: list[str], nodes: Sequence[onnx.NodeProto]) -> dict[str, Array]:
        stepper = Stepper(self.model.graph, self._runner, {}, {}, nodes=nodes).keep(names)
        return {name: value for name in names if isinstance(value := stepper.value(name), np.ndarray)}

    def _without(self, pairs: list[PairNodes]) -> list[onnx.NodeProto]:
        return nodes_without(self.model, pairs)

    def _weights_in(self, original: onnx.ModelProto, stored: list[PairNodes]) -> dict[str, Array]:
        """A weight is found by the node that reads it, or by the name that ONNX Runtime has derived from its own."""
        theirs = node_graph(original.graph)
        wanted = {}
        for pair in stored:
            (name,) = pair.outputs
            twins = [(reader, theirs.named.get(reader.name)) for reader in self.graph.readers.get(name, ())]
            by_reader = [
                twin.inputs[reader.inputs.index(name)]
                for reader, twin in twins
                if twin and (twin.op, len(twin.inputs)) == (reader.op, len(reader.inputs)) and name in reader.inputs
            ]
            wanted[name] = [*by_reader, name, pair.source.removesuffix("_quantized")]
        names = [name for candidates in wanted.values() for name in candidates]
        values = Stepper(original.graph, NodeRunner(original, is_widened=True), {}, {}).keep(names)
        found: dict[str, Array] = {}
        for name, candidates in wanted.items():
            arrays = (values.value(candidate) for candidate in candidates if candidate not in theirs.data)
            alike = [own for own in arrays if isinstance(own, np.ndarray) and _is_alike(own, self.rounded[name])]
            found |= {name: alike[0]} if alike else {}
        return found

    def _stepper(self, point: Point, kept: Collection[str], start: dict[str, Array] | None = None) -> Stepper:
        gone = [pair for pair in self.nodes.values() if pair.name not in kept or pair.is_weight]
        weights = self.exact | {
            name: self.rounded[name] for own in kept if self.nodes[own].is_weight for name in self.nodes[own].outputs
        }
        feed = (wide_feed(self.model, point) if start is None else start) | weights
        return Stepper(self.model.graph, self._runner, feed, point.sizes, nodes=self._without(gone))

    def truth(self, point: Point, kept: Collection[str] = ()) -> Stepper:
        return self._stepper(point, kept)

    @cached_property
    def _float_nodes(self) -> list[onnx.NodeProto]:
        return self._without(list(self.nodes.values()))

    def truths(self, point: Point, groups: Sequence[Sequence[str]]) -> Iterator[tuple[int, Stepper]]:
        first_reads: dict[str, int] = {}
        for position, node in enumerate(self._float_nodes):
            for name in sources_of(node):
                first_reads.setdefault(name, position)

        def start_of(group: Sequence[str]) -> int:
            pairs = [self.nodes[name] for name in group]
            changed = [name for pair in pairs for name in (pair.outputs if pair.is_weight else [pair.source])]
            return min(first_reads.get(name, 0) for name in changed)

        base, done = self._stepper(point, ()), 0
        steps = base.steps()
        for number in sorted(range(len(groups)), key=lambda number: start_of(groups[number])):
            while done < start_of(groups[number]):
                next(steps)
                done += 1
            yield number, self._stepper(point, groups[number], base.live)  # type: ignore[arg-type]

    def values(self, points: Sequence[Point]) -> Iterator[tuple[PairNodes, Array]]:
        """What reaches each measurable pair in the float model: a weight once, and another tensor at each point."""
        pairs = [self.nodes[name] for name in self.measurable]
        yield from ((pair, self._weight_of(pair)) for pair in pairs if pair.is_weight)
        activations = {pair.first.output[0]: pair for pair in pairs if not pair.is_weight}
        for point in points:
            for step in self._stepper(point, ()).steps():
                for name in step.computed.values.keys() & activations.keys():
                    self._tell(f"measuring the pair {activations[name].name} at {point}")
                    yield activations[name], np.asarray(step.computed.values[name])

    def _weight_of(self, pair: PairNodes) -> Array:
        """Before any node that lies within the pair."""
        if pair.quantize is None or pair.dequantizers[0].input[0] == pair.quantize.output[0]:
            return self.exact[pair.outputs[0]]
        return self._constants([pair.source], self.model.graph.node)[pair.source]

    def fits(self, points: Sequence[Point]) -> dict[str, Fit]:
        measured: dict[str, list[tuple[int, Fit]]] = {}
        for pair, values in self.values(points):
            if values.size:
                error = drift_of(values, self._rounded_by(pair, values)).severity
                measured.setdefault(pair.name, []).append((values.size, fit_of(pair, values, error)))
        return {name: _pooled(fits) for name, fits in measured.items()}

    def _rounded_by(self, pair: PairNodes, values: Array) -> Array:
        if pair.quantize is None:
            return self.rounded[pair.outputs[0]]
        last = onnx.NodeProto()
        last.CopyFrom(pair.dequantizers[0])
        last.input[0] = pair.quantize.output[0]
        needed = self.graph.upstream(last.input, lambda node: pair.source not in node.outputs) - {pair.source}
        nodes = [*(node for node in self.model.graph.node if not needed.isdisjoint(node.output)), last]
        rounded = Stepper(self.model.graph, self._runner, {pair.source: values}, {}, nodes=nodes).value(last.output[0])
        return rounded if isinstance(rounded, np.ndarray) else values


def _is_alike(first: Array, second: Array) -> bool:
    if first.shape != second.shape or not is_float(first.dtype):
        return False
    left, right = (array.ravel().astype(np.float64) for array in (first, second))
    return bool(left @ right >= _LEAST_LIKENESS * math.sqrt((left @ left) * (right @ right)))


def fit_of(pair: PairNodes, values: Array, error: float) -> Fit:
    if pair.scale is None or not is_float(pair.scale.dtype):
        return Fit(error)
    scales = pair.spread(pair.scale, values.shape)
    zeros = 0 if pair.zero is None else pair.spread(pair.zero, values.shape)
    low, high = (limit - zeros for limit in limits_of(pair.dtype))
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(values / scales, nan=0, posinf=0, neginf=0)
        shares = np.where(steps > 0, steps / np.maximum(high, 1), steps / np.minimum(low, -1))
    is_clipped = shares > _FLOAT_MARGIN if is_float(pair.dtype) else (steps > high + 0.5) | (steps < low - 0.5)
    worst = np.unravel_index(shares.argmax(), shares.shape)
    scale, other = float(np.broadcast_to(scales, values.shape)[worst]), pair.dequantizing_scale
    differs = other is not None and other.size == pair.scale.size == 1 and not np.allclose(other, scale, 0.01, 0)
    other_scale = float(other.item()) if other is not None and differs else None
    return Fit(error, float(is_clipped.mean()), scale, scale * abs(float(shares[worst])), other_scale)


def _pooled(fits: list[tuple[int, Fit]]) -> Fit:
    widest = max((fit for _, fit in fits), key=lambda fit: (fit.wanted_scale or 0) / (fit.scale or 1))
    clipped = sum(count * fit.clipped for count, fit in fits) / sum(count for count, _ in fits)
    return Fit(max(fit.error for _, fit in fits), clipped, widest.scale, widest.wanted_scale, widest.other_scale)
