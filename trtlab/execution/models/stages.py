"""The stages of a case whose program has many nodes.

A model is converted, built and executed as an op is. It differs in three ways: a refused node is cut out for another
try, every tensor is set beside its truth as the layers are evaluated, and the verdict follows from what is located.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trtlab.core.case import Case
from trtlab.core.dtypes import Feed
from trtlab.core.endings import BuildFailed, InvalidCase, Rejected
from trtlab.core.errors import UsageError
from trtlab.core.facts import Fact, fact, quoted
from trtlab.core.findings import Finding, FindingKind, finding_of, verdict_of
from trtlab.core.graph import Role
from trtlab.core.limits import MAX_KEPT_MODEL_BYTES
from trtlab.core.model import Point
from trtlab.core.outcome import Accuracy, Attachments
from trtlab.core.program import Program
from trtlab.core.status import Stage
from trtlab.core.task import Groundwork, Task
from trtlab.execution.models.blockers import BlockerSearch
from trtlab.execution.stages import Stages, evaluated, require_shapes
from trtlab.frontends.protocol import Tell
from trtlab.frontends.registry import MODEL_FRONT_END
from trtlab.judge.drift import MAX_ERRORS
from trtlab.judge.judging import NoValues
from trtlab.judge.models import summing_up
from trtlab.judge.models.locating import FaultLocator, how_far_off
from trtlab.judge.models.nodes import findings_of_nodes, with_failures_to_run
from trtlab.judge.models.subgraphs import edges_of, subgraphs_around
from trtlab.judge.models.tracing import Trace, Tracer, truth_of
from trtlab.trt.host import EngineHost
from trtlab.trt.network.branches import Branches
from trtlab.trt.network.products import Workload

_MAX_EXAMPLES = 8  # subgraphs that are looked for in one model


class ModelStages(Stages):
    def __init__(self, task: Task, host: EngineHost, tell: Tell) -> None:
        super().__init__(task, host)
        assert task.groundwork
        self._tell, self._groundwork, self._parts = tell, task.groundwork, task.groundwork.parts
        self._front_end = MODEL_FRONT_END
        self._found: list[Finding] = []
        self._traces: list[Trace] = []
        self._blockers: BlockerSearch | None = None
        self._has_verdict = False

    def prepare(self) -> None:
        """Opens the model, and leaves out of its program the nodes that are known to be broken."""
        self.host.enter(Stage.PREPARING)
        self._tell("reading the model")
        parts, loss = self._parts, self._groundwork.loss
        self._model = model = self._front_end.open(self.task.case.subject.model or b"", self._tell)
        alone = list(findings_of_nodes(self._groundwork.nodes, model.graph, parts.survey))
        alone = with_failures_to_run(alone, model.size_findings(parts), bool(parts.usable))
        # The graph may make a node acceptable that is refused alone, so such a node is only a suspect.
        suspects = [finding for finding in alone if finding.kind in (FindingKind.REJECTED, FindingKind.BUILD_FAILED)]
        self._found = [*parts.flaws, *(finding for finding in alone if finding not in suspects)]
        broken = {
            finding.node for finding in self._found if finding.kind in (FindingKind.MALFORMED, FindingKind.CRASHED)
        }
        cuts = set(filter(None, broken | parts.survey.objections(parts.survey.best).keys()))
        self._blockers = BlockerSearch(model.graph, parts.survey, suspects, cuts, self._refusal_without, self._tell)
        self.outcome = self._blank = replace(self.outcome, notes=(*self.outcome.notes, *parts.notes))
        if parts.flaws or loss:  # TensorRT could only repeat that the graph is unsound, or end this worker too
            self._found += [*suspects, *([finding_of(loss)] if loss else [])]
            self._end()

    def expect(self) -> None:
        """The truth is computed tensor by tensor as the layers are, so here it is only set up."""
        against = self.task.case.against
        try:
            other = self._front_end.open(against.model or b"", self._tell) if against else None
        except InvalidCase as error:
            raise UsageError(f"{self.task.case.config['against']}: {error}") from None
        self._tracer = Tracer(self._model, other, self._tell)
        self._take_form(self._cuts)

    @property
    def _cuts(self) -> set[str]:
        assert self._blockers
        return self._blockers.cuts

    def _take_form(self, without: set[str]) -> None:
        self._tell(
            f"building the whole model, without {len(without):,} of its nodes"
            if without
            else "building the whole model"
        )
        self.outcome, self._program = self._blank, self._model.program(self._parts, without)
        self.pending = deque(self._from_converting())
        if self._program is None:
            self._end()

    def _end(self) -> None:
        """Goes on to locating, with nothing more to learn from TensorRT."""
        self._has_verdict, self.pending = True, deque([self.locate])

    def try_another_form(self, refusal: Rejected | BuildFailed) -> None:
        """TensorRT stops at the first node that it refuses. Without that node, the next one shows."""
        assert self._blockers
        if self._blockers.cut_out(refusal):
            self._take_form(self._cuts)
        else:
            self._found.append(Finding(FindingKind.UNCHECKED, None, (fact("rest_unbuilt"),)))
            self._end()

    def _refusal_without(self, nodes: set[str], builds: bool) -> Rejected | BuildFailed | None:
        if (program := self._model.program(self._parts, nodes)) is None:
            return None
        try:
            require_shapes(conversion := self._converted(program))
            if builds:
                self.host.build(conversion, program, self.task.case.settings, None, "build")
        except (Rejected, BuildFailed) as refusal:
            return refusal
        return None

    def evaluate(self) -> None:
        """Follows every tensor at each point."""
        drawing = {node.name for node in self._model.graph.nodes if node.role is Role.DRAWS} - self._cuts
        if drawing:  # they have been shown to build; now the layers must get the truth's random numbers
            self._blank = replace(self._blank, notes=(*self._blank.notes, fact("random_node", node=min(drawing))))
            self._cuts.update(drawing)
            return self._take_form(self._cuts)
        self.host.enter(Stage.EVALUATING)
        self._feeds: dict[int, Feed] = {}
        branches, self._workload = Branches(), Workload(self.network, {})
        for place in self._parts.usable:
            point, trace = self._parts.points[place], Trace(place)
            self._traces.append(trace)
            if (feed := self._tracer.feed(point, self.network)) is not None:
                self._follow(point, trace, feed, branches)
        self.outcome = replace(self.outcome, notes=(*self.outcome.notes, *branches.notes))

    def _follow(self, point: Point, trace: Trace, feed: Feed, branches: Branches) -> None:
        observers = [branches.see]
        if self.outcome.depth == "run" and not self._feeds:
            self._workload = Workload(self.network, feed)
            observers.append(self._workload.see)
        outputs = self._tracer.follow(
            point, trace, self.network, lambda observer: evaluated(self.network, feed, [*observers, observer])
        )
        if self.task.keep_arrays and len(self._traces) == 1:
            self.outcome = replace(self.outcome, attachments=Attachments(outputs, list(trace.expected.values())))
        if trace.expected:
            self._feeds[trace.place] = feed

    def judge(self) -> None:
        """The outputs have been compared as they came. But the converter may expand local functions in its own way."""
        self.host.enter(Stage.COMPARING)
        self._has_verdict = True
        if self.task.options.baseline and self._parts.usable:
            self.outcome = replace(
                self.outcome, reference_ms=self._model.cpu_time_ms(self._parts.points[self._parts.usable[0]])
            )
        trace = next((trace for trace in self._traces if trace.expected), None)
        if trace and not self._cuts and (written := self._model.as_written(self.program)):
            self._tell("converting the model with its local functions")
            self._found += self._faults_as_written(written, trace)

    def _faults_as_written(self, written: Program, trace: Trace) -> Iterator[Finding]:
        try:
            network = self._converted(written).network
        except Rejected as refusal:
            yield Finding(FindingKind.REJECTED, None, (fact("local_functions"), quoted(refusal)))
            return
        outputs = evaluated(network, self._feeds[trace.place])
        if isinstance(outputs, NoValues):
            yield Finding(FindingKind.REJECTED, None, (fact("local_functions"), *outputs.verdict.facts))
            return
        for name, drift in self._tracer.drifts(trace, network, outputs).items():
            if drift != trace.outputs[name] and drift.exceeds(2 * trace.outputs[name].error + MAX_ERRORS["fp32"]):
                yield Finding(FindingKind.WRONG, None, (fact("local_functions"), fact("differs_expanded", output=name)))

    def execute(self) -> None:
        if self.outcome.depth != "run":
            return
        traces = {str(trace.place): trace for trace in self._traces if trace.place in self._feeds}
        feeds = {key: self._feeds[trace.place] for key, trace in traces.items()}
        if served := {key: feed for key, feed in feeds.items() if _is_within(self.program, feed)}:
            self._tell("running the engine")
            self._has_verdict = False
            for key, outputs in self._executed(served).items():
                traces[key].engine_outputs = self._tracer.drifts(traces[key], self.network, outputs)
                if self.task.keep_arrays and traces[key] is self._traces[0]:
                    self.outcome = replace(self.outcome, attachments=replace(self.outcome.attachments, outputs=outputs))
            self._has_verdict = True

    def locate(self) -> None:
        """Gathers the findings, and gives the model the verdict of the gravest."""
        self.host.enter(Stage.COMPARING)
        self._tell("locating the faults")
        found = self._found + ([] if self._has_verdict else [finding_of(self.outcome.verdict)])
        if self._blockers is None:  # the model could not even be opened
            self.outcome = replace(self.outcome, findings=tuple(found))
            return
        graph, parts, traces = self._model.graph, self._parts, self._traces
        limits = {name: self._limit(name) for trace in traces for name in trace.outputs}
        found += self._blockers.findings
        found += list(self._of_traces(limits, found))
        found += self._model.form_findings(parts)
        found += summing_up.overflowing_inputs(graph, parts.points, self.task.case.input_sets)
        found += summing_up.of_the_truth(graph, parts.survey, traces)
        found += list(summing_up.uncompared_outputs(graph, traces, found))
        findings = self._model.with_remedies(summing_up.ordered(found, graph), self.host.environment.edition)
        figures = summing_up.figures_of(graph, parts, traces, limits)
        self.outcome = replace(
            self.outcome,
            verdict=verdict_of(findings, names_the_node=len(graph.named) > 1),
            findings=tuple(self._with_examples(findings) if self._groundwork.finds_examples else findings),
            figures=figures,
            accuracy=Accuracy(figures.error),
            notes=tuple(dict.fromkeys([*self.outcome.notes, *self._notes_on_depth(bool(limits))])),
        )

    def _notes_on_depth(self, has_errors: bool) -> Iterator[Fact]:
        if has_errors and any(self._model.graph.named[name].role is not Role.DRAWS for name in self._cuts):
            yield fact("truth_stands_in")
        if self.outcome.depth == "convert":
            yield fact("not_built")
        if self.outcome.depth != "run" and has_errors:
            yield fact("layers_only")

    def _limit(self, output: str, has_tf32: bool = False) -> float:
        """The error that an output may have: the user's, or else that of the coarsest type on the way to it."""
        config = self.task.case.config
        precisions = self._model.precisions(output, self._parts.survey, has_tf32 or config["precision"] == "tf32")
        return (
            config["max_error"] or max(MAX_ERRORS[precision] for precision in precisions)
        ) * self.task.options.tolerance

    def _of_traces(self, limits: dict[str, float], earlier: list[Finding]) -> Iterator[Finding]:
        blamed = {finding.node for finding in earlier if finding.node and finding.kind is FindingKind.WRONG}
        points = self._parts.points
        for trace in self._traces:
            yield from trace.findings
            where = (fact("at_point", point=str(points[trace.place])),) if len(points) > 1 else ()
            for finding in FaultLocator(self._model.graph, self._parts.survey, trace, limits, blamed).findings():
                may_differ = finding.kind is FindingKind.WRONG and self.task.case.against is not None
                yield replace(
                    finding, facts=where + finding.facts, remedies=(fact("models_may_differ"),) if may_differ else ()
                )
            for name, drift in trace.engine_outputs.items():
                limit = self._limit(name, self.host.forces_tf32)
                if drift.exceeds(limit) and not trace.outputs[name].exceeds(limit):
                    yield Finding(
                        FindingKind.DRIFT, None, (*where, how_far_off(name, drift, limit), fact("engine_only"))
                    )

    def _with_examples(self, findings: list[Finding]) -> list[Finding]:
        """Gives a subgraph to each fault that following the tensors found, and that its node alone does not show."""
        failing_alone = {node for outcome in self._groundwork.nodes if outcome.is_fault for node in outcome.case.nodes}
        unshown = [
            finding
            for finding in findings
            if finding.is_fault and finding.place is not None and finding.node not in failing_alone
        ]
        examples = {finding.node: self._example_of(finding) for finding in unshown[:_MAX_EXAMPLES]}
        return [replace(finding, example=examples.get(finding.node)) for finding in findings]

    def _example_of(self, finding: Finding) -> Case | None:
        """The smallest subgraph around a finding's node that fails too, on the values that reach it."""
        assert finding.node and finding.place is not None
        model, survey, whole = self._model, self._parts.survey, self.task.case
        subgraphs = subgraphs_around(model.graph, model.graph.named[finding.node])
        needed = {name for nodes in subgraphs for name in edges_of(nodes)[0]}
        truths = truth_of(model, self._parts.points[finding.place], needed, self._tell)
        for nodes in subgraphs:
            reads, gives = edges_of(nodes)
            dtypes = {name: dtype for name in reads + gives if (dtype := model.dtype_of(name, survey)) is not None}
            if not (truths.keys() >= set(reads) and dtypes.keys() >= {*reads, *gives}):
                continue
            with np.errstate(over="ignore"):
                values = {name: truths[name].astype(dtypes[name]) for name in reads}
            serialized, feed = model.cut_out(nodes, {name: dtypes[name] for name in gives}, values)
            config = whole.config | {"dims": None, "against": None, "input_sets": 1}
            example = Case(replace(whole.subject, model=serialized), config, input_sets=(feed,))
            if feed and example.data_bytes <= MAX_KEPT_MODEL_BYTES and self._shows(example, finding):
                return example
        return None

    def _shows(self, example: Case, finding: Finding) -> bool:
        parts = self._front_end.open(example.subject.model or b"", self._tell).split(example)
        task = Task(
            example, replace(self.task.options, depth="convert"), self.task.front_end, groundwork=Groundwork(parts)
        )
        stages = ModelStages(task, self.host, self._tell)
        stages.run()
        return any(found.is_fault and found.kind is finding.kind for found in stages.outcome.findings)


def _is_within(program: Program, feed: Feed) -> bool:
    """Whether an engine that was built for the program's profile takes these inputs."""
    return all(
        np.less_equal(low, feed[name].shape).all() and np.less_equal(feed[name].shape, high).all()
        for name, (low, _, high) in program.profile.items()
        if name in feed
    )
