"""What each command does. Each returns the exit status."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from trtlab import api
from trtlab.api import (
    DEFAULT_GRID_SAMPLE,
    Audit,
    Fix,
    Result,
    Run,
    diagnose,
    get_op,
    grid_size,
    is_model,
    op_names,
    read_inputs,
    read_spec,
)
from trtlab.cli import BAD_USAGE, FAILURES_FOUND, NO_FAILURE, TRTLAB_BUG
from trtlab.cli.notebooks import launch
from trtlab.core.errors import UsageError
from trtlab.core.files import check_own, user_path, write_file
from trtlab.core.status import Reason, Status
from trtlab.core.values import label
from trtlab.present import junit
from trtlab.present.csv_table import support_csv
from trtlab.present.run_text import diff_lines, heading_lines, run_lines
from trtlab.space.typed import typed_profile, typed_ranges, typed_sizes, typed_values

_JUDGING = ("depth", "edition", "driver", "plugins", "timeout", "rtol", "atol", "timing_budget")
_SCANNING = (*_JUDGING, "workers", "client", "baseline", "screen", "known", "sample", "sample_seed")


def _given(arguments: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _builder(arguments: Namespace, given: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"builder": (given or {}) | {"decomposable": True}} if arguments.decomposable else {}


def _model_keywords(arguments: Namespace) -> dict[str, Any]:
    keywords: dict[str, Any] = {"dims": typed_sizes(arguments.dims)} | _builder(arguments)
    keywords |= _given(arguments, ("references",))
    return keywords | {"tensors": _tensors(arguments)}


def _tensors(arguments: Namespace) -> Any:
    sets = read_inputs(arguments.inputs)
    return sets if sets[1:] else next(iter(sets), None)


def _status(run: Run) -> int:
    if run.failures:
        return FAILURES_FOUND
    return TRTLAB_BUG if run.table.bugs else NO_FAILURE


def _coverage_status(run: Run, arguments: Namespace) -> int:
    if arguments.min_coverage is None:
        return NO_FAILURE
    if not run.table.has_python_converters:
        raise UsageError("--min-coverage needs a converter that is written in Python, and this run has none")
    if (run.coverage_percent or 0) >= arguments.min_coverage:
        return NO_FAILURE
    print(f"The coverage is below {arguments.min_coverage:g} %.")
    return FAILURES_FOUND


def _finish(run: Run, arguments: Namespace) -> int:
    table = run.table
    print(*run_lines(table, run.explain), sep="\n")
    written = [run.path, arguments.report and run.report(arguments.report, with_data=arguments.with_data)]
    for path in filter(None, written):
        print(f"Wrote {path}")
    if status := max(_status(run), _coverage_status(run, arguments)):
        return status
    if set(table.counts) == {"invalid"}:
        raise UsageError(f"no case is valid: {table.outcomes[0].message}")
    for outcome in table.by_node.values():
        if outcome.status == Status.INVALID and not table.model:
            raise UsageError(f"the model can't run on these inputs: {outcome.case.node}: {outcome.message}")
    return FAILURES_FOUND if table.is_incomplete and getattr(arguments, "strict", False) else NO_FAILURE


def _open(text: str) -> Run:
    """A run file or, written FILE@N, the run as it stood after scan N of its history."""
    file, _, scan = text.rpartition("@")
    if file and scan.isdecimal() and not user_path(text).exists():
        return api.load(file).as_of(int(scan))
    return api.load(text)


def _load(arguments: Namespace) -> Run:
    run = _open(arguments.run)
    return run.with_known(arguments.known) if getattr(arguments, "known", None) else run


def check(arguments: Namespace) -> int:
    status = NO_FAILURE
    for file in arguments.models:
        try:
            result = _checked(file, arguments)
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
            sentences = [
                f"{file}: {result.status} at depth {result.depth}.",
                result.message,
                *result.notes,
                result.known_fault,
            ]
            print(" ".join(filter(None, sentences)))
        status = max(status, _status_of(result, arguments.strict))
    return status


def _checked(subject: str, arguments: Namespace) -> Result:
    keywords = _given(arguments, _JUDGING)
    if is_model(subject) or (not arguments.set and user_path(subject).is_file()):
        if arguments.set:
            raise UsageError("--set is for an op; a model is checked as it is")
        return api.check(Path(subject), **keywords | _model_keywords(arguments))
    if arguments.dims:
        raise UsageError("--dims is for a model; give an op's size with --set input_shape=[...]")
    settings = _with_settings({"op": subject}, arguments.set)
    if "grid" in settings:
        raise UsageError("check takes one value for each --set; scan takes several")
    return api.check(**settings | keywords | _builder(arguments, settings.get("builder")), tensors=_tensors(arguments))


def _status_of(result: Result, is_strict: bool) -> int:
    if result.status == Status.INVALID:
        return BAD_USAGE
    if result.outcome.verdict.reason is Reason.TRTLAB_BUG:
        return TRTLAB_BUG
    return FAILURES_FOUND if result.failed or (is_strict and result.outcome.is_incomplete) else NO_FAILURE


def _audit_keywords(arguments: Namespace) -> dict[str, Any]:
    """The keywords for an audit. It also checks the files to write, before the long work."""
    if arguments.report:
        from trtlab.present.pages import report

        check_own(arguments.report, report.SIGNATURE, "report")
    if arguments.junit:
        check_own(arguments.junit, junit.SIGNATURE, "JUnit file")
    written = [
        user_path(path).resolve()
        for path in (arguments.output, arguments.run, arguments.report, arguments.junit)
        if path
    ]
    if len(set(written)) < len(written):
        raise UsageError("each file to write must have a name of its own")
    inputs: dict[str, Any] = {
        "dims": typed_ranges(",".join(arguments.dims)),
        "tensors": read_inputs(arguments.inputs),
    }
    if profile := typed_profile(arguments.min_shapes, arguments.opt_shapes, arguments.max_shapes):
        inputs["dynamic"] = profile
    inputs["against"] = arguments.against and Path(arguments.against)
    return (
        inputs
        | _given(arguments, (*_JUDGING, "max_error", "known", "workers", "arch"))
        | _builder(arguments)
        | _given(arguments, ("compile_options", "references", "start", "end"))
    )


def _conclude(result: Audit | Fix, audited: Audit, arguments: Namespace) -> int:
    print(json.dumps(result.as_data()) if arguments.json else result)
    written = [audited.run.path, arguments.report and audited.report(arguments.report, with_data=arguments.with_data)]
    for path in filter(None, [*written, arguments.junit and audited.junit(arguments.junit)]):
        print(f"Wrote {path}", file=sys.stderr if arguments.json else sys.stdout)
    return NO_FAILURE if audited.status == "passed" else _status(audited.run) or FAILURES_FOUND


def audit(arguments: Namespace) -> int:
    keywords = _audit_keywords(arguments) | {"path": arguments.output}
    audited = api.audit(Path(arguments.model), **keywords)
    return _conclude(audited, audited, arguments)


def fix(arguments: Namespace) -> int:
    keywords = _audit_keywords(arguments) | _given(arguments, ("precision", "overwrite")) | {"path": arguments.run}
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
    if arguments.dims or arguments.inputs or arguments.references:
        raise UsageError("--dims, --inputs and --references are for a model")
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
        print(f"Wrote {write_file(arguments.summary, support_csv(run.table), overwrite=False)}")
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
    print(*heading_lines(run.table), run.explain(), sep="\n")
    return max(_status(run), _coverage_status(run, arguments))


def export(arguments: Namespace) -> int:
    options = _given(
        arguments, ("cases", "per_cause", "shrink", "xfail", "kernels", "standalone", "cover", "overwrite")
    )
    run = _load(arguments)
    paths = run.export_pytest(arguments.output, **options)
    print("\n".join(f"Wrote {path}" for path in paths) or "\n".join(["No failures to export.", *run.explain().reached]))
    return NO_FAILURE


def report(arguments: Namespace) -> int:
    print(f"Wrote {_load(arguments).report(arguments.output, **_given(arguments, ('x', 'y', 'facet', 'with_data')))}")
    return NO_FAILURE


def diff(arguments: Namespace) -> int:
    changes = _open(arguments.old).diff(_open(arguments.new))
    print(*diff_lines(changes.comparison), sep="\n")
    if arguments.output:
        print(f"Wrote {changes.report(arguments.output, with_data=arguments.with_data)}")
    return FAILURES_FOUND if "newly failing" in changes.counts else NO_FAILURE


def history(arguments: Namespace) -> int:
    print(_open(arguments.run).history.reset_index().to_string(index=False))
    return NO_FAILURE


def merge(arguments: Namespace) -> int:
    run = api.load(arguments.run)
    others = {path: api.load(path) for path in arguments.others}  # a wrong name stops it before any change
    for path, other in others.items():
        print(f"{path}: {run.take_notes(other)}.")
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
        for line in api.known_faults(op.name):
            print(line)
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
    return NO_FAILURE if api.run_selftest(arguments.checks, arguments.edition, arguments.output) else FAILURES_FOUND


def gpu_trial(arguments: Namespace) -> int:
    names = ("models", "output", "minutes", "depth", "edition", "ops", "sample")
    is_whole = api.run_gpu_trial(**{name: getattr(arguments, name) for name in names})
    return NO_FAILURE if is_whole else FAILURES_FOUND


def lab(arguments: Namespace) -> int:
    return launch(user_path(arguments.folder), not arguments.no_browser, arguments.port, arguments.notebook)
