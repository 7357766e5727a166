"""A run as others may see it: without the user's inputs, weights, source and paths, and what would give those away."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trtlab.core.case import Kind, names_a_function
from trtlab.core.facts import Fact, Facts, fact, find, quotation
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.outcome import Accuracy, Outcome
from trtlab.core.status import Pattern, Status
from trtlab.core.verdict import Verdict, without_values
from trtlab.frontends.registry import front_end_of
from trtlab.store.table import Table

_FOLDERS = re.compile(
    r'(?<![\w.])(?:[A-Za-z]:\\|/)(?:[^\s"\':/\\][^"\':/\\\n]*[/\\])+(?=[^\s"\':/\\]+\.(?:py|so|dll|onnx|pt2)\b)'
)
# In a traceback, the lines of source below a frame that is not in an installed package.
_USERS_LINES = re.compile(r'^(  File "(?![^"]*-packages[/\\]).*\n)(?:    .*\n)+', re.MULTILINE)
_NUMBER = re.compile(r"(?<![\w.])\d[\d.]*(?:e[-+]?\d+)?")
_VAGUE_DETAILS = {Pattern.SCALED: "scaled", Pattern.OFFSET: "off by a constant"}
_PLAIN_EVIDENCE = ("traceback", "aten_ops", "onnx_ops")


def is_given(outcome: Outcome) -> bool:
    """Whether a case is the user's model or a part of it, or runs on their tensors. ONNX's own cases are public."""
    case = outcome.case
    is_conformance = case.subject.kind is Kind.NODE and case.node_attributes is None
    return bool(outcome.tensor_set or case.tensors) if case.is_op else not is_conformance


def private_ids(table: Table) -> set[int]:
    """The cases whose values follow from the user's inputs or weights."""
    outcomes = table.whole.outcomes
    # Only a case that did not pass has evidence, and one that got as far as values has the most.
    telling = (outcome for outcome in outcomes if names_a_function(outcome.op) and outcome.status != Status.PASSED)
    witnesses = {outcome.op: outcome for outcome in sorted(telling, key=lambda outcome: bool(outcome.digests.network))}
    with_weights = {
        op
        for op, outcome in witnesses.items()
        if front_end_of(outcome.case).holds_weights(table.store.evidence(outcome))
    }
    return {outcome.id for outcome in outcomes if is_given(outcome) or outcome.op in with_weights}


def public_table(table: Table) -> Table:
    private = private_ids(table)
    whole = [
        public_outcome(outcome) if outcome.id in private else _without_folders(outcome)
        for outcome in table.whole.outcomes
    ]
    outcomes = [outcome for outcome in whole if table.has(outcome.id)]
    return replace(table, outcomes=outcomes, unfiltered=table.unfiltered and replace(table.unfiltered, outcomes=whole))


def _without_folders(outcome: Outcome) -> Outcome:
    if not (text := quotation(outcome.verdict.facts)) or without_folders(text) == text:
        return outcome
    return replace(outcome, verdict=replace(outcome.verdict, facts=tuple(map(_public_fact, outcome.verdict.facts))))


def without_folders(text: str) -> str:
    """Paths of code and models shrink to their last part. A node's name may look like a path, and stays."""
    return _FOLDERS.sub("", text)


def public_outcome(outcome: Outcome) -> Outcome:
    readings = tuple(replace(reading, peak=_rounded(reading.peak, 2)) for reading in outcome.figures.readings)
    return replace(
        outcome,
        verdict=_public_verdict(outcome.verdict),
        usual_verdict=None,
        notes=tuple(map(_public_fact, outcome.notes)),
        accuracy=Accuracy(outcome.error and _rough_error(outcome.error)),
        findings=tuple(map(_public_finding, outcome.findings)),
        figures=replace(outcome.figures, readings=readings),
    )


def _public_verdict(verdict: Verdict) -> Verdict:
    facts, symptom = _public_facts(verdict.facts, verdict.status), verdict.symptom
    if symptom and symptom.pattern in _VAGUE_DETAILS:
        symptom = replace(symptom, detail=_VAGUE_DETAILS[symptom.pattern])
    return replace(verdict, facts=facts, symptom=symptom)


def _public_finding(finding: Finding) -> Finding:
    own = finding.own_verdict
    shows_values = (
        own.status if own else Status.MISMATCH if finding.kind in (FindingKind.WRONG, FindingKind.INEXACT) else None
    )
    status = Status.UNCHECKED if finding.kind is FindingKind.UNCHECKED else shows_values
    return replace(finding, facts=_public_facts(finding.facts, status), own_verdict=own and _public_verdict(own))


def _public_facts(facts: Facts, status: Status | None) -> Facts:
    if status in (Status.MISMATCH, Status.DISPUTED) and find(facts, "stored"):  # an older run's sentence has values
        return (fact("some_value"),)
    if status is Status.UNCHECKED:  # a user's reference may have put any of its inputs into an exception
        facts = tuple(
            fact("quoted", text=_NUMBER.sub("N", quotation([own]))) if own.code == "quoted" else own for own in facts
        )
    return tuple(
        _public_fact(told)
        for told in facts
        if told.code != "symptom" or not any(map(str.isdigit, told.fields["detail"]))
    )


def _public_fact(told: Fact) -> Fact:
    if told.code == "worst_value":
        return fact("worst_place", place=told.fields["place"])
    fields = dict(told.fields)
    if "text" in fields:
        fields["text"] = without_folders(without_values(fields["text"]))
    if "ratio" in fields:
        fields["ratio"] = _rough_error(fields["ratio"])
    for name in fields.keys() & {"peak", "room", "scale", "wanted"}:
        fields[name] = _rounded(fields[name], 2)
    return replace(told, fields=fields)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else value


def _rough_error(error: float) -> float:
    """A gross error over its tolerance is the wrong value itself, in other units."""
    return _rounded(error, 1) if error > 10 else error


def public_evidence(evidence: Mapping[str, Any], is_private: bool) -> dict[str, Any]:
    """Without paths and, for a private case, without values."""
    shown = {name: value for name, value in evidence.items() if not is_private or name in _PLAIN_EVIDENCE}
    if is_private and "layers" in evidence:
        shown["layers"] = [layer | {"params": _settings_of(layer)} for layer in evidence["layers"]]
    if "traceback" in shown:
        shown["traceback"] = without_folders(_USERS_LINES.sub(r"\1", shown["traceback"]))
    if "aten_ops" in shown:
        shown["aten_ops"] = [step | {"place": without_folders(step.get("place") or "")} for step in shown["aten_ops"]]
    return shown


def _settings_of(layer: dict[str, Any]) -> dict[str, Any]:
    """A layer's parameters, but for those that may be weights."""
    params = {} if layer["type"] == "CONSTANT" else layer["params"]
    return {name: value for name, value in params.items() if not _holds_floats(value)}


def _holds_floats(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, list) and any(map(_holds_floats, value)))
