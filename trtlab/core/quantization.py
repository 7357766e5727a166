"""The Q/DQ pairs of a model, whatever format it came in."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from trtlab.core.dtypes import DType

if TYPE_CHECKING:
    from trtlab.core.model import Point, Truth


@dataclass(frozen=True)
class Pair:
    """A node that quantises a tensor, and those that dequantise it. A weight stored quantised has only those."""

    name: str  # of its first node
    dequantizers: tuple[str, ...]
    outputs: tuple[str, ...]  # the rounded tensors that those give
    dtype: DType  # the quantised one
    is_weight: bool
    is_stored: bool
    has_guessed_activation: bool = False  # its range suggests that it stands for a Relu or Clip


@dataclass(frozen=True)
class Fit:
    """How a pair suits the values that reach it in the float model."""

    error: float  # the relative L2 error of its own tensor
    clipped: float = 0.0  # the share of the values beyond its range
    scale: float | None = None  # of the channel with the least room; None where the scales follow the data
    wanted_scale: float | None = None  # with which those values would just fill the range
    other_scale: float | None = None  # the dequantising node's, if that differs


class Quantization(Protocol):
    """A model whose pairs can be taken out, in any combination."""

    pairs: list[Pair]
    measurable: list[str]  # the names of those whose float values are known

    def truth(self, point: "Point", kept: Collection[str] = ()) -> "Truth":
        """The model's values with only these of the measurable pairs."""

    def truths(self, point: "Point", groups: Sequence[Sequence[str]]) -> Iterator[tuple[int, "Truth"]]:
        """The same for each of several groups, by its position. They share the work that comes before their pairs."""

    def fits(self, points: Sequence["Point"]) -> dict[str, Fit]:
        """For each measurable pair that these points reach."""
