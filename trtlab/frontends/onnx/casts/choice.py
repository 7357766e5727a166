"""Choosing the nodes that can compute in 16 bits."""

import heapq
import math
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx.version_converter
from onnx import TensorProto, helper, numpy_helper

from trtlab.core.dtypes import FLOAT16, FLOAT32, Array, DType, peak_of, widen
from trtlab.core.endings import InvalidCase
from trtlab.core.findings import FP16_MAX, FP16_MIN, HEADROOM
from trtlab.core.graph import NodeGraph, Role
from trtlab.core.model import Point
from trtlab.frontends.onnx.casts.borders import Borders
from trtlab.frontends.onnx.casts.casting import Caster, constants_as_weights, slots_of
from trtlab.frontends.onnx.error_models import PRODUCT_OPS
from trtlab.frontends.onnx.graph import all_nodes, bodies
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.models.flow import masks, node_graph, squares, stored_tensors
from trtlab.frontends.onnx.models.node_runner import NodeRunner
from trtlab.frontends.onnx.models.stepping import Stepper
from trtlab.frontends.onnx.models.survey import survey
from trtlab.frontends.onnx.tidying import copy_of, name_nodes
from trtlab.frontends.onnx.twin import HALVES, widen_model
from trtlab.frontends.protocol import FixOrder, Tell
from trtlab.judge.drift import drift_of

MASK = 1e4  # hides a score, and several of them add up within fp16
_BF16_OPSET = 22  # the first in which convolutions and pools take it
_MAX_TRIALS = 64
_NODE_WORTH = 1024  # weights that are as good to halve as one node's activations
_HEAVY = 64 * _NODE_WORTH

BY_RANGE = "its values come too near fp16's limits"
BY_EXACTNESS = "it computes positions or sizes"
BY_ERROR = "casting it makes the error too large"
BY_CONTROL_FLOW = "branches and loops are not cast"
BY_AUDIT = "TensorRT fails at it in 16 bits"


@dataclass
class Casting:
    """What a cast did."""

    narrow: set[str] = field(default_factory=set)
    kept: dict[str, tuple[str, str]] = field(default_factory=dict)  # by node: its operator, and why it stays fp32
    clamped: list[str] = field(default_factory=list)  # the mask constants
    casts: int = 0
    opset: int | None = None  # if it was raised


def _at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto | None:
    """None if it is there already, or can't be raised."""
    # The converter keeps a GroupNormalization's weights as they are, although their shape changed in opset 21.
    is_misread = opset_of(model) < 21 and any(node.op_type == "GroupNormalization" for node in all_nodes(model.graph))
    if opset_of(model) >= opset or is_misread:
        return None
    try:
        newer = onnx.version_converter.convert_version(model, opset)
    except (RuntimeError, onnx.version_converter.ConvertError):
        return None
    for output, declared in zip(newer.graph.output, model.graph.output, strict=True):
        output.CopyFrom(declared)
    name_nodes(newer)
    return newer


class CastChooser:
    """Casts as much of a tidied model as stays within the error.

    Ranges come from all points, errors from the user's.
    """

    def __init__(self, model: onnx.ModelProto, half: DType, points: list[Point], order: FixOrder, tell: Tell) -> None:
        self._half, self._points, self._order, self._tell = half, points, order, tell
        self._result = Casting()
        types = {value.name: value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
        self._edges = {name: code for name, code in types.items() if code in (TensorProto.FLOAT, *HALVES)}
        widen_model(model, FLOAT32)
        if self._half != FLOAT16 and (newer := _at_opset(model, _BF16_OPSET)):
            model, self._result.opset = newer, _BF16_OPSET
        model.ir_version = max(model.ir_version, helper.find_min_ir_version_for(model.opset_import, True), 4)
        constants_as_weights(model.graph)
        self._model, self._runner = model, NodeRunner(model, is_widened=False)
        self._trial_points = [point for point in self._points if point.name] or self._points[:1]
        self._trials = 0

    def run(self) -> tuple[onnx.ModelProto, Casting]:
        """Raises InvalidCase where the reference can't run the model."""
        result = self._result
        self._truths = self._outputs(self._model, widens=True)
        self._clamp_masks()
        graph = self._model.graph
        wide_points = [
            Point(point.name, point.sizes, {name: widen(array) for name, array in point.feed.items()})
            for point in self._points
        ]
        self._seen = survey(self._tell, self._model, wide_points, self._runner).tensors
        self._weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
        floats = {name for name, seen in self._seen.items() if seen.dtype == FLOAT32} | self._weights.keys()
        code, opset = helper.np_dtype_to_tensor_dtype(self._half), opset_of(self._model)
        self._slots = {node.name: slots for node in graph.node if (slots := slots_of(node, floats, opset, code))}
        self._nodes = {node.name: node for node in graph.node}
        self._caster = Caster(self._model, self._half, self._edges, floats)
        reasons = self._needing_fp32()
        candidates = self._with_few_casts([name for name in self._slots if name not in reasons])
        accepted = self._within_the_error(candidates)
        result.narrow = set(self._with_few_casts([name for name in candidates if name in accepted]))
        reasons |= {node.name: BY_CONTROL_FLOW for node in graph.node if any(bodies(node))}
        reasons |= {name: BY_ERROR for name in candidates if name not in accepted}
        result.kept = {name: (node.op_type, reasons[name]) for name, node in self._nodes.items() if name in reasons}
        cast = self._caster.cast({name: self._slots[name] for name in result.narrow})
        result.casts = sum(node.name not in self._nodes for node in cast.graph.node)
        return cast, result

    def _outputs(self, model: onnx.ModelProto, widens: bool = False) -> list[Array]:
        outputs = []
        for point in self._trial_points:
            feed = {name: widen(array) if widens else array for name, array in point.feed.items()}
            stepper = Stepper(model.graph, self._runner, feed, point.sizes)
            for number, _ in enumerate(stepper.steps(), 1):
                self._tell(f"trying cast {self._trials + 1} at {point}: node {number:,}")
            for node, failure in stepper.failures.items():
                raise InvalidCase(f"{node} can't run at {point}: {failure}")
            outputs += [np.asarray(stepper.value(value.name)) for value in model.graph.output]
        return outputs

    def _is_close(self, model: onnx.ModelProto, widens: bool = False) -> bool:
        try:
            pairs = zip(self._truths, self._outputs(model, widens), strict=True)
        except InvalidCase:
            return False
        finally:
            self._trials += 1
        return all(a.shape == b.shape and not drift_of(a, b).exceeds(self._order.target) for a, b in pairs)

    def _clamp_masks(self) -> None:
        """The lowest float is infinite in 16 bits, and zero times that is NaN."""
        hiding = masks(self._model.graph)
        if not hiding:
            return
        model, clamped = copy_of(self._model), []
        for name, tensor in stored_tensors(model.graph):
            if name in hiding and tensor.data_type == TensorProto.FLOAT:
                values = numpy_helper.to_array(tensor)
                if peak_of(values) > MASK:
                    bounded = np.where(np.isinf(values), values, values.clip(-MASK, MASK))
                    tensor.CopyFrom(numpy_helper.from_array(bounded, tensor.name))
                    clamped.append(name)
        if clamped and self._is_close(model, widens=True):
            self._model, self._result.clamped = model, clamped

    def _tensors(self, name: str) -> list[str]:
        node, slots = self._nodes[name], self._slots[name]
        return [*(node.input[slot] for slot in slots.inputs), *(node.output[slot] for slot in slots.outputs)]

    def _needing_fp32(self) -> dict[str, str]:
        graph, hiding = node_graph(self._model.graph), masks(self._model.graph)
        sizes = [name for node in graph.nodes for name in node.sizing]
        exact = graph.upstream(sizes, lambda node: node.role is not Role.MEASURES) | (self._positions(graph) - hiding)
        # A square grows faster than the inputs do, and a mask not at all.
        room = dict.fromkeys(squares(graph), HEADROOM**2) | dict.fromkeys(hiding, 2)
        reasons = dict.fromkeys(self._order.pinned & self._slots.keys(), BY_AUDIT)
        for name in self._slots.keys() - reasons.keys():
            if exact.intersection(self._nodes[name].output):
                reasons[name] = BY_EXACTNESS
            elif self._half == FLOAT16 and not all(
                self._fits(tensor, room.get(tensor, HEADROOM)) for tensor in self._tensors(name)
            ):
                reasons[name] = BY_RANGE
        return reasons

    def _positions(self, graph: NodeGraph) -> set[str]:
        """Floats that are computed from counts, such as a rotary angle. They grow beyond what 16 bits hold exactly."""
        counts = {name for name, seen in self._seen.items() if seen.dtype.kind == "i" and seen.dtype.itemsize >= 4}
        floats = [name for name in graph.inputs if name in self._edges]
        matrices = {name for name, tensor in self._weights.items() if sum(size > 1 for size in tensor.dims) > 1}
        activations = graph.data_of([*floats, *matrices])
        seeds = [node.outputs[0] for node in graph.nodes if node.op == "Cast" and node.inputs[0] in counts]
        seeds += [node.outputs[0] for node in graph.nodes if node.op == "Range"]
        return graph.downstream(seeds, lambda node: activations.isdisjoint(node.inputs)) - activations

    def _fits(self, name: str, room: int) -> bool:
        if name in self._weights:
            peak = peak_of(numpy_helper.to_array(self._weights[name]))
            return not peak or FP16_MIN / 64 <= peak <= FP16_MAX  # an epsilon may keep a few bits, and no fewer
        seen = self._seen[name]
        return seen.peak * room <= FP16_MAX and seen.least_peak >= FP16_MIN * room

    def _worth(self, names: list[str]) -> int:
        weights = (self._weights[tensor] for name in names for tensor in self._tensors(name) if tensor in self._weights)
        return sum(math.prod(weight.dims) for weight in weights) + _NODE_WORTH * len(names)

    def _within_the_error(self, candidates: list[str]) -> set[str]:
        """Takes stretches of the graph that stay within the error, the most valuable first, and halves the others."""
        accepted: set[str] = set()
        stretches = [(0, candidates)] if candidates else []
        while stretches and self._trials < _MAX_TRIALS:
            _, stretch = heapq.heappop(stretches)
            if self._is_close(self._caster.cast({name: self._slots[name] for name in (*accepted, *stretch)})):
                accepted.update(stretch)
            elif len(stretch) > 1:
                for half in (stretch[: len(stretch) // 2], stretch[len(stretch) // 2 :]):
                    heapq.heappush(stretches, (-self._worth(half), half))
        return accepted

    def _with_few_casts(self, names: list[str]) -> list[str]:
        heavy = {name for name in names if self._nodes[name].op_type in PRODUCT_OPS or self._worth([name]) > _HEAVY}
        tensors = {name: [tensor for tensor in self._tensors(name) if tensor not in self._weights] for name in names}
        return Borders(self._model.graph, tensors, heavy, self._edges).with_few_casts()
