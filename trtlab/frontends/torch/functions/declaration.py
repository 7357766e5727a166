"""How a function's default grid is written down."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trtlab.core.dtypes import INT64, Shape
from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.torch.calls import Tensor
from trtlab.space.data import Domain, Operand, indices

Operands = Callable[[Config], dict[str, Operand]]
Arrange = Callable[[dict[str, Tensor], Config], tuple[tuple[Any, ...], Config]]
"""From the operands and the arguments that are set, to a call's positional arguments and keywords."""

FLOATS = ("float32",)
NUMBERS = ("float32", "int64", "int32")
ALL_TYPES = (*NUMBERS, "bool")
INTEGERS = ("int64", "int32", "bool")
OPTION = (None, True)
LARGE = ("signed", "large")  # the second has floats up to 100, and integers that fp32 can't hold


@dataclass(frozen=True)
class FunctionGrid:
    shapes: Sequence[Shape]
    arguments: dict[str, Sequence[Any]]
    dtypes: Sequence[str]
    distributions: Sequence[str]
    sizes: dict[str, Sequence[Any]]
    domain: Domain | None
    others: Operands
    arrange: Arrange


def _by_name(tensors: dict[str, Tensor], arguments: Config) -> tuple[tuple[Any, ...], Config]:
    return (tensors.pop("x"),), tensors | arguments


def declare(
    shapes: Sequence[Shape],
    dtypes: Sequence[str] = FLOATS,
    distributions: Sequence[str] = ("signed",),
    *,
    sizes: dict[str, Sequence[Any]] | None = None,
    domain: Domain | None = None,
    others: Operands = lambda config: {},
    arrange: Arrange = _by_name,
    **arguments: Sequence[Any],
) -> FunctionGrid:
    """Each argument has PyTorch's name, and its values. The first is the default, and None leaves it out.

    The first operand is `x`, which has the `shapes` and `domain`. `others` gives the further ones, under PyTorch's
    names, and `sizes` are parameters that only shape them.
    """
    return FunctionGrid(shapes, arguments, dtypes, distributions, sizes or {}, domain, others, arrange)


def positional(*names: str) -> Arrange:
    """The call for a function that takes these arguments and operands by position."""

    def arrange(tensors: dict[str, Tensor], arguments: Config) -> tuple[tuple[Any, ...], Config]:
        given = tensors | arguments
        return tuple(given.pop(name, None) for name in names), given

    return arrange


def length(config: Config, dim: int | None) -> int:
    """The size of `x` along a dimension."""
    shape, dim = config["input_shape"], dim or 0
    require(isinstance(dim, int) and -len(shape) <= dim < len(shape), f"x has no dimension {dim}")
    return shape[dim]


def index(config: Config, shape: Sequence[int], limit: int) -> Operand:
    """The index operand for a function with the sizes `INDEX_SIZES`."""
    low = -limit if config.get("negative_indices") else 0
    return Operand(tuple(shape), bool(config["constant_indices"]), indices(low, limit), INT64)


INDEX_SIZES: dict[str, Sequence[Any]] = {"constant_indices": [False, True]}
