"""What ONNX's schema can't say about an operator: which values are worth scanning, and its other tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtlab.core.dtypes import DType
from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.space.data import Operand
from trtlab.space.op import Shapes, always_valid, checked_axis
from trtlab.space.params import Param

Axes = dict[str, list[Any]]
Operands = Mapping[str, Operand | None]

# Values that many grids share.
ANY_RANK = [(2, 3, 4), (7,), (3, 5), (2, 3, 4, 5)]
FLAG = [None, 0, 1]
NUMERIC = ["float32", "int32", "int64"]
ANY_TYPE = [*NUMERIC, "bool"]
FEEDING = ["constant", "runtime"]
VALUES = ["signed", "large", "nonfinite"]


@dataclass(frozen=True)
class Declaration:
    """The default grid of an ONNX operator.

    `axes` holds attributes, constant inputs (by lower-case name) and settings; None leaves one out.
    `sizes` are further parameters that only `operands` reads. `operands` gives inputs by schema name;
    one that it omits is made from the parameter of its name or, if required, with the main input's shape.
    """

    shapes: list[Any] = field(default_factory=lambda: ANY_RANK[:1])
    axes: dict[str, list[Any]] = field(default_factory=dict)
    sizes: Mapping[str, list[Any] | Param] = field(default_factory=dict)
    operands: Callable[[Config], Operands] = lambda config: {}
    rule: Callable[[Config, Shapes], None] = always_valid
    sizes_from: Callable[[Shapes], Config] | None = None
    batch_may_shrink: bool = True
    sizes_are_tied: bool = False
    counts_inputs: bool = False  # `operands` decides how many variadic inputs there are


def each(names: str, declaration: Declaration) -> dict[str, Declaration]:
    """One declaration for several operators."""
    return dict.fromkeys(names.split(), declaration)


def fixed(value: Any, dtype: DType | None = None) -> Operand:
    """A constant input with the given values."""
    array = np.asarray(value)
    return Operand(array.shape, constant=True, dtype=dtype, value=array)


def given(config: Config, name: str, default: Any) -> Any:
    """An attribute's value, or `default` where it is left out."""
    return default if config.get(name) is None else config[name]


def main_shape(shapes: Shapes) -> tuple[int, ...]:
    return next(iter(shapes.values()))


def checked_axes(axes: Any, rank: int) -> list[int]:
    result = [checked_axis(axis, rank) for axis in np.ravel(axes).tolist()]
    require(len(set(result)) == len(result), "an axis is named twice")
    return result


def axis_rule(default: int) -> Callable[[Config, Shapes], None]:
    """The rule that `axis` lies within the main input's rank."""

    def rule(config: Config, shapes: Shapes) -> None:
        checked_axis(given(config, "axis", default), len(main_shape(shapes)))

    return rule
