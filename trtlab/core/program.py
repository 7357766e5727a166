"""A program: what a front end makes of a case, for a converter to convert and the judge to check."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from trtlab.core.dtypes import Array, Dims, DType, Feed, Shape
from trtlab.core.errors import TrtlabError
from trtlab.core.facts import Fact, Facts
from trtlab.core.values import Config


class NoReference(TrtlabError):
    """Nothing can say what a program should give, although it may well be valid."""


@dataclass(frozen=True, eq=False)
class Deviation:
    """A documented way in which the reference departs from its specification, and the answer without it."""

    reason: str
    shapes: dict[int, Dims]  # of the outputs that it reaches, by position
    outputs: dict[int, Array]  # of those, the ones whose values are known too
    is_whole_program: bool = False  # no other node could be at fault


class Reference(ABC):
    """Computes what a program should give."""

    is_sound_in_float64 = False  # the same implementation computes that, so it is the better truth wherever it runs

    @abstractmethod
    def run(self, feed: Feed) -> list[Array]:
        """Computes the outputs in at least fp32. Raises InvalidCase or NoReference."""

    def run_in_float64(self, feed: Feed) -> list[Array] | None:
        """Slower, and perhaps by another implementation; None where it can't be done."""
        return None

    def deviations(self, feed: Feed) -> Iterator[Deviation]:
        return iter(())

    def cpu_time_ms(self, feed: Feed) -> float | None:
        return None

    @property
    def obstacle(self) -> str | None:
        """Why no values can be compared, although shapes can."""
        return None

    def doubt(self, feed: Feed) -> str | None:
        """After a run on these inputs: why a difference from its outputs would prove nothing."""
        return None

    @property
    def notes(self) -> list[Fact]:
        """After a run: what a reader should know of it."""
        return []


class Unjudged(Reference):
    def run(self, feed: Feed) -> list[Array]:
        raise NoReference("a whole model is judged as it is traced")


@dataclass(frozen=True)
class ErrorModel:
    """What a right implementation may do to one output. It follows from what that output is computed from."""

    precision: str  # the coarsest on the way: fp32, tf32, fp16, bf16, int8 or fp8; or "exact"
    terms: int = 1  # about how many are added up
    unit_sized: bool = False  # it passes through values near 1, so its error does not shrink with its size
    may_jump: bool = False  # it need not be continuous in the inputs
    step: float | None = None  # at int8 and fp8, the scale that it is quantised with
    longest_sum: int = 1  # may exceed `terms` where a sum runs over several axes; it bounds the reference's drift
    makes_weights: bool = False  # as a Fourier transform does; one that should be zero is then only near it


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DType
    dims: Dims


@dataclass(frozen=True)
class Output:
    dtype: DType | None  # None: any will do
    error: ErrorModel


@dataclass(frozen=True, eq=False)
class Quantization:
    precision: str
    scales: dict[str, Array]  # of the inputs and weights, by name


@dataclass(frozen=True)
class ModelRules:
    """A model is meant to be served, so more is asked of it than of an op on drawn extremes."""

    is_whole: bool = True  # and not one lifted node
    may_overflow: bool = False
    is_deep: bool = False  # so many 16-bit roundings add up that no bound on single values fits


@dataclass(frozen=True, eq=False)
class Program:
    source: Any  # in the front end's own terms; only that front end's converters read it
    inputs: list[Input]
    outputs: list[Output]
    feeds: dict[str, Feed]  # at each point of the profile, the main one first
    reference: Reference
    profile: dict[str, tuple[Shape, Shape, Shape]] = field(default_factory=dict)  # min, opt, max of dynamic inputs
    constants: dict[str, Array] = field(default_factory=dict)  # with `attrs`, for a converter function
    attrs: Config = field(default_factory=dict)
    quantization: Quantization | None = None
    notes: Facts = ()
    model_rules: ModelRules | None = None

    @property
    def main_feed(self) -> Feed:
        return next(iter(self.feeds.values()))
