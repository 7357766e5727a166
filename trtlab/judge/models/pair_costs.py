"""What each Q/DQ pair costs a model's outputs, in a bounded number of evaluations."""

import math
from collections.abc import Callable, Sequence

_ALONE, _GROUPS = 12, 12

Errors = Callable[[list[list[str]]], list[float]]
"""Evaluates the model once for each group, with only that group's pairs, and gives the outputs' errors."""


def pair_costs(own_errors: dict[str, float], errors_of: Errors) -> dict[str, float]:
    """`own_errors` has the error of each pair's own tensor, in the order of the graph.

    The pairs that round worst are measured alone, and the others in stretches of neighbours, which share out their
    cost by their own errors. A stretch that might hide the costliest pair is halved, so that one is always measured.
    """
    worst = sorted(own_errors, key=lambda name: -own_errors[name])[:_ALONE]
    rest = [name for name in own_errors if name not in worst]
    length = math.ceil(len(rest) / _GROUPS) or 1
    pending = [[name] for name in worst] + [rest[start : start + length] for start in range(0, len(rest), length)]
    measured: list[tuple[list[str], float]] = []
    while pending:
        measured += zip(pending, errors_of(pending), strict=True)
        highest = max(cost for group, cost in measured if len(group) == 1)
        group, cost = max(measured, key=lambda entry: (len(entry[0]) > 1, entry[1]))
        pending = [group[: len(group) // 2], group[len(group) // 2 :]] if group[1:] and cost > highest else []
        measured = [entry for entry in measured if not pending or entry[0] is not group]
    return {name: share for group, cost in measured for name, share in _shared(group, cost, own_errors)}


def _shared(group: Sequence[str], cost: float, own_errors: dict[str, float]) -> list[tuple[str, float]]:
    """Independent errors add up as squares do."""
    together = math.hypot(*(own_errors[name] for name in group))
    if len(group) == 1 or not 0 < together < math.inf:
        return [(name, cost / math.sqrt(len(group))) for name in group]
    return [(name, cost * own_errors[name] / together) for name in group]
