"""What `fix` does to the Q/DQ pairs of a model: a form that TensorRT takes, better scales, and then fewer pairs."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import onnx

from trtlab.core.dtypes import Feed
from trtlab.core.facts import fact
from trtlab.core.findings import Change
from trtlab.core.model import Point
from trtlab.core.values import percent
from trtlab.frontends.onnx.models.flow import node_graph
from trtlab.frontends.onnx.models.node_runner import NodeRunner
from trtlab.frontends.onnx.models.points import wide_feed
from trtlab.frontends.onnx.models.stepping import Stepper
from trtlab.frontends.onnx.models.structure import has_classes
from trtlab.frontends.onnx.models.variations import variations
from trtlab.frontends.onnx.pairs import calibrating
from trtlab.frontends.onnx.pairs.calibrating import Calibration, calibrated, can_calibrate
from trtlab.frontends.onnx.pairs.finding import PairNodes
from trtlab.frontends.onnx.pairs.removing import without
from trtlab.frontends.onnx.pairs.sparing import fewest_to_take_out
from trtlab.frontends.onnx.pairs.variants import Variants
from trtlab.frontends.protocol import FixOrder, Tell
from trtlab.judge.drift import MAX_ERRORS
from trtlab.judge.models.partners import steady_partners
from trtlab.judge.models.quantization import costs_at, drifts_of
from trtlab.judge.models.tracing import values_in
from trtlab.judge.outputs import Standard

_MARGIN = 0.85  # a changed model aims at this share of the allowed error, as other inputs may give more
_GAINS = (2, 1.1)  # a scale that errs this many times as much as it must is changed; first only the gross ones
_VARIATIONS = range(2)  # that widen what the scales are chosen on
_MIDDLE = 128
_SMALL = 4096  # values

SYMMETRIC = "TensorRT has only signed quantisation with no zero point; made this pair symmetric"
IDLE = "TensorRT has only signed quantisation with no zero point; took this pair out, as it gives no kernel"
RESCALED = "gave this pair the scales that its values call for"
TAKEN_OUT = "took this pair out, to bring the error within the limit"


class Requantizer:
    """Changes the pairs of a tidied model as little as it takes. `against` is the user's float model."""

    def __init__(
        self, variants: Variants, against: onnx.ModelProto | None, points: list[Point], order: FixOrder, tell: Tell
    ) -> None:
        self._original = self._variants = variants
        self._against, self._order, self._tell = against, order, tell
        own = [point for point in points if point.name and point.given and not point.is_variation]
        self.has_inputs = bool(own)
        self._points = own or [point for point in points if "opt" in point.corners] or points[:1]
        graph = variants.graph
        self._partners = steady_partners(graph, node_graph(against.graph) if against else graph)
        rounded = graph.downstream(name for pair in variants.pairs for name in pair.outputs)
        self.limit = order.case.config["max_error"] or MAX_ERRORS["int8"]
        self._standards = {
            name: Standard(self.limit, True, has_classes(variants.model.graph, graph, name), graph.counts_steps(name))
            for name in self._partners.keys() & rounded
        }
        self._done: dict[str, str] = {}  # by pair, the last thing that was done to it

    def expected(self, point: Point) -> Feed:
        """The float model's values of the outputs that a pair leads to."""
        if self._against is None:
            return values_in(self._original.truth(point), self._original.graph, self._standards)
        runner, feed = NodeRunner(self._against, is_widened=True), wide_feed(self._against, point)
        truth = Stepper(self._against.graph, runner, feed, point.sizes)
        theirs = values_in(truth, node_graph(self._against.graph), self._partners.values())
        return {name: theirs[self._partners[name]] for name in self._standards if self._partners[name] in theirs}

    @cached_property
    def _expected(self) -> list[Feed]:
        return list(map(self.expected, self._points))

    @property
    def can_run(self) -> bool:
        """False where a node has no reference, so that what comes after it is drawn or missing."""
        truth = self._original.truth(self._points[0])
        values_in(truth, self._original.graph, self._standards)
        return not truth.failures

    def float_model(self) -> onnx.ModelProto:
        original = self._original
        known = [pair for pair in original.nodes.values() if not pair.is_weight or pair.outputs[0] in original.exact]
        return without(original.model, known, original.exact)

    def _errors(self, gone: Collection[str] = ()) -> list[float]:
        """At each point, the worst output's."""
        variants, errors = self._variants, []
        for point, expected in zip(self._points, self._expected, strict=True):
            self._tell(f"trying the model without {len(gone):,} of its pairs at {point}")
            truth = variants.truth(point, set(variants.measurable).difference(gone))
            drifts = drifts_of(expected, values_in(truth, variants.graph, self._standards), self._standards)
            errors.append(max((drift.severity for drift in drifts.values()), default=0))
        return errors

    def run(self) -> tuple[onnx.ModelProto, list[Change]]:
        error, aim = max(self._errors()), self.limit * _MARGIN ** (1 + self._order.drifts)
        is_too_far = error > (aim if self._order.drifts else self.limit)
        refused = [pair for pair in self._variants.nodes.values() if _is_refused(pair) and can_calibrate(pair)]
        # Where no kernel is at stake, a rewrite gives the very same values.
        if refused and (is_too_far or self._against or self._has_quantized_products):
            self._make_symmetric(refused)
            error = max(self._errors())
            is_too_far = error > aim
            if not self.has_inputs and error > self.limit:
                hint = (
                    "Give real inputs to keep the int8 kernels: on drawn ones, no symmetric form is within the error."
                )
                return self._original.model, [Change(None, None, hint)]
        if is_too_far and self.has_inputs:
            error = self._bring_within(error, aim)
        changes = [Change(name, self._original.nodes[name].first.op_type, what) for name, what in self._done.items()]
        if self.has_inputs and self._done:
            changes.append(
                Change(None, None, f"Its pairs now cost {percent(error)}, of {percent(self.limit)} allowed.")
            )
        if guessed := sum(pair.has_guessed_activation for pair in self._original.pairs):
            changes.append(Change(None, None, str(fact("activations_guessed", count=guessed))))
        if self._against is None and (stored := sum(pair.is_stored for pair in self._original.pairs)):
            changes.append(Change(None, None, str(fact("weights_stored", count=stored))))
        return self._variants.model, changes

    @property
    def _has_quantized_products(self) -> bool:
        uses = {use for pair in self._variants.nodes.values() for use in pair.products}
        return any((product, 1 - slot) in uses for product, slot in uses)

    @cached_property
    def _calibrations(self) -> dict[str, Calibration]:
        """The best form of each pair. It follows from the float model, and so holds whatever else is changed."""
        original = self._original
        pairs = [pair for pair in original.nodes.values() if can_calibrate(pair)]
        weights = [pair for pair in pairs if pair.is_weight and pair.outputs[0] in original.exact]
        found = {pair.name: calibrating.from_its_range(pair) for pair in pairs if not pair.is_weight}
        found |= {pair.name: calibrating.of_a_weight(pair, original) for pair in weights}
        if self.has_inputs:
            found |= calibrating.of_activations(
                original, self._points + variations(original.model, self._points, _VARIATIONS)
            )
        return found

    def _take(self, model: onnx.ModelProto, names: Collection[str], what: str) -> None:
        self._variants = Variants(model, self._against, self._tell)
        self._done |= {name: what for name in self._original.nodes if name in names}

    def _calibrate(self, names: list[str], what: str) -> None:
        if names:
            self._take(calibrated(self._variants, {name: self._calibrations[name] for name in names}), names, what)

    def _take_out(self, names: Collection[str], what: str) -> None:
        if names:
            variants = self._variants
            self._take(without(variants.model, [variants.nodes[name] for name in names], variants.exact), names, what)

    def _make_symmetric(self, refused: list[PairNodes]) -> None:
        idle = [pair.name for pair in refused if not pair.products and not _is_worth_storing(pair, self._variants)]
        self._take_out(idle, IDLE)
        self._calibrate([pair.name for pair in refused if pair.name in self._calibrations.keys() - idle], SYMMETRIC)

    def _bring_within(self, error: float, aim: float) -> float:
        fits = self._variants.fits(self._points)
        for gain in _GAINS:
            poor = [
                name
                for name, fit in fits.items()
                if name not in self._done
                and name in self._calibrations
                and fit.error > gain * self._calibrations[name].error > 0
            ]
            before = self._variants, dict(self._done)
            self._calibrate(poor, RESCALED)
            if poor and (lower := max(self._errors())) < error:
                error = lower
            else:
                self._variants, self._done = before
            if error <= aim:
                return error
        variants = self._variants
        pairs = [
            variants.nodes[pair.name]
            for pair in variants.pairs
            if not pair.is_weight or pair.outputs[0] in variants.exact
        ]
        if max(self._errors(variants.measurable)) > self.limit:  # the pairs are not to blame
            return error
        worst = self._points[int(np.argmax(self._errors()))]
        costs = costs_at(variants, variants.graph, worst, self._standards, variants.fits([worst]), self._tell)
        self._take_out(fewest_to_take_out(pairs, costs, lambda gone: max(self._errors(gone)) <= aim), TAKEN_OUT)
        return max(self._errors())


def _is_worth_storing(pair: PairNodes, variants: Variants) -> bool:
    """A large weight, such as a table of embeddings, makes the file smaller even where it gives no kernel."""
    return pair.is_weight and (pair.outputs[0] not in variants.exact or variants.exact[pair.outputs[0]].size > _SMALL)


def _is_refused(pair: PairNodes) -> bool:
    """uint8 around its middle is int8 shifted, for which there is an exact rewrite."""
    is_shifted = pair.dtype == np.uint8 and pair.zero is not None and bool((pair.zero == _MIDDLE).all())
    return not (pair.is_symmetric or is_shifted)
