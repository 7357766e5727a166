"""A scan in the foreground, with a progress bar."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from trtlab.scanning.known import KnownIssue
from trtlab.scanning.options import Options
from trtlab.scanning.request import Work
from trtlab.scanning.scanner import Scanner
from trtlab.scanning.store import Store
from trtlab.scanning.table import Table, read_table


def execute(
    work: Work,
    options: Options,
    path: str | os.PathLike[str] | None,
    workers: int | None,
    progress: bool,
    client: Any,
    known: Sequence[KnownIssue],
) -> Table:
    from tqdm.auto import tqdm  # imports ipywidgets in a notebook

    scanner = Scanner(work, options, workers, client, known)
    store = Store(path, create=True)
    scanner.check_store(store)
    # In a log, a bar that redraws ten times a second would be hundreds of lines.
    interval = 0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10
    with tqdm(total=work.count, desc=work.title, unit="case", disable=not progress, mininterval=interval) as bar:

        def show() -> None:
            bar.set_postfix_str(f"{scanner.failed} failed" + f", {scanner.reused} reused" * bool(scanner.reused), False)
            bar.update(scanner.done - bar.n)

        scanner.run(store, show)
        bar.total = scanner.done  # a sample can run out of valid cases
    return read_table(store)
