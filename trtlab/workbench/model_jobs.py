"""Auditing and fixing a model in the background."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from trtlab.audits import fixing
from trtlab.audits.examiner import NodeScan, examine
from trtlab.audits.request import STEP_TIMEOUT, AuditRequest
from trtlab.audits.standing import Standing
from trtlab.core.options import DEFAULT_TIMEOUT, Options
from trtlab.models.lifting import Lifted
from trtlab.models.survey import Survey
from trtlab.runs.store import Store
from trtlab.scans.surveys import lifted_nodes
from trtlab.workbench.job import Job, Order, carried_notes, standing_issues
from trtlab.workbench.keeping import short
from trtlab.workers import machine


def _options(order: Order) -> Options:
    is_usual = order.options.timeout == DEFAULT_TIMEOUT
    return replace(order.options, timeout=STEP_TIMEOUT) if is_usual else order.options


class AuditJob(Job):
    """Its run appears only at the end, since the nodes alone are no verdict."""

    is_a_scan = False

    def __init__(self, order: Order, request: AuditRequest) -> None:
        self._request = request
        super().__init__(order)

    def _work(self) -> str:
        order, options = self.order, _options(self.order)
        file = order.file(machine.environment(options.edition, options.driver).title)
        assert not isinstance(file, Store)
        # The title and the model's file are known before any node is lifted.
        scope = lifted_nodes(self._request.model, Lifted(Survey()), title=self._request.title).scope
        before = order.before_if_of(scope)
        issues = standing_issues(Path(file), before) if order.known is None else None
        table = examine(self._request, options, NodeScan(file, order.workers, order.known, issues), self._watch)
        self.store = table.store
        return f"Done: {self._request.title} {Standing(table).status}." + carried_notes(before, table.store)


class FixJob(Job):
    is_a_scan = False

    def __init__(self, order: Order, request: AuditRequest, precision: str | None, output: Path) -> None:
        self._request, self._precision, self._output = request, precision, output
        super().__init__(order)

    def _work(self) -> str:
        options, node_scan = _options(self.order), NodeScan(None, self.order.workers, self.order.known)
        audit = partial(examine, options=options, node_scan=node_scan, watch=self._watch)
        fixed = fixing.fix(self._request, self._output.name, self._precision, options, audit, self._watch)
        fixing.write_model(fixed, self._output)
        self.store = fixed.table.store
        return f"Wrote {short(self._output)}."
