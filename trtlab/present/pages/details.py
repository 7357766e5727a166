"""A report's cases in full: each with its values, layers and repro, as far as the report may show those."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from markupsafe import Markup

from trtlab.analysis.around import scan_arguments
from trtlab.analysis.causes import causes_of
from trtlab.core.case import names_a_function
from trtlab.core.errors import UsageError
from trtlab.core.findings import Finding
from trtlab.core.literals import Call, source
from trtlab.core.outcome import Outcome
from trtlab.execution.user_code import UserCode
from trtlab.frontends.registry import model_front_end_of
from trtlab.present.export.drawn import on_drawn_data, without_remarks, without_users_code
from trtlab.present.export.pytest_files import Style, render_tests
from trtlab.present.export.repro import Data, Repro, example_repro, repros_of
from trtlab.present.export.snippets import MAX_DATA_BYTES, TOO_LARGE, Snippet, snippet_of
from trtlab.present.pages import html
from trtlab.present.privacy import is_given, private_ids, public_evidence
from trtlab.store.table import Table

MAX_PAGE_DATA_BYTES = 2_000_000  # of tensors and models in the repros of all but each cause's first case
_MODEL_SHARE = 8  # a node's data stand in the page twice, and most nodes pass
_WITHHELD = "Its repro would hold your inputs or weights. Write the report with data for that, or export it as a test."
_DRAWN = "The values, layers and repro here are those of drawn inputs and weights, on which it ends in the same way."


class Details:
    """Cases of one run, with as much data in the repros as the page has room for.

    Without `with_data`, `table` must be a public one.
    """

    def __init__(
        self, table: Table, evidence_of: Callable[[Outcome], dict[str, Any]], code: UserCode, with_data: bool
    ) -> None:
        self._table, self._evidence_of, self._code, self._with_data = table, evidence_of, code, with_data
        self._private = set() if with_data else private_ids(table)
        self._room = MAX_PAGE_DATA_BYTES // (_MODEL_SHARE if table.model else 1)
        self.snippets: dict[int, Snippet] = {}

    def html(self, case: int, is_prominent: bool) -> Markup:
        table, (outcome,) = self._table, self._table.select([case])
        size, repro = table.store.data_size(outcome), None
        if size <= min(MAX_DATA_BYTES, math.inf if is_prominent else self._room):
            self._room -= size
            repro = repros_of(table, [outcome], UserCode())[0]
        repro, self.snippets[case] = self._shown(repro, case in self._private)
        evidence = self._evidence_of(outcome)
        if repro and repro.data is Data.DRAWN:
            evidence = public_evidence(repro.outcome.evidence, is_private=False)
        elif not self._with_data:
            evidence = public_evidence(evidence, case in self._private)
        if case in self._private and not outcome.case.is_op:
            outcome = replace(
                outcome, case=replace(outcome.case, config=model_front_end_of(outcome.case).public_config(outcome.case))
            )
        tolerance, cause = table.options_of(outcome).tolerance, causes_of(table).by_case.get(case)
        page = html.case_html(
            outcome, tolerance, evidence, self.snippets[case], cause, html.MAX_CHANNELS if is_prominent else 1
        )
        return _remark_on(repro) + (page if outcome.case.is_op else page + _next_steps(outcome, repro))

    def example_html(self, audited: Table, model: Outcome, finding: Finding) -> Markup:
        """The subgraph that shows one of a model's findings."""
        own = example_repro(audited, model, finding)
        repro, snippet = self._shown(own if own.case.data_bytes <= MAX_DATA_BYTES else None, not self._with_data)
        return _remark_on(repro) + html.case_html(own.outcome, 1, {}, snippet) + _next_steps(own.outcome, repro)

    def _shown(self, repro: Repro | None, is_private: bool) -> tuple[Repro | None, Snippet]:
        """The repro that the page may hold, and its script or else why it has none."""
        if repro is None:
            return None, Snippet(obstacle=TOO_LARGE)
        if self._with_data:
            repro = replace(
                repro, case=without_remarks(repro.case), data=Data.USERS if is_given(repro.outcome) else Data.NONE
            )
            return repro, snippet_of(repro)
        if is_private and not repro.lacking:
            # A function's own tensors can't be drawn anew.
            repro = None if names_a_function(repro.case.op) else on_drawn_data(repro, self._code)
        if repro is None:
            return None, Snippet(obstacle=_WITHHELD)
        repro = without_users_code(repro)
        return repro, snippet_of(repro)


def _remark_on(repro: Repro | None) -> Markup:
    return html.fragment("message", _DRAWN if repro and repro.data is Data.DRAWN else "")


def _next_steps(outcome: Outcome, repro: Repro | None) -> Markup:
    """A reader can't write a model's node down again, so the page gives its grid, and its test to download."""
    grid, files = "", {}
    with suppress(UsageError, LookupError):  # an operator that ONNX lacks, or a form that its grid does
        arguments = scan_arguments(outcome)
        grid = source(Call("trtlab.scan", (arguments.pop("op"), arguments.pop("grid")), arguments))
    with suppress(UsageError):
        files = render_tests([[repro]], Path(), Style()) if repro else {}
    data = {name: content.encode() if isinstance(content, str) else content for name, content in files.items()}
    return html.fragment("next_steps", outcome, grid, data)
