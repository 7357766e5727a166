"""A scan in the foreground, with a progress bar."""

from collections.abc import Sequence
from typing import Any

from trtlab.core.files import PathLike
from trtlab.core.options import Options
from trtlab.runs.known import KnownIssue
from trtlab.runs.store import Store
from trtlab.runs.table import Table, read_table
from trtlab.scans.scanner import Scanner
from trtlab.scans.work import Work
from trtlab.workers.errands import redraw_seconds


def execute(
    work: Work,
    options: Options,
    path: PathLike | Store | None,
    workers: int | None,
    progress: bool,
    client: Any,
    issues: Sequence[KnownIssue],
    screen: bool = False,
) -> Table:
    from tqdm.auto import tqdm  # imports ipywidgets in a notebook

    scanner = Scanner(work, options, workers, client, screen)
    store = path if isinstance(path, Store) else Store(path, create=True)
    scanner.begin(store, issues)
    interval = redraw_seconds()
    with tqdm(total=work.count, desc=work.scope.title, unit="case", disable=not progress, mininterval=interval) as bar:

        def show() -> None:
            if scanner.reused:
                counts = f"{scanner.reused} reused, {scanner.failed} of the rest failed"
            else:
                counts = f"{scanner.failed} failed"
            bar.set_postfix_str(counts, refresh=False)
            bar.update(scanner.done - bar.n)

        scanner.run(show)
        bar.total = scanner.done  # a sample can run out of valid cases
    return read_table(store)
