"""Taking some cases through each stage together.

A small case runs through more code than the processor's caches hold. Stage by stage, many cases take 40 % less time.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager

from trtlab.core.task import Answer
from trtlab.execution.stages import Stages

CASES_ABREAST = 32
# A case that has taken longer goes on to its end. So its timeout is one for all stages, and large arrays don't pile up.
QUICK_SECONDS = 0.01

Attending = Callable[[int], AbstractContextManager[None]]
"""Within it, a crash or a hang counts as that of the case at this position of the batch."""


def in_lockstep(cases: Mapping[int, Stages], attending: Attending) -> Iterator[tuple[int, Answer, float]]:
    """Each case's position, answer and seconds, as it ends."""
    waiting = deque((position, stages, 0.0) for position, stages in cases.items())
    while waiting:
        position, stages, spent = waiting.popleft()
        began = time.perf_counter() - spent
        with attending(position):
            stages.advance()
            while stages.pending and (not _may_wait(stages) or time.perf_counter() - began > QUICK_SECONDS):
                stages.advance()
            answer = None if stages.pending else stages.answer()
        spent = time.perf_counter() - began
        if answer is None:
            waiting.append((position, stages, spent))
        else:
            yield position, answer, spent


def _may_wait(stages: Stages) -> bool:
    """No other case may come between converting and building, since TensorRT has one log for all."""
    return stages.pending[0] in (stages.expect, stages.convert, stages.evaluate, stages.judge)
