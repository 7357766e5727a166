"""Following long work, and stopping it."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Watch:
    """How a caller follows long work, and stops it."""

    tell: Callable[[str], None] = lambda words: None
    cancelled: threading.Event = field(default_factory=threading.Event)


def redraw_seconds() -> float:
    """In a log, a line that redraws ten times a second would be hundreds of lines."""
    return 0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10


@contextmanager
def progress_line(title: str, is_shown: bool) -> Iterator[Watch]:
    from tqdm.auto import tqdm  # imports ipywidgets in a notebook

    seconds = redraw_seconds()
    with tqdm(
        bar_format="{desc} [{elapsed}]",
        disable=not is_shown,
        leave=False,
        mininterval=seconds,
        miniters=0,
        delay=seconds,
    ) as line:

        def tell(words: str) -> None:
            line.set_description_str(f"{title}: {words}", refresh=False)
            line.update(0)

        yield Watch(tell)
