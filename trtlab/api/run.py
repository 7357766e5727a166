"""Run: what the scans return. Its methods only pass on to the layers below."""

import getpass
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from trtlab.analysis import around
from trtlab.analysis.causes import Cause, causes_of, grouped, issues_of
from trtlab.analysis.coverage import coverage_of
from trtlab.analysis.diff import RunComparison
from trtlab.analysis.explain import Explanation, coverage_in_words, explain
from trtlab.analysis.reaching.search import free_parameters
from trtlab.analysis.refining import further_cases
from trtlab.analysis.review import Merged, Review, merge_notes
from trtlab.analysis.titles import title_of
from trtlab.api.converter_checks import cases_for_new_paths, hunt_mutants
from trtlab.api.diff import Diff
from trtlab.api.result import Result
from trtlab.core.case import Case, name_of
from trtlab.core.errors import TrtlabError, UsageError, unknown
from trtlab.core.files import PathLike, is_same_file, user_path, write_file
from trtlab.core.options import Options, check_count
from trtlab.core.outcome import Outcome
from trtlab.execution.models.splitting import model_work
from trtlab.execution.scans.progress import execute
from trtlab.execution.scans.refinement import Refinement
from trtlab.execution.scans.replay import Replay
from trtlab.execution.scans.work import Work
from trtlab.execution.user_code import UserCode, converter_name
from trtlab.execution.workers.watching import Watch
from trtlab.frontends.registry import references_for
from trtlab.present.csv_table import csv_text
from trtlab.present.export.pytest_files import Style
from trtlab.present.export.repro import Data, Repro, repros_of, repros_of_findings
from trtlab.present.export.suite import Suite
from trtlab.present.frames import (
    causes_frame,
    cells_frame,
    coverage_frame,
    frame_of,
    history_frame,
    mutants_frame,
    notes_frame,
)
from trtlab.present.maps.axes import AxisNames
from trtlab.store import note_store
from trtlab.store.known_file import KnownSource, read_known, vocabulary_of
from trtlab.store.notes import Note
from trtlab.store.run_file import Store
from trtlab.store.table import Table, read_table

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from trtlab.api.audits import Audit
    from trtlab.present.maps.mapping import Mapper, MapRequest


_MAX_ROUNDS, _MIN_ROUND = 4, 8


def _mapper(table: Table, *arguments: Any) -> "Mapper":
    from trtlab.present.maps.mapping import Mapper, MapRequest  # matplotlib is slow to import

    return Mapper(table, MapRequest(*arguments))


def _draw(mapper: "Mapper") -> "Figure":
    from trtlab.present.maps.figure import draw

    return draw(mapper.heatmap())


def _rounds(count: int) -> list[int]:
    rounds = min(_MAX_ROUNDS, -(-count // _MIN_ROUND))
    return [(count + index) // rounds for index in range(rounds)]


def _in_a_sentence(cause: Cause | None, repro: Repro) -> str:
    if cause is None:
        return ""
    title = title_of([repro.outcome]) if repro.data is Data.DRAWN else cause.title  # it may hold one of the values
    return f"{title}, {'' if str(cause.rule) == 'always' else 'when '}{cause.rule}."


def _references_among(functions: list[Any], table: Table) -> dict[str, Any]:
    """The references that a run's models were judged with, as far as these functions or declared ops are those."""
    named = {name_of(function): function for function in functions}
    origins = [origin for scan in table.scans for origin in scan.scope.user_ops.values()]
    given = {op: named[own.name] for origin in origins for op, own in origin.references.items() if own.name in named}
    return dict(references_for({op: [op] for origin in origins for op in origin.referenced_ops}, given))


def refinement_of(run: "Run", count: int, aimed: list[Case] | None = None) -> Refinement:
    """The next cases to scan into a run: any that are `aimed` at new paths, and then those that its map asks for."""
    table, cases = run.table, list(aimed or ())
    free = {name for op in {case.op for case in cases} for name in free_parameters(table, op)}
    if len(cases) < count:
        axes = [axis.name for side in _mapper(table).sides for axis in side]
        taken = [case.config for case in cases]
        cases += [case for case in further_cases(table, count - len(cases), axes) if case.config not in taken]
    return Refinement(table, run.code, cases, tuple(sorted(free)))


def check_refinable(table: Table) -> None:
    if not table.outcomes or not table.outcomes[0].case.is_op:
        raise UsageError("only a scan of an op's grid, with some results, can be refined")


class Run:
    """The results of a scan or an audit. Made by `scan`, `scan_model`, `audit` and `load`."""

    def __init__(self, table: Table, code: UserCode) -> None:
        self.table, self.code = table, code

    def __len__(self) -> int:
        return len(self.table.outcomes)

    def __repr__(self) -> str:
        table = self.table
        remarks = filter(None, [*table.notes, coverage_in_words(coverage_of(table))])
        return "\n".join([f"<Run of {table.title} ({table.provenance}), {table.summary}>", *remarks])

    @property
    def path(self) -> Path | None:
        """The run file; None for a scan that was given no path."""
        return None if self.table.store.is_temporary else self.table.store.path

    @cached_property
    def frame(self) -> "pandas.DataFrame":
        """A row for each case, indexed by case id: its axes, status, errors and times, then its other parameters."""
        return frame_of(self.table)

    @cached_property
    def causes(self) -> "pandas.DataFrame":
        """A row for each cause: its letter, `title`, `rule`, `count` of cases, and the id of its smallest `example`."""
        return causes_frame(self.table)

    @cached_property
    def coverage(self) -> "pandas.DataFrame":
        """For converters in Python, a row for each line that can run: `file`, `line`, `cases`, `failing` and `code`.

        `untaken` has the lines to which no case went on from it; a negative one stands for leaving the function.
        """
        return coverage_frame(self.table)

    @property
    def coverage_percent(self) -> float | None:
        """The share of the lines and branches that ran: of your own converters, or else of the framework's."""
        return coverage_of(self.table).percent

    @property
    def failures(self) -> list[int]:
        """The ids of the failing cases that no known issue covers."""
        return [outcome.id for outcome in self.table.failures]

    @property
    def stale(self) -> list[str]:
        """The known issues whose cases no longer fail."""
        return [issue.where for issue in self.table.stale_issues]

    @property
    def history(self) -> "pandas.DataFrame":
        """A row for each scan or audit that went into the file, with the `cases` and `failures` that it left."""
        return history_frame(self.table)

    def as_of(self, scan: int) -> "Run":
        """The run as it stood after a scan, by its number in `history`."""
        return Run(self.table.as_of(scan), self.code)

    @property
    def audit(self) -> "Audit | None":
        """The audit of the run's model, if it has one."""
        from trtlab.api.audits import Audit  # an audit holds a run in turn

        return Audit(Run(self.table.audited, self.code)) if self.table.audited else None

    def with_code(self, functions: Iterable[Any]) -> "Run":
        """The run with the user's converters, or their functions and modules under test, at hand."""
        functions, claimed = list(functions), self.table.converter_functions
        converters = {converter_name(name_of(function), claimed): function for function in functions}
        references = self.code.references | _references_among(functions, self.table)
        all_functions = [*self.code.functions.values(), *functions]
        return Run(self.table, UserCode(self.code.converters | converters, all_functions, claimed, references))

    def result(self, case: int) -> Result:
        """One case, by its id in `frame`."""
        (outcome,) = self.table.select([case])
        outcome = replace(outcome, evidence=self.table.store.evidence(outcome))
        return Result(repros_of(self.table, [outcome], self.code)[0], self.code, self.table)

    def where(self, **values: Any) -> "Run":
        """The cases with the given value, or one of the given values, on each axis.

        `line="file.py:12"` takes those that ran a line of their converter.
        """
        return Run(self.table.where(values), self.code)

    def rejudge(self, multiplier: float) -> "Run":
        """The run with every tolerance multiplied. Nothing is rebuilt, and the file stays as it is."""
        return Run(self.table.judged(multiplier), self.code)

    def with_known(self, known: KnownSource) -> "Run":
        """The run under these known issues: a TOML file, or a list of dicts."""
        issues = read_known(known, vocabulary_of(outcome.case for outcome in self.table.outcomes))
        return Run(self.table.with_known(issues), self.code)

    def heatmap(
        self,
        metric: str = "cause",
        x: AxisNames = None,
        y: AxisNames = None,
        facet: str | None = None,
        *,
        ratio: Sequence[Any] | None = None,
        cause: str | None = None,
        hide: str | Sequence[str] = (),
    ) -> "Figure":
        """A matplotlib figure. A side that is left out gets the axes that explain most; a list nests its axes.

        - `ratio=("precision", "fp16", "fp32")` shows the metric at one value of an axis over that at another.
        - `cause="A"` shows that cause alone, on the axes of its rule.
        - `hide=["C", "D"]` leaves the cases of those causes out.
        """
        return _draw(_mapper(self.table, metric, x, y, facet, ratio, cause, hide))

    def cells(
        self,
        metric: str = "cause",
        x: AxisNames = None,
        y: AxisNames = None,
        facet: str | None = None,
        *,
        ratio: Sequence[Any] | None = None,
        cause: str | None = None,
        hide: str | Sequence[str] = (),
    ) -> "pandas.DataFrame":
        """What `heatmap` shows: a row for each cell that holds a case, with its axes, `cases` and any `value`."""
        return cells_frame(_mapper(self.table, metric, x, y, facet, ratio, cause, hide))

    def refine(self, n: int, *, workers: int | None = None, client: Any = None, progress: bool = True) -> "Run":
        """Scan `n` more cases into the run's file, and return the larger run.

        For a converter in Python, it first goes after the branches that no case took, with any values but those that
        you fixed. The rest go where a rule is uncertain, or the map is mixed or empty. The run has fewer than `n` more
        only where neither gives more valid cases.
        """
        check_count("n", n)
        table = self.table.with_newer_results()
        check_refinable(table)
        screen = any(outcome.is_screened for outcome in table.outcomes) and table.scans[-1].options.depth == "build"

        def scan(work: Refinement) -> Table:
            if work.count:
                execute(work, table.scans[-1].options, table.store, workers, progress, client, table.issues, screen)
            return table.with_newer_results()

        aimed = cases_for_new_paths(table, self.code, n, workers, client)
        table = scan(refinement_of(Run(table, self.code), len(aimed), aimed))
        # Each round's results tell the next where to look.
        for size in _rounds(n - len(aimed)):
            table = scan(refinement_of(Run(table, self.code), size))
        return Run(table, self.code)

    def mutants(
        self, *, limit: int | None = None, workers: int | None = None, client: Any = None, progress: bool = True
    ) -> "pandas.DataFrame":
        """Would the passing cases notice a slip? A row for each small change to a converter in Python.

        It has the `file`, `line` and `change`, whether it was `caught`, how many passing `cases` run that line, and the
        one that it was `caught_by`. One that survives shows a weak grid or dead code. `limit` takes a sample of them.
        """
        if limit is not None:
            check_count("limit", limit)
        return mutants_frame(hunt_mutants(self.table, self.code, limit, workers, client, progress)[0])

    def explain(self) -> Explanation:
        """The failures by cause, each with a short rule over the axes that matter."""

        def vary(outcome: Outcome, name: str, value: Any) -> Outcome | None:
            # Without TensorRT or the converter at hand, the run's own cases must do.
            with suppress(TrtlabError):
                return self.result(outcome.id).variant(outcome.config | {name: value}, "convert")
            return None

        return explain(self.table, vary)

    def around(self, case: int) -> dict[str, Any]:
        """For a node of a scanned model, the arguments with which `scan` tries other attributes on its shapes."""
        (outcome,) = self.table.select([case])
        return around.scan_arguments(outcome)

    def suite(
        self, cases: Iterable[int] | None, per_cause: int | None, shrink: bool, style: Style, cover: bool = False
    ) -> Suite:
        table, standalone = self.table, style.standalone
        outcomes = table.failures if cases is None else table.select(cases)
        # Shrinking and standalone files cost many checks a case, and give much the same for one cause.
        per_cause = 1 if per_cause is None and (shrink or standalone) else per_cause
        if per_cause is not None:
            check_count("per_cause", per_cause)
        others = [outcome for outcome in outcomes if not outcome.case.is_model]
        chosen = [(cause, members[:per_cause]) for cause, members in grouped(table, others)]
        repros = iter(repros_of(table, [outcome for _, members in chosen for outcome in members], self.code))
        groups = []
        for cause, members in chosen:
            results = [Result(next(repros), self.code, table) for _ in members]
            if shrink and cause and cause.example.case.is_op:
                shrunk = [result.shrink() for result in results]
                results = list(
                    {repr([result.config, id(result.repro.case.tensors)]): result for result in shrunk}.values()
                )
            tests = [result.for_a_test(style) for result in results]
            groups.append([replace(repro, cause=_in_a_sentence(cause, repro)) for repro in tests])
        for whole in repros_of(table, [outcome for outcome in outcomes if outcome.case.is_model], self.code):
            for repro in repros_of_findings(table, whole) or ([] if others or cases is None else [whole]):
                groups.append([Result(repro, self.code).for_a_test(style)])
        if cover:
            groups += self._covering({outcome.id for outcome in outcomes}, style)
        return Suite(groups, style)

    def _covering(self, exported: set[int], style: Style) -> list[list[Repro]]:
        passing = [case for case in hunt_mutants(self.table, self.code, progress=False)[1] if case.id not in exported]
        groups = (repros_of(self.table, members, self.code) for _, members in grouped(self.table, passing))
        return [[Result(repro, self.code, self.table).for_a_test(style) for repro in repros] for repros in groups]

    def test_count(self, cases: Sequence[Outcome], per_cause: int | None = None) -> int:
        """How many tests `export_pytest` writes for these cases."""
        others = [outcome for outcome in cases if not outcome.case.is_model]
        count = sum(len(members[:per_cause]) for _, members in grouped(self.table, others))
        if len(others) == len(cases):
            return count
        examples = [finding.example is not None for finding in self.table.unshown_faults]
        return max(count + examples.count(True) + (0 if all(examples) else 1), 1)

    def export_pytest(
        self,
        folder: PathLike,
        *,
        cases: Iterable[int] | None = None,
        per_cause: int | None = None,
        shrink: bool = False,
        xfail: bool = False,
        kernels: bool = False,
        standalone: bool = False,
        cover: bool = False,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write the failures, or the cases with the given ids, as a pytest file for each cause.

        `xfail` marks failures as strictly expected. `kernels` also asserts the fusion that was seen.
        `standalone` writes tests that need no trtlab, for a bug report. It and `shrink` take one case of
        each cause, unless `per_cause` says otherwise. `cover` adds a few passing cases that run all that the
        passing cases run of a converter in Python, and catch the same mutants.
        """
        return self.suite(cases, per_cause, shrink, Style(xfail, kernels, standalone), cover).write(folder, overwrite)

    def report(
        self,
        path: PathLike,
        *,
        x: AxisNames = None,
        y: AxisNames = None,
        facet: str | None = None,
        with_data: bool = False,
    ) -> Path:
        """Write one HTML file that works offline. It replaces an earlier report, and no other file.

        Only `with_data` does it hold your inputs, weights, source and paths.
        """
        from trtlab.present.pages import report

        return report.write(path, self.report_html(report.MapRequest(x=x, y=y, facet=facet), with_data))

    def report_html(self, request: "MapRequest", with_data: bool = False) -> str:
        from trtlab.present.pages import report

        return report.run_report(self.table, request, lambda case: self.result(case.id).evidence, self.code, with_data)

    def to_csv(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write `frame`, with the tolerance factor, triage marks, notes and their authors."""
        return write_file(path, csv_text(self.table), overwrite)

    @property
    def notes(self) -> "pandas.DataFrame":
        """A row for each note that the file holds now, by its id: `case`, `cause`, `author`, `text`, `mark`, `time`.

        A note on a cause has its letter and its smallest case. Where what a note was written on has left the run,
        `former` says what that was.
        """
        return notes_frame(self.table)

    def note(self, case: int | str, text: str = "", *, mark: str | None = None, author: str | None = None) -> None:
        """Attach a note or a triage mark (bug, expected, fixed; "" clears it) to a case, or to a cause by letter."""
        cause = causes_of(self.table.whole).named(case) if isinstance(case, str) else None
        outcome = cause.example if cause else self.table.select([cast(int, case)])[0]
        author = author or getpass.getuser()
        note_store.add_note(self.table.store, outcome.identity, author, mark, text, cause.key if cause else None)

    def edit_note(self, note: int, text: str, *, mark: str | None = None, author: str | None = None) -> None:
        """Change a note, by its id in `notes`. It keeps its author, and `author` becomes its `editor`."""
        note_store.edit_note(self.table.store, note, author or getpass.getuser(), mark, text)

    def delete_note(self, note: int, *, author: str | None = None) -> Note:
        """Returns the note, which `restore_note` takes. Its words leave the file, which records who deleted it."""
        return note_store.delete_note(self.table.store, note, author or getpass.getuser())

    def restore_note(self, note: Note) -> None:
        note_store.restore_note(self.table.store, note)

    def revise_note(self, note: Note, text: str, author: str) -> bool:
        """Edit a note that was read earlier.

        If someone has changed it since, add the text beside it and return False.
        """
        store = self.table.store
        is_unchanged = note.version in {held.version for held in note_store.read_notes(store)}
        if is_unchanged:
            note_store.edit_note(store, note.id, author, None, text)
        else:
            note_store.add_note(store, note.identity, author, None, text, note.cause)
        return is_unchanged

    def merge_notes(self, other: "Run | PathLike") -> int:
        """Take in the notes that another run or file has on the same cases, with its edits and deletions.

        Returns how many notes came. Merging again adds nothing.
        """
        merged = self.take_notes(other)
        if merged.left_out:
            warnings.warn(str(merged), stacklevel=2)
        return merged.came

    def take_notes(self, other: "Run | PathLike") -> Merged:
        """Merges notes as `merge_notes` does, but returns all that happened and warns of nothing."""
        return merge_notes(self.table, other.table if isinstance(other, Run) else read_table(Store(other)))

    def marks_as_known(self) -> str:
        """TOML with a known issue for each cause and failing case that is marked bug or expected."""
        return "\n".join(issue.toml() for issue in Review(self.table).marks_as_issues())

    def causes_as_known(self, causes: str | Sequence[str] | None = None) -> str:
        """TOML with a known issue for each of these causes, by their letters, or for all of them."""
        found = causes_of(self.table)
        chosen = found if causes is None else map(found.named, [causes] if isinstance(causes, str) else causes)
        return "\n".join(issue.toml() for cause in chosen for issue in issues_of(cause))

    def save(self, path: PathLike) -> "Run":
        """Copy the whole run file to a new one, with the known issues that apply, and return the copy."""
        copy = self.table.store.copy_to(path)
        if any(list(scan.issues) != self.table.issues for scan in copy.scans()[-1:]):
            copy.set_issues(self.table.issues)
        return Run(read_table(copy, self.table.until), self.code)

    def replay(
        self,
        path: PathLike | None = None,
        *,
        workers: int | None = None,
        progress: bool = True,
        **options: Any,
    ) -> "Run":
        """Judge the same cases under this machine's TensorRT, by default at the same depth and tolerances.

        Notes go with their cases.
        """
        if not self.table.outcomes:
            raise UsageError("this run has no cases to replay")
        if path is not None and is_same_file(user_path(path), self.table.store.path):
            raise UsageError("a replay needs a path of its own")
        client, screen = options.pop("client", None), options.pop("screen", None) or False
        before: dict[str, Any] = asdict(self.table.options_of(self.table.latest)) | {
            "edition": None,
            "driver": None,
        }
        for name in options.keys() - before.keys():
            raise unknown("option", name, before)
        settled = Options(**before | options)
        audit = (
            self.audit.request
            if self.audit and self.audit.is_repeatable and not (self.table.filters or client)
            else None
        )
        work: Work = model_work(audit, settled, Watch()) if audit else Replay(self.table, self.code.renewed())
        table = execute(work, settled, path, workers, progress, client, self.table.issues, screen)
        merge_notes(table, self.table)
        return Run(table, work.code)

    def diff(self, other: "Run") -> Diff:
        """What changed from this run to `other`, the newer one."""
        if not isinstance(other, Run):
            raise UsageError("diff takes another run; open a file with trtlab.load")
        return Diff(RunComparison(self.table, other.table))
