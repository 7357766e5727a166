"""Rewriting and casting a model until it passes its audit against the original."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from pathlib import Path

from trtlab.core.case import Case
from trtlab.core.endings import InvalidCase, WorkerLost
from trtlab.core.errors import FileTaken, NeedsOverwrite, UsageError, unknown
from trtlab.core.facts import find
from trtlab.core.files import PathLike, check_replaceable, is_same_file, user_path
from trtlab.core.findings import PRECISION_FAULTS, Change, Finding, FindingKind
from trtlab.core.options import Options
from trtlab.core.outcome import Outcome
from trtlab.core.status import Stage
from trtlab.core.task import Task
from trtlab.core.values import counted
from trtlab.execution.models.auditor import Auditor
from trtlab.execution.models.request import PART_KEYWORDS, ModelRequest, model_file
from trtlab.execution.models.splitting import model_work, with_its_part
from trtlab.execution.scans.earlier import check_belongs
from trtlab.execution.scans.work import ModelCases, vocabulary_of_work
from trtlab.execution.stages import installed_front_end
from trtlab.execution.workers import machine
from trtlab.execution.workers.machine import call_worker
from trtlab.execution.workers.process import WorkerServices
from trtlab.execution.workers.watching import Watch
from trtlab.frontends.protocol import Failure, FixedCopy, FixOrder
from trtlab.frontends.registry import model_front_end_of
from trtlab.judge.drift import MAX_ERRORS
from trtlab.store import codec
from trtlab.store.known import KnownIssue
from trtlab.store.known_file import KnownSource, read_known
from trtlab.store.rows import Entry
from trtlab.store.run_file import Store
from trtlab.store.scan import Scan
from trtlab.store.table import read_table

_MAX_ATTEMPTS, _MAX_TRIALS = 4, 7
_GUIDING_VARIATIONS = 12
_PROVING_VARIATIONS = 2
_MARGIN = 2  # a cast aims at this share of the allowed error, as other inputs will give more


class Fixer:
    """One fix of one model. Making it checks the arguments, and raises UsageError."""

    def __init__(self, request: ModelRequest, output: PathLike | None, precision: object, overwrite: bool) -> None:
        self._request, self._precision = request, _checked_precision(precision)
        self.output = None if output is None else _checked_output(output, request, overwrite)
        self.title = self.output.name if self.output else f"{request.case.op}, fixed"
        self.copy = request.case
        self._front_end = model_front_end_of(request.case)

    def run(
        self, options: Options, path: PathLike | None, workers: int | None, known: KnownSource | None, watch: Watch
    ) -> Store:
        """Writes the copy, and returns the run file to which its last audit was added."""
        self._request = with_its_part(self._request, options, watch)
        case, store = self._request.case, Store(path, create=True)
        scope = replace(
            self._request.scope, title=self.title, model_file=None, original=self._request.scope.subjects[0]
        )
        task = self._request.code.task(case, options)
        tensorrt = self._front_end.tools_title(
            machine.environment(options.edition, options.driver, framework=task.framework)
        )
        check_belongs(
            store.path, Scan(scope, options, tensorrt), store.scans(), store.environments()
        )  # before the long work
        limit = case.config["max_error"] or (MAX_ERRORS[self._precision] if self._precision else 0)
        mark = " ".join(_marks_of(self._request))
        order: FixOrder | None = FixOrder(
            case, self._precision, limit / _MARGIN, frozenset(), frozenset(), mark, range(_GUIDING_VARIATIONS)
        )
        copy: FixedCopy | None = None
        engines = []
        # Each audit may show a node that needs a last resort, fp32, or to stay in its framework.
        for _ in range(_MAX_TRIALS if self._front_end.fixes_by_trial else _MAX_ATTEMPTS):
            if order is None:
                break
            before, copy = copy, self._changed(order, task, watch)
            if before and (before.subject, before.settings) == (copy.subject, copy.settings):
                break
            request = _request_for(copy, self.title, self._request, order)
            work = model_work(request, options, watch)
            issues = read_known(known, vocabulary_of_work(work))
            trial = _audited(work, options, workers, issues, watch)
            engines.append(trial.model.figures.engines)
            order = _next_order(order, copy, trial, self._front_end.fixes_by_trial)
        self.copy = request.case
        if engines[-1] is not None and self.copy.config["compile_options"] != case.config["compile_options"]:
            cost = Change(
                None,
                None,
                f"With these options it has {counted(engines[-1], 'engine')}, and without them {engines[0]}.",
            )
            work = replace(work, scope=replace(work.scope, changes=(*work.scope.changes, cost)))
        if kernels := find(trial.model.notes, "ran_quantized"):
            kept = Change(
                None,
                None,
                "Of its convolutions and matrix products, {count:,} of {total:,} stayed {dtype}.".format_map(
                    kernels.fields
                ),
            )
            work = replace(work, scope=replace(work.scope, changes=(*work.scope.changes, kept)))
        if self.output:
            data_file = self._front_end.data_file_of(self.output, case.subject)
            self._front_end.write_copy(self.copy.subject, self.output, data_file, mark)
        scanner = Auditor(replace(work, scope=replace(work.scope, model_file=model_file(self.output))), options, 1)
        scanner.begin(store, issues)
        scanner.take_over(trial.entries)
        return store

    def _changed(self, order: FixOrder, task: Task, watch: Watch) -> FixedCopy:
        try:
            return call_worker(_change, (task, order), task.options, watch, task.framework)
        except (InvalidCase, WorkerLost) as error:
            raise UsageError(f"{order.case.op} can't be {'cast' if order.precision else 'fixed'}: {error}") from None


@dataclass(frozen=True)
class _Trial:
    """The audit of one attempt, in a temporary file."""

    entries: list[Entry]
    cases: list[Case]
    model: Outcome  # with the known issues applied

    @property
    def failing(self) -> list[Finding]:
        return [finding for finding in self.model.findings if finding.fails]

    def failures(self) -> Iterator[Failure]:
        whole = self.entries[-1].outcome.evidence.get("aten_ops", [])
        counts = Counter(step["op"] for step in whole)
        cases = {node: case for case in self.cases for node in case.nodes}
        alone = {
            node: entry.outcome for entry in self.entries if entry.outcome.failed for node in entry.outcome.case.nodes
        }
        for finding in (replace(found, node=node) for found in self.failing for node in found.nodes):
            outcome = alone.get(finding.node or "")
            steps = outcome.evidence.get("aten_ops", []) if outcome else []
            steps = [*steps, *(step for step in whole if step["origin"] == finding.node)]
            ops = list(
                dict.fromkeys(
                    step["op"]
                    for step in steps
                    if ("stayed" not in step and step["op"].startswith("aten.")) or step.get("is_users")
                )
            )
            yield Failure(finding, cases[finding.node or ""] if outcome else None, ops, counts)


def _audited(work: ModelCases, options: Options, workers: int | None, issues: list[KnownIssue], watch: Watch) -> _Trial:
    scanner, store = Auditor(work, options, workers, watch=watch), Store(None, create=True)
    scanner.begin(store, issues)
    scanner.run()
    if watch.cancelled.is_set():
        raise CancelledError
    return _Trial(scanner.entries, work.listed, read_table(store).outcomes[0])


def _checked_precision(precision: object) -> str | None:
    if precision is not None and str(precision).lower() not in ("fp16", "bf16"):
        raise unknown("precision to cast to", precision, ["fp16", "bf16"])
    return None if precision is None else str(precision).lower()


def _marks_of(request: ModelRequest) -> list[str]:
    """Digests of a model's content and of its path. A copy holds them, so either tells whose copy it is."""
    config = request.case.config
    ends = config.get("part") or {name: config[name] for name in PART_KEYWORDS if name in config}
    part = json.dumps(ends).encode() if ends else b""
    paths = [codec.blob_name(os.fsencode(request.file.path) + part)] if request.file else []
    return paths if "part" in config else [request.scope.model_digest, *paths]


def _checked_output(output: PathLike, request: ModelRequest, overwrite: bool) -> Path:
    """Raises FileTaken unless writing there loses nothing but an earlier fix of the same model."""
    path, front_end = user_path(output), model_front_end_of(request.case)
    sources = filter(None, (request.file, request.against_file))
    originals = [file for source in sources for file in front_end.files_of(Path(source.path))]
    marks = (front_end.mark_of(path) or "").split() if path.is_file() else []
    earlier = front_end.files_of(path) if set(marks).intersection(_marks_of(request)) else []
    for own in filter(None, (path, front_end.data_file_of(path, request.case.subject))):
        if any(is_same_file(own, file) for file in originals):
            raise FileTaken(
                f"{own} is the original or holds its weights, and that is never changed; choose another name"
            )
        check_replaceable(own)
        if own.is_file() and not overwrite and own not in earlier:
            raise NeedsOverwrite(
                f"{own} exists already, and is no fix of {request.case.op}; choose another name, or ask to overwrite"
            )
    return path


def _change(services: WorkerServices, job: tuple[Task, FixOrder]) -> FixedCopy:
    services.enter(Stage.PREPARING)
    return installed_front_end(job[0]).fix(job[1], services.host().tensorrt, services.tell)


def _request_for(copy: FixedCopy, title: str, original: ModelRequest, order: FixOrder) -> ModelRequest:
    """The copy is held to the truth of the original's own audit, if that was another model."""
    case = original.case
    truth, file = (case.against, original.against_file) if case.against else (case.subject, original.file)
    if "start" in case.config:  # the file holds more than the part
        file = None
    if copy.truth:
        truth, file = replace(copy.truth, name=f"{case.op} without its Q/DQ pairs"), None
    proof = {"variations": list(_unseen_variations(order))} if order.precision else {}
    against = None if truth.model == copy.subject.model else truth
    config = {name: value for name, value in case.config.items() if name not in PART_KEYWORDS}  # the copy is whole
    config = config | {"against": against and against.name} | proof | copy.settings
    case = replace(case, subject=replace(copy.subject, name=title), config=config, against=against)
    return ModelRequest(case, None, file, original.scope.subjects[0], tuple(copy.changes), original.code)


def _unseen_variations(order: FixOrder) -> range:
    """A cast is proved on inputs that took no part in choosing it."""
    return range(order.variations.stop, order.variations.stop + _PROVING_VARIATIONS)


def _next_order(order: FixOrder, copy: FixedCopy, trial: _Trial, is_by_trial: bool) -> FixOrder | None:
    """None where another attempt would change nothing that failed."""
    failures = trial.failing
    lessons = tuple(trial.failures()) if is_by_trial else ()
    has_lost_its_engines = trial.model.figures.engines == 0 and bool(order.failures)
    blocked = {
        node
        for finding in trial.model.findings
        if finding.needs_a_last_resort and not finding.known and finding.op in copy.last_resort_ops
        for node in finding.nodes
    }
    not_by_a_cast = (FindingKind.SHAPE, FindingKind.MALFORMED, FindingKind.QUANTIZATION)
    suspects = {finding.node for finding in failures if finding.kind not in not_by_a_cast}
    is_inaccurate = any(finding.kind in (FindingKind.DRIFT, FindingKind.QUANTIZATION) for finding in failures)
    needs_expanding = not order.expands_functions and any(
        find(finding.facts, "local_functions") for finding in failures
    )
    needs_fewer_pairs = any(finding.kind is FindingKind.QUANTIZATION for finding in failures)
    too_narrow = copy.narrowed.intersection(suspects) - (blocked - order.refused)
    drifts = bool(copy.narrowed) and any(finding.kind in PRECISION_FAULTS for finding in failures)
    if blocked <= order.refused and not any(
        (too_narrow, drifts, lessons, has_lost_its_engines, needs_expanding, needs_fewer_pairs)
    ):
        return None
    target = order.target / _MARGIN if drifts else order.target
    seen = range(_unseen_variations(order).stop)
    return replace(
        order,
        refused=order.refused | blocked,
        pinned=order.pinned | too_narrow,
        target=target,
        variations=seen,
        drifts=order.drifts + 1 if is_inaccurate else order.drifts,
        expands_functions=order.expands_functions or needs_expanding,
        failures=order.failures + lessons,
        has_lost_its_engines=order.has_lost_its_engines or has_lost_its_engines,
    )
