"""Standard output that a reader may close early, as `head` does."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class SafeStdout:
    """Stands in for `sys.stdout`. Past a closed pipe the command goes on, to write its files and give its status."""

    def __init__(self) -> None:
        self._stream = sys.stdout
        self.is_closed = False

    def __enter__(self) -> Self:
        sys.stdout = self
        return self

    def __exit__(self, *_: object) -> None:
        sys.stdout = self._stream
        self.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            self.is_closed = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())

    def write(self, text: str) -> int:
        encoding = getattr(self._stream, "encoding", None) or "utf-8"
        with self._surviving():
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._surviving():
            self._stream.flush()
