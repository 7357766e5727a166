"""Following each tensor of TensorRT's network against the truth, with both computed in step."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from trtlab.core.dtypes import Array, Feed, is_float
from trtlab.core.facts import Fact, fact, quoted
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import WHOLE, NodeGraph
from trtlab.core.model import Model, Point, Truth
from trtlab.core.network import Layer, Network
from trtlab.core.status import Reason, Status
from trtlab.judge.drift import Drift, drift_of
from trtlab.judge.judging import NoValues
from trtlab.judge.models.bridging import PluginFailed, from_the_truth
from trtlab.judge.models.partners import output_partners, selected_from, selections
from trtlab.judge.outputs import Standard, output_drift, share_of

Evaluate = Callable[[Callable[[Layer, list[Array]], None]], list[Array] | NoValues]
"""Computes a network's outputs, and shows the given observer each layer's values on the way."""


_LOST_BITS = (2, 3)  # two runs, since in a small output one may move nothing by chance
_NOISE_MARGIN = 2
MOST_NOISE = 0.5  # as a share of an output


@dataclass
class Trace:
    """What following the tensors showed at one point. The dicts go by the name of the tensor."""

    place: int
    tensors: dict[str, Drift] = field(default_factory=dict)
    misshapen: dict[str, Fact] = field(default_factory=dict)  # how the shape or type differs
    wholes: dict[str, Drift] = field(default_factory=dict)  # by what a write gives: of all that it has written to
    outputs: dict[str, Drift] = field(default_factory=dict)
    engine_outputs: dict[str, Drift] = field(default_factory=dict)  # at depth run
    expected: dict[str, Array] = field(default_factory=dict)  # the truth of the network's outputs, by name
    computed: dict[str, Array] = field(default_factory=dict)  # the layers' outputs, by their names in the model
    actual: dict[str, Array] = field(default_factory=dict)  # the outputs that are off, by their names in the model
    noise: dict[str, Array] = field(default_factory=dict)  # how far fp32's rounding moves them, where that was measured
    chaotic: set[str] = field(default_factory=set)  # the outputs that this moves so far that no error tells a fault
    findings: list[Finding] = field(default_factory=list)
    part_standard: Standard | None = None  # if set, inner tensors are measured by their parts too

    def failing(self, limits: dict[str, float]) -> list[str]:
        """The outputs that are off by more than their limits."""
        return [
            name for name, drift in self.outputs.items() if drift.exceeds(limits[name]) and name not in self.chaotic
        ]


class Tracer:
    """Sets a model's network beside its truth, which is the model itself in fp32 or else `against`."""

    def __init__(
        self,
        model: Model,
        against: Model | None,
        standard_of: Callable[[str], Standard],
        tell: Callable[[str], None],
        borrowed: Collection[str] = (),
    ) -> None:
        """`borrowed` are tensors that only `against` can compute."""
        self._borrowed = set(borrowed)
        self._model, self._truth, self._standard_of, self._tell = model, against or model, standard_of, tell
        own, other = model.graph, self._truth.graph
        self._pairs = output_partners(own, other) | selected_from(own, other)
        self.selections = selections(own, other)
        # Inside, the other model is the truth only where it has a tensor of the same name and operator.
        ops = {name: node.op for name, node in other.producers.items()}
        shared = {name for name, node in own.producers.items() if ops.get(name) == node.op}
        self._is_related = 2 * len(shared) > sum(op not in ("Cast", "Constant") for op in ops.values())
        self._followed = shared | self._pairs.keys() if self._is_related else set(own.producers)
        self._masks = model.masks | self._truth.masks

    def feed(self, point: Point, network: Network) -> Feed | None:
        """The network's inputs, with the truth in place of each node that was cut out. None if that has no value."""
        infos = {network.tensors[index].name: network.tensors[index] for index in network.inputs}
        stand_ins = infos.keys() - point.feed.keys()
        shared = stand_ins & self._followed if self._is_related else set()
        partners = {name: self._pairs.get(name, name) for name in shared | (stand_ins & self._borrowed)}
        partners |= {
            from_the_truth(name): partner
            for node, twin in self.selections.items()
            for name, partner in zip(node.inputs, twin.inputs, strict=True)
            if from_the_truth(name) in stand_ins
        }
        theirs = truth_of(self._truth, point, set(partners.values()), self._tell)
        feed = point.feed | {name: theirs[partner] for name, partner in partners.items() if partner in theirs}
        feed |= truth_of(self._model, point, stand_ins - feed.keys(), self._tell)
        if infos.keys() - feed.keys():
            return None
        with np.errstate(over="ignore"):
            return {name: feed[name].astype(info.dtype, copy=False) for name, info in infos.items()}

    def follow(self, point: Point, trace: Trace, network: Network, evaluate: Evaluate) -> list[Array]:
        """Fills in the trace as `evaluate` shows it each layer's values, and returns the network's outputs."""
        truth = self._truth.truth(point)
        # The truth drops a value once its readers have run, which a plugin's may do before its inputs are judged.
        early = truth_of(
            self._truth, point, set(selected_from(self._model.graph, self._truth.graph).values()), self._tell
        )
        guide = truth if self._is_related else self._model.truth(point)

        def observe(layer: Layer, values: list[Array]) -> None:
            for index, actual in zip(layer.outputs, values, strict=False):
                name = network.tensors[index].name
                if name.endswith(WHOLE) and (write := name.removesuffix(WHOLE)) in self._followed:
                    whole = guide.value(name)
                    if isinstance(whole, np.ndarray) and whole.shape == actual.shape:
                        trace.wholes[write] = drift_of(whole, actual, write in self._masks)
                if name in self._followed and isinstance(wanted := guide.value(name), np.ndarray):
                    self._tell(f"following the tensors at {point}: {len(trace.tensors):,} so far")
                    if wanted.size != actual.size or (wanted.shape != actual.shape and wanted.size > 1):
                        trace.misshapen[name] = fact("other_shape", actual=actual.shape, expected=wanted.shape)
                    elif trace.part_standard and name not in self._masks:
                        trace.tensors[name] = output_drift(wanted.reshape(actual.shape), actual, trace.part_standard)
                    else:
                        trace.tensors[name] = drift_of(wanted, actual, name in self._masks)

        where = fact("at_point", point=str(point))
        try:
            outputs = evaluate(observe)
        except PluginFailed as failure:
            trace.findings.append(Finding(FindingKind.UNCHECKED, failure.node, (where, quoted(failure))))
            return []
        if isinstance(outputs, NoValues):
            trace.findings.append(self._ending(outputs, point, trace))
            return []
        for info, actual in zip(network.output_infos, outputs, strict=True):
            name = self.name_in_model(info.name)
            if name not in self._pairs:
                if name in trace.tensors and is_float(actual.dtype):
                    trace.outputs[name] = trace.tensors[name]  # it leads into a node that was cut out
            elif isinstance(value := _either(early, truth, self._pairs[name]), np.ndarray):
                trace.expected[info.name], trace.computed[name] = value, actual
                self._compare(name, value, actual, trace)
            else:
                why = quoted(next(iter(truth.failures.values()), "nothing computes it"))
                trace.findings.append(
                    Finding(FindingKind.UNCHECKED, None, (where, fact("no_truth_of_output", output=name), why))
                )
        if trace.actual:
            self._discount_rounding(point, trace)
        return outputs

    def _compare(self, name: str, wanted: Array, actual: Array, trace: Trace) -> None:
        if wanted.shape != actual.shape:
            trace.misshapen[name] = fact("other_shape", actual=actual.shape, expected=wanted.shape)
        elif not (is_float(wanted.dtype) and is_float(actual.dtype)) and wanted.dtype != actual.dtype:
            trace.misshapen[name] = fact("other_type", actual=actual.dtype.name, expected=wanted.dtype.name)
        if name in trace.misshapen:
            trace.outputs[name] = Drift(np.inf)
            return
        standard = self._standard_of(name)
        trace.outputs[name] = drift = output_drift(wanted, actual, standard)
        if drift.is_finite and drift.exceeds(standard.limit):
            trace.actual[name] = actual

    def _discount_rounding(self, point: Point, trace: Trace) -> None:
        """An error counts against TensorRT only beyond what the model makes of fp32's rounding by itself."""
        expected = {self.name_in_model(name): value for name, value in trace.expected.items()}
        trace.noise = {name: np.zeros(actual.shape) for name, actual in trace.actual.items()}
        for lost_bits in _LOST_BITS:
            self._tell(f"measuring what rounding does at {point}")
            rough = self._truth.truth(point, lost_bits)
            for name, noise in trace.noise.items():
                if isinstance(moved := rough.value(self._pairs[name]), np.ndarray) and moved.shape == noise.shape:
                    with np.errstate(invalid="ignore"):
                        distances = np.abs(moved.astype(np.float64) - expected[name].astype(np.float64))
                    np.fmax(noise, _NOISE_MARGIN * distances, out=noise)
        for name, actual in trace.actual.items():
            standard = self._standard_of(name)
            if is_float(actual.dtype) and share_of(trace.noise[name], expected[name]) > MOST_NOISE:
                trace.chaotic.add(name)
            beyond = output_drift(expected[name], actual, standard, trace.noise[name])
            if beyond.error <= standard.limit:  # one that fails either way is told as it was measured
                trace.outputs[name] = beyond
        trace.actual.clear()

    def name_in_model(self, output: str) -> str:
        """An output that is also an input has a suffix in the network."""
        return output if output in self._model.graph.producers else output.removesuffix("/output")

    def drifts(
        self, trace: Trace, network: Network, outputs: list[Array], standard_of: Callable[[str], Standard]
    ) -> dict[str, Drift]:
        """The drift of other values of the outputs at a traced point, such as an engine's."""
        drifts = {}
        for info, actual in zip(network.output_infos, outputs, strict=True):
            name, wanted = self.name_in_model(info.name), trace.expected.get(info.name)
            if wanted is not None and wanted.shape == actual.shape:
                drifts[name] = output_drift(wanted, actual, standard_of(name), trace.noise.get(name))
            elif wanted is not None:
                drifts[name] = Drift(np.inf)
        return drifts

    def _ending(self, ending: NoValues, point: Point, trace: Trace) -> Finding:
        """Why the layers give no outputs. A wrong shape on the way is the likelier cause."""
        where = fact("at_point", point=str(point))
        for name, node in self._model.graph.producers.items():
            if name in trace.misshapen:
                return Finding(FindingKind.WRONG, node.name, (where, trace.misshapen[name]))
        if ending.has_negative_index:
            return Finding(FindingKind.UNCHECKED, ending.origin, (fact("negative_index"),))
        # The user has not asked for these sizes, and other points must still compare each output.
        if ending.verdict.reason is Reason.UNDEFINED and (point.is_between or point.is_assumed or point.is_variation):
            facts = (where, fact("values_open"), *ending.verdict.facts)
            is_resize = (
                ending.origin in self._model.graph.named and self._model.graph.named[ending.origin].op == "Resize"
            )
            remedy = fact("serve_whole_sizes" if is_resize else "for_unchecked")
            return Finding(FindingKind.SIZES, ending.origin, facts, remedies=(remedy,))
        kind = FindingKind.UNCHECKED if ending.verdict.status is Status.UNCHECKED else FindingKind.SHAPE
        return Finding(kind, ending.origin, (where, *ending.verdict.facts))


def _either(held: Feed, truth: Truth, name: str) -> object:
    return held[name] if name in held else truth.value(name)


def truth_of(model: Model, point: Point, tensors: Collection[str], tell: Callable[[str], None]) -> Feed:
    """The truth of those among some tensors or weights that have one."""
    if not tensors:
        return {}
    return values_in(model.truth(point), model.graph, tensors, lambda name: tell(f"computing {name} at {point}"))


def values_in(truth: Truth, graph: NodeGraph, tensors: Collection[str], on_each: Callable[[str], object] = id) -> Feed:
    places, values = {name: place for place, name in enumerate(graph.producers)}, {}
    # In the graph's order, since the truth drops a value once its readers have run.
    for name in sorted(tensors, key=lambda name: places.get(name, -1)):
        on_each(name)
        if isinstance(value := truth.value(name), np.ndarray):
            values[name] = value
    return values
