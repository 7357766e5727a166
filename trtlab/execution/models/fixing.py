"""Rewriting and casting a model until it passes its audit against the original."""

import os
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path

from trtlab.core.case import Kind, Subject
from trtlab.core.endings import InvalidCase, WorkerLost
from trtlab.core.errors import FileTaken, NeedsOverwrite, UsageError, unknown
from trtlab.core.files import PathLike, check_replaceable, is_same_file, user_path, write_file
from trtlab.core.findings import BLOCKERS, PRECISION_FAULTS, Finding, FindingKind
from trtlab.core.options import Options
from trtlab.core.status import Stage
from trtlab.execution.models.request import ModelRequest, model_file
from trtlab.execution.models.splitting import model_work
from trtlab.execution.scans.earlier import check_belongs
from trtlab.execution.scans.scanner import Scanner
from trtlab.execution.scans.work import ModelCases, vocabulary_of_work
from trtlab.execution.workers import machine
from trtlab.execution.workers.machine import call_worker
from trtlab.execution.workers.process import WorkerServices
from trtlab.execution.workers.watching import Watch
from trtlab.frontends.protocol import FixedCopy, FixOrder
from trtlab.frontends.registry import MODEL_FRONT_END
from trtlab.judge.drift import MAX_ERRORS
from trtlab.store import codec
from trtlab.store.known import KnownIssue
from trtlab.store.known_file import KnownSource, read_known
from trtlab.store.run_file import Store
from trtlab.store.scan import Scan
from trtlab.store.table import read_table

_MAX_ATTEMPTS = 4
_GUIDING_VARIATIONS = 12
_PROVING_VARIATIONS = 2
_MARGIN = 2  # a cast aims at this share of the allowed error, as other inputs will give more


class Fixer:
    """One fix of one model. Making it checks the arguments, and raises UsageError."""

    def __init__(self, request: ModelRequest, output: PathLike | None, precision: object, overwrite: bool) -> None:
        self._request, self._precision = request, _checked_precision(precision)
        self.output = None if output is None else _checked_output(output, request, overwrite)
        self.title = self.output.name if self.output else f"{request.case.op}, fixed"
        self.copy = b""

    def run(
        self, options: Options, path: PathLike | None, workers: int | None, known: KnownSource | None, watch: Watch
    ) -> Store:
        """Writes the copy, and returns the run file to which its last audit was added."""
        case, store = self._request.case, Store(path, create=True)
        scope = replace(
            self._request.scope, title=self.title, model_file=None, original=self._request.scope.subjects[0]
        )
        tensorrt = machine.environment(options.edition, options.driver).title
        check_belongs(
            store.path, Scan(scope, options, tensorrt), store.scans(), store.environments()
        )  # before the long work
        limit = case.config["max_error"] or (MAX_ERRORS[self._precision] if self._precision else 0)
        mark = " ".join(_marks_of(self._request))
        order: FixOrder | None = FixOrder(
            case, self._precision, limit / _MARGIN, frozenset(), frozenset(), mark, range(_GUIDING_VARIATIONS)
        )
        # Each audit may show a node that needs a last resort, or fp32.
        for _ in range(_MAX_ATTEMPTS):
            if order is None:
                break
            copy = self._changed(order, options, watch)
            work = model_work(_request_for(copy, self.title, self._request, order), options, watch)
            issues = read_known(known, vocabulary_of_work(work))
            trial, failures = _audited(work, options, workers, issues, watch)
            order = _next_order(order, copy, failures)
        self.copy = copy.model
        if self.output:
            write_file(self.output, copy.model, overwrite=True)
        scanner = Scanner(replace(work, scope=replace(work.scope, model_file=model_file(self.output))), options, 1)
        scanner.begin(store, issues)
        scanner.take_over(trial.entries)
        return store

    def _changed(self, order: FixOrder, options: Options, watch: Watch) -> FixedCopy:
        try:
            return call_worker(_change, order, options, watch)
        except (InvalidCase, WorkerLost) as error:
            raise UsageError(f"{order.case.op} can't be {'cast' if order.precision else 'fixed'}: {error}") from None


def _audited(
    work: ModelCases, options: Options, workers: int | None, issues: list[KnownIssue], watch: Watch
) -> tuple[Scanner, list[Finding]]:
    """The scanner that has audited an attempt into a temporary file, and the failures that it found."""
    scanner, store = Scanner(work, options, workers, watch=watch), Store(None, create=True)
    scanner.begin(store, issues)
    scanner.run()
    if watch.cancelled.is_set():
        raise CancelledError
    return scanner, [finding for outcome in read_table(store).outcomes for finding in outcome.findings if finding.fails]


def _checked_precision(precision: object) -> str | None:
    if precision is not None and str(precision).lower() not in ("fp16", "bf16"):
        raise unknown("precision to cast to", precision, ["fp16", "bf16"])
    return None if precision is None else str(precision).lower()


def _marks_of(request: ModelRequest) -> list[str]:
    """Digests of a model's content and of its path. A copy holds them, so either tells whose copy it is."""
    paths = [codec.blob_name(os.fsencode(request.file.path))] if request.file else []
    return [request.scope.model_digest, *paths]


def _checked_output(output: PathLike, request: ModelRequest, overwrite: bool) -> Path:
    """Raises FileTaken unless writing there loses nothing but an earlier fix of the same model."""
    path = user_path(output)
    originals = [
        file for own in (request.file, request.against_file) if own for file in MODEL_FRONT_END.files_of(Path(own.path))
    ]
    if any(is_same_file(path, file) for file in originals):
        raise FileTaken(f"{path} is the original or holds its weights, and that is never changed; choose another name")
    check_replaceable(path)
    if path.is_file() and not overwrite:
        marks = (MODEL_FRONT_END.mark_of(path) or "").split()
        if not set(marks).intersection(_marks_of(request)):
            raise NeedsOverwrite(
                f"{path} exists already, and is no fix of {request.case.op}; choose another name, or ask to overwrite"
            )
    return path


def _change(services: WorkerServices, order: FixOrder) -> FixedCopy:
    services.enter(Stage.PREPARING)
    return MODEL_FRONT_END.fix(order, services.tell)


def _request_for(copy: FixedCopy, title: str, original: ModelRequest, order: FixOrder) -> ModelRequest:
    """The copy is held to the truth of the original's own audit, if that was another model."""
    case = original.case
    truth, file = (case.against, original.against_file) if case.against else (case.subject, original.file)
    proof = {"variations": list(_unseen_variations(order))} if order.precision else {}
    case = replace(
        case,
        subject=Subject(Kind.MODEL, title, copy.model),
        config=case.config | {"against": truth.name} | proof,
        against=truth,
    )
    return ModelRequest(case, None, file, original.scope.subjects[0], tuple(copy.changes))


def _unseen_variations(order: FixOrder) -> range:
    """A cast is proved on inputs that took no part in choosing it."""
    return range(order.variations.stop, order.variations.stop + _PROVING_VARIATIONS)


def _next_order(order: FixOrder, copy: FixedCopy, failures: list[Finding]) -> FixOrder | None:
    """None where another attempt would change nothing that failed."""
    blocked = {
        finding.node
        for finding in failures
        if finding.node and finding.kind in BLOCKERS and finding.op in copy.last_resort_ops
    }
    suspects = {finding.node for finding in failures if finding.kind not in (FindingKind.SHAPE, FindingKind.MALFORMED)}
    too_narrow = copy.narrowed.intersection(suspects) - (blocked - order.refused)
    drifts = bool(copy.narrowed) and any(finding.kind in PRECISION_FAULTS for finding in failures)
    if blocked <= order.refused and not too_narrow and not drifts:
        return None
    target = order.target / _MARGIN if drifts else order.target
    seen = range(_unseen_variations(order).stop)
    return replace(
        order, refused=order.refused | blocked, pinned=order.pinned | too_narrow, target=target, variations=seen
    )
