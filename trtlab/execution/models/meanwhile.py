"""Work in two threads of a worker, while TensorRT builds in one of them."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager

from trtlab.frontends.protocol import Tell

_SWITCH_SECONDS = 1e-5  # the builder waits this long for the GIL with each line that it logs


class Meanwhile:
    """The work says nothing until it is waited for, so that a crash or a hang is still told as the builder's."""

    def __init__(self, tell: Tell) -> None:
        self._tell, self._owner = tell, threading.current_thread()
        self._is_silent = self._is_abandoned = False

    def tell(self, words: str) -> None:
        if threading.current_thread() is not self._owner and self._is_abandoned:
            raise CancelledError
        if threading.current_thread() is self._owner or not self._is_silent:
            self._tell(words)

    @contextmanager
    def doing(self, jobs: Sequence[Callable[[], None]]) -> Iterator[list[Future[None]]]:
        """All jobs are over when the block is left, as the first thread then takes them from the other end.

        If the block raises, they are stopped at their next `tell`. What a job raises stays in its future.
        """
        self._is_silent, self._is_abandoned = True, False
        with ThreadPoolExecutor(1, "trtlab-meanwhile") as thread:
            futures = list(map(thread.submit, jobs))
            try:
                with quick_turns():
                    yield futures
            except BaseException:
                self._is_abandoned = True
                thread.shutdown(cancel_futures=True)
                raise
            finally:
                self._is_silent = False
            for position in reversed(range(len(jobs))):
                if futures[position].cancel():
                    futures[position] = _done_here(jobs[position])


@contextmanager
def quick_turns() -> Iterator[None]:
    """For a build beside a thread that runs Python."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def shared_with(thread: ThreadPoolExecutor, jobs: Sequence[Callable[[], None]]) -> None:
    """Does the jobs in turn. Once the other thread is free, it takes them from the far end."""
    futures = {job: thread.submit(job) for job in reversed(jobs)}
    for job in jobs:
        if futures[job].cancel():
            job()
        else:
            futures[job].result()


def _done_here(job: Callable[[], None]) -> Future[None]:
    future: Future[None] = Future()
    try:
        job()
        future.set_result(None)
    except Exception as error:
        future.set_exception(error)
    return future
