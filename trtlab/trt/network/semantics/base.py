"""The registry of layer semantics."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtlab.core.dtypes import Array, DType, Shape, is_float
from trtlab.core.errors import TrtlabError


class Undefined(TrtlabError):
    """The network has no one documented result for these inputs, or the evaluator lacks a layer."""

    def __init__(self, reason: str, stand_ins: list[Array] | None = None, places: Array | bool = True) -> None:
        super().__init__(reason)
        self.stand_ins = stand_ins  # outputs of the right shape, where that at least is defined
        self.places = places  # where they only stand in; it broadcasts to their shape
        self.origin: str | None = None  # the source node, which the evaluator fills in

    def with_stand_ins(self, stand_ins: list[Array] | None) -> "Undefined":
        again = type(self)(str(self), stand_ins)
        again.origin = self.origin
        return again

    def without_stand_ins(self) -> "Undefined":
        return self.with_stand_ins(None)


class Meaningless(Undefined):
    """No one defines the result, so the reference's is as arbitrary as an engine's."""


class NegativeIndex(Undefined):
    """It counts from the end of an axis of dynamic length, which no other sizes would mend."""


class LayerError(TrtlabError):
    """By TensorRT's documentation, running the network on these inputs is an error."""

    origin: str | None = None  # the source node, which the evaluator fills in


class Misfit(LayerError):
    """A layer's inputs have shapes that it can't take together."""


def require_fit(condition: object, reason: str) -> None:
    """Layers test their inputs with this. An error from NumPy could as well be the evaluator's own."""
    if not condition:
        raise Misfit(reason)


def require_broadcast(*shapes: Shape) -> None:
    by_axis = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    if any(len(set(sizes) - {1}) > 1 for sizes in by_axis):
        raise Misfit(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} don't broadcast")


@dataclass(frozen=True)
class Arguments:
    """What a layer's function sees. Floats are widened to float64 where that can change the result."""

    inputs: list[Any]
    params: dict[str, Any]
    dtype: DType  # of the first output
    declared: Shape = ()  # the first input's shape in the network, with -1 for a dynamic size

    def __getitem__(self, name: str) -> Any:
        return self.params[name]

    @property
    def x(self) -> Array:
        return self.inputs[0]

    def input(self, slot: int, default: Any = None) -> Any:
        given = self.inputs[slot] if slot < len(self.inputs) else None
        return default if given is None else given

    def weights(self, name: str) -> Array:
        if self.params[name] is None:
            raise Undefined("these TensorRT bindings give no way to read a layer's weights back")
        return self.params[name]


Semantics = Callable[[Arguments], Any]
COMPUTING: dict[str, Semantics] = {}
MOVING: dict[str, Semantics] = {}


def _registers(table: dict[str, Semantics]) -> Callable[..., Callable[[Semantics], Semantics]]:
    def for_types(*layer_types: str) -> Callable[[Semantics], Semantics]:
        def register(function: Semantics) -> Semantics:
            table.update(dict.fromkeys(layer_types, function))
            return function

        return register

    return for_types


computes = _registers(COMPUTING)
moves = _registers(MOVING)


def in_float64(array: Array) -> Array:
    return array.astype(np.float64) if is_float(array.dtype) else array


def axes_of(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector shaped to broadcast along one axis."""
    return np.reshape(values, [-1 if other == axis % rank else 1 for other in range(rank)])


def no_nan(what: str, *arrays: Array) -> None:
    if any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays):
        raise Undefined(f"TensorRT does not document what {what} does with NaN")


def defined_except(places: Array, kind: type[Undefined], reason: str, result: Any) -> Any:
    """The result, if it is defined in all places."""
    if places.any():
        raise kind(reason, [np.asarray(result)], places)
    return result


def unless_nan(what: str, places: Array, result: Any) -> Any:
    return defined_except(places, Undefined, f"TensorRT does not document what {what} does with NaN", result)


def unless_overflow(estimate: Array, dtype: DType, result: Any) -> Any:
    """`estimate` is an integer result computed in floating point."""
    limits = np.iinfo(dtype)
    outside = (estimate < float(limits.min)) | (estimate > float(limits.max))
    return defined_except(
        outside, Meaningless, f"a result overflows {dtype.name}, which TensorRT leaves undefined", result
    )
