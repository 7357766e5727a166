"""A scan in the foreground, with a progress bar."""

from collections.abc import Sequence
from typing import Any

from trtlab.core.files import PathLike
from trtlab.core.options import Options
from trtlab.execution.models.auditor import scanner_for
from trtlab.execution.scans.work import Work
from trtlab.execution.workers.watching import Watch, redraw_seconds
from trtlab.store.known import KnownIssue
from trtlab.store.run_file import Store
from trtlab.store.table import Table, read_table


def execute(
    work: Work,
    options: Options,
    path: PathLike | Store | None,
    workers: int | None,
    progress: bool | Watch,
    client: Any,
    issues: Sequence[KnownIssue],
    screen: bool = False,
) -> Table:
    """Scans the work into a run file, and returns the run as it then stands."""
    from tqdm.auto import tqdm  # imports ipywidgets in a notebook

    watch = progress if isinstance(progress, Watch) else None  # it then draws the progress
    scanner = scanner_for(work, options, workers, client, screen, watch)
    store = path if isinstance(path, Store) else Store(path, create=True)
    scanner.begin(store, issues)
    interval = redraw_seconds()
    with tqdm(
        total=work.count, desc=work.scope.title, unit="case", disable=bool(watch) or not progress, mininterval=interval
    ) as bar:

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
