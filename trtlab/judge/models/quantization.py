"""The second question to a Q/DQ model: how far is it from the float model, and which pairs are to blame?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from trtlab.core.dtypes import Feed
from trtlab.core.facts import Fact, Facts, fact
from trtlab.core.findings import Finding, FindingKind, OutputError
from trtlab.core.graph import NodeGraph
from trtlab.core.model import Model, ModelParts, Point
from trtlab.core.quantization import Fit, Quantization
from trtlab.judge.drift import MAX_ERRORS, Drift, drift_of
from trtlab.judge.models.locating import how_far_off
from trtlab.judge.models.pair_costs import pair_costs
from trtlab.judge.models.partners import steady_partners
from trtlab.judge.models.summing_up import output_error
from trtlab.judge.models.tracing import Trace, values_in
from trtlab.judge.outputs import Standard, output_drift

_TOO_SMALL, _TOO_LARGE = 1.5, 4  # times that a scale must be off to be called so
_MUCH_CLIPPING = 1e-3
_NAMED = 3


@dataclass
class QuantizationVerdict:
    findings: list[Finding] = field(default_factory=list)
    notes: list[Fact] = field(default_factory=list)
    outputs: list[OutputError] = field(default_factory=list)
    fits: dict[str, Fit] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)


def drifts_of(expected: Feed, actual: Feed, standards: dict[str, Standard]) -> dict[str, Drift]:
    """Of the tensors that both have."""
    return {
        name: output_drift(expected[name], actual[name], standard)
        if expected[name].shape == actual[name].shape
        else Drift(float("inf"))
        for name, standard in standards.items()
        if name in expected and name in actual
    }


def costs_at(
    quantization: Quantization,
    graph: NodeGraph,
    point: Point,
    standards: dict[str, Standard],
    fits: dict[str, Fit],
    tell: Callable[[str], None],
) -> dict[str, float]:
    """For each of the pairs in `fits`, the worst output's error with that pair alone."""
    expected = values_in(quantization.truth(point), graph, standards)

    def errors_of(groups: list[list[str]]) -> list[float]:
        errors = {}
        for number, truth in quantization.truths(point, groups):
            tell(f"measuring what the pair {groups[number][0]} costs")
            drifts = drifts_of(expected, values_in(truth, graph, standards), standards)
            errors[number] = max((drift.severity for drift in drifts.values()), default=0)
        return [errors[number] for number in range(len(groups))]

    return pair_costs({name: fits[name].error for name in quantization.measurable if name in fits}, errors_of)


class QuantizationJudge:
    """`max_error` is the user's limit. Without one, what a pair leads to may have the error of a quantised output."""

    def __init__(
        self,
        model: Model,
        quantization: Quantization,
        against: Model | None,
        standard_of: Callable[[str], Standard],
        max_error: float | None,
        tell: Callable[[str], None],
    ) -> None:
        self._model, self._quantization, self._against, self._tell = model, quantization, against, tell
        self._graph = model.graph
        self._partners = steady_partners(model.graph, (against or model).graph)
        rounded = model.graph.downstream(name for pair in quantization.pairs for name in pair.outputs)
        self._standards = {name: standard_of(name) for name in self._partners if against or name in rounded}
        for name in rounded & self._standards.keys():
            own = self._standards[name]
            self._standards[name] = replace(
                own, limit=own.limit if max_error else max(own.limit, MAX_ERRORS["int8"]), is_quantised=True
            )

    def judge(self, parts: ModelParts, traces: list[Trace]) -> QuantizationVerdict:
        """Scales are calibrated for real inputs, so only those, and variations of them, can fail a model."""
        real = [place for place in parts.usable if parts.points[place].name and parts.points[place].given]
        by_place = {trace.place: trace for trace in traces}
        places = real or [place for place in parts.usable if "opt" in parts.points[place].corners] or parts.usable[:1]
        drifts = {place: self._drifts(parts.points[place], by_place.get(place)) for place in places}
        if not any(drifts.values()):
            return QuantizationVerdict()
        worst = max(places, key=lambda place: self._ratio(drifts[place]))
        point = parts.points[worst]
        verdict = QuantizationVerdict(fits=self._quantization.fits([parts.points[place] for place in places]))
        verdict.costs = costs_at(self._quantization, self._graph, point, self._standards, verdict.fits, self._tell)
        verdict.outputs = [
            output_error(name, own, standard.limit)
            for name, standard in self._standards.items()
            if (own := [at[name] for at in drifts.values() if name in at])
        ]
        verdict.notes = list(self._notes(traces))
        if self._ratio(drifts[worst]) > 1:
            name = max(drifts[worst], key=lambda name: self._ratio({name: drifts[worst][name]}))
            effect = how_far_off(name, drifts[worst][name], self._standards[name].limit)
            where = (fact("at_point", point=str(point)),) if len(places) > 1 else ()
            blamed = self._blamed(verdict, point, name, drifts[worst][name], effect, is_real=bool(real))
            verdict.findings = [replace(finding, facts=where + finding.facts) for finding in blamed]
        return verdict

    def _ratio(self, drifts: dict[str, Drift]) -> float:
        return max((drift.severity / self._standards[name].limit for name, drift in drifts.items()), default=0)

    def _expected(self, point: Point) -> Feed:
        if self._against is None:
            return values_in(self._quantization.truth(point), self._graph, self._standards)
        theirs = values_in(self._against.truth(point), self._against.graph, self._partners.values())
        return {name: theirs[partner] for name, partner in self._partners.items() if partner in theirs}

    def _drifts(self, point: Point, trace: Trace | None) -> dict[str, Drift]:
        """TensorRT's layers are what will be served. Where they are wrong or can't be had, the file stands for them."""
        self._tell(f"comparing with the float model at {point}")
        served = {
            name: values
            for name, values in (trace.computed.items() if trace else ())
            if trace and name in self._standards and not trace.outputs[name].exceeds(self._standards[name].limit)
        }
        as_written = values_in(self._model.truth(point), self._graph, self._standards.keys() - served.keys())
        return drifts_of(self._expected(point), as_written | served, self._standards)

    def _notes(self, traces: list[Trace]) -> Iterator[Fact]:
        errors = [drift.error for trace in traces for drift in trace.outputs.values() if drift.is_finite]
        yield fact("from_the_float_model", count=len(self._quantization.pairs))
        if errors:
            yield fact("from_the_file", error=max(errors))
        if guessed := sum(pair.has_guessed_activation for pair in self._quantization.pairs):
            yield fact("activations_guessed", count=guessed)
        yield from (fact("output_steps", output=name) for name, own in self._standards.items() if own.counts_steps)
        if unknown := len(self._quantization.pairs) - len(self._quantization.measurable):
            yield fact("weights_unmatched" if self._against else "weights_stored", count=unknown)

    def _blamed(
        self, verdict: QuantizationVerdict, point: Point, output: str, drift: Drift, effect: Facts, is_real: bool
    ) -> Iterator[Finding]:
        limit = self._standards[output].limit
        if self._against and (apart := self._apart_without_pairs(point, output, drift)):
            yield replace(apart, facts=apart.facts + effect)
        elif not is_real:
            yield Finding(FindingKind.UNCHECKED, None, (fact("drawn_quantization"), *effect))
        else:
            costs = verdict.costs
            ranked = sorted(costs, key=lambda name: -costs[name])
            alone = [name for name in ranked if costs[name] > limit]
            for name in alone or ranked[:1]:
                fault, remedy = _fault_of(verdict.fits[name])
                cost = fact("pair_costs", cost=costs[name])
                others = () if alone or not ranked[1:] else (fact("next_costliest", nodes=ranked[1:_NAMED]),)
                yield Finding(FindingKind.QUANTIZATION, name, (fault, cost, *effect, *others), remedies=(remedy,))
            if not ranked:
                yield Finding(FindingKind.QUANTIZATION, None, effect)

    def _apart_without_pairs(self, point: Point, output: str, drift: Drift) -> Finding | None:
        """Where the two models differ for the most part by something else than the measurable pairs."""
        assert self._against
        floats = values_in(self._quantization.truth(point), self._graph, [output])
        rest = drifts_of(self._expected(point), floats, self._standards).get(output)
        limit = self._standards[output].limit
        if rest is None or rest.severity <= max(limit, drift.severity / 2):
            return None
        own, theirs = self._quantization.truth(point), self._against.truth(point)
        ops = {name: node.op for name, node in self._against.graph.producers.items()}
        shared = (node for node in self._graph.nodes if node.outputs and ops.get(node.outputs[0]) == node.op)
        start = None
        for node in shared:
            left, right = own.value(node.outputs[0]), theirs.value(node.outputs[0])
            is_comparable = (
                getattr(left, "shape", 0) == getattr(right, "shape", 1) and node.outputs[0] in self._graph.data
            )
            if is_comparable and drift_of(right, left).exceeds(limit):
                start = node.name
                break
        has_unknown_weights = len(self._quantization.measurable) < len(self._quantization.pairs)
        kind = FindingKind.QUANTIZATION if has_unknown_weights else FindingKind.WRONG
        return Finding(
            kind, start, (fact("apart_without_pairs", error=rest.severity),), remedies=(fact("compare_weights"),)
        )


def _fault_of(fit: Fit) -> tuple[Fact, Fact]:
    """What is wrong with a pair, and the remedy."""
    if fit.other_scale is not None:
        return fact("scales_differ", scale=fit.scale, wanted=fit.other_scale), fact("recalibrate")
    if fit.scale and fit.wanted_scale:
        scales = {"scale": fit.scale, "wanted": fit.wanted_scale}
        if fit.wanted_scale > _TOO_SMALL * fit.scale or fit.clipped > _MUCH_CLIPPING:
            return fact("pair_clips", share=fit.clipped, **scales), fact("recalibrate")
        if fit.wanted_scale * _TOO_LARGE < fit.scale:
            return fact("pair_too_coarse", share=fit.wanted_scale / fit.scale, **scales), fact("recalibrate")
    return fact("pair_rounds", error=fit.error, share=fit.clipped), fact("for_quantization")
