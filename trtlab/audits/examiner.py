"""One audit, in two halves. Between them the lifted nodes are scanned like any other cases."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from trtlab.audits import sizes, structure, summing_up
from trtlab.audits.advice import with_advice
from trtlab.audits.nodes import findings_of_nodes
from trtlab.audits.onsets import Onsets
from trtlab.audits.request import AuditRequest
from trtlab.core.audit import BLOCKERS, Examination, Finding, FindingKind
from trtlab.core.case import Settings
from trtlab.core.errors import CaseEnded, InvalidCase, UsageError, WorkerLost
from trtlab.core.files import PathLike
from trtlab.core.options import Options
from trtlab.core.values import percent
from trtlab.frontends.onnx.parser import opset_notes
from trtlab.frontends.onnx.tidying import flaws_of, tidied
from trtlab.models.blockers import BlockerOrder, Blockers, find_blockers
from trtlab.models.cutting import Serving
from trtlab.models.errand import shelved
from trtlab.models.lifting import Lifted, LiftOrder, lift_nodes
from trtlab.models.points import ChosenPoints, choose_points
from trtlab.models.reading import load_model
from trtlab.models.survey import Survey
from trtlab.models.tracing import TraceOrder, Traces, trace_model
from trtlab.runs.known import KnownIssue
from trtlab.runs.known_file import KnownSource, read_known
from trtlab.runs.store import Store
from trtlab.runs.table import Table, read_table
from trtlab.scans.scanner import Scanner
from trtlab.scans.surveys import Models, lifted_nodes
from trtlab.scans.work import vocabulary_of_work
from trtlab.workers.errands import Watch, send

_LAYERS_ONLY = (
    "The figures come from TensorRT's layers, evaluated on the CPU. They leave out the kernels' own accumulation "
    "and fusion, which only depth run shows."
)
_MAY_DIFFER = "The two models may differ here. If an audit without the other finds this too, TensorRT is wrong."


@dataclass(frozen=True)
class _Subject:
    model: onnx.ModelProto  # tidied
    chosen: ChosenPoints
    lifted: Lifted


@dataclass(frozen=True)
class NodeScan:
    """How an audit scans the nodes."""

    path: PathLike | None = None
    workers: int | None = None
    known: KnownSource | None = None
    issues: list[KnownIssue] | None = None  # in place of `known`


def examine(request: AuditRequest, options: Options, node_scan: NodeScan, watch: Watch) -> Table:
    """The run of the nodes, which also holds the examination. Raises UsageError or CancelledError."""
    examiner = Examiner(request, options)
    table = _scan(examiner.nodes(watch), options, node_scan, watch)
    examiner.conclude(table, watch)
    return table.refreshed()


def _scan(work: Models, options: Options, node_scan: NodeScan, watch: Watch) -> Table:
    issues = node_scan.issues or read_known(node_scan.known, vocabulary_of_work(work))
    scanner, store = Scanner(work, options, node_scan.workers), Store(node_scan.path, create=True)
    scanner.cancelled = watch.cancelled
    scanner.begin(store, issues)
    scanner.run(lambda: watch.tell(f"judging each distinct node: {scanner.done:,} of {work.count:,}"))
    if watch.cancelled.is_set():
        raise CancelledError
    return read_table(store)


class Examiner:
    def __init__(self, request: AuditRequest, options: Options) -> None:
        self._request, self._options = request, options
        self._found: list[Finding] = []
        self._subject: _Subject | None = None
        self._against: onnx.ModelProto | None = None
        self._written: onnx.ModelProto | None = None

    def nodes(self, watch: Watch) -> Models:
        """Raises UsageError for what the user gave."""
        request = self._request
        model = load_model(request.model)
        self._against = request.truth_for(model)
        self._written = model if model.functions else None
        self._found, self._subject = [], None
        try:
            model = tidied(model)
            self._found += [Finding(FindingKind.MALFORMED, flaw.node, flaw.message) for flaw in flaws_of(model)]
        except InvalidCase as error:
            self._found.append(Finding(FindingKind.MALFORMED, None, str(error)))
            return lifted_nodes(request.model, Lifted(Survey()), title=request.title)
        try:
            chosen, lifted = self._lifted(model, watch)
        except (InvalidCase, WorkerLost) as error:
            raise UsageError(f"{request.title}: {error}") from None
        self._subject = _Subject(model, chosen, replace(lifted, cases=[]))
        return replace(lifted_nodes(request.model, lifted, title=request.title), keeps_passes=True)

    def _lifted(self, model: onnx.ModelProto, watch: Watch) -> tuple[ChosenPoints, Lifted]:
        """Where half of the user's sizes don't suit the model, twice them may."""
        request, attempts = self._request, []
        with shelved(model) as path:
            for doubles in (False, True):
                chosen = choose_points(model, request.ranges, request.sets, doubles)
                order = LiftOrder(path, request.settings, chosen.points, is_profile=True)
                lifted = send(lift_nodes, order, self._options, watch)
                unfit = [point for place, point in enumerate(chosen.points) if lifted.survey.objections(place)]
                if not request.sets or not any(point.is_assumed for point in unfit):
                    return chosen, lifted
                attempts.append((chosen, lifted))
        return attempts[0]

    def conclude(self, table: Table, watch: Watch) -> Examination:
        """`table` is the finished scan of `nodes`, and gets the result."""
        options = table.scans[-1].options
        if self._subject is None:
            examination = Examination(tuple(with_advice(self._found, onnx.ModelProto(), options.edition)))
        else:
            examination = self._examine(self._subject, table, options, watch)
        table.store.set_examination(table.scans[-1].id, examination)
        return examination

    def _examine(self, subject: _Subject, table: Table, options: Options, watch: Watch) -> Examination:
        graph, survey, points = subject.model.graph, subject.lifted.survey, subject.chosen.points
        serving, found = Serving(points, survey), list(self._found)
        alone = list(findings_of_nodes(table.outcomes, graph, survey))
        found += summing_up.unless_sized(sizes.failures_to_run(graph, survey, points), alone, len(serving.usable))
        found += [finding for finding in alone if finding.kind not in BLOCKERS or finding.kind is FindingKind.CRASHED]
        traces = Traces()
        if self._found:  # TensorRT could only repeat that the graph is unsound
            found += [finding for finding in alone if finding.kind in BLOCKERS]
        else:
            traces = self._whole(subject.model, serving, alone, found, options, watch)
        limits = {name: self._limit(subject, name) for trace in traces.by_point for name in trace.outputs}
        found += self._of_traces(subject, traces, limits, found)
        found += sizes.undeclared_shapes(graph, survey, points)
        found += structure.overflowing_inputs(graph, points, self._request.sets)
        found += structure.nans_of_the_truth(
            graph, survey, {name for trace in traces.by_point for name in trace.with_nan}
        )
        found += structure.round_trips(graph, survey)
        found += summing_up.gaps(graph, survey, traces, found)
        notes = [*opset_notes(subject.model), *subject.chosen.notes, *subject.lifted.notes, *traces.notes]
        if options.depth == "convert":
            notes.append("At depth convert, no engine was built.")
        if options.depth != "run" and limits:
            notes.append(_LAYERS_ONLY)
        return Examination(
            tuple(with_advice(summing_up.ordered(found, graph), subject.model, options.edition)),
            tuple(summing_up.output_errors(graph, traces, limits)),
            tuple(summing_up.readings(graph, survey, traces)),
            tuple(map(str, points)),
            tuple(dict.fromkeys(notes)),
            self._request.truth_in_words,
        )

    def _whole(
        self,
        model: onnx.ModelProto,
        serving: Serving,
        alone: list[Finding],
        found: list[Finding],
        options: Options,
        watch: Watch,
    ) -> Traces:
        """Builds and traces the graph, and adds what stands in the way to `found`."""
        config, depth = self._request.settings, options.depth or "build"
        settings = Settings(config["precision"], "onnx", config["arch"], config["builder"] or {})
        suspects = {finding.node: finding for finding in alone if finding.node and finding.kind in BLOCKERS}
        broken = {finding.node for finding in found if finding.kind in (FindingKind.MALFORMED, FindingKind.CRASHED)}
        cuts = frozenset(filter(None, broken | serving.survey.objections(serving.survey.best).keys()))
        with ExitStack() as files:
            path = files.enter_context(shelved(model))
            try:
                blockers: Blockers = send(
                    find_blockers, BlockerOrder(path, serving, settings, depth, suspects, cuts), options, watch
                )
                found += blockers.findings
                if not blockers.is_complete:
                    message = "the rest of the model could not be built, so its values are NOT checked"
                    found.append(Finding(FindingKind.UNCHECKED, None, message, advice="Mend the blockers first."))
                    return Traces()
                against, written = (_shelve(files, other) for other in (self._against, self._written))
                order = TraceOrder(path, serving, settings, depth, frozenset(blockers.cuts), against, written)
                return send(trace_model, order, options, watch)
            except WorkerLost as error:
                found += [Finding(FindingKind.CRASHED, None, str(error)), *suspects.values()]
            except CaseEnded as error:
                found.append(Finding(FindingKind.UNCHECKED, None, f"its tensors can't be followed: {error}"))
        return Traces()

    def _limit(self, subject: _Subject, output: str, has_tf32: bool = False) -> float:
        has_tf32 |= self._request.settings["precision"] == "tf32"
        survey = subject.lifted.survey
        return self._request.max_error or structure.limit_of(subject.model.graph, survey, output, has_tf32)

    def _of_traces(
        self, subject: _Subject, traces: Traces, limits: dict[str, float], earlier: list[Finding]
    ) -> Iterator[Finding]:
        blamed = {finding.node for finding in earlier if finding.node and finding.kind is FindingKind.WRONG}
        points = subject.chosen.points
        for trace in traces.by_point:
            yield from trace.findings
            where = f"at {points[trace.place]}, " if len(points) > 1 else ""
            for finding in Onsets(subject.model.graph, subject.lifted.survey, trace, limits, blamed).findings():
                may_differ = finding.kind is FindingKind.WRONG and self._against is not None
                yield replace(finding, message=where + finding.message, advice=_MAY_DIFFER if may_differ else "")
            for name, drift in trace.engine_outputs.items():
                limit = self._limit(subject, name, has_tf32=trace.engine_forces_tf32)
                if drift.exceeds(limit) and not trace.outputs[name].exceeds(limit):
                    how = f"off by {percent(drift.error)}" if drift.is_finite else "not finite"
                    message = f"{where}the engine's output {name} is {how}, although its layers are right"
                    advice = "The kernels accumulate or fuse differently. Keep long sums in fp32."
                    yield Finding(FindingKind.DRIFT, None, message, advice=advice)


def _shelve(files: ExitStack, model: onnx.ModelProto | None) -> Path | None:
    return files.enter_context(shelved(model)) if model else None
