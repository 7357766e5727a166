"""Evaluating a network: order, rounding and control flow. The layers' maths is in `semantics`."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trtlab.dtypes import FLOAT32, Array, is_float
from trtlab.errors import first_line
from trtlab.layers.network import Layer, Network
from trtlab.layers.semantics.base import COMPUTING, MOVING, Call, LayerError, Undefined

MAX_LOOP_TRIPS = 100_000
_CONTROL = ("LOOP_OUTPUT", "CONDITIONAL_OUTPUT")


def evaluate(network: Network, feed: dict[str, Array], rounding: bool = True) -> list[Array]:
    """The network's outputs. Each tensor is rounded to its type; without `rounding`, 16-bit ones are not.

    Raises Undefined or LayerError.
    """
    evaluator = _Evaluator(network, rounding)
    frame = _Frame(None, None)
    for index in network.inputs:
        info = network.tensors[index]
        if info.name not in feed:
            raise LayerError(f"it has an input {info.name!r} that the program lacks")
        frame.values[index] = feed[info.name].astype(info.dtype, copy=False)
    with np.errstate(all="ignore"):
        for layer in network.layers:
            if layer.type == "ASSERTION" and evaluator.always_runs(layer):
                evaluator.apply(layer, [evaluator.value(layer.inputs[0], frame)])
        outputs = [evaluator.value(index, frame) for index in network.outputs]
    if evaluator.undefined:
        raise Undefined(evaluator.undefined, outputs)
    return outputs


@dataclass
class _Frame:
    """The values of one trip of a loop, or of the top level."""

    loop: str | None
    parent: "_Frame | None"
    values: dict[int, Array] = field(default_factory=dict)


class _Evaluator:
    """Computes tensors on demand, so that a branch not taken is never evaluated."""

    def __init__(self, network: Network, rounding: bool) -> None:
        self._network = network
        self._rounding = rounding
        self.undefined = ""  # why some values are stand-ins
        self._producers = {index: layer for layer in network.layers for index in layer.outputs}

    def _members(self, layer_type: str, owner: str, name: str) -> list[Layer]:
        return [each for each in self._network.layers if each.type == layer_type and each.params[owner] == name]

    @cached_property
    def _enclosing(self) -> dict[int, set[str]]:
        """For each tensor, the loops and conditionals whose inner values it depends on."""
        inside: dict[int, set[str]] = {index: set() for index in range(len(self._network.tensors))}
        changed = True
        while changed:  # recurrences form cycles
            changed = False
            for layer in self._network.layers:
                owner = layer.params.get("loop") or layer.params.get("conditional")
                sources = list(layer.inputs)
                if layer.type == "LOOP_OUTPUT":
                    sources += [limit.inputs[0] for limit in self._members("TRIP_LIMIT", "loop", layer.params["loop"])]
                owners = set().union(*(inside[index] for index in sources if index is not None))
                if owner:
                    owners = owners - {owner} if layer.type in _CONTROL else owners | {owner}
                for index in layer.outputs:
                    changed |= not owners <= inside[index]
                    inside[index] |= owners
        return inside

    def always_runs(self, layer: Layer) -> bool:
        has_branches = any(each.type == "CONDITION" for each in self._network.layers)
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
                (condition,) = self._members("CONDITION", "conditional", layer.params["conditional"])
                taken = layer.inputs[0 if self.value(condition.inputs[0], home) else 1]
                home.values[index] = self.value(taken, home)
            elif layer.type in ("ITERATOR", "RECURRENCE"):
                raise LayerError("a loop's inner value is read outside it, or past the end of an iterator")
            elif missing := [i for i in layer.inputs if i is not None and i not in self._home(i, home).values]:
                pending += missing
            else:
                inputs = [None if i is None else self._home(i, home).values[i] for i in layer.inputs]
                home.values.update(zip(layer.outputs, self.apply(layer, inputs), strict=True))
        return self._home(wanted, frame).values[wanted]

    def apply(self, layer: Layer, inputs: list[Array | None]) -> list[Array]:
        if layer.type == "CONDITIONAL_INPUT":
            return [np.asarray(inputs[0])]
        semantics = MOVING.get(layer.type) or COMPUTING.get(layer.type)
        if semantics is None:
            raise Undefined(f"the evaluator does not cover {layer.type} layers")
        if layer.type in COMPUTING:
            inputs = [each if each is None else _widen(each) for each in inputs]
        infos = [self._network.tensors[index] for index in layer.outputs]
        try:
            results = semantics(Call(inputs, layer.params, infos[0].dtype if infos else FLOAT32))
        except Undefined as reason:
            if reason.stand_ins is None:
                raise
            self.undefined, results = str(reason), tuple(reason.stand_ins)
        except (ValueError, IndexError) as error:
            raise LayerError(f"the {layer.type} layer's inputs don't fit: {first_line(error)}") from error
        arrays = []
        for result, info in zip(results if isinstance(results, tuple) else (results,), infos, strict=True):
            exempt = not self._rounding and is_float(info.dtype) and info.dtype.itemsize == 2
            arrays.append(np.asarray(result).astype(FLOAT32 if exempt else info.dtype, copy=False))
            known = info.shape or ()
            if len(known) != arrays[-1].ndim or any(
                a not in (-1, b) for a, b in zip(known, arrays[-1].shape, strict=True)
            ):
                raise Undefined(f"TensorRT infers {info} for a {layer.type} layer, the evaluator {arrays[-1].shape}")
        return arrays

    def _run_loop(self, name: str, outer: _Frame) -> None:
        limits = {each.params["kind"]: each.inputs[0] for each in self._members("TRIP_LIMIT", "loop", name)}
        outputs, recurrences = (
            self._members("LOOP_OUTPUT", "loop", name),
            self._members("RECURRENCE", "loop", name),
        )
        state = {each.outputs[0]: self.value(each.inputs[0], outer) for each in recurrences}
        count = int(self.value(limits["COUNT"], outer)) if "COUNT" in limits else MAX_LOOP_TRIPS + 1
        gathered: dict[Layer, list[Array]] = {each: [] for each in outputs if each.params["kind"] != "LAST_VALUE"}
        for trip in range(count):
            frame = _Frame(name, outer, state | self._iterated(name, trip, outer))
            if "WHILE" in limits and not self.value(limits["WHILE"], frame):
                break
            if trip == MAX_LOOP_TRIPS:
                raise Undefined(f"a loop makes more than {MAX_LOOP_TRIPS:,} trips")
            for layer, values in gathered.items():
                values.append(self.value(layer.inputs[0], frame))
            state = {each.outputs[0]: self.value(each.inputs[1], frame) for each in recurrences}
        last = _Frame(name, outer, state)
        for layer in outputs:
            if layer in gathered:
                outer.values[layer.outputs[0]] = self._stacked(layer, gathered[layer], outer)
            else:
                outer.values[layer.outputs[0]] = self.value(layer.inputs[0], last)

    def _iterated(self, name: str, trip: int, outer: _Frame) -> dict[int, Array]:
        values = {}
        for layer in self._members("ITERATOR", "loop", name):
            whole, axis = self.value(layer.inputs[0], outer), layer.params["axis"]
            if trip < whole.shape[axis]:
                values[layer.outputs[0]] = np.asarray(whole.take(-1 - trip if layer.params["reverse"] else trip, axis))
        return values

    def _stacked(self, layer: Layer, values: list[Array], outer: _Frame) -> Array:
        """A loop's concatenated output. Places past the last trip are zero."""
        length = int(self.value(layer.inputs[1], outer))
        if length < len(values):
            raise LayerError(f"a loop makes {len(values)} trips but its output has room for {length}")
        info = self._network.tensors[layer.inputs[0] or 0]
        shape = values[0].shape if values else tuple(max(size, 0) for size in info.shape or ())
        result = np.zeros((length, *shape), values[0].dtype if values else info.dtype)
        for place, value in enumerate(values[::-1] if layer.params["kind"] == "REVERSE" else values):
            result[place] = value
        return np.moveaxis(result, 0, layer.params["axis"])


def _widen(array: Array) -> Array:
    if is_float(array.dtype):
        return array.astype(np.float64)
    return array.astype(np.int8) if array.dtype.kind == "V" else array
