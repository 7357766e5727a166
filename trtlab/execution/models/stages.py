"""The stages of a case whose program has many nodes.

A model is converted, built and executed as an op is. It differs in three ways: a refused node is cut out for another
try, every tensor is set beside its truth as the layers are evaluated, and the verdict follows from what is located.
"""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from trtlab.core.case import Case, Subject
from trtlab.core.dtypes import Feed
from trtlab.core.endings import BuildFailed, InvalidCase, Rejected
from trtlab.core.errors import UsageError
from trtlab.core.facts import Fact, Facts, fact, find, quoted
from trtlab.core.findings import BLOCKERS, Finding, FindingKind, finding_of, verdict_of
from trtlab.core.graph import Node, NodeGraph, Role
from trtlab.core.model import Model, Point
from trtlab.core.network import Network, Partition
from trtlab.core.outcome import Accuracy, Attachments, Build, Timing
from trtlab.core.program import Program
from trtlab.core.quantization import Quantization
from trtlab.core.status import Stage
from trtlab.core.task import Groundwork, Task
from trtlab.execution.models.blockers import BlockerSearch
from trtlab.execution.models.doubtful_nodes import judged_here
from trtlab.execution.models.examples import example_of
from trtlab.execution.models.faults import FaultSearch
from trtlab.execution.models.following import Follower
from trtlab.execution.models.meanwhile import Meanwhile
from trtlab.execution.models.node_figures import BuiltNodes, share_notes, with_the_graph
from trtlab.execution.models.plugins import Plugins
from trtlab.execution.models.reducing import Reducer
from trtlab.execution.models.retracing import Retracer
from trtlab.execution.stages import Stages, evaluated, installed_front_end, require_shapes
from trtlab.faults.table import fault_behind
from trtlab.frontends.protocol import ModelFrontEnd, Tell
from trtlab.judge.drift import MAX_ERRORS
from trtlab.judge.judging import NoValues
from trtlab.judge.models import partitions, proof, summing_up
from trtlab.judge.models.bridging import bridged
from trtlab.judge.models.locating import how_far_off
from trtlab.judge.models.nodes import findings_of_nodes, with_failures_to_run
from trtlab.judge.models.partners import output_partners
from trtlab.judge.models.quantization import QuantizationJudge, QuantizationVerdict
from trtlab.judge.models.splits import split_notes
from trtlab.judge.models.standing_in import without_nodes
from trtlab.judge.models.subgraphs import subgraphs_around
from trtlab.judge.models.tracing import Trace, Tracer
from trtlab.judge.models.vouching import vouched_nodes
from trtlab.judge.outputs import Standard
from trtlab.trt.host import EngineHost

_MAX_EXAMPLES, _MAX_REFUSED_EXAMPLES = 8, 30  # subgraphs that are looked for in one model
_REFUSALS = (FindingKind.REJECTED, FindingKind.BUILD_FAILED)
_MOST_BYTES_ABREAST = 2**30  # of a model whose layers are evaluated while it is built


@dataclass(frozen=True)
class _Built:
    """The form of a model that TensorRT has built."""

    build: Build
    nodes: BuiltNodes
    without: frozenset[str]


class ModelStages(Stages):
    def __init__(self, task: Task, host: EngineHost, tell: Tell) -> None:
        super().__init__(task, host)
        assert task.groundwork
        self._meanwhile = Meanwhile(tell)
        self._ahead: tuple[Follower, list[Future[None]]] | None = None  # what was followed during the build
        self._tell, self._groundwork = self._meanwhile.tell, task.groundwork
        self._comes_first = task.groundwork.parts is None  # before its nodes, and before any survey
        self._found: list[Finding] = []
        self._traces: list[Trace] = []
        self._blockers: BlockerSearch | None = None
        self._has_verdict = False
        self._builds = True  # until a refusal can't be placed
        self._built: _Built | None = None
        self._standards: dict[tuple[str, bool], Standard] = {}
        self._lacking: list[str] = []
        self._quantization: Quantization | None = None
        self._against: Model | None = None
        self._is_held_to_against = self._has_drawn_values = False
        # How a framework shared out and lowered the model before any node was cut out.
        self._first_partition: Partition | None = None
        self._lowered: list[dict[str, Any]] = []
        self._network_without = lru_cache(maxsize=2)(self._convert_without)  # each point meets the same faults

    def prepare(self) -> None:
        """Opens the model, and leaves out of its program the nodes that are known to be broken."""
        self.host.enter(Stage.PREPARING)
        self._tell("reading the model")
        loss = self._groundwork.loss
        self._front_end: ModelFrontEnd = installed_front_end(self.task)
        self._model = model = self._open(self.task.case.subject)
        self._parts = parts = self._groundwork.parts or model.split(self.task.case, self.host.tensorrt, False)
        if self._comes_first and any(parts.survey.failures):
            return self.pending.clear()  # it could not vouch for its nodes
        alone = findings_of_nodes(self._groundwork.nodes, model.graph, parts.survey)
        alone = with_failures_to_run(alone, model.size_findings(parts), bool(parts.usable))
        edition, has_libraries = self.host.environment.edition, bool(self.task.options.libraries)
        self._plugins = Plugins(model.graph, parts.survey, self._groundwork.nodes, edition, has_libraries)
        alone = [finding for finding in alone if finding.node not in self._plugins.absent]
        # The graph may make a node acceptable that is refused alone, so such a node is only a suspect.
        suspects = [finding for finding in alone if finding.kind in _REFUSALS]
        self._found = [*parts.flaws, *(finding for finding in alone if finding not in suspects)]
        broken = {
            finding.node for finding in self._found if finding.kind in (FindingKind.MALFORMED, FindingKind.CRASHED)
        }
        cuts = set(filter(None, broken | parts.survey.objections(parts.survey.best).keys())) | self._plugins.absent
        kinds = {node: outcome.case.node for outcome in self._groundwork.nodes for node in outcome.case.nodes}
        reducer = Reducer(model.graph, parts.survey, cuts, kinds, self._refusal_of_part, self._tell)
        self._blockers = BlockerSearch(
            model.graph, parts.survey, suspects, cuts, reducer, self._front_end.known_blockers()
        )
        self.outcome = self._blank = replace(self.outcome, notes=(*self.outcome.notes, *parts.notes))
        if parts.flaws or loss:  # TensorRT could only repeat that the graph is unsound, or end this worker too
            self._found += [*suspects, *([finding_of(loss)] if loss else [])]
            self._end()

    def _open(self, subject: Subject) -> Model:
        return self._front_end.open(subject.model or b"", self.task.case.config, self._tell)

    def expect(self) -> None:
        """The truth is computed tensor by tensor as the layers are, so here it is only set up."""
        against = self.task.case.against
        try:
            other = self._open(against) if against else None
        except InvalidCase as error:
            raise UsageError(f"{self.task.case.config['against']}: {error}") from None
        graph = self._model.graph
        if other:
            partners = output_partners(graph, other.graph).values()
            self._lacking = [name for name in dict.fromkeys(other.graph.outputs) if name not in partners]
        # What nothing computes is drawn at random, so the other model must have it, or can't be compared.
        lacking = set().union(*(self._parts.survey.failures[place] for place in self._parts.usable))
        drawn = {name for node in lacking for name in graph.named[node].outputs}
        drawn &= graph.readers.keys() & self._parts.survey.tensors.keys()
        if other and (missing := drawn - other.graph.producers.keys()):
            self._found.append(Finding(FindingKind.UNCHECKED, None, (fact("against_lacks", tensor=min(missing)),)))
            other = None
        self._against, self._quantization = other, self._model.quantization(None if drawn else other)
        # TensorRT is held to what a quantised file says. How far that is from the other model is a second question.
        truth = None if self._quantization and not drawn else other
        self._tracer = Tracer(self._model, truth, self._standard_of, self._tell, drawn if truth else ())
        self._is_held_to_against, self._has_drawn_values = truth is not None, bool(drawn)
        self._add_refusals()
        self._take_form(self._cuts)

    def _add_refusals(self) -> None:
        """A node that the reference can't run is left out, but TensorRT may say more plainly what is wrong with it."""
        unsound = self._parts.survey.objections(self._parts.survey.best).keys()
        refusal = (
            self._refusal_of(self._model.program(self._parts, self._cuts - unsound), builds=False) if unsound else None
        )
        for position, finding in enumerate(self._found):
            if isinstance(refusal, Rejected) and finding.node in unsound and finding.node in refusal.by_node:
                also = fact("refused_too", text=refusal.by_node[finding.node])
                self._found[position] = replace(finding, facts=(*finding.facts, also))

    @property
    def _partition(self) -> Partition | None:
        return self._first_partition or (self._conversion.partition if self._conversion else None)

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
        self._first_partition, self._ahead = self._partition, None
        self._lowered = partitions.merged(self._lowered, self.outcome.evidence.get("aten_ops", []))
        self.outcome, self._program, self._kernels = self._blank, self._model.program(self._parts, without), None
        self.pending = deque(self._from_converting())
        if self._program is None:
            self._end()

    def _end(self) -> None:
        """Goes on to locating, with nothing more to learn from TensorRT."""
        self._has_verdict, self.pending = True, deque([self.locate])

    def try_another_form(self, refusal: Rejected | BuildFailed) -> None:
        """TensorRT stops at the first node that it refuses. Without that node, the next one shows."""
        assert self._blockers
        if self._comes_first:  # the search needs to know which nodes are refused alone
            return self.pending.clear()
        if self._builds and self._blockers.cut_out(refusal):
            return self._take_form(self._cuts)
        self._found.append(Finding(FindingKind.UNCHECKED, None, (fact("rest_unbuilt"),)))
        can_go_on, self._builds = self._builds, False
        if can_go_on:  # the layers can be evaluated without an engine
            self._take_form(self._cuts)
        else:
            self._end()

    def build(self) -> None:
        """A form that lacks more nodes only for the evaluator's sake needs no engine, unless that is to be run."""
        if self._built and self.outcome.depth != "run":
            self.outcome = replace(self.outcome, build=self._built.build)
        elif self._builds and self.outcome.depth != "convert":
            follower = self._follower_meanwhile()
            with self._meanwhile.doing(follower.jobs(self._search_ahead) if follower else []) as futures:
                super().build()
            self._ahead = (follower, futures) if follower else None
            nodes = BuiltNodes(self._model.graph, self.network, self._kernels)
            self._built = _Built(self.outcome.build, nodes, frozenset(self._cuts))

    def _follower_meanwhile(self) -> Follower | None:
        """Users' references keep to the main thread, and a large model has no memory to spare."""
        subject = self.task.case.subject
        if self.outcome.depth == "run" or self._plugins.names or subject.size > _MOST_BYTES_ABREAST:
            return None
        graph, drawing = self._model.graph, self._drawing
        if not drawing:
            return self._follower(self.network)
        drawn = {name for node in drawing for name in graph.named[node].outputs}
        if drawn - {info.name for info in self.network.tensors}:
            return None
        network = without_nodes(self.network, graph, self._parts.survey, drawing)
        return self._follower(network) if network else None

    @property
    def _drawing(self) -> set[str]:
        """The nodes in the network that draw random numbers."""
        return {node.name for node in self._model.graph.nodes if node.role is Role.DRAWS} - self._cuts

    def _refusal_of_part(self, nodes: Sequence[Node], builds: bool) -> Rejected | BuildFailed | None:
        return self._refusal_of(self._model.part(self._parts, nodes), builds and self.outcome.depth != "convert")

    def _refusal_of(self, program: Program | None, builds: bool) -> Rejected | BuildFailed | None:
        if program is None:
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
        # They have been shown to build. Now the layers must get the truth's random numbers.
        if drawing := self._drawing:
            self._blank = replace(self._blank, notes=(*self._blank.notes, fact("random_node", node=min(drawing))))
            self.outcome = replace(self.outcome, notes=(*self.outcome.notes, self._blank.notes[-1]))
        opaque = drawing | (self._plugins.built_into(self.network) - self._cuts)
        self._cuts.update(opaque)
        if opaque != (drawing if self._ahead else set()):
            return self._take_form(self._cuts)
        self.host.enter(Stage.EVALUATING)
        followed, futures = self._ahead or (self._follower(self.network), None)
        for job in followed.jobs() if futures is None else [future.result for future in futures]:
            job()
        self._conversion = replace(self.conversion, network=followed.network)
        self._traces, self._feeds, self._workload = followed.traces, followed.feeds, followed.workload
        self.outcome = replace(self.outcome, notes=(*self.outcome.notes, *followed.branches.notes))
        if self.task.keep_arrays and followed.first_outputs is not None:
            expected = list(self._traces[0].expected.values())
            self.outcome = replace(self.outcome, attachments=Attachments(followed.first_outputs, expected))

    def _search_ahead(self, trace: Trace) -> None:
        """While the engine is built, the second thread has time to look behind the faults that it has seen."""
        if self._front_end.is_framework:  # any other model is converted again for that, which takes TensorRT
            list(FaultSearch(self._model, self._parts, self._standard_of, self._retracer.ahead).findings(trace, []))

    def _follower(self, network: Network) -> Follower:
        self._retracer = Retracer(
            self._model,
            self._parts,
            self._tracer,
            network,
            self._cuts | self._drawing,
            self._front_end.is_framework,
            self._network_without,
            self._bridged,
        )
        return Follower(self._tracer, self._parts, network, self._bridged, self.outcome.depth == "run")

    def _bridged(self, network: Network, place: int, mended: Collection[str] = ()) -> Network:
        plugins = self._plugins.to_bridge(place, self._cuts.difference(mended))
        return (
            bridged(network, self._model, self._parts.survey, plugins, self._tracer.selections) if plugins else network
        )

    def judge(self) -> None:
        """The outputs have been compared as they came. But the converter may expand local functions in its own way."""
        self.host.enter(Stage.COMPARING)
        self._has_verdict = True
        if self.task.options.baseline and self._parts.usable:
            self.outcome = replace(
                self.outcome, reference_ms=self._model.cpu_time_ms(self._parts.points[self._parts.usable[0]])
            )
        if self._comes_first:
            self.pending.appendleft(self.judge_doubtful_nodes)
        trace = next((trace for trace in self._traces if trace.expected), None)
        if trace and not self._cuts and (written := self._model.as_written(self.program)):
            self._tell("converting the model with its local functions")
            self._found += self._faults_as_written(written, trace)

    def judge_doubtful_nodes(self) -> None:
        """In a model that is judged first: those for which its tensors don't vouch, if all could be followed."""
        graph, limits = self._model.graph, self._limits
        if not limits or any(trace.findings for trace in self._traces):
            return
        doubtful = graph.named.keys() - vouched_nodes(graph, self._parts.survey, self._traces, limits)
        cases = self._model.node_cases(self.task.case, self._parts, doubtful) if doubtful else []
        outcomes = judged_here(cases, self.task, self.host, self._tell)
        # The whole has been built, so a node that is refused alone is no blocker.
        alone = findings_of_nodes(outcomes, graph, self._parts.survey)
        self._found += [finding for finding in alone if finding.kind not in _REFUSALS]
        self._groundwork = replace(self._groundwork, nodes=outcomes)
        self.outcome = replace(
            self.outcome,
            notes=(*self.outcome.notes, fact("nodes_vouched", count=len(graph.named) - len(doubtful))),
            attachments=replace(self.outcome.attachments, nodes=list(zip(cases, outcomes, strict=True))),
        )

    @property
    def _limits(self) -> dict[str, float]:
        return {name: self._standard_of(name).limit for trace in self._traces for name in trace.outputs}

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
        for name, drift in self._tracer.drifts(trace, network, outputs, self._standard_of).items():
            if drift != trace.outputs[name] and drift.exceeds(2 * trace.outputs[name].severity + MAX_ERRORS["fp32"]):
                yield Finding(FindingKind.WRONG, None, (fact("local_functions"), fact("differs_expanded", output=name)))

    def execute(self) -> None:
        if self.outcome.depth != "run" or not self._builds:
            return
        traces = {str(trace.place): trace for trace in self._traces if trace.place in self._feeds}
        feeds = {key: self._feeds[trace.place] for key, trace in traces.items()}
        if served := {key: feed for key, feed in feeds.items() if _is_within(self.program, feed)}:
            self._tell("running the engine")
            self._has_verdict = False
            for key, outputs in self._executed(served).items():
                traces[key].engine_outputs = self._tracer.drifts(
                    traces[key], self.network, outputs, self._engines_standard_of
                )
                if self.task.keep_arrays and traces[key] is self._traces[0]:
                    self.outcome = replace(self.outcome, attachments=replace(self.outcome.attachments, outputs=outputs))
            self._has_verdict = True
            if self._plugins.names:  # that engine is not the one that will be served
                self.outcome = replace(self.outcome, timing=Timing())

    def locate(self) -> None:
        """Gathers the findings, and gives the model the verdict of the gravest."""
        self.host.enter(Stage.COMPARING)
        self._tell("locating the faults")
        if self._comes_first and self.outcome.attachments.nodes is None:
            return  # the model will be judged again, after all its nodes
        found = self._found + ([] if self._has_verdict else [finding_of(self.outcome.verdict)])
        if self._blockers is None:  # the model could not even be opened
            self.outcome = replace(self.outcome, findings=tuple(found))
            return
        graph, parts, traces = self._model.graph, self._parts, self._traces
        limits = self._limits
        rounding = proof.rounding_shares(traces, limits)
        partition = self._partition
        found = partitions.as_partitioned(found, partition) if partition else found
        found += self._blockers.findings
        found += list(self._of_traces(found))
        if partition:
            found = partitions.with_harmless_ranks(partitions.placed(found, self._blockers.suspects), traces, limits)
        found += self._lacking_outputs()
        found += self._model.form_findings(parts)
        found += summing_up.overflowing_inputs(graph, parts.points, self.task.case.input_sets)
        found += summing_up.overflows_if_cast(graph, parts.survey, self._model.masks)
        found += [*proof.of_the_truth(graph, parts, traces), *proof.lost_in_rounding(rounding)]
        built = BuiltNodes(graph, self.network if self._conversion else None, self._kernels)
        built = self._built.nodes if self._built and self.outcome.depth != "run" else built
        quantized = self._against_the_float_model()
        pairs = [] if parts.flaws else self._model.pairs
        if any(self._cuts & {pair.name, *pair.dequantizers} for pair in pairs):
            pairs = []  # what the others fuse into says nothing until those are mended
        found += [*quantized.findings, *built.warnings(pairs, self._cuts), *self._plugins.warnings()]
        found += list(summing_up.uncompared_outputs(graph, traces, found))
        findings = self._model.with_remedies(summing_up.ordered(found, graph), self.host.environment.edition)
        findings = list(map(self._with_known_fault, findings))
        figures = built.figures(summing_up.figures_of(graph, parts, traces, limits), quantized)
        figures = replace(figures, engines=partition.engines if partition else None)
        figures = with_the_graph(
            figures, graph, parts, traces, self._cuts, self._built.without if self._built else None
        )
        lowered = partitions.merged(self._lowered, self.outcome.evidence.get("aten_ops", []))
        notes = [fact("amplifies_rounding", output=name, share=share) for name, share in rounding.items()]
        notes += [*quantized.notes, *(built.notes if pairs else ())]
        notes += share_notes(figures) if any(finding.kind in BLOCKERS for finding in findings) else []
        if not self._front_end.is_framework and self._builds:  # a framework splits a model by itself
            notes += split_notes(graph, parts.survey, _lasting_blockers(findings, graph))
        self.outcome = replace(
            self.outcome,
            verdict=verdict_of(findings, names_the_node=len(graph.named) > 1),
            findings=tuple(self._with_examples(findings) if self._groundwork.finds_examples else findings),
            figures=figures,
            evidence=self.outcome.evidence | ({"aten_ops": lowered} if lowered else {}),
            accuracy=Accuracy(figures.error),
            notes=tuple(dict.fromkeys([*self.outcome.notes, *notes, *self._notes_on_depth(bool(limits))])),
        )

    def _against_the_float_model(self) -> QuantizationVerdict:
        if self._parts.flaws or (self._is_held_to_against and self._against and not self._against.unpaired):
            return QuantizationVerdict()
        unweighed = self._model.unpaired if not self._against or self._against.unpaired else []
        gaps = [Finding(FindingKind.UNCHECKED, name, (fact("unpaired"),)) for name in unweighed]
        if self._quantization is None or self._is_held_to_against:
            return QuantizationVerdict(gaps)
        if self._has_drawn_values:
            return QuantizationVerdict([*gaps, Finding(FindingKind.UNCHECKED, None, (fact("pairs_unweighed"),))])
        max_error = self.task.case.config["max_error"]
        judge = QuantizationJudge(
            self._model, self._quantization, self._against, self._standard_of, max_error, self._tell
        )
        verdict = judge.judge(self._parts, self._traces)
        return replace(verdict, findings=verdict.findings + gaps)

    def _with_known_fault(self, finding: Finding) -> Finding:
        """The table of known faults may tell why a node fails, where nothing else has."""
        alone = next((outcome for outcome in self._groundwork.nodes if finding.node in outcome.case.nodes), None)
        is_told = finding.remedies and not self._front_end.is_framework
        fault = (
            alone
            and finding.is_fault
            and not is_told
            and not (self.task.user_op and self._front_end.is_framework)
            and fault_behind([alone.case], alone.status)
        )
        if not fault:
            return finding
        remedy = fact("workaround", text=fault.workaround) if fault.workaround else fact(f"for_{finding.kind}")
        return replace(
            finding, remedies=(fact("tool_does", tool=fault.tool, fault=fault.reason), *(finding.remedies or [remedy]))
        )

    def _notes_on_depth(self, has_errors: bool) -> Iterator[Fact]:
        if has_errors and any(
            self._model.graph.named[name].role is not Role.DRAWS for name in self._cuts - self._plugins.names
        ):
            yield fact("truth_stands_in")
        if self.outcome.depth == "convert":
            yield fact("not_built")
        if self.outcome.depth != "run" and has_errors:
            yield fact("layers_only")

    def _standard_of(self, output: str, has_tf32: bool = False) -> Standard:
        """An output may have the user's error, or else that of the coarsest type on the way to it."""
        if (output, has_tf32) not in self._standards:
            config, survey = self.task.case.config, self._parts.survey
            precisions = self._model.precisions(output, survey, has_tf32 or config["precision"] == "tf32")
            limit = config["max_error"] or max(MAX_ERRORS[precision] for precision in precisions)
            self._standards[output, has_tf32] = Standard(
                limit * self.task.options.tolerance,
                "int8" in precisions,
                self._model.has_classes(output),
                self._model.graph.counts_steps(output),
            )
        return self._standards[output, has_tf32]

    def _engines_standard_of(self, output: str) -> Standard:
        return self._standard_of(output, self.host.forces_tf32)

    def _lacking_outputs(self) -> Iterator[Finding]:
        for name in self._lacking:
            lacking = fact("output_lacking", output=name, against=self.task.case.config["against"])
            yield Finding(FindingKind.WRONG, None, (lacking,))

    def _of_traces(self, earlier: list[Finding]) -> Iterator[Finding]:
        graph, points = self._model.graph, self._parts.points
        wrong = [finding for finding in earlier if finding.node in graph.named and finding.kind is FindingKind.WRONG]
        alone = {
            graph.owners[found.node].name
            for found in self._found
            if found.kind is FindingKind.WRONG and found.node in graph.owners
        }
        for trace in self._traces:
            search = FaultSearch(self._model, self._parts, self._standard_of, partial(self._retracer.without, alone))
            point = points[trace.place]
            where = (fact("at_point", point=str(point)),) if len(points) > 1 else ()
            for finding in search.findings(trace, wrong):
                facts = finding.facts if find(finding.facts, "at_point") else where + finding.facts
                yield replace(finding, facts=facts, remedies=finding.remedies or self._against_remedies(finding, point))
            for name, drift in trace.engine_outputs.items():
                limit = self._engines_standard_of(name).limit
                if drift.exceeds(limit) and not trace.outputs[name].exceeds(limit):
                    yield Finding(
                        FindingKind.DRIFT, None, (*where, *how_far_off(name, drift, limit), fact("engine_only"))
                    )

    def _against_remedies(self, finding: Finding, point: Point) -> Facts:
        """What a difference from another model calls for, where that is not what the kind does."""
        if not self._is_held_to_against or finding.place is None:
            return ()
        if finding.kind is FindingKind.WRONG:
            return (fact("models_may_differ"),)
        for name in self._model.graph.named[finding.node or ""].inputs:
            fed, given = point.feed.get(name), point.given.get(name)
            if finding.kind is not FindingKind.DRIFT or fed is None or given is None:
                continue
            if fed.itemsize == 2 and (fed.astype(np.float32) != given.astype(np.float32)).any():
                return (fact("input_in_fp32", tensor=name, dtype=fed.dtype.name),)
        return ()

    def _convert_without(self, nodes: frozenset[str]) -> Network | None:
        """Raises Rejected."""
        program = self._model.program(self._parts, nodes)
        return self._converted(program).network if program else None

    def _with_examples(self, findings: list[Finding]) -> list[Finding]:
        """Gives a subgraph to each fault that its node alone does not show."""
        assert self._blockers
        failing_alone = {node for outcome in self._groundwork.nodes if outcome.is_fault for node in outcome.case.nodes}
        unshown = [finding for finding in findings if finding.is_fault and finding.node not in {*failing_alone, None}]
        traced = [finding for finding in unshown if finding.place is not None][:_MAX_EXAMPLES]
        refused = [finding for finding in unshown if finding.node in self._blockers.subgraphs][:_MAX_REFUSED_EXAMPLES]
        examples = {finding.node: self._example_of(finding) for finding in (*traced, *refused)}
        return [replace(finding, example=examples.get(finding.node)) for finding in findings]

    def _example_of(self, finding: Finding) -> Case | None:
        assert self._blockers and finding.node
        graph, is_refused = self._model.graph, finding.place is None
        subgraphs = (
            [self._blockers.subgraphs[finding.node]]
            if is_refused
            else subgraphs_around(graph, graph.named[finding.node])
        )
        place = self._parts.survey.best if finding.place is None else finding.place
        shows = partial(self._shows, finding)
        return example_of(subgraphs, place, self._model, self.task.case, self._parts, shows, self._tell, is_refused)

    def _shows(self, finding: Finding, example: Case) -> bool:
        parts = self._open(example.subject).split(example, self.host.tensorrt)
        depth = "build" if finding.kind is FindingKind.BUILD_FAILED and self.outcome.depth != "convert" else "convert"
        options = replace(self.task.options, depth=depth)
        task = replace(self.task, case=example, options=options, groundwork=Groundwork(parts), keep_arrays=False)
        stages = ModelStages(task, self.host, self._tell)
        stages.run()
        return any(found.is_fault and found.kind is finding.kind for found in stages.outcome.findings)


def _lasting_blockers(findings: list[Finding], graph: NodeGraph) -> set[str]:
    """The nodes that TensorRT refuses, and that `fix` can't mend."""
    lasting = (found for found in findings if found.kind in BLOCKERS and not find(found.remedies, "fix_rewrites"))
    return {graph.owners[node].name for finding in lasting for node in finding.nodes}


def _is_within(program: Program, feed: Feed) -> bool:
    """Whether an engine that was built for the program's profile takes these inputs."""
    return all(
        np.less_equal(low, feed[name].shape).all() and np.less_equal(feed[name].shape, high).all()
        for name, (low, _, high) in program.profile.items()
        if name in feed
    )
