"""Which case of one run is which of another."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

from trtlab.core.case import Case
from trtlab.core.outcome import Outcome

Pair = tuple[int | None, int | None]
"""Positions in the older and the newer list. None: the case is only in the other one."""


def given_names(case: Case) -> list[str]:
    """The names of a case's nodes, but for those like Relu_7: these only tell a position, which any edit changes."""
    names = case.config.get("nodes") or [case.node]
    return [name for name in names if not re.fullmatch(rf"{re.escape(case.op)}_\d+", name)]


def _is_the_whole(case: Case) -> object:
    return case.is_model or None


def _by_name(case: Case) -> object:
    return case.node if case.node_attributes is None or case.node in given_names(case) else None


def _of_node(*keys: str) -> Callable[[Case], object]:
    return lambda case: None if case.node_attributes is None else [case.config[key] for key in keys]


# The surest sign first: then the same computation, the same node at other sizes, with other attributes, or moved.
_SIGNS = (
    _by_name,
    _of_node("attributes", "inputs"),
    _of_node("attributes", "node"),
    _of_node("inputs"),
    _of_node("attributes"),
)


def _matched(rounds: Sequence[tuple[list[object], list[object]]]) -> Iterator[Pair]:
    """Each round has a key for every old and new case, and pairs up those that are left. None matches nothing."""
    old_left, new_left = (dict.fromkeys(range(len(keys))) for keys in rounds[0])
    partners: dict[int, int] = {}
    for old_keys, new_keys in rounds:
        waiting: dict[str, list[int]] = {}
        for old in reversed(old_left):
            waiting.setdefault(json.dumps(old_keys[old], sort_keys=True), []).append(old)
        for new in list(new_left):
            if new_keys[new] is not None and (same := waiting.get(json.dumps(new_keys[new], sort_keys=True))):
                partners[new] = same.pop()
                del old_left[partners[new]], new_left[new]
    yield from ((partners.get(new), new) for new in range(len(rounds[0][1])))
    yield from ((old, None) for old in old_left)


def node_pairs(old: Sequence[Case], new: Sequence[Case]) -> Iterator[Pair]:
    def keys(cases: Sequence[Case], sign: Callable[[Case], object]) -> list[object]:
        return [None if case.is_op or (key := sign(case)) is None else [case.op, key] for case in cases]

    wholes = (list(map(_is_the_whole, old)), list(map(_is_the_whole, new)))  # whatever the two models are called
    return _matched([wholes, *((keys(old, sign), keys(new, sign)) for sign in _SIGNS)])


def _op_pairs(old: Sequence[Outcome], new: Sequence[Outcome]) -> Iterator[Pair]:
    """Pairs cases by config. Among the cases of one config, those on the same tensors pair up first."""

    def keys(outcomes: Sequence[Outcome], with_tensors: bool) -> list[object]:
        return [
            [
                outcome.op,
                {name: value for name, value in outcome.config.items() if value is not None},
                with_tensors and outcome.tensor_set,
            ]
            for outcome in outcomes
        ]

    return _matched([(keys(old, with_tensors), keys(new, with_tensors)) for with_tensors in (True, False)])


def pairs_of(old: Sequence[Outcome], new: Sequence[Outcome]) -> Iterator[tuple[Outcome | None, Outcome | None]]:
    """Every case of both runs once."""
    if all(outcome.case.is_op for outcome in (*old[:1], *new[:1])):
        pairs = _op_pairs(old, new)
    else:
        pairs = node_pairs([outcome.case for outcome in old], [outcome.case for outcome in new])
    for before, after in pairs:
        yield None if before is None else old[before], None if after is None else new[after]
