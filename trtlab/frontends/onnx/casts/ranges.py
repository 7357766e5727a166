"""The nodes that 16 bits can't serve, whatever error a trial would show: by their range, or by what they compute."""

import math

import onnx

from trtlab.core.dtypes import FLOAT16, FLOAT32, DType, peak_of
from trtlab.core.findings import FP16_MAX, FP16_MIN, HEADROOM
from trtlab.core.graph import Role
from trtlab.core.model import Seen
from trtlab.frontends.onnx.models.flow import node_graph, squares, streams
from trtlab.frontends.onnx.models.masks import HugeConstant, huge_constants
from trtlab.frontends.onnx.weights import array_of

BY_RANGE = "its values come too near fp16's limits"
BY_STREAM = "it belongs to a running sum that comes too near fp16's limits"
BY_MASK = "a huge constant such as a mask can reach it"
BY_EXACTNESS = "it computes positions or sizes"


class Ranges:
    """What a survey of an fp32 model means for a cast. The `clamped` masks have been made small since the survey."""

    def __init__(self, proto: onnx.GraphProto, seen: dict[str, Seen], half: DType, clamped: list[HugeConstant]) -> None:
        self._graph = graph = node_graph(proto)
        self._seen, self._half = seen, half
        self._weights = {tensor.name: tensor for tensor in proto.initializer}
        self._small_masks = set().union(*(mask.reached for mask in clamped))
        huge = huge_constants(proto, graph)
        hiding = set().union(*(constant.reached for constant in huge))
        # The inputs that were tried may never select the constant, so what they showed says nothing here.
        finite = (constant.reached for constant in huge if math.isfinite(constant.extreme))
        self._masked = set().union(*finite) - self._small_masks
        sizes = [name for node in graph.nodes for name in node.sizing]
        self._exact = graph.upstream(sizes, lambda node: node.role is not Role.MEASURES) | (self._positions() - hiding)
        self._squares = squares(graph)
        # With other inputs, a large value may enter a stream earlier than it did with these.
        self._in_large_streams = set().union(*filter(self._is_large, streams(graph)))

    def why_fp32(self, outputs: list[str], tensors: list[str]) -> str | None:
        """`outputs` are a node's, and `tensors` all that would change their type with it."""
        if self._exact.intersection(outputs):
            return BY_EXACTNESS
        if self._masked.intersection(tensors):
            return BY_MASK
        if self._half != FLOAT16:
            return None
        if not all(map(self._fits, tensors)):
            return BY_RANGE
        return BY_STREAM if self._in_large_streams.intersection(tensors) else None

    def _is_large(self, stream: set[str]) -> bool:
        sums = (stream & self._seen.keys()) - self._masked - self._small_masks
        return any(self._seen[name].peak * HEADROOM > FP16_MAX for name in sums)

    def _positions(self) -> set[str]:
        """Floats that are computed from counts, such as a rotary angle. They grow beyond what 16 bits hold exactly."""
        graph = self._graph
        counts = {name for name, seen in self._seen.items() if seen.dtype.kind == "i" and seen.dtype.itemsize >= 4}
        floats = [name for name in graph.inputs if self._seen[name].dtype == FLOAT32]
        matrices = {
            name
            for name, tensor in self._weights.items()
            if tensor.data_type == onnx.TensorProto.FLOAT and sum(size > 1 for size in tensor.dims) > 1
        }
        activations = graph.data_of([*floats, *matrices])
        seeds = [node.outputs[0] for node in graph.nodes if node.op == "Cast" and node.inputs[0] in counts]
        seeds += [node.outputs[0] for node in graph.nodes if node.op == "Range"]
        return graph.downstream(seeds, lambda node: activations.isdisjoint(node.inputs)) - activations

    def _fits(self, name: str) -> bool:
        if name in self._small_masks:
            return True
        if name in self._weights:
            peak = peak_of(array_of(self._weights[name]))
            return not peak or FP16_MIN / 64 <= peak <= FP16_MAX  # an epsilon may keep a few bits, and no fewer
        room = HEADROOM**2 if name in self._squares else HEADROOM  # a square grows faster than the inputs do
        return self._seen[name].peak * room <= FP16_MAX and self._seen[name].least_peak >= FP16_MIN * room
