"""The stages of a case whose converter is changed for that case alone: to watch its conditions, or to mutate it."""

from collections import deque
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from trtlab.core.endings import CaseEnded
from trtlab.core.errors import UsageError
from trtlab.core.reach import Mutation, Source
from trtlab.core.status import Reason, Stage
from trtlab.core.task import Task
from trtlab.core.verdict import Verdict
from trtlab.execution.stages import Stages, sources_of_task
from trtlab.reach.mutations import mutated
from trtlab.reach.probes import probed, sighting
from trtlab.reach.sources import Sources
from trtlab.reach.swapping import Swap, swapped, swaps_for
from trtlab.trt.host import EngineHost


@lru_cache(maxsize=4)
def _probes_of(sources: Sources) -> dict[Source, list[Swap]]:
    """Grows as probes come upon further files."""
    return {}


class ProbeStages(Stages):
    """Ends after converting. The verdict means nothing, unless the case is invalid or the converter refused it."""

    def __init__(self, task: Task, host: EngineHost) -> None:
        super().__init__(task, host)
        self.pending = deque([self.prepare, self.expect, self.convert])

    def advance(self) -> None:
        try:
            super().advance()
        except UsageError:  # the user's op may raise for values that its grid does not hold
            if self.host.stage is not Stage.REFERENCE:
                raise
            self.pending.clear()

    def convert(self) -> None:
        self.host.enter(Stage.CONVERTING)
        probes = _probes_of(sources_of_task(self.task))
        while True:
            verdict = Verdict(Reason.WITHIN_TOLERANCE, Stage.CONVERTING)
            with swapped(swap for swaps in probes.values() for swap in swaps), sighting() as seen:
                try:
                    self._recorded_conversion()
                except CaseEnded as ending:
                    verdict = ending.verdict(Stage.CONVERTING)
            self.outcome = replace(self.outcome, verdict=verdict, sightings=tuple(seen))
            new = {
                visit.source for visit in (self.outcome.reach.visits if self.outcome.reach else ()) if visit.arcs
            } - probes.keys()
            if not new:
                return
            probes.update({source: swaps_for(source.file, probed(source.text, source.file)) for source in new})


@lru_cache(maxsize=4)
def _mutant_of(sources: Sources, mutation: Mutation) -> list[Swap]:
    """Is filled in once the functions exist."""
    return []


class MutantStages(Stages):
    def convert(self) -> None:
        assert self.task.mutation
        mutation, sources = self.task.mutation, sources_of_task(self.task)
        swaps = _mutant_of(sources, mutation)
        if not swaps:
            self.host.enter(Stage.CONVERTING)
            with suppress(CaseEnded):  # the converter may import its helpers only as it runs
                self._recorded_conversion()
            source = sources.of(mutation.file)
            if source is None or source.digest != mutation.digest:
                raise UsageError(f"{Path(mutation.file).name} has changed since the scan; scan again first")
            swaps += swaps_for(source.file, mutated(source.text, mutation.number))
        with swapped(swaps):
            super().convert()
