"""Choosing the nodes that can compute in 16 bits."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trtlab.core.dtypes import FLOAT32, Array, DType
from trtlab.core.endings import InvalidCase
from trtlab.core.findings import HEADROOM
from trtlab.core.graph import NodeGraph
from trtlab.core.model import Point
from trtlab.frontends.onnx.casts.borders import Borders
from trtlab.frontends.onnx.casts.casting import Caster, constants_as_weights, slots_of
from trtlab.frontends.onnx.casts.patterns import Patterns
from trtlab.frontends.onnx.casts.ranges import Ranges
from trtlab.frontends.onnx.custom.references import is_nvidias_quantizing, reference_of
from trtlab.frontends.onnx.error_models import PRODUCT_OPS
from trtlab.frontends.onnx.graph import bodies, is_custom, overridable_weights
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.models.flow import node_graph
from trtlab.frontends.onnx.models.masks import HugeConstant, hidden_scores, huge_constants, stored_tensors
from trtlab.frontends.onnx.models.node_runner import NodeRunner
from trtlab.frontends.onnx.models.points import wide_feed
from trtlab.frontends.onnx.models.stepping import Stepper
from trtlab.frontends.onnx.models.structure import has_classes
from trtlab.frontends.onnx.models.survey import survey
from trtlab.frontends.onnx.opsets import at_opset, opset_for_a_cast
from trtlab.frontends.onnx.pairs.requantizing import Requantizer
from trtlab.frontends.onnx.tidying import copy_of
from trtlab.frontends.onnx.twin import HALVES, widen_model
from trtlab.frontends.onnx.weights import array_of
from trtlab.frontends.protocol import FixOrder, Tell
from trtlab.judge.models.partners import after_selections, steady_partners
from trtlab.judge.outputs import Standard, output_drift

MASK = 1e4  # hides any score that is far smaller
_MAX_TRIALS = 64
_VARIATIONS_IN_TRIALS = 2
_NODE_WORTH = 1024  # weights that are as good to halve as one node's activations
_REROUNDING = 1.15  # other roundings fall otherwise, so a quantised model's error varies by about this much
_HEAVY = 64 * _NODE_WORTH

BY_ERROR = "casting it makes the error too large"
BY_CONTROL_FLOW = "branches and loops are not cast"
BY_PATTERN = "it fuses with a node that does"
BY_SELECTION = "it comes after a plugin that selects"
BY_AUDIT = "the copy failed its audit there in 16 bits"


@dataclass
class Casting:
    """What a cast did."""

    narrow: set[str] = field(default_factory=set)
    kept: dict[str, tuple[str, str]] = field(default_factory=dict)  # by node: its operator, and why it stays fp32
    clamped: list[str] = field(default_factory=list)  # the mask constants
    casts: int = 0
    opset: int | None = None  # if it was raised
    frozen: list[str] = field(default_factory=list)  # the weights that a caller could override, and no longer can


class CastChooser:
    """Casts as much of a tidied model as stays within the error.

    Ranges come from all points, and errors from the user's and the last few variations of them. A quantised model's
    errors are those from the float model, which its `requantizer` knows.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        half: DType,
        points: list[Point],
        order: FixOrder,
        tell: Tell,
        requantizer: Requantizer | None,
    ) -> None:
        self._requantizer = requantizer
        self._half, self._points, self._order, self._tell = half, points, order, tell
        self._result = Casting(frozen=sorted(overridable_weights(model)))
        types = {value.name: value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
        self._edges = {name: code for name, code in types.items() if code in (TensorProto.FLOAT, *HALVES)}
        self._custom_types = _custom_types(model, points[0], tell)
        widen_model(model, FLOAT32)
        opset = opset_for_a_cast(model, order.precision)
        if newer := at_opset(model, opset):
            model, self._result.opset = newer, opset
        model.ir_version = max(model.ir_version, helper.find_min_ir_version_for(model.opset_import, True), 4)
        constants_as_weights(model.graph)
        self._model, self._runner = model, NodeRunner(model, is_widened=False)
        own = [point for point in points if point.name and not point.is_variation] or points[:1]
        self._trial_points = own + [point for point in points if point.is_variation][-_VARIATIONS_IN_TRIALS:]
        graph = node_graph(model.graph)
        self._patterns = Patterns(graph)
        self._watched = list(steady_partners(graph, graph))
        self._after_selections = {node.name for node in graph.giving(after_selections(graph, graph))}
        self._trials = 0

    def run(self) -> tuple[onnx.ModelProto, Casting]:
        """Raises InvalidCase where the reference can't run the model."""
        result = self._result
        wide_points = [Point(point.name, point.sizes, wide_feed(self._model, point)) for point in self._points]
        surveyed = survey(self._tell, self._model, wide_points, self._runner)
        broken = [point for point, failures in zip(self._points, surveyed.failures, strict=True) if failures]
        self._trial_points = [point for point in self._trial_points if not (point.is_variation and point in broken)]
        self._seen, self._goals = surveyed.tensors, list(self._goals_of(self._outputs(self._model, widens=True)))
        clamped = self._clamp_masks()
        graph = self._model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
        floats = {name for name, seen in self._seen.items() if seen.dtype == FLOAT32} | self._weights.keys()
        code, opset = helper.np_dtype_to_tensor_dtype(self._half), opset_of(self._model)
        self._slots = {node.name: slots for node in graph.node if (slots := slots_of(node, floats, opset, code))}
        self._nodes = {node.name: node for node in graph.node}
        self._caster = Caster(self._model, self._half, self._edges, floats, self._custom_types)
        reasons = self._needing_fp32(Ranges(graph, self._seen, self._half, clamped))
        able = [name for name in self._slots if name not in reasons]
        reasons |= dict.fromkeys(set(able).difference(self._patterns.whole(able)), BY_PATTERN)
        candidates = self._with_few_casts(self._patterns.whole(able))
        accepted = set(self._patterns.whole(self._within_the_error(candidates)))
        result.narrow = set(self._with_few_casts([name for name in candidates if name in accepted]))
        reasons |= {node.name: BY_CONTROL_FLOW for node in graph.node if any(bodies(node))}
        reasons |= {name: BY_ERROR for name in candidates if name not in accepted}
        result.kept = {name: (node.op_type, reasons[name]) for name, node in self._nodes.items() if name in reasons}
        cast = self._caster.cast({name: self._slots[name] for name in result.narrow})
        result.casts = sum(node.name not in self._nodes for node in cast.graph.node)
        return cast, result

    def _goals_of(self, outputs: list[Array]) -> Iterator[tuple[Array, Standard, float]]:
        """For each watched tensor at each point, from its values before the cast: its truth, measure and limit."""
        graph, values = node_graph(self._model.graph), iter(outputs)
        for point in self._trial_points:
            floats = self._requantizer.expected(point) if self._requantizer else {}
            for name, own in zip(self._watched, values, strict=False):
                standard = Standard(self._order.target, has_classes=has_classes(self._model.graph, graph, name))
                if self._requantizer is None or name not in floats or floats[name].shape != own.shape:
                    yield own, standard, standard.limit
                    continue
                standard = Standard(self._requantizer.limit, True, standard.has_classes, graph.counts_steps(name))
                before = output_drift(floats[name], own, standard).severity
                allowed = math.hypot(_REROUNDING * before, self._order.target)
                most = standard.limit if before <= standard.limit else math.inf
                yield floats[name], standard, min(allowed, most)

    def _outputs(self, model: onnx.ModelProto, widens: bool = False) -> list[Array]:
        outputs, watched = [], self._watched_in(model)
        for point in self._trial_points:
            feed = wide_feed(self._model, point) if widens else point.feed
            stepper = Stepper(model.graph, self._runner, feed, point.sizes).keep(watched)
            for number, _ in enumerate(stepper.steps(), 1):
                self._tell(f"trying cast {self._trials + 1} at {point}: node {number:,}")
            for node, failure in stepper.failures.items():
                if node in self._custom_types and not reference_of(
                    next(own for own in model.graph.node if own.name == node)
                ):
                    raise InvalidCase(f"nothing says what {node} computes; give its maths in references")
                raise InvalidCase(f"{node} can't run at {point}: {failure}")
            outputs += [np.asarray(stepper.value(name)) for name in watched]
        return outputs

    def _watched_in(self, model: onnx.ModelProto) -> list[str]:
        """A cast may have given a plugin's input another name."""
        return (
            list(steady_partners(graph := node_graph(model.graph), graph)) if self._after_selections else self._watched
        )

    def _is_close(self, model: onnx.ModelProto, widens: bool = False) -> bool:
        try:
            outputs = self._outputs(model, widens)
        except InvalidCase:
            return False
        finally:
            self._trials += 1
        return all(
            truth.shape == actual.shape and not output_drift(truth, actual, standard).exceeds(allowed)
            for (truth, standard, allowed), actual in zip(self._goals, outputs, strict=True)
        )

    def _clamp_masks(self) -> list[HugeConstant]:
        """Makes those masks small enough for 16 bits whose size does not matter, and returns them."""
        graph = node_graph(self._model.graph)
        huge = huge_constants(self._model.graph, graph)
        masks = [mask for mask in huge if -math.inf < mask.extreme < -MASK and self._may_clamp(mask, huge, graph)]
        if not masks:
            return []
        model, names = copy_of(self._model), [mask.name for mask in masks]
        for name, tensor in stored_tensors(model.graph):
            if name in names:
                tensor.CopyFrom(numpy_helper.from_array(array_of(tensor).clip(min=-MASK), tensor.name))
        if not self._is_close(model, widens=True):
            return []
        self._model, self._result.clamped = model, names
        return masks

    def _may_clamp(self, mask: HugeConstant, huge: list[HugeConstant], graph: NodeGraph) -> bool:
        scores = hidden_scores(mask, huge, graph)
        return scores is not None and all(
            self._seen[name].peak * HEADROOM <= MASK / 2 for name in scores & self._seen.keys()
        )

    def _tensors(self, name: str) -> list[str]:
        node, slots = self._nodes[name], self._slots[name]
        return [*(node.input[slot] for slot in slots.inputs), *(node.output[slot] for slot in slots.outputs)]

    def _needing_fp32(self, ranges: Ranges) -> dict[str, str]:
        reasons = dict.fromkeys(self._order.pinned & self._slots.keys(), BY_AUDIT)
        reasons |= dict.fromkeys(self._after_selections & self._slots.keys(), BY_SELECTION)
        for name in self._slots.keys() - reasons.keys():
            if reason := ranges.why_fp32(list(self._nodes[name].output), self._tensors(name)):
                reasons[name] = reason
        return reasons

    def _worth(self, names: list[str]) -> int:
        weights = (self._weights[tensor] for name in names for tensor in self._tensors(name) if tensor in self._weights)
        return sum(math.prod(weight.dims) for weight in weights) + _NODE_WORTH * len(names)

    def _within_the_error(self, candidates: list[str]) -> set[str]:
        """Takes stretches of the graph that stay within the error, the most valuable first, and halves the others."""
        accepted: set[str] = set()
        stretches = [(0, candidates)] if candidates else []
        while stretches and self._trials < _MAX_TRIALS:
            _, stretch = heapq.heappop(stretches)
            if self._is_close(
                self._caster.cast({name: self._slots[name] for name in self._patterns.whole([*accepted, *stretch])})
            ):
                accepted.update(stretch)
            elif len(stretch) > 1:
                for half in (stretch[: len(stretch) // 2], stretch[len(stretch) // 2 :]):
                    heapq.heappush(stretches, (-self._worth(half), half))
        return accepted

    def _with_few_casts(self, names: list[str]) -> list[str]:
        heavy = {name for name in names if self._nodes[name].op_type in PRODUCT_OPS or self._worth([name]) > _HEAVY}
        heavy |= {name for name in names if name in self._patterns}
        tensors = {name: [tensor for tensor in self._tensors(name) if tensor not in self._weights] for name in names}
        return Borders(self._model.graph, tensors, heavy, self._edges).with_few_casts()


def _custom_types(model: onnx.ModelProto, point: Point, tell: Tell) -> dict[str, list[DType]]:
    """For each plugin or call of a function, the types of its inputs and then its outputs, which a cast must keep."""
    nodes = [node for node in model.graph.node if is_custom(node) and not is_nvidias_quantizing(node)]
    seen = survey(tell, model, [point], NodeRunner(model, is_widened=False)).tensors if nodes else {}
    types = {name: own.dtype for name, own in seen.items()}
    types |= {tensor.name: helper.tensor_dtype_to_np_dtype(tensor.data_type) for tensor in model.graph.initializer}
    return {node.name: [types.get(name, FLOAT32) for name in (*node.input, *node.output)] for node in nodes}
