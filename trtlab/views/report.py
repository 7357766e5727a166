"""One offline HTML file for a run or a diff."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

from markupsafe import Markup

from trtlab.analysis.causes import causes_of
from trtlab.analysis.explain import explain
from trtlab.core.errors import FileTaken
from trtlab.core.files import PathLike, user_path, write_file
from trtlab.export.repro import repros_of
from trtlab.runs.table import Table
from trtlab.version import __version__
from trtlab.views import html
from trtlab.views.heatmap import Heatmap
from trtlab.views.mapping import MapRequest, make_heatmap
from trtlab.views.metrics import why_none
from trtlab.workers.user_code import UserCode

MAX_DETAILED_CASES = 500  # beyond these, a case shows its config, message and figures only
_SIGNATURE = b'<meta name="generator" content="trtlab'


def write(path: PathLike, text: str) -> Path:
    path = user_path(path)
    if path.is_file():
        with path.open("rb") as file:
            if _SIGNATURE not in file.read(400):
                raise FileTaken(f"{path} exists already and is no trtlab report; choose another name")
    return write_file(path, text, overwrite=True)


def _heatmaps(table: Table, request: MapRequest) -> list[Heatmap]:
    """The causes first. Each other map chooses its own axes, unless the caller named them."""
    optional = ["build_time", "ort_cpu_time", "ran_quantized"]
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


def _render(table: Table, **sections: Any) -> str:
    cases = {
        each.id: [each.shown_status, html.case_title(table, each), each.message, html.figures_of(each)]
        for each in table.outcomes
    }
    return (
        html.environment()
        .get_template("report.html")
        .render(
            table=table,
            cases=cases,
            order=[each.id for each in html.worst_first(table.outcomes)],
            style=Markup(html.asset("style.css")),
            script=Markup(html.asset("report.js")),
            version=__version__,
            **sections,
        )
    )


def run_report(table: Table, request: MapRequest) -> str:
    findings, causes = explain(table), causes_of(table)
    notes = {case: each for case, each in table.store.notes().items() if table.has(case)}
    # Every cause gets its first case in full before any gets its second.
    by_turns = filter(None, itertools.chain(*itertools.zip_longest(*(each.cases for each in findings))))
    others = (each.id for each in table.outcomes if each.status in ("unchecked", "disputed"))
    firsts = [each.cases[0] for each in findings]
    wanted = dict.fromkeys([*notes, *firsts, *itertools.islice(itertools.chain(by_turns, others), MAX_DETAILED_CASES)])
    repros = dict(zip(wanted, repros_of(table, table.select(wanted), UserCode(), with_data=False), strict=True))
    return _render(
        table,
        heatmaps=_heatmaps(table, request),
        drill_downs=_drill_downs(table),
        findings=findings,
        cause_maps={
            cause.letter: make_heatmap(table, MapRequest(cause=cause.letter))
            for cause in causes
            if cause.parameters and len(table.axes.get("op", ())) < 2
        },
        snippets={case: repros[case].snippet() for case in firsts},
        details={
            case: html.case_html(
                each,
                table.store.evidence(case),
                notes.get(case, []),
                causes.by_case.get(case),
                html.MAX_CHANNELS if case in (*firsts, *notes) else 1,
            )
            for case, each in repros.items()
        },
        notes=notes,
    )


def diff_report(table: Table) -> str:
    heatmap = make_heatmap(table, MapRequest())
    return _render(table, heatmaps=[heatmap], drill_downs=[], findings=None, snippets={}, details={}, notes={})
