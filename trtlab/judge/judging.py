"""From outputs to a verdict."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trtlab.core.dtypes import FLOAT32, Array, Dims, is_float
from trtlab.core.errors import UsageError
from trtlab.core.facts import Fact, Facts, fact, quoted
from trtlab.core.network import TensorInfo
from trtlab.core.options import Options
from trtlab.core.outcome import Accuracy
from trtlab.core.program import Deviation, NoReference, Program
from trtlab.core.status import FAILURES, Pattern, Reason, Stage, Status
from trtlab.core.verdict import Symptom, Verdict
from trtlab.judge.compare import Comparison
from trtlab.judge.drift import MAX_ERRORS, drift_of
from trtlab.judge.expectation import Expectation, Measurement
from trtlab.judge.outputs import Standard, output_drift
from trtlab.judge.patterns import how_shapes_differ, symptom_of

_PRECEDENCE = (Status.WRONG_SHAPE, Status.MISMATCH, Status.DISPUTED, Status.UNCHECKED, Status.PASSED)


@dataclass(frozen=True)
class NoValues:
    """Stands for the outputs at a point where the network gives none."""

    verdict: Verdict
    shapes: list[Dims] | None = None  # where these at least are certain
    is_final: bool = False  # an engine's values would not settle it either
    origin: str | None = None  # the node whose layer gave none
    has_negative_index: bool = False  # on an axis of dynamic length


Outputs = dict[str, list[Array] | NoValues]
"""At each point of the profile."""
Unrounded = Callable[[str], list[Array] | NoValues]
"""The layers' outputs at a point, without their 16-bit rounding."""
_UnroundedHere = Callable[[], list[Array] | NoValues] | None


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    comparisons: tuple[Comparison, ...] = ()
    point: str = ""  # the one that decided
    notes: Facts = ()
    is_final: bool = False
    usual_verdict: Verdict | None = None  # at the usual tolerance, where a wider one made a pass of it

    @property
    def worst(self) -> Comparison | None:
        return max(self.comparisons, key=lambda comparison: comparison.ratio, default=None)

    def accuracy(self, limit: float) -> Accuracy:
        if not self.worst:
            return Accuracy()
        absolute = max(comparison.max_abs for comparison in self.comparisons)
        return Accuracy(self.worst.ratio / limit, absolute, max(comparison.max_rel for comparison in self.comparisons))


def _judgement(reason: Reason, *facts: Fact, comparisons: tuple[Comparison, ...] = ()) -> Judgement:
    return Judgement(Verdict(reason, Stage.COMPARING, facts), comparisons)


def _agree(first: Dims, second: Dims) -> bool:
    """Whether two shapes agree. In either, -1 or None stands for any size."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a == b or {a, b} & {-1, None} for a, b in pairs)


class Judge:
    """Knows what one program should give at each point of its profile. Raises InvalidCase."""

    def __init__(self, program: Program, options: Options, given: list[Array] | None = None) -> None:
        self._program, self._options = program, options
        self._is_given = given is not None
        self._obstacle = program.reference.obstacle
        self._expectations: dict[str, Expectation] = {}
        if given is not None and len(given) != len(program.outputs):
            raise UsageError(f"expected holds {len(given)} arrays, but there are {len(program.outputs)} outputs")
        try:
            self._expectations = {
                point: Expectation(program, options, feed, given or program.reference.run(feed), self._is_given)
                for point, feed in program.feeds.items()
            }
        except NoReference as error:
            self._obstacle = str(error)
        self.notes = program.reference.notes if self._expectations else []
        if any(output.dtype is not None and output.dtype == np.float64 for output in program.outputs):
            self.notes.append(fact("float64_narrowed"))

    def allowing_tf32(self, positions: Sequence[int]) -> "Judge | None":
        """One that holds these outputs to TF32's tolerance; None if none of them is held to fp32's."""
        outputs = list(self._program.outputs)
        for index in positions:
            if index < len(outputs) and outputs[index].error.precision == "fp32":
                outputs[index] = replace(outputs[index], error=replace(outputs[index].error, precision="tf32"))
        if outputs == self._program.outputs:
            return None
        lenient = copy.copy(self)
        lenient._program = program = replace(self._program, outputs=outputs)
        lenient._expectations = {
            point: replace(expectation, program=program) for point, expectation in self._expectations.items()
        }
        return lenient

    @property
    def expected(self) -> dict[str, list[Array]]:
        """The reference's outputs at each point; empty where there is no reference."""
        return {point: expectation.outputs for point, expectation in self._expectations.items()}

    def judge(self, infos: list[TensorInfo], outputs: Outputs, unrounded: Unrounded | None = None) -> Judgement:
        """`infos` is what TensorRT infers. The worst point decides."""
        judgements = [self._located(self._at(point, infos, outputs[point], unrounded), point) for point in outputs]
        status = min((judgement.verdict.status for judgement in judgements), key=_PRECEDENCE.index)
        peers = [judgement for judgement in judgements if judgement.verdict.status == status]
        chosen = max(peers, key=lambda judgement: judgement.worst.ratio if judgement.worst else 0)
        chosen = replace(chosen, comparisons=tuple(item for judgement in peers for item in judgement.comparisons))
        return chosen if self._options.tolerance == 1 else self._at_the_factor(chosen, outputs, unrounded)

    def _at_the_factor(self, usual: Judgement, outputs: Outputs, unrounded: Unrounded | None) -> Judgement:
        """Applies the user's factor last, and by the error alone, as a run that is rejudged must."""
        factor, actual = self._options.tolerance, outputs[usual.point]
        if usual.worst is None or isinstance(actual, NoValues):
            return usual
        verdict, expectation = usual.verdict.at_error(usual.worst.ratio / factor), self._expectations[usual.point]
        is_comparable = [array.shape for array in actual] == [array.shape for array in expectation.outputs]
        measured = replace(expectation.measure(actual), limit=factor) if is_comparable else None
        if verdict.status is Status.PASSED:
            notes = (fact("loose_tolerance"),) if measured and measured.zeros_would_pass else ()
            return replace(usual, verdict=verdict, notes=usual.notes + notes, usual_verdict=usual.verdict)
        if usual.verdict.status is Status.PASSED and measured:  # the values are at hand, so more can be said of them
            is_rounding = _passes(expectation, partial(unrounded, usual.point) if unrounded else None, {}, factor)
            verdict = self._located(self._diagnosed(measured, is_rounding), usual.point).verdict
        return replace(usual, verdict=verdict)

    def _located(self, judgement: Judgement, point: str) -> Judgement:
        verdict, feeds = judgement.verdict, self._program.feeds
        if verdict.facts and len(feeds) > 1:
            where = fact("at_shapes", point=point, shapes=[array.shape for array in feeds[point].values()])
            verdict = replace(verdict, facts=(where, *verdict.facts))
        return replace(judgement, verdict=verdict, point=point)

    def _at(
        self, point: str, infos: list[TensorInfo], actual: list[Array] | NoValues, unrounded: Unrounded | None
    ) -> Judgement:
        if wrong := self._wrong_types(infos):
            return wrong
        if point not in self._expectations:
            return _judgement(Reason.NO_REFERENCE, quoted(self._obstacle or ""))
        expectation = self._expectations[point]
        if len(infos) != len(expectation.outputs):  # their number may depend on the sizes, as that of chunks does
            counts = fact("output_count", actual=len(infos), expected=len(expectation.outputs))
            return _judgement(Reason.OUTPUT_COUNT, counts)
        if isinstance(actual, NoValues):
            shapes = actual.shapes or [info.shape or () for info in infos]
        else:
            shapes = [array.shape for array in actual]
        again = partial(unrounded, point) if unrounded else None
        if wrong := self._wrong_shapes(shapes, expectation.outputs):
            return self._appeal(wrong, expectation, shapes, actual, again) or wrong
        if isinstance(actual, NoValues):
            return Judgement(actual.verdict, is_final=actual.is_final)
        if self._obstacle:
            return _judgement(Reason.NO_REFERENCE, quoted(self._obstacle))
        measured = expectation.measure(actual)
        if measured.passes:
            return self._unfit_to_serve(measured) or self._pass(measured)
        failure = self._mismatch(measured)
        if excused := self._appeal(failure, expectation, shapes, actual, again):
            return excused
        is_right_unrounded = _passes(expectation, again, {})
        if is_right_unrounded and (passed := self._pass_as_a_whole(measured)):
            return self._unfit_to_serve(measured) or passed
        return self._weigh_rounding(measured, is_right_unrounded)

    def _unfit_to_serve(self, measured: Measurement) -> Judgement | None:
        """For a model or its node, infinity or NaN is no pass even where the types leave no other answer."""
        rules = self._program.model_rules
        if rules is None:
            return None
        for index, (wanted, got) in enumerate(zip(measured.expected, measured.actual, strict=True)):
            if not is_float(got.dtype):
                continue
            drift = drift_of(wanted, got)
            if drift.infinities and not rules.may_overflow:
                sizes = {"count": drift.infinities, "size": got.size, "peak": drift.peak}
                overflow = fact("output_overflows", output=self._output(index), dtype=got.dtype.name, **sizes)
                symptom = Symptom(Pattern.NON_FINITE, "infinite where it should be finite")
                ratios = np.where(np.isinf(got) & np.isfinite(wanted), np.inf, 0)
                verdict = Verdict(Reason.LOST_ACCURACY, Stage.COMPARING, (overflow,), symptom=symptom)
                return Judgement(verdict, (Comparison(wanted, got, ratios, np.inf, np.inf),))
            if got.size and np.isnan(got).all():
                return _judgement(Reason.INCONCLUSIVE, fact("all_nan", output=self._output(index)))
        return None

    def _pass_as_a_whole(self, measured: Measurement) -> Judgement | None:
        """Judges as an audit does, but only a deep 16-bit model whose layers are right before their rounding."""
        rules, options = self._program.model_rules, self._options
        if not (rules and rules.is_deep) or options.rtol is not None or options.atol is not None:
            return None
        limits = {
            index: MAX_ERRORS.get(self._program.outputs[index].error.precision, 0) * options.tolerance
            for index in measured.failing
        }
        if not all(limits.values()):
            return None
        drifts = {
            index: output_drift(measured.expected[index], measured.actual[index], Standard(limit))
            for index, limit in limits.items()
        }
        if any(drift.exceeds(limits[index]) for index, drift in drifts.items()):
            return None
        error = max(drift.error for drift in drifts.values())
        return replace(_judgement(Reason.WITHIN_TOLERANCE), notes=(fact("deep_rounding", error=error),))

    def _output(self, index: int) -> int | None:
        """An output's position, which only a program with several needs to name."""
        return index if len(self._program.outputs) > 1 else None

    def _wrong_types(self, infos: list[TensorInfo]) -> Judgement | None:
        outputs = self._program.outputs
        if outputs and len(infos) != len(outputs):
            return _judgement(Reason.OUTPUT_COUNT, fact("output_count", actual=len(infos), expected=len(outputs)))
        for index, (info, output) in enumerate(zip(infos, outputs, strict=False)):
            if output.dtype is not None and info.dtype != (FLOAT32 if output.dtype == np.float64 else output.dtype):
                types = fact(
                    "output_type", output=self._output(index), actual=info.dtype.name, expected=output.dtype.name
                )
                return _judgement(Reason.OUTPUT_TYPE, types)
        return None

    def _wrong_shapes(
        self, shapes: Sequence[Dims], expected: list[Array], skip: Sequence[int] = ()
    ) -> Judgement | None:
        for index, (shape, wanted) in enumerate(zip(shapes, expected, strict=True)):
            if index not in skip and not _agree(shape, wanted.shape):
                sizes = fact("output_shape", output=self._output(index), actual=shape, expected=wanted.shape)
                return Judgement(
                    Verdict(Reason.OUTPUT_SHAPE, Stage.COMPARING, (sizes,), how_shapes_differ(shape, wanted.shape))
                )
        return None

    def _pass(self, measured: Measurement) -> Judgement:
        passed = _judgement(Reason.WITHIN_TOLERANCE, comparisons=measured.comparisons)
        meaningless, options = measured.zeros_would_pass, self._options
        if not meaningless:
            has_nan = self._program.model_rules and any(np.isnan(array).any() for array in measured.expected)
            return replace(passed, notes=(fact("nan_in_reference"),)) if has_nan else passed
        if options.rtol is not None or options.atol is not None:
            return replace(passed, notes=(fact("loose_tolerance"),))
        return _judgement(Reason.INCONCLUSIVE, fact("zeros_pass", output=self._output(meaningless[0])))

    def _mismatch(self, measured: Measurement) -> Judgement:
        index = measured.failing[0]
        where = [fact("in_output", output=index)] if len(measured.comparisons) > 1 else []
        facts = measured.comparisons[index].facts(measured.limit)
        return _judgement(Reason.WRONG_VALUES, *where, *facts, comparisons=measured.comparisons)

    def _weigh_rounding(self, measured: Measurement, is_right_unrounded: bool) -> Judgement:
        if measured.is_within_fp32_rounding or (is_right_unrounded and measured.is_within_rounding):
            facts = (*self._mismatch(measured).verdict.facts, fact("cancelling_inputs"))
            return _judgement(Reason.INCONCLUSIVE, *facts, comparisons=measured.comparisons)
        return self._diagnosed(measured, is_right_unrounded)

    def _diagnosed(self, measured: Measurement, is_right_unrounded: bool) -> Judgement:
        """A mismatch, with the pattern of its wrong values."""
        facts = self._mismatch(measured).verdict.facts
        worst = max(measured.comparisons, key=lambda comparison: comparison.ratio)
        symptom = symptom_of(worst.expected, worst.actual, worst.ratios / measured.limit, is_right_unrounded)
        if symptom.detail:
            facts += (fact("symptom", output=self._output(measured.comparisons.index(worst)), detail=symptom.detail),)
        if is_right_unrounded:
            facts += (fact("lost_accuracy"),)
        reason = Reason.LOST_ACCURACY if is_right_unrounded else Reason.WRONG_VALUES
        return Judgement(Verdict(reason, Stage.COMPARING, facts, symptom=symptom), measured.comparisons)

    def _appeal(
        self,
        failure: Judgement,
        expectation: Expectation,
        shapes: Sequence[Dims],
        actual: list[Array] | NoValues,
        unrounded: _UnroundedHere,
    ) -> Judgement | None:
        """The judgement that replaces a failure for which the reference may be at fault."""
        reference = self._program.reference
        if self._is_given:
            return None
        doubt = reference.doubt(expectation.feed)
        for deviation in reference.deviations(expectation.feed):
            followed = [index for index, dims in deviation.shapes.items() if _agree(shapes[index], dims)]
            if wrong := self._wrong_shapes(shapes, expectation.outputs, skip=followed):
                judgement: Judgement | None = wrong if followed else None
            elif isinstance(actual, NoValues):
                judgement = _without_values(failure, deviation, actual)
            else:
                judgement = self._by_deviation(failure, expectation, deviation, followed, actual, unrounded)
            if judgement and not (judgement.verdict.status in FAILURES and doubt):
                return judgement
        return _judgement(Reason.NO_REFERENCE, quoted(doubt)) if doubt else None

    def _by_deviation(
        self,
        failure: Judgement,
        expectation: Expectation,
        deviation: Deviation,
        followed: list[int],
        actual: list[Array],
        unrounded: _UnroundedHere,
    ) -> Judgement | None:
        """`followed` are the outputs that have the deviation's shapes. All others are judged as usual."""
        # An output that nothing can be compared with stands for itself, so that the others are still measured.
        instead = {index: deviation.outputs.get(index, actual[index]) for index in followed}
        for index in expectation.measure(actual, instead).failing:
            if actual[index].shape == expectation.outputs[index].shape:
                instead.pop(index, None)  # the second opinion is no help, so the reference's stands
        if not instead:
            return None
        measured = expectation.measure(actual, instead)
        if not measured.passes:
            return self._weigh_rounding(measured, _passes(expectation, unrounded, instead))
        facts = (*failure.verdict.facts, fact("follows_onnx", reason=deviation.reason))
        if unknown := [index for index in followed if index not in deviation.outputs and actual[index].size]:
            return _judgement(Reason.NO_REFERENCE, *facts, fact("no_second_opinion", output=self._output(unknown[0])))
        return _judgement(Reason.REFERENCE_DEVIATES, *facts, comparisons=failure.comparisons)


def _without_values(failure: Judgement, deviation: Deviation, actual: NoValues) -> Judgement:
    """A dispute about a shape must not vouch for other nodes, of which no value was seen."""
    if deviation.is_whole_program and actual.verdict.reason is Reason.UNDEFINED:
        excuse = (fact("follows_onnx", reason=deviation.reason), fact("not_compared"))
        return _judgement(Reason.REFERENCE_DEVIATES, *failure.verdict.facts, *excuse, *actual.verdict.facts)
    return Judgement(actual.verdict, is_final=actual.is_final)


def _passes(expectation: Expectation, unrounded: _UnroundedHere, instead: dict[int, Array], limit: float = 1) -> bool:
    if unrounded is None or isinstance(outputs := unrounded(), NoValues):
        return False
    shapes = [instead.get(index, output).shape for index, output in enumerate(expectation.outputs)]
    return [output.shape for output in outputs] == shapes and replace(
        expectation.measure(outputs, instead), limit=limit
    ).passes
