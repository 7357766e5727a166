"""A whole model as the stages see it: the inputs at which it is tried, what one pass over it shows, and its truth."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from trtlab.core.case import Case
from trtlab.core.dtypes import Array, Dims, DType, Feed, Shape, is_float, peak_of, widen
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import TrtlabError
from trtlab.core.facts import Fact
from trtlab.core.findings import Finding
from trtlab.core.graph import Node, NodeGraph
from trtlab.core.program import Program
from trtlab.core.quantization import Pair, Quantization

Sizes = dict[str, int]
SizeRanges = dict[str, list[int]]
"""The min, opt and max of symbolic dimensions."""
_MAX_KEPT = 64  # values of a tensor that may be a shape


@dataclass(frozen=True, eq=False)
class Point:
    """One set of inputs at which a model is tried."""

    name: str
    sizes: Sizes
    feed: Feed
    drawn: tuple[str, ...] = ()  # the inputs whose values are not the user's
    corners: tuple[str, ...] = ()  # those of the profile that it stands for
    invented: tuple[str, ...] = ()  # the drawn inputs, and those that were cut or repeated
    is_assumed: bool = False  # the user has neither named nor given some of its sizes
    is_between: bool = False  # sizes within the profile that trtlab chose, and that the model need not take
    is_variation: bool = False  # made from the user's values, and of no account if the model can't run on it
    given: Feed = field(default_factory=dict)  # the user's values before they were rounded to the model's types
    size_rule: Fact | None = None  # which sizes can run, where this one can't

    def __str__(self) -> str:
        return self._title

    @cached_property
    def _title(self) -> str:
        sizes = ", ".join(f"{symbol}={size}" for symbol, size in self.sizes.items())
        return f"{self.name} ({sizes})" if self.name and sizes else self.name or sizes or "its one shape"


def corner_places(points: Sequence[Point]) -> dict[str, int]:
    """For each corner of the profile, the place of the point that stands for it."""
    return {corner: place for place, point in enumerate(points) for corner in point.corners}


CORNERS = ("min", "opt", "max")


@dataclass
class Seen:
    """What a survey saw of one tensor. The dicts go by the position of the point."""

    dtype: DType
    shapes: dict[int, Shape] = field(default_factory=dict)
    values: dict[int, Array] = field(default_factory=dict)  # if it is small
    peak: float = 0.0  # its largest finite magnitude
    least_peak: float = np.inf  # the smallest such of any point, zero apart
    has_nan: bool = False
    is_finite: bool = True

    @property
    def dims(self) -> Dims | None:
        """Its shape, with None for a size that differs between the points; None if even the rank does."""
        if len(set(map(len, self.shapes.values()))) > 1:
            return None
        return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*self.shapes.values(), strict=True))

    def named_dims(self, symbols: Mapping[tuple[int, ...], str]) -> list[int | str]:
        """Sizes that are equal at every point share a name: the one in `symbols`, or else one made of the sizes."""
        return [
            sizes[0] if len(set(sizes)) == 1 else symbols.get(sizes) or "size_" + "_".join(map(str, sizes))
            for sizes in zip(*self.shapes.values(), strict=True)
        ]

    @property
    def is_steady(self) -> bool:
        """Whether it has one shape and, as far as they are kept, the same values at all points."""
        values = {array.tobytes() for array in self.values.values()}
        return len(set(self.shapes.values())) == 1 and len(values) <= 1


@dataclass
class Survey:
    """What running a model node by node showed at each of its points."""

    tensors: dict[str, Seen] = field(default_factory=dict)
    failures: list[dict[str, TrtlabError]] = field(default_factory=list)  # at each point, by node
    overflows: dict[str, int] = field(default_factory=dict)  # the first point at which a node does
    ties: set[str] = field(default_factory=set)  # the nodes that order equal values, in a way that is left open
    harmful: set[str] = field(default_factory=set)  # those of the nodes whose infinity is no mere mask

    def note(self, place: int, name: str, array: Array) -> None:
        seen = self.tensors.setdefault(name, Seen(array.dtype))
        seen.shapes[place] = array.shape
        if array.size <= _MAX_KEPT:
            seen.values[place] = array
        if not is_float(array.dtype) or array.dtype.itemsize == 1:
            return
        array = widen(array)  # NumPy is slow at 16 bits
        if not np.isfinite(array).all():
            seen.is_finite, seen.has_nan = False, seen.has_nan or bool(np.isnan(array).any())
        if peak := peak_of(array):
            seen.peak, seen.least_peak = max(seen.peak, peak), min(seen.least_peak, peak)

    def objections(self, place: int) -> dict[str, TrtlabError]:
        """Why the model is wrong at a point, by node. A node that only lacks a reference is not among them."""
        return {node: error for node, error in self.failures[place].items() if isinstance(error, InvalidCase)}

    @property
    def best(self) -> int:
        """The place of the first point at which the fewest nodes fail."""
        return min(range(len(self.failures)), key=lambda place: len(self.failures[place]))


@dataclass
class ModelParts:
    """What a front end learns of a model before TensorRT sees it."""

    points: list[Point] = field(default_factory=list)  # the user's own first
    survey: Survey = field(default_factory=Survey)
    cases: list[Case] = field(default_factory=list)  # one for each distinct node
    flaws: list[Finding] = field(default_factory=list)  # the ways in which the file is no sound graph
    notes: list[Fact] = field(default_factory=list)

    @property
    def usable(self) -> list[int]:
        """The places of the points at which the model is sound."""
        return [place for place in range(len(self.points)) if not self.survey.objections(place)]


class Truth(Protocol):
    """What a model should compute at one point, with no 16-bit rounding."""

    failures: dict[str, TrtlabError]  # by node

    def value(self, name: str) -> Any:
        """A tensor's array, computed on demand and dropped once its readers have run. None if there is none."""


class Model(Protocol):
    """A whole model that a front end has opened in a worker."""

    graph: NodeGraph

    @property
    def masks(self) -> set[str]:
        """The tensors that may hold huge constants, whose exact size does not matter."""

    @property
    def pairs(self) -> list[Pair]:
        """Its Q/DQ pairs, without those of biases."""

    @property
    def unpaired(self) -> list[str]:
        """The nodes that quantise an inner tensor and belong to no pair, so that they can't be taken out."""

    def split(self, case: Case, tensorrt: Any, needs_cases: bool = True) -> ModelParts:
        """Chooses the points, surveys the model at each, and cuts out its distinct nodes. Raises UsageError.

        Only a model that is first judged whole is asked for no cases.
        """

    def node_cases(self, case: Case, parts: ModelParts, among: Collection[str]) -> list[Case]:
        """The cases of those distinct nodes whose first place in the model is one of these."""

    def truth(self, point: Point, lost_bits: int = 0) -> Truth:
        """With `lost_bits`, each fp32 value is rounded to that many fewer, which shows what rounding does to it."""

    def quantization(self, against: "Model | None") -> Quantization | None:
        """None unless its Q/DQ pairs make it differ from a float model: itself without them, or `against`."""

    def plugin_outputs(self, node: str, inputs: Feed) -> Feed:
        """What a plugin's reference gives for other inputs than the truth's. Raises NoReference."""

    def has_classes(self, output: str) -> bool:
        """Whether an output looks like class scores along its last axis."""

    def program(self, parts: ModelParts, without: Collection[str]) -> Program | None:
        """The model for the converter; what the nodes left out would give become inputs. None if nothing is left."""

    def part(self, parts: ModelParts, nodes: Sequence[Node]) -> Program | None:
        """Some nodes alone, which may read other tensors than they do in the model. None if that can't be had."""

    def as_written(self, program: Program) -> Program | None:
        """Where opening the model expanded something that the converter expands itself, the program from before."""

    def cut_out(
        self, nodes: Sequence[Node], outputs: dict[str, DType], values: Feed, profile: ModelParts | None
    ) -> tuple[bytes, Feed, SizeRanges]:
        """Some nodes as a model of their own, its inputs, and the ranges of its symbolic dimensions.

        `values` has all that reaches them from outside. Its sizes are fixed, or vary as they do in the `profile`.
        """

    def dtype_of(self, tensor: str, survey: Survey) -> DType | None:
        """The type of a tensor or weight in the model itself; None for a value that is no tensor."""

    def cpu_time_ms(self, point: Point) -> float | None:
        """The time that the reference takes for the whole model."""

    def precisions(self, output: str, survey: Survey, has_tf32: bool) -> list[str]:
        """The precisions in which anything is computed on the way to an output."""

    def size_findings(self, parts: ModelParts) -> Iterator[Finding]:
        """The nodes at which the model itself is wrong for the inputs of a point."""

    def form_findings(self, parts: ModelParts) -> Iterator[Finding]:
        """Other faults that need no TensorRT to be seen, such as a cast that gains nothing."""

    def with_remedies(self, findings: list[Finding], edition: str) -> list[Finding]:
        """The findings with the advice that follows from each node's operator, and from what `fix` can do."""
