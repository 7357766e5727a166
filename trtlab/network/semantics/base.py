"""The registry of layer semantics."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtlab.core.dtypes import Array, DType, Shape
from trtlab.core.errors import TrtlabError


class Undefined(TrtlabError):
    """The network has no one documented result for these inputs, or the evaluator lacks a layer."""

    def __init__(self, reason: str, stand_ins: list[Array] | None = None) -> None:
        super().__init__(reason)
        self.stand_ins = stand_ins  # outputs of the right shape, where that at least is defined


class Meaningless(Undefined):
    """No one defines the result, so the reference's is as arbitrary as an engine's."""


class LayerError(TrtlabError):
    """By TensorRT's documentation, running the network on these inputs is an error."""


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
    """What a layer's function sees. Floats are widened to float64 unless the layer only moves them."""

    inputs: list[Any]
    params: dict[str, Any]
    dtype: DType  # of the first output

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


def axes_of(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector shaped to broadcast along one axis."""
    return np.reshape(values, [-1 if each == axis % rank else 1 for each in range(rank)])


def no_nan(what: str, *arrays: Array) -> None:
    if any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays):
        raise Undefined(f"TensorRT does not document what {what} does with NaN")


def no_overflow(estimate: Array, dtype: DType) -> None:
    """`estimate` is an integer result computed in floating point."""
    if dtype.kind in "iu" and estimate.size:
        limits = np.iinfo(dtype)
        if estimate.min() < float(limits.min) or estimate.max() > float(limits.max):
            raise Meaningless(f"a result overflows {dtype.name}, which TensorRT leaves undefined")
