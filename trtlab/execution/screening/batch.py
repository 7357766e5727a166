"""A batch of cases, each judged alone but for its build."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial

from trtlab.core.network import Conversion
from trtlab.core.outcome import Build, Outcome
from trtlab.core.program import Program
from trtlab.core.status import Reason
from trtlab.core.task import Answer, Answers, Task
from trtlab.execution.screening.experience import Experience, Traits, traits_of
from trtlab.execution.screening.lockstep import CASES_ABREAST, QUICK_SECONDS, in_lockstep
from trtlab.execution.stages import Stages
from trtlab.execution.workers.process import WorkerServices
from trtlab.trt import joint_builds
from trtlab.trt.edition import TensorRT
from trtlab.trt.host import EngineHost
from trtlab.trt.shared_builds import build_key

_BATCH_SECONDS = 2  # then a batch's other tasks go back, for whichever worker is free

_fixed_seconds = cache(joint_builds.fixed_seconds)


@dataclass
class _Memory:
    """What a worker has learnt in one scan. Each scan has its own, so that none depends on those before it."""

    experiences: dict[str, Experience]  # by op
    built: set[str] = field(default_factory=set)  # the keys of networks


@lru_cache(maxsize=4)
def _memory_of(scan: str, tensorrt: TensorRT) -> _Memory:
    return _Memory(defaultdict(partial(Experience, _fixed_seconds(tensorrt))))


@dataclass(eq=False)
class _Candidate:
    """A case that has reached its build."""

    position: int
    experience: Experience
    traits: Traits
    key: str | None
    member: joint_builds.Member | None  # None: it is built alone


class _ScreenedStages(Stages):
    """Leaves a case's build to its batch, where `defer` says that the batch will see to it."""

    def __init__(self, task: Task, host: EngineHost, defer: Callable[[Conversion, Program], bool]) -> None:
        super().__init__(task, host)
        self._defer = defer

    def build(self) -> None:
        if self.outcome.depth == "build" and self._defer(self.conversion, self.program):
            self.outcome = replace(self.outcome, build=Build(screened=True))
        else:
            super().build()


class Batch:
    """Judges the screened tasks that a worker was given, and builds their networks in groups."""

    def __init__(self, tasks: Sequence[Task], services: WorkerServices) -> None:
        self._tasks, self._services, self._tensorrt = tasks, services, services.host().tensorrt
        self._memory = _memory_of(tasks[0].screening, self._tensorrt)
        self._answers: Answers = {}
        self._costly: set[int] = set()  # built here, these would hold up the batch while other workers idle
        self._under_way: dict[int, _Candidate] = {}
        self._waiting: dict[Hashable, list[_Candidate]] = defaultdict(list)
        self._began = time.monotonic()

    @property
    def _is_overdue(self) -> bool:
        return time.monotonic() - self._began > _BATCH_SECONDS

    def judge(self) -> Iterator[Answer]:
        """Some of the tasks. An answer holds only if its case builds, which `finish` settles."""
        positions = range(len(self._tasks))
        for start in positions[::CASES_ABREAST]:
            abreast = positions[start : start + CASES_ABREAST]
            cases = {
                position: _ScreenedStages(self._tasks[position], self._services.host(), partial(self._defer, position))
                for position in abreast
            }
            for position, answer, seconds in in_lockstep(cases, self._services.attending):
                self._receive(position, answer, seconds)
                yield answer
                # Quick cases are seen through, or the stages that they have passed would be wasted.
                is_quick = seconds <= QUICK_SECONDS and self._experience_of(position).group_size > 1
                if self._is_overdue and not is_quick:
                    return
            if self._is_overdue:
                return

    def finish(self) -> Answers:
        while self._waiting:
            self._settle(self._waiting.popitem()[1])
        return self._answers

    def _experience_of(self, position: int) -> Experience:
        return self._memory.experiences[self._tasks[position].case.op]

    def _defer(self, position: int, conversion: Conversion, program: Program) -> bool:
        task, network = self._tasks[position], conversion.network
        settings = joint_builds.settings_that_matter(network, task.case.settings)
        # A user's function can set what the reader does not see.
        key = None if task.converter else build_key(network, program, settings, None)
        if key in self._memory.built:
            return True
        if joint_builds.is_costly(network):
            self._costly.add(position)
            return True
        experience, traits = self._experience_of(position), traits_of(network)
        is_promising = experience.group_size > 1 and not experience.suspects(traits)
        member = joint_builds.member_of(conversion, program, settings) if is_promising else None
        self._under_way[position] = _Candidate(position, experience, traits, key, member)
        return member is not None

    def _receive(self, position: int, answer: Answer, seconds: float) -> None:
        self._answers[position] = None if position in self._costly else answer
        candidate = self._under_way.pop(position, None)
        if candidate and candidate.member:
            self._wait((self._tasks[position].case.op, candidate.member.kind), candidate)
        elif candidate:
            self._learn(candidate, answer, seconds)

    def _wait(self, kind: Hashable, candidate: _Candidate) -> None:
        self._waiting[kind].append(candidate)
        if len(self._waiting[kind]) >= candidate.experience.group_size:
            self._settle(self._waiting.pop(kind))

    def _settle(self, candidates: list[_Candidate]) -> None:
        """Each failure that is found changes which of the others are still worth grouping."""
        experience = candidates[0].experience
        while candidates:
            if experience.group_size == 1 and self._is_overdue:
                for candidate in candidates:
                    del self._answers[candidate.position]
                return
            suspect = next((candidate for candidate in candidates if experience.suspects(candidate.traits)), None)
            group = [suspect] if suspect else candidates[: experience.group_size]
            if len(group) == 1:
                self._build_alone(group[0])
                settled = group
            else:
                settled = group if self._builds(group) else self._find_culprit(group)
            candidates = [candidate for candidate in candidates if candidate not in settled]

    def _find_culprit(self, group: list[_Candidate]) -> list[_Candidate]:
        """Halves a group that failed, down to one case, while that pays. Returns the cases that it has settled."""
        settled: list[_Candidate] = []
        while len(group) > 2 and group[0].experience.group_size > 1:
            first, second = group[: len(group) // 2 + len(group) % 2], group[len(group) // 2 + len(group) % 2 :]
            if self._builds(first):
                settled, group = settled + first, second
            else:
                group = first
        for candidate in group:
            settled.append(candidate)
            if not self._build_alone(candidate):
                break
        return settled

    def _builds(self, group: list[_Candidate]) -> bool:
        self._services.announce_group(group[0].position)
        # Identical networks need one member between them.
        members = {candidate.key or candidate: candidate.member for candidate in group if candidate.member}
        began = time.perf_counter()
        is_built = joint_builds.builds_together(self._tensorrt, list(members.values()))
        seconds, experience = time.perf_counter() - began, group[0].experience
        if is_built:
            experience.note_built([candidate.traits for candidate in group], seconds)
            self._memory.built.update(candidate.key for candidate in group if candidate.key)
        else:
            experience.note_failed_group(seconds)
        return is_built

    def _build_alone(self, candidate: _Candidate) -> bool:
        """The whole case again, exactly as an ordinary scan judges it."""
        began = time.perf_counter()
        with self._services.attending(candidate.position):
            answer = self._answers[candidate.position] = Stages(
                self._tasks[candidate.position], self._services.host()
            ).run()
        return self._learn(candidate, answer, time.perf_counter() - began)

    def _learn(self, candidate: _Candidate, answer: Answer, seconds: float) -> bool:
        """Learns from a case's own build. Returns whether it built."""
        if not isinstance(answer, Outcome):
            return False
        if answer.verdict.reason is Reason.BUILDER_REFUSED:
            candidate.experience.note_failed_alone(candidate.traits, seconds)
        elif answer.build.seconds is not None:
            candidate.experience.note_built([candidate.traits], answer.build.seconds)
        return answer.build.seconds is not None
