"""An audit as HTML: what the lab, a notebook and the report share, and the report itself."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from markupsafe import Markup

from trtlab.analysis.around import scan_arguments
from trtlab.analysis.review import Review
from trtlab.audits.standing import Standing
from trtlab.core.audit import REASON_OF, Finding, FindingKind, Reading
from trtlab.core.errors import UsageError
from trtlab.core.outcome import Outcome
from trtlab.core.status import STATUS_OF
from trtlab.export.literals import Call, source
from trtlab.export.pytest_files import Style, render_tests
from trtlab.export.repro import repros_of
from trtlab.export.snippets import MAX_DATA_BYTES
from trtlab.runs.table import Table
from trtlab.views import audit_text, html, report
from trtlab.views.depth_maps import DepthMap, depth_maps, reading_in_words
from trtlab.workers.user_code import UserCode


class AuditView:
    """What the templates read."""

    def __init__(self, table: Table) -> None:
        self.standing = standing = Standing(table)
        self.examination = standing.examination
        self.summary = audit_text.summary(standing)
        self.outputs = list(map(audit_text.output_in_words, self.examination.outputs))
        self.changes = audit_text.change_lines(self.examination.changes) if self.examination.changes else []
        self._readings: dict[str, Reading] = {reading.node: reading for reading in self.examination.readings}
        self._findings = {finding.node: finding for finding in standing.findings if finding.node}
        self.numbers = {
            node: number
            for number, node in enumerate(dict.fromkeys([*self._readings, *standing.cases, *self._findings]), 1)
        }

    @cached_property
    def maps(self) -> list[DepthMap]:
        return depth_maps(self.standing)

    def finding(self, node: str) -> Finding | None:
        return self._findings.get(node)

    def reading(self, node: str) -> str:
        if (reading := self._readings.get(node)) is None:
            return ""
        is_off = any((reading.error or 0) > output.limit for output in self.examination.outputs)
        return reading_in_words(reading) + (". No failure starts here." if is_off and not self.finding(node) else "")

    def status(self, node: str) -> str:
        """In a case's words, but as the node fares in the model."""
        finding = self.finding(node)
        if finding and finding.fails:
            return STATUS_OF[REASON_OF[finding.kind]].value if finding.kind in REASON_OF else "invalid"
        if finding and finding.known:
            return "known"
        is_checked = node in self.standing.cases or node in self._readings
        return "passed" if is_checked and not (finding and finding.kind is FindingKind.UNCHECKED) else "unchecked"


def for_a_notebook(table: Table) -> str:
    page = html.environment().get_template("audit_alone.html")
    return page.render(view=AuditView(table), table=table, style=Markup(html.asset("style.css")))


def _grid_call(outcome: Outcome) -> str:
    with suppress(UsageError, LookupError):  # an operator that ONNX lacks, or a form that its grid does
        arguments = scan_arguments(outcome)
        return source(Call("trtlab.scan", (arguments.pop("op"), arguments.pop("grid")), arguments))
    return ""


def _test_files(table: Table, outcome: Outcome) -> dict[str, bytes]:
    """Empty for a case that is too large, or can be no test."""
    with suppress(UsageError):
        if 0 < table.store.data_size(outcome.id) <= MAX_DATA_BYTES:
            files = render_tests([repros_of(table, [outcome], UserCode())], Path(), Style())
            return {name: content.encode() if isinstance(content, str) else content for name, content in files.items()}
    return {}


def audit_report(table: Table, evidence_of: Callable[[int], dict[str, Any]]) -> str:
    view, details = AuditView(table), report.Details(table, evidence_of)
    standing, nodes = view.standing, {}
    for node, number in view.numbers.items():
        finding, case = view.finding(node), standing.cases.get(node)
        message = f"{finding.kind}: {finding.message}\n{finding.advice}".replace("`", "") if finding else ""
        nodes[number] = [view.status(node), node, message, [view.reading(node)], case.id if case else 0]
    named = {
        standing.cases[finding.node].id
        for finding in standing.findings
        if finding.node in standing.cases and finding.node
    }
    outcomes = sorted(table.outcomes, key=lambda outcome: outcome.id not in named)[: report.MAX_DETAILED_CASES]
    room, tests = report.MAX_PAGE_DATA_BYTES, {}
    for outcome in outcomes:
        tests[outcome.id] = _test_files(table, outcome) if room > 0 else {}
        room -= sum(map(len, tests[outcome.id].values()))
    return report.render(
        "audit_report.html",
        table,
        cases=nodes,
        order=sorted(nodes, key=lambda number: nodes[number][0] == "passed"),
        badges={entry[0] for entry in nodes.values()},
        view=view,
        outcomes=outcomes,
        details={outcome.id: details.html(outcome.id, outcome.id in named) for outcome in outcomes},
        grids={outcome.id: _grid_call(outcome) for outcome in outcomes},
        tests=tests,
        review=Review(table),
    )
