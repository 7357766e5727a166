"""The stages of a model that is judged before its nodes, since each of those takes long to compile alone."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from trtlab.core.case import Case
from trtlab.core.endings import BuildFailed, Rejected
from trtlab.core.facts import fact
from trtlab.core.outcome import Outcome
from trtlab.core.task import Answer, Task
from trtlab.execution.models.doubtful_nodes import judged_here
from trtlab.execution.models.following import Follower
from trtlab.execution.models.meanwhile import quick_turns, shared_with
from trtlab.execution.models.stages import REFUSALS, ModelStages
from trtlab.frontends.protocol import Tell
from trtlab.judge.models.nodes import findings_of_nodes
from trtlab.judge.models.vouching import vouched_nodes
from trtlab.trt.build import Engine, build
from trtlab.trt.host import EngineHost


class WholeFirstStages(ModelStages):
    """Surveys the model itself, and judges alone only the nodes for which its tensors don't vouch.

    The outcome counts only if it has those nodes attached. After a refusal, a crash or a tensor that can't be followed,
    the caller takes the usual path. So nothing here needs to know why a build fails, and a second thread can do it.
    """

    def __init__(self, task: Task, host: EngineHost, tell: Tell) -> None:
        super().__init__(task, host, tell)
        self._thread = ThreadPoolExecutor(1, "trtlab-build")
        self._building: Future[Engine] | None = None
        self._doubtful: list[Case] | None = None  # once they have been judged

    def run(self) -> Answer:
        try:
            return super().run()
        finally:
            self._thread.shutdown(cancel_futures=True)

    def prepare(self) -> None:
        super().prepare()
        if any(self._parts.survey.failures):
            self.pending.clear()

    def try_another_form(self, refusal: Rejected | BuildFailed) -> None:
        """The search for blockers needs to know which nodes are refused alone."""
        self.pending.clear()

    def build(self) -> None:
        # Classic TensorRT builds on the GPU, whose context belongs to this thread.
        if self.outcome.depth != "build" or self.host.tensorrt.edition != "rtx" or not self._has_memory_to_spare:
            return super().build()
        if self._building:
            return
        tensorrt, task, conversion, program = self.host.tensorrt, self.task, self.conversion, self.program

        def build_unheard() -> Engine:
            with tensorrt.hearing_only_the_main_thread(), quick_turns():
                return build(tensorrt, conversion, program, task.case.settings, keeps_plan=task.keep_files)

        self._building = self._thread.submit(build_unheard)
        self._form_in_build = conversion.network, frozenset(self._cuts)

    def _follow(self, follower: Follower) -> None:
        if self._building:
            shared_with(self._thread, follower.jobs())
        else:
            super()._follow(follower)

    def judge(self) -> None:
        super().judge()
        self.pending.appendleft(self.judge_doubtful_nodes)

    def judge_doubtful_nodes(self) -> None:
        graph, survey, limits = self._model.graph, self._parts.survey, self._standards.limits(self._traces)
        if not limits or any(trace.findings for trace in self._traces):
            return self.pending.clear()
        names = graph.named.keys() - vouched_nodes(graph, survey, self._traces, limits)
        self._doubtful = self._model.node_cases(self.task.case, self._parts, names) if names else []
        self._nodes_alone = judged_here(self._doubtful, self.task, self.host, self._tell)
        # The outcome counts only if the whole builds, so a node that is refused alone is no blocker.
        alone = findings_of_nodes(self._nodes_alone, graph, survey)
        self._found += [finding for finding in alone if finding.kind not in REFUSALS]
        vouched = fact("nodes_vouched", count=len(graph.named) - len(names))
        self.outcome = replace(self.outcome, notes=(*self.outcome.notes, vouched))

    def locate(self) -> None:
        if self._doubtful is None:
            return
        super().locate()
        nodes: list[tuple[Case, Outcome]] = list(zip(self._doubtful, self._nodes_alone, strict=True))
        self.outcome = replace(self.outcome, attachments=replace(self.outcome.attachments, nodes=nodes))

    def _finish_building(self) -> None:
        """Raises BuildFailed."""
        if self._building:
            self._tell("building the whole model")
            self._take_engine(self._building.result())
            self._keep_built(*self._form_in_build)
