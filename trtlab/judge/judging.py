"""From outputs to a verdict."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from trtlab.core.dtypes import FLOAT32, Array, Dims, is_float
from trtlab.core.errors import UsageError
from trtlab.core.network import TensorInfo
from trtlab.core.options import Options
from trtlab.core.outcome import Accuracy
from trtlab.core.program import Deviation, NoReference, Program
from trtlab.core.status import FAILURES, Pattern, Reason, Stage, Status
from trtlab.core.verdict import Symptom, Verdict
from trtlab.judge.compare import Comparison
from trtlab.judge.drift import MAX_ERRORS, drift_of
from trtlab.judge.expectation import Expectation, Measurement
from trtlab.judge.patterns import how_shapes_differ, symptom_of

_PRECEDENCE = (Status.WRONG_SHAPE, Status.MISMATCH, Status.DISPUTED, Status.UNCHECKED, Status.PASSED)
LOST_ACCURACY = "; the layers match without their 16-bit rounding, so this is lost accuracy"
_LOOSE = "With the tolerance that you set, zeros would pass as well."
_HAS_NAN = "Some of the outputs' values are NaN, in the reference too."


@dataclass(frozen=True)
class NoValues:
    """Stands for the outputs at a point where the network gives none."""

    verdict: Verdict
    shapes: list[Dims] | None = None  # where these at least are certain
    is_final: bool = False  # an engine's values would not settle it either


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
    notes: tuple[str, ...] = ()
    is_final: bool = False

    @property
    def worst(self) -> Comparison | None:
        return max(self.comparisons, key=lambda comparison: comparison.ratio, default=None)

    def accuracy(self, limit: float) -> Accuracy:
        if not self.worst:
            return Accuracy()
        absolute = max(comparison.max_abs for comparison in self.comparisons)
        return Accuracy(self.worst.ratio / limit, absolute, max(comparison.max_rel for comparison in self.comparisons))


def _judgement(reason: Reason, message: str = "", comparisons: tuple[Comparison, ...] = ()) -> Judgement:
    return Judgement(Verdict(reason, Stage.COMPARING, message), comparisons)


def _agree(first: Dims, second: Dims) -> bool:
    """In either shape, -1 or None stands for any size."""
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
            self.notes.append("TensorRT narrows float64 to fp32, which is accepted.")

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
        """At each point; empty where there is no reference."""
        return {point: expectation.outputs for point, expectation in self._expectations.items()}

    def judge(self, infos: list[TensorInfo], outputs: Outputs, unrounded: Unrounded | None = None) -> Judgement:
        """`infos` is what TensorRT infers. The worst point decides."""
        judgements = [self._located(self._at(point, infos, outputs[point], unrounded), point) for point in outputs]
        status = min((judgement.verdict.status for judgement in judgements), key=_PRECEDENCE.index)
        peers = [judgement for judgement in judgements if judgement.verdict.status == status]
        chosen = max(peers, key=lambda judgement: judgement.worst.ratio if judgement.worst else 0)
        return replace(chosen, comparisons=tuple(item for judgement in peers for item in judgement.comparisons))

    def _located(self, judgement: Judgement, point: str) -> Judgement:
        verdict, feeds = judgement.verdict, self._program.feeds
        if verdict.message and len(feeds) > 1:
            shapes = ", ".join(str(list(array.shape)) for array in feeds[point].values())
            verdict = replace(verdict, message=f"at the {point} shape {shapes}: {verdict.message}")
        return replace(judgement, verdict=verdict, point=point)

    def _at(
        self, point: str, infos: list[TensorInfo], actual: list[Array] | NoValues, unrounded: Unrounded | None
    ) -> Judgement:
        if wrong := self._wrong_types(infos):
            return wrong
        if point not in self._expectations:
            return _judgement(Reason.NO_REFERENCE, self._obstacle or "")
        expectation = self._expectations[point]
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
            return _judgement(Reason.NO_REFERENCE, self._obstacle)
        measured = expectation.measure(actual)
        if measured.passes:
            return self._unfit_to_serve(measured) or self._pass(measured)
        failure = self._mismatch(measured)
        if excused := self._appeal(failure, expectation, shapes, actual, again):
            return excused
        is_right_unrounded = _passes(expectation, again, {})
        if is_right_unrounded and (passed := self._pass_as_a_whole(measured)):
            return self._unfit_to_serve(measured) or passed
        return self._weigh_rounding(failure, measured, is_right_unrounded)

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
                message = (
                    f"{self._output(index)} overflows {got.dtype.name}: {drift.infinities} of {got.size} values "
                    f"become infinite, as they reach {drift.peak:.3g}"
                )
                symptom = Symptom(Pattern.NON_FINITE, "infinite where it should be finite")
                ratios = np.where(np.isinf(got) & np.isfinite(wanted), np.inf, 0)
                verdict = Verdict(Reason.LOST_ACCURACY, Stage.COMPARING, message, symptom=symptom)
                return Judgement(verdict, (Comparison(wanted, got, ratios, np.inf, np.inf),))
            if got.size and np.isnan(got).all():
                return _judgement(Reason.INCONCLUSIVE, f"{self._output(index)} is all NaN, in the reference too")
        return None

    def _pass_as_a_whole(self, measured: Measurement) -> Judgement | None:
        """For a deep 16-bit model whose layers are right before their rounding."""
        rules, options = self._program.model_rules, self._options
        if not (rules and rules.is_deep) or options.rtol is not None or options.atol is not None:
            return None
        drifts = {index: drift_of(measured.expected[index], measured.actual[index]) for index in measured.failing}
        limits = {index: MAX_ERRORS.get(self._program.outputs[index].error.precision, 0) for index in drifts}
        if any(drift.exceeds(limits[index] * options.tolerance) for index, drift in drifts.items()):
            return None
        error = max(drift.error for drift in drifts.values())
        note = f"Single values differ by the 16-bit rounding of many layers; the relative L2 error is {error:.2g}."
        return replace(_judgement(Reason.WITHIN_TOLERANCE), notes=(note,))

    def _output(self, index: int) -> str:
        return f"output {index}" if len(self._program.outputs) > 1 else "the output"

    def _wrong_types(self, infos: list[TensorInfo]) -> Judgement | None:
        outputs = self._program.outputs
        if outputs and len(infos) != len(outputs):
            return _judgement(Reason.OUTPUT_COUNT, f"the network has {len(infos)} outputs, expected {len(outputs)}")
        for index, (info, output) in enumerate(zip(infos, outputs, strict=False)):
            if output.dtype is not None and info.dtype != (FLOAT32 if output.dtype == np.float64 else output.dtype):
                message = f"{self._output(index)} has type {info.dtype.name}, expected {output.dtype.name}"
                return _judgement(Reason.OUTPUT_TYPE, message)
        return None

    def _wrong_shapes(
        self, shapes: Sequence[Dims], expected: list[Array], skip: Sequence[int] = ()
    ) -> Judgement | None:
        for index, (shape, wanted) in enumerate(zip(shapes, expected, strict=True)):
            if index not in skip and not _agree(shape, wanted.shape):
                message = f"{self._output(index)} has shape {list(shape)}, expected {list(wanted.shape)}"
                return Judgement(
                    Verdict(Reason.OUTPUT_SHAPE, Stage.COMPARING, message, how_shapes_differ(shape, wanted.shape))
                )
        return None

    def _pass(self, measured: Measurement) -> Judgement:
        passed = _judgement(Reason.WITHIN_TOLERANCE, "", measured.comparisons)
        meaningless, options = measured.zeros_would_pass, self._options
        if not meaningless:
            has_nan = self._program.model_rules and any(np.isnan(array).any() for array in measured.expected)
            return replace(passed, notes=(_HAS_NAN,)) if has_nan else passed
        if options.rtol is not None or options.atol is not None or options.tolerance > 1:
            return replace(passed, notes=(_LOOSE,))
        return _judgement(
            Reason.INCONCLUSIVE, f"{self._output(meaningless[0])} is so near zero that zeros would pass as well"
        )

    def _mismatch(self, measured: Measurement) -> Judgement:
        index = measured.failing[0]
        prefix = f"output {index}: " if len(measured.comparisons) > 1 else ""
        message = prefix + measured.comparisons[index].describe(measured.limit)
        return _judgement(Reason.WRONG_VALUES, message, measured.comparisons)

    def _weigh_rounding(self, failure: Judgement, measured: Measurement, is_right_unrounded: bool) -> Judgement:
        message = failure.verdict.message
        if measured.is_within_fp32_rounding or (is_right_unrounded and measured.is_within_rounding):
            message += "; these inputs cancel so far that rounding alone can do that, so try others"
            return _judgement(Reason.INCONCLUSIVE, message, failure.comparisons)
        worst = max(measured.comparisons, key=lambda comparison: comparison.ratio)
        symptom = symptom_of(worst.expected, worst.actual, worst.ratios / measured.limit, is_right_unrounded)
        if symptom.detail:
            message += f"; {self._output(measured.comparisons.index(worst))} is {symptom.detail}"
        if is_right_unrounded:
            verdict = Verdict(Reason.LOST_ACCURACY, Stage.COMPARING, message + LOST_ACCURACY, symptom=symptom)
        else:
            verdict = Verdict(Reason.WRONG_VALUES, Stage.COMPARING, message, symptom=symptom)
        return replace(failure, verdict=verdict)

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
        for deviation in reference.deviations(expectation.feed):
            followed = [index for index, dims in deviation.shapes.items() if _agree(shapes[index], dims)]
            if wrong := self._wrong_shapes(shapes, expectation.outputs, skip=followed):
                judgement: Judgement | None = wrong if followed else None
            elif isinstance(actual, NoValues):
                judgement = _without_values(failure, deviation, actual)
            else:
                judgement = self._by_deviation(failure, expectation, deviation, followed, actual, unrounded)
            if judgement and not (judgement.verdict.status in FAILURES and reference.doubt):
                return judgement
        return _judgement(Reason.NO_REFERENCE, reference.doubt) if reference.doubt else None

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
            return self._weigh_rounding(self._mismatch(measured), measured, _passes(expectation, unrounded, instead))
        message = _excused(failure, deviation)
        if unknown := [index for index in followed if index not in deviation.outputs and actual[index].size]:
            message += f"; nothing gives the values of {self._output(unknown[0])} at that shape"
            return _judgement(Reason.NO_REFERENCE, message)
        return _judgement(Reason.REFERENCE_DEVIATES, message, failure.comparisons)


def _excused(failure: Judgement, deviation: Deviation) -> str:
    return f"{failure.verdict.message}; TensorRT follows ONNX here: {deviation.reason}"


def _without_values(failure: Judgement, deviation: Deviation, actual: NoValues) -> Judgement:
    """A dispute about a shape must not vouch for other nodes, of which no value was seen."""
    if deviation.is_whole_program and actual.verdict.reason is Reason.UNDEFINED:
        message = f"{_excused(failure, deviation)}; no values were compared, as {actual.verdict.message}"
        return _judgement(Reason.REFERENCE_DEVIATES, message)
    return Judgement(actual.verdict, is_final=actual.is_final)


def _passes(expectation: Expectation, unrounded: _UnroundedHere, instead: dict[int, Array]) -> bool:
    if unrounded is None or isinstance(outputs := unrounded(), NoValues):
        return False
    shapes = [instead.get(index, output).shape for index, output in enumerate(expectation.outputs)]
    return [output.shape for output in outputs] == shapes and expectation.measure(outputs, instead).passes
