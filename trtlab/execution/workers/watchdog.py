"""Ending a worker that hangs after its parent has gone. A hang may hold the GIL, so the timer is faulthandler's."""

import faulthandler
import math
import time

_GRACE_SECONDS = 5  # in which a living parent ends the worker first, and says why
_RENEWAL_SECONDS = 1  # each new timer starts a thread, which costs a quick case a twentieth of its time


class Watchdog:
    def __init__(self) -> None:
        self._set_at = -math.inf

    def allow(self, seconds: float) -> None:
        """Lets the worker go on for at least that long from now."""
        if time.monotonic() - self._set_at > _RENEWAL_SECONDS:
            self._set_at = time.monotonic()
            faulthandler.dump_traceback_later(seconds + _RENEWAL_SECONDS + _GRACE_SECONDS, exit=True)

    def rest(self) -> None:
        self._set_at = -math.inf
        faulthandler.cancel_dump_traceback_later()
