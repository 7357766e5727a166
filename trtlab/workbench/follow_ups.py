"""The scans that start from a shown run. Both judge as that run did, whatever the lab's own options are."""

from contextlib import suppress
from dataclasses import replace

from trtlab.core.errors import UsageError
from trtlab.run import Run
from trtlab.runs.table import Table
from trtlab.scans.rerun import Replay
from trtlab.workbench import keeping
from trtlab.workbench.job import Order
from trtlab.workbench.scanning import Scanning
from trtlab.workbench.shown import Shown
from trtlab.workbench.values import notebook_converter, notebook_function
from trtlab.workers.user_code import UserCode

_MORE_CASES = 100


def notebook_code(run: Run) -> UserCode:
    """A run's converter functions, as the notebook defines them now."""
    functions = dict(run._code.converters)
    for name in run._table.converter_functions:
        with suppress(UsageError):
            functions[name] = notebook_converter(name)
    subject = notebook_function(run._table.title) if run._table.title.endswith("()") else None
    return UserCode(functions, [subject] if subject else run._code.functions.values(), run._table.converter_functions)


def more_cases(table: Table) -> int:
    """How many a refinement would add."""
    if not table.outcomes or not table.outcomes[0].case.is_op or not table.scans[-1].finished:
        return 0
    size = table.scans[-1].scope.grid_size
    return _MORE_CASES if size is None else max(min(_MORE_CASES, size - len(table.outcomes)), 0)


def _depth(scanning: Scanning, table: Table) -> str | None:
    """The run's deepest, or as deep as this machine goes."""
    return None if scanning.why_not(table.depths[-1]) else table.depths[-1]


def refinement(scanning: Scanning, shown: Shown) -> Order:
    """Within the filters that are in force."""
    table, count = shown.base, more_cases(shown.base)
    run = Run(table.where(shown.table.filters), notebook_code(shown.run))
    order = scanning.order(lambda _: run._refinement(run._table, count), lambda _: table.store, table)
    return replace(order, options=replace(table.scans[-1].options, depth=_depth(scanning, table)), issues=table.issues)


def replay(scanning: Scanning, shown: Shown) -> Order:
    """Always into a new file."""
    table, here = shown.base, scanning.options
    work = Replay(table, notebook_code(shown.run))
    file = keeping.free(table.store.path.with_stem(f"{table.store.path.stem}-replay"))
    depth = _depth(scanning, table)
    options = replace(table.options_of(table.outcomes[-1]), depth=depth, edition=here.edition, driver=here.driver)
    return replace(scanning.order(lambda _: work, lambda _: file, table), options=options)
