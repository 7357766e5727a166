"""What a program should give for one feed, and how closely."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from trtlab.core.dtypes import Array, Feed, Shape, is_float
from trtlab.core.endings import InvalidCase
from trtlab.core.options import Options
from trtlab.core.program import NoReference, Program
from trtlab.judge.compare import Comparison, compare
from trtlab.judge.term_sizes import reaches, term_sizes
from trtlab.judge.tolerance import Bounds, Tolerance, accepts_zeros, bounds_for, needs_term_sizes

_MOST_ROUNDING = 1e-3  # of the typical value


@dataclass(frozen=True, eq=False)
class Expectation:
    program: Program
    options: Options
    feed: Feed
    outputs: list[Array]
    is_given: bool = False  # by the user or by ONNX's test suite, and not by the reference

    @cached_property
    def _term_sizes(self) -> list[Array]:
        errors, reference = [output.error for output in self.program.outputs], self.program.reference
        sizes = [np.zeros(())] * len(self.outputs)
        if any(needs_term_sizes(error, self.options.atol) for error in errors):
            # Measured against the reference's own outputs, or an error in given ones would widen their tolerance.
            with suppress(InvalidCase, NoReference):
                unnudged = reference.run(self.feed) if self.is_given else self.outputs
                measured = term_sizes(reference.run, self.feed, unnudged, any(error.may_jump for error in errors))
                if [size.shape for size in measured] == [output.shape for output in self.outputs]:
                    sizes = measured
        return sizes

    @cached_property
    def _reaches(self) -> list[Array] | None:
        reference = self.program.reference
        with suppress(InvalidCase, NoReference):
            return reaches(reference.run, self.feed, reference.run(self.feed) if self.is_given else self.outputs)
        return None

    def _reach(self, index: int, shape: Shape) -> Array | None:
        return self._reaches[index] if self._reaches and self._reaches[index].shape == shape else None

    def bounds(self, actual: list[Array], expected: list[Array] | None = None) -> list[Bounds]:
        """The allowed errors for this expectation's outputs, or for another opinion of them."""
        bounds = []
        for index, wanted in enumerate(expected or self.outputs):
            sizes = self._term_sizes[index] if wanted.shape == self.outputs[index].shape else np.zeros(())
            error, options = self.program.outputs[index].error, self.options
            reach = partial(self._reach, index, wanted.shape)
            bounds.append(bounds_for(error, wanted, actual[index], sizes, reach, options.rtol, options.atol))
        return bounds

    @cached_property
    def _in_float64(self) -> list[Array] | None:
        wide = None if self.is_given else self.program.reference.run_in_float64(self.feed)
        return wide if wide and [array.shape for array in wide] == [array.shape for array in self.outputs] else None

    def _as_near_as_eager(self, first: "Measurement") -> "Measurement | None":
        """A pass against float64, in which a value may be as far off as the reference's own fp32 values are."""
        if self._in_float64 is None:
            return None
        expected, bounds = list(first.expected), list(first.bounds)
        for index in first.failing:
            narrow, wide = self.outputs[index], self._in_float64[index]
            if not is_float(narrow.dtype) or not np.isfinite(narrow).all() or not np.isfinite(wide).all():
                return None
            own_error = float(np.abs(narrow - wide).max())
            if own_error > _MOST_ROUNDING * float(np.abs(wide).mean()):  # a jump, such as that of a floor
                return None
            expected[index] = wide
            bounds[index] = replace(bounds[index], passing=bounds[index].passing.plus(Tolerance(0, own_error)))
        measured = Measurement(expected, first.actual, bounds)
        return measured if measured.passes else None

    def measure(self, actual: list[Array], instead: dict[int, Array] | None = None) -> "Measurement":
        """Against the reference or, where its own fp32 rounding could be what differs, against it in float64.

        `instead` holds another opinion of some outputs, by position.
        """
        instead = instead or {}
        outputs = [instead.get(index, output) for index, output in enumerate(self.outputs)]
        first = Measurement(outputs, actual, self.bounds(actual, outputs))
        if (
            not first.passes
            and self.program.reference.is_sound_in_float64
            and (nearer := self._as_near_as_eager(first))
        ):
            return nearer
        if first.passes or not first.could_be_the_references_fault or self._in_float64 is None:
            return first
        # The float64 answer may come from another implementation, whose own faults must not slip in.
        expected = [
            wide
            if index not in instead
            and is_float(narrow.dtype)
            and compare(narrow, wide.astype(np.float64), first.bounds[index].drift).ratio <= 1
            else narrow
            for index, (narrow, wide) in enumerate(zip(outputs, self._in_float64, strict=True))
        ]
        return Measurement(expected, actual, self.bounds(actual, expected))


@dataclass(frozen=True, eq=False)
class Measurement:
    """Outputs beside what was expected of them. They agree in number and shape."""

    expected: list[Array]
    actual: list[Array]
    bounds: list[Bounds]
    limit: float = 1.0  # a factor on every tolerance

    @cached_property
    def comparisons(self) -> tuple[Comparison, ...]:
        return tuple(map(compare, self.expected, self.actual, (bounds.passing for bounds in self.bounds)))

    @cached_property
    def failing(self) -> list[int]:
        """The positions of the outputs that are outside their tolerance."""
        return [index for index, comparison in enumerate(self.comparisons) if comparison.ratio > self.limit]

    @property
    def passes(self) -> bool:
        return not self.failing

    def _ratio(self, index: int, tolerance: Tolerance) -> float:
        return compare(self.expected[index], self.actual[index], tolerance).ratio

    @property
    def could_be_the_references_fault(self) -> bool:
        """Whether moving the expected values as far as they may have drifted could make all outputs pass."""
        return all(
            self._ratio(index, self.bounds[index].drift.plus(self.bounds[index].passing)) <= 1 for index in self.failing
        )

    @property
    def is_within_rounding(self) -> bool:
        return all(self._ratio(index, self.bounds[index].rounding) <= self.limit for index in self.failing)

    @property
    def is_within_fp32_rounding(self) -> bool:
        return all(self._ratio(index, self.bounds[index].fp32_rounding) <= self.limit for index in self.failing)

    @property
    def zeros_would_pass(self) -> list[int]:
        """The positions of the outputs of which a pass says nothing."""
        return [
            index
            for index, (expected, actual) in enumerate(zip(self.expected, self.actual, strict=True))
            if accepts_zeros(expected, actual.dtype, self.bounds[index].passing, self.limit)
        ]
