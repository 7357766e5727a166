"""Evaluating a network: order, rounding and control flow. The layers' maths is in `semantics`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from trtlab.core.dtypes import FLOAT32, Array, Feed, is_float
from trtlab.core.network import UNREAD, Layer, Network
from trtlab.trt.network import gaps
from trtlab.trt.network.gaps import Gap
from trtlab.trt.network.lifetimes import count_reads, enclosing_owners, owner_of
from trtlab.trt.network.semantics.base import COMPUTING, MOVING, Arguments, LayerError, Misfit, Undefined

MAX_LOOP_TRIPS = 100_000
# Rounded to 32 bits or fewer, these give the same from float32 as from float64.
_EXACT_IN_FLOAT32 = {
    "ELEMENTWISE": ("SUM", "SUB", "PROD", "DIV", "MAX", "MIN", "EQUAL", "GREATER", "LESS"),
    "ACTIVATION": ("RELU",),
}

Observer = Callable[[Layer, list[Array]], None]
"""Is shown each layer's outputs as they are computed: once a trip, for a layer in a loop.

For a conditional's CONDITION layer, which has none, it is shown the condition.
"""


def evaluate(network: Network, feed: Feed, rounding: bool = True, observer: Observer | None = None) -> list[Array]:
    """The network's outputs. Each tensor is rounded to its type; without `rounding`, 16-bit ones are not.

    A tensor is freed after its last use. Raises Undefined or LayerError; any other exception is a bug here.
    """
    evaluator = _Evaluator(network, rounding, observer)
    frame = _Frame(None, None)
    for index in network.inputs:
        info = network.tensors[index]
        if info.name not in feed:
            raise LayerError(f"it has an input {info.name!r} that the program lacks")
        frame.values[index] = feed[info.name].astype(info.dtype, copy=False)
    with np.errstate(all="ignore"):
        for layer in network.layers:
            if layer.type == "ASSERTION" and evaluator.always_runs(layer):
                evaluator.apply(layer, [evaluator.decisive(layer.inputs[0], frame)])
        # Front to back, as an observer's truth keeps a tensor only until its readers have run.
        values = {index: evaluator.value(index, frame) for index in sorted(network.outputs)}
    outputs = [values[index] for index in network.outputs]
    if open_ones := [frame.gaps[index] for index in network.outputs if index in frame.gaps]:
        raise gaps.gravest(open_ones).with_stand_ins(outputs)
    return outputs


@dataclass
class _Frame:
    """The values of one trip of a loop, or of the top level."""

    loop: str | None
    parent: "_Frame | None"
    values: dict[int, Array] = field(default_factory=dict)
    gaps: dict[int, Gap] = field(default_factory=dict)


class _Evaluator:
    """Computes tensors on demand, so that a branch not taken is never evaluated."""

    def __init__(self, network: Network, rounding: bool, observer: Observer | None) -> None:
        self._network, self._rounding, self._observer = network, rounding, observer
        self._producers = {index: layer for layer in network.layers for index in layer.outputs}
        self._enclosing = enclosing_owners(network)
        self._reads_left = count_reads(network, self._enclosing)

    def _members(self, layer_type: str, owner: str | None) -> list[Layer]:
        return [layer for layer in self._network.layers if layer.type == layer_type and owner_of(layer) == owner]

    def always_runs(self, layer: Layer) -> bool:
        has_branches = any(other.type == "CONDITION" for other in self._network.layers)
        return not has_branches and not any(self._enclosing[index] for index in layer.inputs if index is not None)

    def _home(self, index: int, frame: _Frame) -> _Frame:
        """The outermost frame in which a tensor has one value."""
        while frame.parent and frame.loop not in self._enclosing[index]:
            frame = frame.parent
        return frame

    def value(self, wanted: int | None, frame: _Frame) -> Array:
        if wanted is None:
            raise LayerError("a layer lacks an input")
        # A stack in place of recursion, as a model may be thousands of layers deep.
        pending = [wanted]
        while pending:
            index = pending[-1]
            home = self._home(index, frame)
            if index in home.values:
                pending.pop()
                continue
            layer = self._producers[index]
            if layer.type == "LOOP_OUTPUT":
                self._run_loop(layer.params["loop"], home)
            elif layer.type == "CONDITIONAL_OUTPUT":
                self._branch(layer, home)
            elif layer.type in ("ITERATOR", "RECURRENCE"):
                raise LayerError("a loop's inner value is read outside it")
            elif missing := [i for i in layer.inputs if i is not None and i not in self._home(i, home).values]:
                pending += missing
            else:
                self._compute(layer, home)
        return self._home(wanted, frame).values[wanted]

    def _gap(self, index: int | None, frame: _Frame) -> Gap | None:
        return None if index is None else self._home(index, frame).gaps.get(index)

    def decisive(self, index: int | None, frame: _Frame) -> Array:
        """A value on which it depends what runs. Raises Undefined if it has a gap."""
        value = self.value(index, frame)
        if gap := self._gap(index, frame):
            raise gap.reason.without_stand_ins()
        return value

    def _branch(self, layer: Layer, frame: _Frame) -> None:
        (condition,) = self._members("CONDITION", owner_of(layer))
        holds = self.decisive(condition.inputs[0], frame)
        if self._observer:
            self._observer(condition, [holds])
        taken = layer.inputs[0 if holds else 1]
        self._store(layer, [self.value(taken, frame)], frame)
        if gap := self._gap(taken, frame):
            frame.gaps[layer.outputs[0]] = gap

    def _compute(self, layer: Layer, frame: _Frame) -> None:
        inputs = [None if index is None else self._home(index, frame).values[index] for index in layer.inputs]
        inherited = [self._gap(index, frame) for index in layer.inputs]
        gaps.require_sizes(layer, inherited)
        outputs, undefined = self.apply(layer, inputs)
        for index, array in zip(layer.outputs, outputs, strict=True):
            new = gaps.gap_at(undefined, undefined.places, array.shape) if undefined else None
            if gap := gaps.merged(gaps.passed_on(layer, inputs, inherited, array.shape), new):
                frame.gaps[index] = gap
        self._store(layer, outputs, frame)
        for read in layer.inputs:
            if read is not None and read in self._reads_left:
                self._reads_left[read] -= 1
                if not self._reads_left[read]:
                    del self._home(read, frame).values[read]

    def _store(self, layer: Layer, outputs: list[Array], frame: _Frame) -> None:
        frame.values.update(zip(layer.outputs, outputs, strict=True))
        if self._observer:
            self._observer(layer, outputs)

    def apply(self, layer: Layer, inputs: list[Array | None]) -> tuple[list[Array], Undefined | None]:
        """The outputs, and why some of their values only stand in."""
        try:
            return self._apply(layer, inputs)
        except (Undefined, LayerError) as error:
            error.origin = layer.origin
            raise

    def _apply(self, layer: Layer, inputs: list[Array | None]) -> tuple[list[Array], Undefined | None]:
        if layer.compute:
            return layer.compute(*inputs), None
        if layer.type == "CONDITIONAL_INPUT":
            return [np.asarray(inputs[0])], None
        semantics = MOVING.get(layer.type) or COMPUTING.get(layer.type)
        if semantics is None:
            raise Undefined(f"the evaluator does not cover {layer.type} layers")
        if unread := layer.params.get(UNREAD):
            raise Undefined(f"the evaluator does not cover {' and '.join(unread)} on a {layer.type} layer")
        if layer.type in COMPUTING:
            inputs = [array if array is None else _widen(array, layer) for array in inputs]
        undefined = None
        infos = [self._network.tensors[index] for index in layer.outputs]
        try:
            declared = self._network.tensors[layer.inputs[0] or 0].shape if layer.inputs else ()
            results = semantics(Arguments(inputs, layer.params, infos[0].dtype if infos else FLOAT32, declared or ()))
        except Undefined as reason:
            if reason.stand_ins is None:
                raise
            undefined, results = reason.without_stand_ins(), tuple(reason.stand_ins)
            undefined.places, undefined.origin = reason.places, layer.origin
        except Misfit as misfit:
            raise LayerError(f"the {layer.type} layer's inputs don't fit: {misfit}") from None
        arrays = []
        for result, info in zip(results if isinstance(results, tuple) else (results,), infos, strict=True):
            exempt = not self._rounding and is_float(info.dtype) and info.dtype.itemsize == 2
            arrays.append(np.asarray(result).astype(FLOAT32 if exempt else info.dtype, copy=False))
            inferred = info.shape or ()
            if len(inferred) != arrays[-1].ndim or any(
                a not in (-1, b) for a, b in zip(inferred, arrays[-1].shape, strict=True)
            ):
                raise Undefined(f"TensorRT infers {info} for a {layer.type} layer, the evaluator {arrays[-1].shape}")
        return arrays, undefined

    def _run_loop(self, name: str, outer: _Frame) -> None:
        limits = {limit.params["kind"]: limit.inputs[0] for limit in self._members("TRIP_LIMIT", name)}
        outputs, recurrences = self._members("LOOP_OUTPUT", name), self._members("RECURRENCE", name)
        met: list[Gap] = []  # one that crosses the loop's boundary leaves all of its outputs undefined

        def crossing(index: int | None, frame: _Frame) -> Array:
            value = self.value(index, frame)
            met.extend(filter(None, [self._gap(index, frame)]))
            return value

        for iterator in self._members("ITERATOR", name):
            crossing(iterator.inputs[0], outer)
        state = {layer.outputs[0]: crossing(layer.inputs[0], outer) for layer in recurrences}
        count = int(self.decisive(limits["COUNT"], outer)) if "COUNT" in limits else MAX_LOOP_TRIPS + 1
        gathered: dict[Layer, list[Array]] = {layer: [] for layer in outputs if layer.params["kind"] != "LAST_VALUE"}
        for trip in range(count):
            frame = _Frame(name, outer, state | self._iterated(name, trip, count if "COUNT" in limits else None, outer))
            if "WHILE" in limits and not self.decisive(limits["WHILE"], frame):
                break
            if trip == MAX_LOOP_TRIPS:
                raise Undefined(f"a loop makes more than {MAX_LOOP_TRIPS:,} trips")
            for layer, values in gathered.items():
                values.append(crossing(layer.inputs[0], frame))
            state = {layer.outputs[0]: crossing(layer.inputs[1], frame) for layer in recurrences}
        last = _Frame(name, outer, state)
        for layer in outputs:
            if layer in gathered:
                self._store(layer, [self._stacked(layer, gathered[layer], outer)], outer)
            else:
                self._store(layer, [crossing(layer.inputs[0], last)], outer)
        for (index,) in (layer.outputs for layer in outputs):
            if met and (gap := gaps.gap_at(gaps.gravest(met), True, outer.values[index].shape)):
                outer.gaps[index] = gap

    def _iterated(self, name: str, trip: int, count: int | None, outer: _Frame) -> dict[int, Array]:
        """An iterator is a gather by the number of the trip or, in reverse, by that of the trips left."""
        values = {}
        for layer in self._members("ITERATOR", name):
            whole, axis = self.value(layer.inputs[0], outer), layer.params["axis"]
            if layer.params["reverse"] and count is None:
                raise Undefined("a loop with no count of trips is iterated in reverse")
            place = (count or 0) - 1 - trip if layer.params["reverse"] else trip
            is_within, shape = place < whole.shape[axis], np.delete(whole.shape, axis).astype(int)
            values[layer.outputs[0]] = (
                np.asarray(whole.take(place, axis)) if is_within else np.zeros(shape, whole.dtype)
            )
        return values

    def _stacked(self, layer: Layer, values: list[Array], outer: _Frame) -> Array:
        """A loop's concatenated output. Places past the last trip are zero."""
        length = int(self.value(layer.inputs[1], outer))
        if length < len(values):
            raise LayerError(f"a loop makes {len(values)} trips but its output has room for {length}")
        info = self._network.tensors[layer.inputs[0] or 0]
        shape = values[0].shape if values else tuple(max(size, 0) for size in info.shape or ())
        if any(value.shape != shape for value in values):
            raise LayerError("a loop's concatenated output changes shape between trips")
        result = np.zeros((length, *shape), values[0].dtype if values else info.dtype)
        for place, value in enumerate(values[::-1] if layer.params["kind"] == "REVERSE" else values):
            result[place] = value
        return np.moveaxis(result, 0, layer.params["axis"])


def _widen(array: Array, layer: Layer) -> Array:
    if not is_float(array.dtype):
        return array.astype(np.int8) if array.dtype.kind == "V" else array
    if layer.type == "MATRIX_MULTIPLY":  # it widens a block at a time
        return array
    function = layer.params.get("op", layer.params.get("type"))
    is_exact = function in _EXACT_IN_FLOAT32.get(layer.type, ())
    return array.astype(FLOAT32, copy=False) if is_exact else array.astype(np.float64)
