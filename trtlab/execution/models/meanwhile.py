"""Work in a second thread of a worker, while TensorRT builds in the first."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from trtlab.frontends.protocol import Tell

T = TypeVar("T")
_SWITCH_SECONDS = 1e-4  # the builder waits this long for the GIL with each line that it logs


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
    def doing(self, work: Callable[[], T]) -> Iterator[Future[T]]:
        """The work is over when the block is left. If the block raises, it is stopped at its next `tell`."""
        usual_switch = sys.getswitchinterval()
        self._is_silent, self._is_abandoned = True, False
        with ThreadPoolExecutor(1, "trtlab-meanwhile") as thread:
            sys.setswitchinterval(_SWITCH_SECONDS)
            try:
                yield thread.submit(work)
            except BaseException:
                self._is_abandoned = True
                raise
            finally:
                self._is_silent = False
                sys.setswitchinterval(usual_switch)
