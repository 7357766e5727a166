"""The stages of a case whose converter is changed for that case alone: to watch its conditions, or to mutate it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import psutil

from trtlab.core.endings import CaseEnded
from trtlab.core.errors import UsageError
from trtlab.core.reach import Mutation, Source
from trtlab.core.status import Stage
from trtlab.core.task import Answer
from trtlab.execution.stages import Stages, sources_of_task
from trtlab.reach.mutations import mutated
from trtlab.reach.probes import probed, sighting
from trtlab.reach.sources import Sources
from trtlab.reach.swapping import Swap, swapped, swaps_for

_PROBE_BYTES = 2**30


@contextmanager
def _growing_by_at_most(size: int) -> Iterator[None]:
    """No one asked for a probe, and shapes don't always tell what it will take. It must not fill the machine."""
    if sys.platform != "linux":
        yield
        return
    import resource

    before = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = psutil.Process().memory_info().data + size
    resource.setrlimit(resource.RLIMIT_DATA, (min([wanted, *(own for own in before if own >= 0)]), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@lru_cache(maxsize=4)
def _probes_of(sources: Sources) -> dict[Source, list[Swap]]:
    """Grows as probes come upon further files."""
    return {}


class ProbeStages(Stages):
    """Also tells what the converter's conditions were given. It keeps no evidence."""

    def run(self) -> Answer:
        with _growing_by_at_most(_PROBE_BYTES):
            return super().run()

    def answer(self) -> Answer:
        self.outcome = replace(self.outcome, evidence={})
        return super().answer()

    def advance(self) -> None:
        try:
            super().advance()
        except UsageError:  # the user's op may raise for values that its grid does not hold
            if self.host.stage is not Stage.REFERENCE:
                raise
            self.pending.clear()

    def expect(self) -> None:
        """Only the reference tells that made-up shapes fit. Without one, a converter may be right to refuse them."""
        super().expect()
        if self.task.case.config.get("other_shapes") and not self._judge.expected:
            self.pending.clear()

    def convert(self) -> None:
        probes = _probes_of(sources_of_task(self.task))
        while True:
            ending = None
            with swapped(swap for swaps in probes.values() for swap in swaps), sighting() as seen:
                try:
                    super().convert()
                except CaseEnded as error:
                    ending = error
            self.outcome = replace(self.outcome, sightings=tuple(seen))
            visits = self.outcome.reach.visits if self.outcome.reach else ()
            if not (new := {visit.source for visit in visits if visit.arcs} - probes.keys()):
                break
            probes.update({source: swaps_for(source.file, probed(source.text, source.file)) for source in new})
        if ending:
            raise ending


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
