"""A whole model's case as HTML, for the lab, a notebook and the report."""

from functools import cached_property

from markupsafe import Markup

from trtlab.core.findings import Finding, FindingKind
from trtlab.present import audit_text
from trtlab.present.maps.depth_maps import DepthMap, depth_maps, reading_in_words
from trtlab.present.pages import html
from trtlab.store.table import Table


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
        self._findings = {finding.node: finding for finding in model.findings if finding.node}
        nodes = dict.fromkeys([*self._readings, *self.cases, *self._findings])
        self.numbers = {node: number for number, node in enumerate(nodes, 1)}

    @cached_property
    def maps(self) -> list[DepthMap]:
        return depth_maps(self.model)

    def finding(self, node: str) -> Finding | None:
        return self._findings.get(node)

    def reading(self, node: str) -> str:
        if (reading := self._readings.get(node)) is None:
            return ""
        is_off = any((reading.error or 0) > output.limit for output in self.model.figures.outputs)
        return reading_in_words(reading) + (". No failure starts here." if is_off and not self.finding(node) else "")

    def status_of(self, node: str) -> str:
        """How a node fares within the model, as a case's status."""
        finding = self.finding(node)
        if finding and finding.fails:
            return finding.verdict.status.value
        if finding and finding.known:
            return "known"
        is_checked = node in self.cases or node in self._readings
        return "passed" if is_checked and not (finding and finding.kind is FindingKind.UNCHECKED) else "unchecked"


def for_a_notebook(table: Table) -> str:
    page = html.environment().get_template("audit_alone.html")
    return page.render(view=AuditView(table), table=table, style=Markup(html.asset("style.css")))
