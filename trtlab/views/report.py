"""One offline HTML file for a run or a diff."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from markupsafe import Markup

from trtlab.analysis.causes import causes_of
from trtlab.analysis.diff import Comparison
from trtlab.analysis.explain import explain
from trtlab.analysis.review import Review
from trtlab.core.files import PathLike, write_own
from trtlab.export.repro import repros_of
from trtlab.export.snippets import MAX_DATA_BYTES, TOO_LARGE, Snippet, snippet_of
from trtlab.runs.table import Table
from trtlab.version import __version__
from trtlab.views import html
from trtlab.views.heatmap import Heatmap
from trtlab.views.mapping import MapRequest, make_heatmap
from trtlab.views.metrics import why_none
from trtlab.workers.user_code import UserCode

MAX_DETAILED_CASES = 500  # beyond these, a case shows its config, message and figures only
MAX_PAGE_DATA_BYTES = 2_000_000  # of tensors and models in the repros of all but each cause's first case
SIGNATURE = b'<meta name="generator" content="trtlab'


def write(path: PathLike, text: str) -> Path:
    return write_own(path, text, SIGNATURE, "report")


def _heatmaps(table: Table, request: MapRequest) -> list[Heatmap]:
    """The causes first. Each other map chooses its own axes, unless the caller named them."""
    optional = ["tflops", "gb_per_s", "build_time", "ort_cpu_time", "ran_quantized"]
    metrics = ["cause", "error", "latency", *(name for name in optional if not why_none(table, name))]
    metrics += ["kernel_count"] if "ran_quantized" in metrics else []
    return [make_heatmap(table, replace(request, metric=metric)) for metric in metrics]


def _drill_downs(table: Table) -> list[Heatmap]:
    """For an atlas, the map of each op that has failures."""
    if not table.scans or not table.scans[-1].scope.grids or len(table.axes["op"]) < 2:
        return []
    return [
        make_heatmap(table.where({"op": op}), MapRequest()) for op in sorted({outcome.op for outcome in table.failures})
    ]


class Details:
    """Cases of one run in full, with as much of their data in the repros as the page has room for."""

    def __init__(self, table: Table, evidence_of: Callable[[int], dict[str, Any]]) -> None:
        self._table, self._evidence_of = table, evidence_of
        self._room = MAX_PAGE_DATA_BYTES
        self.snippets: dict[int, Snippet] = {}

    def html(self, case: int, is_prominent: bool) -> Markup:
        table, (outcome,) = self._table, self._table.select([case])
        size = table.store.data_size(case)
        if size > min(MAX_DATA_BYTES, math.inf if is_prominent else self._room):
            self.snippets[case] = Snippet(obstacle=TOO_LARGE)
        else:
            self._room -= size
            self.snippets[case] = snippet_of(repros_of(table, [outcome], UserCode())[0])
        return html.case_html(
            outcome,
            table.options_of(outcome).tolerance,
            self._evidence_of(case),
            self.snippets[case],
            causes_of(table).by_case.get(case),
            html.MAX_CHANNELS if is_prominent else 1,
        )


def render(template: str, table: Table, **sections: Any) -> str:
    """The page lists the run's cases, unless the sections give other `cases`, with their `order` and `badges`."""
    cases = {
        outcome.id: [
            outcome.shown_status,
            html.case_title(table, outcome),
            outcome.message,
            html.figures_in_words(outcome),
        ]
        for outcome in table.outcomes
    }
    listing = {
        "cases": cases,
        "order": [outcome.id for outcome in html.worst_first(table.outcomes)],
        "badges": table.counts,
    }
    return (
        html.environment()
        .get_template(template)
        .render(
            table=table,
            style=Markup(html.asset("style.css") + html.asset("report.css")),
            script=Markup(html.asset("report.js")),
            version=__version__,
            **listing | sections,
        )
    )


def _by_turns(groups: Iterable[Iterable[int]]) -> Iterator[int]:
    """Every group's first case comes before any group's second."""
    return filter(None, itertools.chain(*itertools.zip_longest(*groups)))


def run_report(table: Table, request: MapRequest, evidence_of: Callable[[int], dict[str, Any]]) -> str:
    findings, causes, review = explain(table), causes_of(table), Review(table)
    prominent = dict.fromkeys([*(finding.cases[0] for finding in findings), *sorted(review.noted_cases)])
    others = (outcome.id for outcome in table.outcomes if outcome.status in ("unchecked", "fallback", "disputed"))
    further = itertools.chain(_by_turns(finding.cases for finding in findings), others)
    details = Details(table, evidence_of)
    return render(
        "run_report.html",
        table,
        heatmaps=_heatmaps(table, request),
        drill_downs=_drill_downs(table),
        findings=list(zip(causes, findings, strict=True)),
        cause_maps={
            cause.letter: make_heatmap(table, MapRequest(cause=cause.letter))
            for cause in causes
            if cause.parameters and not table.has_many_ops
        },
        details={
            case: details.html(case, case in prominent)
            for case in dict.fromkeys([*prominent, *itertools.islice(further, MAX_DETAILED_CASES)])
        },
        snippets=details.snippets,
        review=review,
    )


def diff_report(comparison: Comparison) -> str:
    table, changes = comparison.table, comparison.changes
    sides = {side: Details(run, run.store.evidence) for side, run in comparison.sides.items()}
    kinds: dict[str, list[int]] = {}
    for row, change in enumerate(changes, 1):
        kinds.setdefault(change.kind, []).append(row)
    firsts = [comparison.rows_of(fate)[0] for fate in comparison.fates]
    rows = dict.fromkeys([*firsts, *itertools.islice(_by_turns(kinds.values()), MAX_DETAILED_CASES // 2)])
    details = {
        row: {
            side: side_details.html(outcome.id, row in firsts)
            for side, side_details in sides.items()
            if (outcome := getattr(changes[row - 1], side))
        }
        for row in rows
    }
    return render(
        "diff_report.html", table, comparison=comparison, heatmap=make_heatmap(table, MapRequest()), details=details
    )
