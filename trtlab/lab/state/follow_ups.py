"""The scans that start from a shown run. Both judge as that run did, whatever the lab's own options are."""

from contextlib import suppress
from dataclasses import replace

from trtlab.api import Order, Run, Table, coverage_of, plan_refinement, plan_replay
from trtlab.core.case import names_a_function
from trtlab.core.errors import UsageError
from trtlab.lab.state import keeping
from trtlab.lab.state.scanning import Scanning
from trtlab.lab.state.shown import Shown
from trtlab.lab.state.values import notebook_converter, notebook_function

_MORE_CASES = 100


def with_notebook_code(run: Run) -> Run:
    """The run with its converters, and its function under test, as the notebook defines them now."""
    title = run.table.title
    functions = [notebook_function(title) if names_a_function(title) else None]
    for name in run.table.converter_functions:
        with suppress(UsageError):
            functions.append(notebook_converter(name))
    return run.with_code(filter(None, functions))


def more_cases(table: Table) -> int:
    """How many a refinement would add."""
    if not table.outcomes or not table.outcomes[0].case.is_op or not table.scans[-1].finished:
        return 0
    size = table.scans[-1].scope.grid_size
    # Branches that no case took may lie beyond the grid.
    return (
        _MORE_CASES if size is None or coverage_of(table).gaps else max(min(_MORE_CASES, size - len(table.outcomes)), 0)
    )


def _depth(scanning: Scanning, table: Table) -> str | None:
    """The run's deepest, or as deep as this machine goes."""
    return None if scanning.why_not(table.depths[-1]) else table.depths[-1]


def refinement(scanning: Scanning, shown: Shown, count: int) -> Order:
    """The cases that tell most, within the filters that are in force."""
    table = shown.base
    run = with_notebook_code(Run(table.where(shown.table.filters), shown.code))
    order = scanning.order(plan_refinement(run, count), lambda _: table.store, table)
    options = replace(table.scans[-1].options, depth=_depth(scanning, table))
    return replace(order, settings=replace(order.settings, options=options), issues=table.issues)


def replay(scanning: Scanning, shown: Shown) -> Order:
    """Always into a new file."""
    table, here = shown.base, scanning.options
    file = keeping.free(table.store.path.with_stem(f"{table.store.path.stem}-replay"))
    depth = _depth(scanning, table)
    options = replace(table.options_of(table.latest), depth=depth, edition=here.edition, driver=here.driver)
    order = scanning.order(plan_replay(with_notebook_code(shown.whole)), lambda _: file, table)
    return replace(order, settings=replace(order.settings, options=options))
