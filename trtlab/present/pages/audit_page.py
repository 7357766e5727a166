"""A whole model's case as HTML, for the lab, a notebook and the report."""

from functools import cached_property
from typing import Any

from markupsafe import Markup

from trtlab.core.findings import Finding, FindingKind
from trtlab.core.status import FAILURES
from trtlab.present import audit_text
from trtlab.present.maps.depth_maps import DepthMap, depth_maps, pair_in_words, reading_in_words
from trtlab.present.maps.model_picture import packed_picture
from trtlab.present.pages import html
from trtlab.store.table import Table

_MEASURES = ("error", "ran_as", "cost")


class AuditView:
    """What the templates read of a whole model."""

    def __init__(self, table: Table) -> None:
        """`table` is the run as its audit left it."""
        self.model = model = audit_text.model_of(table)
        self.cases = table.by_node
        self.status, self.summary = audit_text.status_of(table), audit_text.summary(model.findings)
        self.groups = audit_text.groups_of(model)
        self.notes = list(filter(None, [audit_text.coverage_in_words(model), *audit_text.notes_of(table)]))
        self.outputs = list(map(audit_text.output_in_words, model.figures.outputs))
        changes = table.scan_of(model).scope.changes
        self.changes = audit_text.change_lines(changes) if changes else []
        self._readings = {reading.node: reading for reading in model.figures.readings}
        self._findings = {node: finding for finding in reversed(model.findings) for node in finding.nodes}
        self._figures = {node.node: node for node in model.figures.nodes}
        pairs = [node.node for node in model.figures.nodes if node.cost is not None]
        drawn = [node.node for node in model.figures.nodes if not node.is_weight]
        nodes = dict.fromkeys([*self._readings, *pairs, *self.cases, *self._findings, *drawn])
        self.numbers = {node: number for number, node in enumerate(nodes, 1)}

    @cached_property
    def picture(self) -> str:
        return packed_picture(self.model, self.status_of)

    @cached_property
    def maps(self) -> list[DepthMap]:
        return depth_maps(self.model)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """For the table of nodes: the costliest pairs first, and then those that have a kernel or an error."""
        rows = [row for row in audit_text.node_rows(self.model) if any(row[name] is not None for name in _MEASURES)]
        return sorted(rows, key=lambda row: -1 if row["cost"] is None else row["cost"], reverse=True)

    def finding(self, node: str) -> Finding | None:
        return self._findings.get(node)

    def reading(self, node: str) -> str:
        reading, figures = self._readings.get(node), self._figures.get(node)
        measured = [reading_in_words(reading) if reading else "", pair_in_words(figures) if figures else ""]
        ran_as = f"ran as {figures.ran_as}" if figures and figures.ran_as else ""
        words = "; ".join(filter(None, [figures.gives if figures else "", *measured, ran_as]))
        return ". ".join(filter(None, [words, self._standing(node)]))

    def _is_off(self, node: str) -> bool:
        reading = self._readings.get(node)
        return bool(reading and any((reading.error or 0) > output.limit for output in self.model.figures.outputs))

    def _standing(self, node: str) -> str:
        """Why a node with no finding is not simply one that passes."""
        if self.finding(node):
            return ""
        alone = self.cases.get(node)
        inherits = "Its error comes from earlier nodes, so no failure starts here." if self._is_off(node) else ""
        if alone and alone.status in FAILURES and alone.case.node != node:
            return f"{inherits} The case below fails on the values of {alone.case.node}, a node like it.".strip()
        if alone and alone.status in FAILURES:
            return f"{inherits} Alone it misses an op's tolerance, which does the outputs no harm.".strip()
        return inherits

    def status_of(self, node: str) -> str:
        """How a node fares within the model, as a case's status."""
        finding = self.finding(node)
        if finding and finding.fails:
            return finding.verdict.status.value
        if finding and finding.known:
            return "known"
        if not finding and self._is_off(node) and self.model.is_fault:
            return "affected"
        figures = self._figures.get(node)
        is_checked = node in self.cases or node in self._readings or bool(figures and figures.is_compared)
        return "passed" if is_checked and not (finding and finding.kind is FindingKind.UNCHECKED) else "unchecked"


def for_a_notebook(table: Table) -> str:
    page = html.environment().get_template("audit_alone.html")
    return page.render(view=AuditView(table), table=table, style=Markup(html.asset("style.css")))
