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
from trtlab.core.facts import Fact, fact, find, quoted
from trtlab.core.findings import BLOCKERS, Finding, FindingKind, ModelFigures, finding_of, verdict_of
from trtlab.core.graph import Node, NodeGraph, Role
from trtlab.core.model import Model
from trtlab.core.network import Network, Partition
from trtlab.core.outcome import Accuracy, Attachments, Build, Outcome, Timing
from trtlab.core.program import Program
from trtlab.core.quantization import Pair
from trtlab.core.status import Stage
from trtlab.core.task import Groundwork, Task
from trtlab.execution.models.blockers import BlockerSearch
from trtlab.execution.models.comparison import Comparison
from trtlab.execution.models.examples import ExampleSearch
from trtlab.execution.models.faults import FaultSearch
from trtlab.execution.models.following import Follower
from trtlab.execution.models.known_faults import with_known_fault
from trtlab.execution.models.meanwhile import Meanwhile
from trtlab.execution.models.node_figures import BuiltNodes, share_notes, with_the_graph
from trtlab.execution.models.plugins import Plugins
from trtlab.execution.models.reducing import Reducer
from trtlab.execution.models.retracing import Retracer
from trtlab.execution.models.standards import Standards
from trtlab.execution.stages import Stages, evaluated, installed_front_end, require_shapes
from trtlab.frontends.protocol import ModelFrontEnd, Tell
from trtlab.judge.drift import MAX_ERRORS
from trtlab.judge.judging import NoValues
from trtlab.judge.models import partitions, proof, summing_up
from trtlab.judge.models.bridging import bridged
from trtlab.judge.models.locating import how_far_off
from trtlab.judge.models.nodes import findings_of_nodes, with_failures_to_run
from trtlab.judge.models.quantization import QuantizationVerdict
from trtlab.judge.models.splits import split_notes
from trtlab.judge.models.standing_in import without_nodes
from trtlab.judge.models.tracing import Trace, Tracer
from trtlab.trt.host import EngineHost

REFUSALS = (FindingKind.REJECTED, FindingKind.BUILD_FAILED)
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
        self._nodes_alone = task.groundwork.nodes
        self._found: list[Finding] = []
        self._traces: list[Trace] = []
        self._blockers: BlockerSearch | None = None
        self._has_verdict = False
        self._builds = True  # until a refusal can't be placed
        self._built: _Built | None = None
        self._comparison: Comparison | None = None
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
        standards = partial(Standards, model, parts.survey, self.task.case.config, self.task.options.tolerance)
        self._standards, self._engine_standards = standards(), standards(has_tf32=self.host.forces_tf32)
        alone = findings_of_nodes(self._nodes_alone, model.graph, parts.survey)
        alone = with_failures_to_run(alone, model.size_findings(parts), bool(parts.usable))
        edition, has_libraries = self.host.environment.edition, bool(self.task.options.libraries)
        self._plugins = Plugins(model.graph, parts.survey, self._nodes_alone, edition, has_libraries)
        alone = [finding for finding in alone if finding.node not in self._plugins.absent]
        # The graph may make a node acceptable that is refused alone, so such a node is only a suspect.
        suspects = [finding for finding in alone if finding.kind in REFUSALS]
        self._found = [*parts.flaws, *(finding for finding in alone if finding not in suspects)]
        broken = {
            finding.node for finding in self._found if finding.kind in (FindingKind.MALFORMED, FindingKind.CRASHED)
        }
        cuts = set(filter(None, broken | parts.survey.objections(parts.survey.best).keys())) | self._plugins.absent
        kinds = {node: outcome.case.node for outcome in self._nodes_alone for node in outcome.case.nodes}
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
        self._comparison = Comparison(
            self._model, other, self._parts, self.task.case.config, self._standards, self._tell
        )
        self._found += self._comparison.gaps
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
    def _tracer(self) -> Tracer:
        assert self._comparison
        return self._comparison.tracer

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
            # Users' references keep to the main thread.
            is_abreast = self.outcome.depth == "build" and not self._plugins.names and self._has_memory_to_spare
            follower = self._follower_of_this_form() if is_abreast else None
            with self._meanwhile.doing(follower.jobs() if follower else []) as futures:
                super().build()
            self._ahead = (follower, futures) if follower else None
            self._keep_built(self.network, frozenset(self._cuts))

    @property
    def _has_memory_to_spare(self) -> bool:
        return self.task.case.subject.size <= _MOST_BYTES_ABREAST

    def _keep_built(self, network: Network, without: frozenset[str]) -> None:
        self._built = _Built(self.outcome.build, BuiltNodes(self._model.graph, network, self._kernels), without)

    def _finish_building(self) -> None:
        """Waits for a build that goes on beside the later stages. Here there is none."""

    def _follower_of_this_form(self) -> Follower | None:
        """The layers must get the truth's random numbers. None where the model has to be converted again for that."""
        graph, drawing = self._model.graph, self._drawing
        if not drawing:
            return self._follower(self.network)
        drawn = {name for node in drawing for name in graph.named[node].outputs}
        if self.outcome.depth == "run" or self._plugins.names or drawn - {info.name for info in self.network.tensors}:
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
        if drawing := self._drawing:
            self._blank = replace(self._blank, notes=(*self._blank.notes, fact("random_node", node=min(drawing))))
            self.outcome = replace(self.outcome, notes=(*self.outcome.notes, self._blank.notes[-1]))
        plugins = self._plugins.built_into(self.network) - self._cuts
        followed = self._ahead[0] if self._ahead else self._follower_of_this_form()
        self._cuts.update(drawing, plugins)  # they have been shown to build, but can't be evaluated
        if plugins or not followed:
            return self._take_form(self._cuts)
        self.host.enter(Stage.EVALUATING)
        self._follow(followed)
        self._conversion = replace(self.conversion, network=followed.network)
        self._traces, self._feeds, self._workload = followed.traces, followed.feeds, followed.workload
        self.outcome = replace(self.outcome, notes=(*self.outcome.notes, *followed.branches.notes))
        if self.task.keep_arrays and followed.first_outputs is not None:
            expected = list(self._traces[0].expected.values())
            self.outcome = replace(self.outcome, attachments=Attachments(followed.first_outputs, expected))

    def _follow(self, follower: Follower) -> None:
        for job in [future.result for future in self._ahead[1]] if self._ahead else follower.jobs():
            job()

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
        for name, drift in self._tracer.drifts(trace, network, outputs, self._standards.of).items():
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
                    traces[key], self.network, outputs, self._engine_standards.of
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
        found = self._found + ([] if self._has_verdict else [finding_of(self.outcome.verdict)])
        if self._blockers is None:  # the model could not even be opened
            self.outcome = replace(self.outcome, findings=tuple(found))
            return
        graph, parts, traces, comparison = self._model.graph, self._parts, self._traces, self._comparison
        limits = self._standards.limits(traces)
        rounding = proof.rounding_shares(traces, limits)
        found = self._with_located(found, self._blockers, limits)
        found += comparison.lacking_outputs if comparison else []
        found += self._model.form_findings(parts)
        found += summing_up.overflowing_inputs(graph, parts.points, self.task.case.input_sets)
        found += summing_up.overflows_if_cast(graph, parts.survey, self._model.masks)
        found += [*proof.of_the_truth(graph, parts, traces), *proof.lost_in_rounding(rounding)]
        quantized = comparison.with_the_float_model(traces) if comparison else QuantizationVerdict()
        pairs = self._built_pairs
        found += [*quantized.findings, *(self._built_nodes.warnings(pairs, self._cuts) if pairs else ())]
        found += self._plugins.warnings()
        found += list(summing_up.uncompared_outputs(graph, traces, found))
        findings = self._with_advice(summing_up.ordered(found, graph), self._blockers)
        self._finish_building()
        figures = self._figures(limits, quantized)
        lowered = partitions.merged(self._lowered, self.outcome.evidence.get("aten_ops", []))
        notes = [fact("amplifies_rounding", output=name, share=share) for name, share in rounding.items()]
        notes += [*quantized.notes, *(self._built_nodes.notes if pairs else ())]
        notes += share_notes(figures) if any(finding.kind in BLOCKERS for finding in findings) else []
        if not self._front_end.is_framework and self._builds:  # a framework splits a model by itself
            notes += split_notes(graph, parts.survey, _lasting_blockers(findings, graph))
        self.outcome = replace(
            self.outcome,
            verdict=verdict_of(findings, names_the_node=len(graph.named) > 1),
            findings=tuple(findings),
            figures=figures,
            evidence=self.outcome.evidence | ({"aten_ops": lowered} if lowered else {}),
            accuracy=Accuracy(figures.error),
            notes=tuple(dict.fromkeys([*self.outcome.notes, *notes, *self._notes_on_depth(bool(limits))])),
        )

    def _with_located(self, found: list[Finding], blockers: BlockerSearch, limits: dict[str, float]) -> list[Finding]:
        """Adds what the refusals and the tensors have shown."""
        partition = self._partition
        found = [*(partitions.as_partitioned(found, partition) if partition else found), *blockers.findings]
        found += list(self._of_traces(found))
        if not partition:
            return found
        return partitions.with_harmless_ranks(partitions.placed(found, blockers.suspects), self._traces, limits)

    def _with_advice(self, findings: list[Finding], blockers: BlockerSearch) -> list[Finding]:
        """With their remedies, known faults and examples."""
        task, is_framework = self.task, self._front_end.is_framework
        findings = self._model.with_remedies(findings, self.host.environment.edition)
        if not (task.user_op and is_framework):  # the user's converters may have taken the place of the faulty ones
            findings = [with_known_fault(finding, self._nodes_alone, is_framework) for finding in findings]
        if not self._groundwork.finds_examples:
            return findings
        search = ExampleSearch(self._model, task.case, self._parts, self._judged_as_a_model, self._tell)
        return search.added_to(findings, self._nodes_alone, blockers.subgraphs)

    @property
    def _built_pairs(self) -> list[Pair]:
        """With a pair cut out, what the others fuse into says nothing."""
        pairs = [] if self._parts.flaws else self._model.pairs
        return [] if any(self._cuts & {pair.name, *pair.dequantizers} for pair in pairs) else pairs

    @property
    def _built_nodes(self) -> BuiltNodes:
        if self._built and self.outcome.depth != "run":  # an engine that has run tells more of its kernels
            return self._built.nodes
        return BuiltNodes(self._model.graph, self.network if self._conversion else None, self._kernels)

    def _figures(self, limits: dict[str, float], quantized: QuantizationVerdict) -> ModelFigures:
        graph, parts, traces, partition = self._model.graph, self._parts, self._traces, self._partition
        figures = self._built_nodes.figures(summing_up.figures_of(graph, parts, traces, limits), quantized)
        figures = replace(figures, engines=partition.engines if partition else None)
        return with_the_graph(figures, graph, parts, traces, self._cuts, self._built.without if self._built else None)

    def _notes_on_depth(self, has_errors: bool) -> Iterator[Fact]:
        if has_errors and any(
            self._model.graph.named[name].role is not Role.DRAWS for name in self._cuts - self._plugins.names
        ):
            yield fact("truth_stands_in")
        if self.outcome.depth == "convert":
            yield fact("not_built")
        if self.outcome.depth != "run" and has_errors:
            yield fact("layers_only")

    def _of_traces(self, earlier: list[Finding]) -> Iterator[Finding]:
        graph, points = self._model.graph, self._parts.points
        wrong = [finding for finding in earlier if finding.node in graph.named and finding.kind is FindingKind.WRONG]
        alone = {
            graph.owners[found.node].name
            for found in self._found
            if found.kind is FindingKind.WRONG and found.node in graph.owners
        }
        for trace in self._traces:
            assert self._comparison
            search = FaultSearch(self._model, self._parts, self._standards.of, partial(self._retracer.without, alone))
            point = points[trace.place]
            where = (fact("at_point", point=str(point)),) if len(points) > 1 else ()
            for finding in search.findings(trace, wrong):
                facts = finding.facts if find(finding.facts, "at_point") else where + finding.facts
                yield replace(finding, facts=facts, remedies=finding.remedies or self._comparison.remedies(finding))
            for name, drift in trace.engine_outputs.items():
                limit = self._engine_standards.of(name).limit
                if drift.exceeds(limit) and not trace.outputs[name].exceeds(limit):
                    yield Finding(
                        FindingKind.DRIFT, None, (*where, *how_far_off(name, drift, limit), fact("engine_only"))
                    )

    def _convert_without(self, nodes: frozenset[str]) -> Network | None:
        """Raises Rejected."""
        program = self._model.program(self._parts, nodes)
        return self._converted(program).network if program else None

    def _judged_as_a_model(self, example: Case, depth: str) -> Outcome:
        parts = self._open(example.subject).split(example, self.host.tensorrt, False)
        options = replace(self.task.options, depth="convert" if self.outcome.depth == "convert" else depth)
        task = replace(self.task, case=example, options=options, groundwork=Groundwork(parts), keep_arrays=False)
        stages = ModelStages(task, self.host, self._tell)
        stages.run()
        return stages.outcome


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
