"""One offline HTML file for a run or a diff."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from markupsafe import Markup

from trtlab.analysis.causes import causes_of
from trtlab.analysis.diff import RunComparison
from trtlab.analysis.explain import explain
from trtlab.analysis.review import Review
from trtlab.core.files import PathLike, write_own
from trtlab.core.outcome import Outcome
from trtlab.execution.user_code import UserCode
from trtlab.present.maps.heatmap import Heatmap
from trtlab.present.maps.mapping import MapRequest, make_heatmap
from trtlab.present.maps.marks import worst_first
from trtlab.present.maps.metrics import why_none
from trtlab.present.pages import html
from trtlab.present.pages.audit_page import AuditView
from trtlab.present.pages.details import Details
from trtlab.present.pages.source import SourceView
from trtlab.present.privacy import public_table
from trtlab.store.table import Table
from trtlab.version import __version__

MAX_DETAILED_CASES = 500  # beyond these, a case shows its config, message and figures only
_MAX_DETAILED_PASSES = 100  # of a model's nodes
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


def _node_entries(table: Table, view: AuditView, details: Details, pages: dict[Any, Markup]) -> dict[str, list[Any]]:
    """An entry for each node of a model, which ends in the key of the page that stands for it. Adds to `pages`."""
    entries = {}
    for node, number in view.numbers.items():
        finding, case, key = view.finding(node), view.cases.get(node), f"node-{number}"
        message = f"{finding.kind}: {finding.message}\n{finding.advice}".replace("`", "") if finding else ""
        stand_in: int | str = case.id if case else 0
        if finding and finding.example and not (case and case.is_fault):
            stand_in = f"node-{view.numbers[finding.node or node]}"
            pages[stand_in] = pages.get(stand_in) or details.example_html(table, view.model, finding)
        entries[key] = [view.status_of(node), node, message, [view.reading(node)], stand_in]
    return entries


def render(template: str, table: Table, nodes: dict[str, list[Any]], **sections: Any) -> str:
    """The page lists the run's cases. It can also open `nodes`, which have the same form."""
    cases = {
        str(outcome.id): [
            outcome.shown_status,
            html.case_title(table, outcome),
            outcome.message,
            html.figures_in_words(outcome),
        ]
        for outcome in table.outcomes
    }
    listing = {
        "cases": cases | nodes,
        "order": [outcome.id for outcome in worst_first(table.outcomes)],
        "badges": dict.fromkeys([*table.counts, *(entry[0] for entry in nodes.values())]),
    }
    return (
        html.environment()
        .get_template(template)
        .render(
            table=table,
            style=Markup(html.asset("style.css") + html.asset("report.css")),
            script=Markup("\n".join(map(html.asset, (*(html.MODEL_SCRIPTS if nodes else ()), "report.js")))),
            version=__version__,
            **listing | sections,
        )
    )


def _by_turns(groups: Iterable[Iterable[int]]) -> Iterator[int]:
    """Every group's first case comes before any group's second."""
    return filter(None, itertools.chain(*itertools.zip_longest(*groups)))


def run_report(
    table: Table, request: MapRequest, evidence_of: Callable[[Outcome], dict[str, Any]], code: UserCode, with_data: bool
) -> str:
    audited = None if table.filters else table.audited
    if not with_data:
        table, audited = public_table(table), audited and public_table(audited)
    explained, causes, review = explain(table), causes_of(table), Review(table)
    prominent = dict.fromkeys([*(cause.cases[0] for cause in explained), *sorted(review.noted_cases)])
    others = (outcome.id for outcome in table.outcomes if outcome.status in ("unchecked", "fallback", "disputed"))
    further = itertools.chain(_by_turns(cause.cases for cause in explained), others)
    view = AuditView(audited) if audited else None
    further = itertools.chain(further, (outcome.id for outcome in table.outcomes[:_MAX_DETAILED_PASSES] if view))
    details = Details(table, evidence_of, code, with_data)
    pages: dict[Any, Markup] = {
        case: details.html(case, case in prominent)
        for case in dict.fromkeys([*prominent, *itertools.islice(further, MAX_DETAILED_CASES)])
    }
    source = SourceView(table, with_data)
    # Many lines are run by the same cases, which the page then lists once.
    case_sets = dict.fromkeys(line.cases for file in source.files for lines in source.functions(file) for line in lines)
    return render(
        "run_report.html",
        table,
        _node_entries(table, view, details, pages) if view else {},
        view=view,
        heatmaps=_heatmaps(table, request),
        drill_downs=_drill_downs(table),
        causes=list(zip(causes, explained, strict=True)),
        cause_maps={
            cause.letter: make_heatmap(table, MapRequest(cause=cause.letter))
            for cause in causes
            if cause.parameters and not table.has_many_ops
        },
        details=pages,
        snippets=details.snippets,
        review=review,
        source=source,
        case_sets={cases: number for number, cases in enumerate(case_sets)},
        with_data=with_data,
    )


def diff_report(comparison: RunComparison, with_data: bool = False) -> str:
    if not with_data:
        comparison = comparison.told_by(*map(public_table, comparison.sides.values()))
    table, changes = comparison.table, comparison.changes
    sides = {side: Details(run, run.store.evidence, UserCode(), with_data) for side, run in comparison.sides.items()}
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
        "diff_report.html",
        table,
        {},
        comparison=comparison,
        heatmap=make_heatmap(table, MapRequest()),
        details=details,
        with_data=with_data,
        reached=SourceView(comparison.sides["new"]).words,
    )
