"""What each command does. Each returns the exit status."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from trtlab import api
from trtlab.analysis.causes import causes_of
from trtlab.analysis.diff import QUIET_CHANGES
from trtlab.analysis.review import merge_notes
from trtlab.audited import Audit, Fix
from trtlab.cli import BAD_USAGE, FAILURES_FOUND, NO_FAILURE, TRTLAB_BUG
from trtlab.cli.doctor import diagnose
from trtlab.cli.notebooks import launch
from trtlab.core.errors import UsageError
from trtlab.core.files import check_own, user_path, write_file
from trtlab.core.status import Reason, Status
from trtlab.core.values import label
from trtlab.frontends.registry import get_op, op_names
from trtlab.models.reading import is_model, read_tensors
from trtlab.result import Result
from trtlab.run import Run
from trtlab.scans.request import DEFAULT_GRID_SAMPLE, grid_size
from trtlab.scans.spec import read_spec
from trtlab.scans.surveys import NOT_CHECKED
from trtlab.space.typed import typed_ranges, typed_sizes, typed_values
from trtlab.views import junit
from trtlab.views.csv_table import support_csv
from trtlab.views.html import case_title

_JUDGING = ("depth", "edition", "driver", "plugins", "timeout", "rtol", "atol", "timing_budget")
_SCANNING = (*_JUDGING, "workers", "client", "baseline", "screen", "known", "sample", "sample_seed")
_MAX_LINES = 40


def _given(arguments: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _builder(arguments: Namespace, given: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"builder": (given or {}) | {"decomposable": True}} if arguments.decomposable else {}


def _model_keywords(arguments: Namespace) -> dict[str, Any]:
    keywords: dict[str, Any] = {"dims": typed_sizes(arguments.dims)} | _builder(arguments)
    if arguments.inputs:
        keywords["tensors"] = read_tensors(arguments.inputs)
    return keywords


def _print_some(lines: list[str]) -> None:
    for line in lines[:_MAX_LINES]:
        print(line)
    if len(lines) > _MAX_LINES:
        print(f"... and {len(lines) - _MAX_LINES} more; a report has them all")


def _status(run: Run) -> int:
    if run.failures:
        return FAILURES_FOUND
    return TRTLAB_BUG if run._table.bugs else NO_FAILURE


def _explain_unchecked(run: Run) -> None:
    table = run._table
    unchecked = [outcome for outcome in table.outcomes if outcome.status == Status.UNCHECKED and outcome.case.is_op]
    if unchecked and not table.bugs:
        print(f"Unchecked cases neither pass nor fail. In case {unchecked[0].id}, {unchecked[0].message}")


def _finish(run: Run, arguments: Namespace) -> int:
    table = run._table
    print(f"{table.title} ({table.provenance})", table.summary, *table.notes, sep="\n")
    _explain_unchecked(run)
    if any(outcome.case.node_attributes is not None for outcome in table.outcomes):
        wanting = [outcome for outcome in table.outcomes if outcome.status != "passed"]
        _print_some([f"{case_title(table, outcome)}: {outcome.shown_status}: {outcome.message}" for outcome in wanting])
    elif "op" not in table.axes:
        _print_some([str(finding) for finding in run.explain()])
    else:
        _print_some([f"{cause.letter}. {cause.op}: {cause.title} ({cause.rule})" for cause in causes_of(table)])
    written = [run.path, arguments.report and run.report(arguments.report)]
    for path in filter(None, written):
        print(f"Wrote {path}")
    if set(table.counts) == {"invalid"}:
        raise UsageError(f"no case is valid: {table.outcomes[0].message}")
    status = _status(run)
    unrunnable = [
        outcome
        for outcome in table.outcomes
        if outcome.status == Status.INVALID and outcome.case.node_attributes is not None
    ]
    if unrunnable and not status:
        raise UsageError(f"the model can't run on these inputs: {unrunnable[0].case.node}: {unrunnable[0].message}")
    is_incomplete = "unchecked" in table.counts or any(NOT_CHECKED in note for note in table.notes)
    return status or (FAILURES_FOUND if is_incomplete and getattr(arguments, "strict", False) else NO_FAILURE)


def _load(arguments: Namespace) -> Run:
    run = api.load(arguments.run)
    return run.with_known(arguments.known) if getattr(arguments, "known", None) else run


def check(arguments: Namespace) -> int:
    status = NO_FAILURE
    keywords = _given(arguments, _JUDGING) | _model_keywords(arguments)
    for file in arguments.models:
        try:
            result = api.check(Path(file), **keywords)
        except UsageError as error:  # the other files are still worth judging
            print(f"trtlab: {error}", file=sys.stderr)
            status = BAD_USAGE
            continue
        if arguments.json:
            line = {
                "file": file,
                **{name: getattr(result, name) for name in ("status", "message", "depth", "notes")},
            }
            print(json.dumps(line), flush=True)
        else:
            sentences = [f"{file}: {result.status} at depth {result.depth}.", result.message, *result.notes]
            print(" ".join(filter(None, sentences)))
        status = max(status, _status_of(result, arguments.strict))
    return status


def _status_of(result: Result, is_strict: bool) -> int:
    if result.status == Status.INVALID:
        return BAD_USAGE
    if result._outcome.verdict.reason is Reason.TRTLAB_BUG:
        return TRTLAB_BUG
    is_incomplete = result.status == Status.UNCHECKED or any(NOT_CHECKED in note for note in result.notes)
    return FAILURES_FOUND if result.failed or (is_strict and is_incomplete) else NO_FAILURE


def _audit_keywords(arguments: Namespace) -> dict[str, Any]:
    """Also checks the files to write, before the long work."""
    if arguments.report:
        from trtlab.views import report

        check_own(arguments.report, report.SIGNATURE, "report")
    if arguments.junit:
        check_own(arguments.junit, junit.SIGNATURE, "JUnit file")
    written = [user_path(path).resolve() for path in (arguments.output, arguments.report, arguments.junit) if path]
    if len(set(written)) < len(written):
        raise UsageError("-o, --report and --junit must each have a file of their own")
    inputs = {"dims": typed_ranges(",".join(arguments.dims)), "tensors": list(map(read_tensors, arguments.inputs))}
    return inputs | _given(arguments, (*_JUDGING, "max_error", "known", "workers", "arch")) | _builder(arguments)


def _conclude(result: Audit | Fix, audited: Audit, arguments: Namespace) -> int:
    print(json.dumps(result._as_data()) if arguments.json else result)
    written = [audited.run.path, arguments.report and audited.report(arguments.report)]
    for path in filter(None, [*written, arguments.junit and audited.junit(arguments.junit)]):
        print(f"Wrote {path}", file=sys.stderr if arguments.json else sys.stdout)
    return NO_FAILURE if audited.status == "passed" else FAILURES_FOUND


def audit(arguments: Namespace) -> int:
    keywords = _audit_keywords(arguments) | {"path": arguments.output}
    audited = api.audit(Path(arguments.model), against=arguments.against and Path(arguments.against), **keywords)
    return _conclude(audited, audited, arguments)


def fix(arguments: Namespace) -> int:
    keywords = _audit_keywords(arguments) | _given(arguments, ("precision", "overwrite"))
    fixed = api.fix(Path(arguments.model), arguments.output, **keywords)
    return _conclude(fixed, fixed.audit, arguments)


def _with_settings(keywords: dict[str, Any], assignments: list[str]) -> dict[str, Any]:
    op = get_op(keywords["op"])
    for name, _, text in (assignment.partition("=") for assignment in assignments):
        values = typed_values(text, op.param(name))
        if len(values) > 1 and "grid" not in keywords:
            keywords["grid"] = {axis: usual for axis, usual in op.default_grid.items() if axis not in keywords}
            keywords.setdefault("sample", DEFAULT_GRID_SAMPLE)
        keywords.get("grid", {}).pop(name, None)
        keywords.pop(name, None)
        if len(values) > 1:
            keywords["grid"][name] = values
        else:
            keywords[name] = values[0]
    return keywords


def scan(arguments: Namespace) -> int:
    subject, flags = arguments.subject, _given(arguments, _SCANNING) | {"path": arguments.output}
    is_spec = subject.lower().endswith(".toml")
    if is_model(subject) and not is_spec:
        if arguments.set or arguments.sample or arguments.latency:
            raise UsageError(
                "--set, --sample and --latency are for an op's grid; a model's nodes are all checked as they are"
            )
        return _finish(api.scan_model(subject, **flags | _model_keywords(arguments)), arguments)
    if arguments.dims or arguments.inputs:
        raise UsageError("--dims and --inputs are for a model")
    keywords = read_spec(subject) if is_spec else {"op": subject}
    if arguments.latency:
        axes = api.default_grid(keywords["op"], latency=True)
        unpinned = {axis: values for axis, values in axes.items() if axis not in keywords}
        keywords["grid"] = unpinned | keywords.get("grid", {})
    keywords = _with_settings(keywords, arguments.set)
    return _finish(api.scan(**keywords | flags | _builder(arguments, keywords.get("builder"))), arguments)


def conformance(arguments: Namespace) -> int:
    return _finish(
        api.conformance(arguments.front_end, path=arguments.output, **_given(arguments, _SCANNING)), arguments
    )


def atlas(arguments: Namespace) -> int:
    if arguments.summary and user_path(arguments.summary).exists():
        raise UsageError(f"{arguments.summary} exists already")
    run = api.atlas(arguments.ops, path=arguments.output, **_given(arguments, _SCANNING))
    if arguments.summary:
        print(f"Wrote {write_file(arguments.summary, support_csv(run._table), overwrite=False)}")
    return _finish(run, arguments)


def replay(arguments: Namespace) -> int:
    return _finish(_load(arguments).replay(arguments.output, **_given(arguments, _SCANNING)), arguments)


def refine(arguments: Namespace) -> int:
    return _finish(_load(arguments).refine(arguments.count, **_given(arguments, ("workers", "client"))), arguments)


def explain(arguments: Namespace) -> int:
    run = _load(arguments)
    if arguments.as_known is not None:
        print(run.causes_as_known(arguments.as_known or None))
        return NO_FAILURE
    print(run, run.explain(), sep="\n")
    _explain_unchecked(run)
    return _status(run)


def export(arguments: Namespace) -> int:
    options = _given(arguments, ("cases", "per_cause", "shrink", "xfail", "kernels", "standalone", "overwrite"))
    paths = _load(arguments).export_pytest(arguments.output, **options)
    print("\n".join(f"Wrote {path}" for path in paths) or "No failures to export.")
    return NO_FAILURE


def report(arguments: Namespace) -> int:
    print(f"Wrote {_load(arguments).report(arguments.output, **_given(arguments, ('x', 'y', 'facet')))}")
    return NO_FAILURE


def diff(arguments: Namespace) -> int:
    changes = api.load(arguments.old).diff(api.load(arguments.new))
    table = changes._table
    print(table.provenance, ", ".join(f"{count:,} {kind}" for kind, count in changes.counts.items()), sep="\n")
    print(changes._comparison.heading, *changes._comparison.caveats, sep="\n")
    _print_some(list(map(str, changes._comparison.fates)))
    _print_some(
        [
            f"{outcome.change}: {case_title(table, outcome)}: {outcome.message}"
            for outcome in table.outcomes
            if outcome.change not in QUIET_CHANGES
        ]
    )
    if arguments.output:
        print(f"Wrote {changes.report(arguments.output)}")
    return FAILURES_FOUND if "newly failing" in changes.counts else NO_FAILURE


def merge(arguments: Namespace) -> int:
    run = api.load(arguments.run)
    others = {path: api.load(path) for path in arguments.others}  # a wrong name stops it before any change
    for path, other in others.items():
        print(f"{path}: {merge_notes(run._table, other._table)}.")
    return NO_FAILURE


def ops(arguments: Namespace) -> int:
    if arguments.op:
        op = get_op(arguments.op)
        print(f"{op.name}: {op.summary}")
        for name, param in op.params.items():
            values = f"; scans {' '.join(map(label, param.values))}" if param.values else ""
            print(
                f"  {name} ({param.role}) = {label(param.default)}{values}",
                *filter(None, [param.doc]),
                sep="\n      ",
            )
        return NO_FAILURE
    with_grid = op_names(with_grid=True)
    for op in map(get_op, with_grid):
        print(f"{op.name:27}{op.family:15}{grid_size(op.default_grid):>9,} cases")
    print("\nWith no default grid:", ", ".join(name for name in op_names() if name not in with_grid))
    return NO_FAILURE


def doctor(arguments: Namespace) -> int:
    print("\n".join(diagnose()))
    return NO_FAILURE


def selftest(arguments: Namespace) -> int:
    from trtlab.selftest.runner import run_selftest

    return NO_FAILURE if run_selftest(arguments.checks, arguments.edition, arguments.output) else FAILURES_FOUND


def lab(arguments: Namespace) -> int:
    return launch(user_path(arguments.folder), not arguments.no_browser, arguments.port, arguments.notebook)
