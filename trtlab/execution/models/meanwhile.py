"""Work in a second thread of a worker, while TensorRT builds in the first."""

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
        usual_switch = sys.getswitchinterval()
        self._is_silent, self._is_abandoned = True, False
        with ThreadPoolExecutor(1, "trtlab-meanwhile") as thread:
            sys.setswitchinterval(_SWITCH_SECONDS)
            futures = list(map(thread.submit, jobs))
            try:
                yield futures
            except BaseException:
                self._is_abandoned = True
                thread.shutdown(cancel_futures=True)
                raise
            finally:
                self._is_silent = False
                sys.setswitchinterval(usual_switch)
            for position in reversed(range(len(jobs))):
                if futures[position].cancel():
                    futures[position] = _done_here(jobs[position])


def _done_here(job: Callable[[], None]) -> Future[None]:
    future: Future[None] = Future()
    try:
        job()
        future.set_result(None)
    except Exception as error:
        future.set_exception(error)
    return future
