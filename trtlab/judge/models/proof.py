"""Findings on a truth that is missing, or that a wrong model would match as well."""

import itertools
from collections.abc import Iterator

import numpy as np

from trtlab.core.dtypes import Array, is_float
from trtlab.core.facts import Fact, fact, quoted
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import PLUGINS, NodeGraph, Role
from trtlab.core.model import ModelParts, Survey
from trtlab.judge.models.tracing import MOST_NOISE, Trace
from trtlab.judge.outputs import mask_places, share_of

_MOST_NON_FINITE = 0.5
_MOST_HIDDEN = 0.9  # a causal mask hides half, and padding much of the rest
_MANY = 8  # equal values, which are then no chance


def of_the_truth(graph: NodeGraph, parts: ModelParts, traces: list[Trace]) -> Iterator[Finding]:
    survey = parts.survey
    for place, failures in enumerate(survey.failures):
        for node in (node for node in failures if node not in survey.objections(place)):
            yield Finding(FindingKind.UNCHECKED, node, (fact("no_truth"), quoted(failures[node])))
    truths: dict[str, list[Array]] = {}
    for trace in traces:
        for name, truth in trace.expected.items():
            truths.setdefault(name, []).append(truth)
            has_some_nan = is_float(truth.dtype) and np.isnan(truth).any() and np.isfinite(truth).any()
            if has_some_nan and not parts.points[trace.place].is_variation:
                yield Finding(
                    FindingKind.NAN_IN_TRUTH, _first_nan(graph, survey, name), (fact("nan_in_truth", output=name),)
                )
    weak = {name: why for name, values in truths.items() if (why := _weakness(name, values))}
    if weak and len(weak) == len(set(graph.outputs)) and not any(map(np.any, itertools.chain(*truths.values()))):
        yield Finding(FindingKind.UNCHECKED, None, (fact("all_zero"),))
        return
    vouched = graph.upstream(truths.keys() - weak.keys())
    for name, why in weak.items():
        # An input that is only passed on, or a constant, has nothing to prove.
        alone = graph.giving((graph.upstream([name]) - vouched) & graph.data)
        if why.code == "never_finite" or any(
            node.role not in (Role.MOVES, *PLUGINS) and node.op != "Cast" for node in alone
        ):
            yield Finding(FindingKind.UNCHECKED, None, (why,))


def _first_nan(graph: NodeGraph, survey: Survey, output: str) -> str | None:
    holding = {tensor for tensor in graph.upstream([output]) & survey.tensors.keys() if survey.tensors[tensor].has_nan}
    return next((node.name for node in graph.giving(holding)), None)


def _weakness(name: str, truths: list[Array]) -> Fact | None:
    """Why an output proves little at every point; None if it proves enough."""
    filled = [truth for truth in truths if truth.size]
    if filled and is_float(filled[0].dtype):
        if not any(np.isfinite(truth).any() for truth in filled):
            return fact("never_finite", output=name)
        shares = list(map(_hidden_share, filled))
        if all(shares):
            return fact("mostly_hidden", output=name, share=min(shares))
        filled = [values for truth in filled if (values := truth[np.isfinite(truth)]).size]
    first = filled[0].flat[0] if filled else 0
    is_constant = all((truth == first).all() for truth in filled)
    is_an_index = bool(filled) and filled[0].dtype.kind in "iu"  # for which zero is an answer like any other
    if is_constant and ((not first and not is_an_index) or sum(truth.size for truth in filled) >= _MANY):
        return fact("constant_output", output=name)
    return None


def _hidden_share(truth: Array) -> float:
    """The share of NaN, infinite and masked values if that is too large, and otherwise 0."""
    masked = mask_places(truth.astype(np.float32)) | (truth == -np.inf)
    lost = ~np.isfinite(truth) & ~masked
    share = float((masked | lost).mean())
    return share if lost.mean() > _MOST_NON_FINITE or share > _MOST_HIDDEN else 0.0


def rounding_shares(traces: list[Trace], limits: dict[str, float]) -> dict[str, float]:
    """For each output that fp32's own rounding moves by more than its limit, by how much at most."""
    shares: dict[str, float] = {}
    for trace in traces:
        for name, noise in trace.noise.items():
            if name in trace.expected and is_float(trace.expected[name].dtype):
                shares[name] = max(shares.get(name, 0), share_of(noise, trace.expected[name]))
    return {name: share for name, share in shares.items() if share > limits[name]}


def lost_in_rounding(shares: dict[str, float]) -> Iterator[Finding]:
    for name, share in shares.items():
        if share > MOST_NOISE:
            yield Finding(FindingKind.UNCHECKED, None, (fact("lost_in_rounding", output=name, share=share),))
