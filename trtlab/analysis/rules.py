"""Finding a short condition that sets failing cases apart from passing ones. Sets of cases are bit masks."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trtlab.core.values import Config, label
from trtlab.space.conditions import Clause, Condition

_MAX_CLAUSES = 4
_MAX_ALTERNATIVES = 3
_BEAM = 40
_ONES_WHEN_UNSET = ("strides", "dilations")
_MAX_VALUES = 64  # of an axis, beyond which only orderings are tried


@dataclass(frozen=True)
class Rule:
    condition: Condition
    failing: int  # how many failing cases it covers
    passing: int
    rival: Condition | None  # another, on other axes, that fits as well


def _clauses(name: str, values: list[Any], failing: list[Any]) -> Iterator[Clause]:
    """Candidates for one axis, those that say more about the cause first."""

    def numbers(among: list[Any]) -> set[Any]:
        items = (item for each in among for item in (each if isinstance(each, list) else [each]))
        return {item for item in items if isinstance(item, int | float) and not isinstance(item, bool)}

    ordered, has_lists = sorted(numbers(values)), any(isinstance(each, list) for each in values)
    if name in _ONES_WHEN_UNSET:
        yield Clause(name, ">", 1)
    if None in values:
        yield from (Clause(name, sign, None) for sign in ("==", "!="))
    if has_lists or len(ordered) > 2:
        if len(ordered) > _MAX_VALUES and (bad := numbers(failing)):
            ordered = [each for each in ordered if each < min(bad)][-1:] + [
                each for each in ordered if each > max(bad)
            ][:1]
        yield from (Clause(name, ">", each) for each in ordered)
        yield from (Clause(name, "<", each) for each in ordered)
    for sign in ("==", "!="):
        yield from (Clause(name, sign, each) for each in values[:_MAX_VALUES])


def _splits(configs: list[Config], names: list[str], failing: int) -> list[tuple[int, Clause]]:
    """For each way that some clause splits the cases, the first such clause."""
    splits: dict[tuple[str, int], Clause] = {}
    for name in names:
        groups: dict[str, tuple[Any, list[int]]] = {}
        for index, config in enumerate(configs):
            groups.setdefault(label(config.get(name)), (config.get(name), []))[1].append(index)
        by_value = [(value, _mask(indices, len(configs))) for value, indices in groups.values()]
        bad = [value for value, mask in by_value if mask & failing]
        for clause in _clauses(name, [value for value, _ in by_value], bad):
            mask = sum(mask for value, mask in by_value if clause.holds_for(value))
            if mask & failing and mask.bit_count() < len(configs):
                splits.setdefault((name, mask), clause)
    return [(mask, clause) for (_, mask), clause in splits.items()]


def _mask(indices: list[int], count: int) -> int:
    bits = bytearray(count // 8 + 1)
    for index in indices:
        bits[index // 8] |= 1 << index % 8
    return int.from_bytes(bits, "little")


def _conjunctions(splits: list[tuple[int, Clause]], wanted: int, passing: int) -> list[tuple[int, tuple[int, ...]]]:
    """Conjunctions with their masks, best first, by a beam search."""

    price = max(0.4, 0.05 * wanted.bit_count())

    def merit(item: tuple[int, tuple[int, ...]]) -> tuple[float, int, tuple[int, ...]]:
        hits, misses = (item[0] & wanted).bit_count(), (item[0] & passing).bit_count()
        # Each clause must earn its place, and a passing case counts against a rule more than a failing one for it.
        return -(hits * (hits / (hits + 2 * misses)) - price * len(item[1])), len(item[1]), item[1]

    beam: list[tuple[int, tuple[int, ...]]] = [(wanted | passing, ())]
    found = list(beam)
    for _ in range(_MAX_CLAUSES):
        grown = {
            tuple(sorted((*chosen, index))): mask & split
            for (mask, chosen), (index, (split, _)) in itertools.product(beam, enumerate(splits))
            if mask & split & wanted and mask & ~split & passing
        }
        items = [(mask, chosen) for chosen, mask in grown.items()]
        # Those that keep every failure may need further clauses before they look good.
        complete = [each for each in items if each[0] & wanted == wanted]
        beam = list(dict.fromkeys(sorted(items, key=merit)[:_BEAM] + sorted(complete, key=merit)[:_BEAM]))
        found += beam
    return sorted(found, key=merit)


def find_rule(failing: list[Config], passing: list[Config], names: list[str]) -> Rule:
    bad, good = (1 << len(failing)) - 1, ((1 << len(passing)) - 1) << len(failing)
    splits = _splits(failing + passing, names, bad)
    alternatives: list[tuple[Clause, ...]] = []
    covered, rival = 0, None
    while bad & ~covered and len(alternatives) < _MAX_ALTERNATIVES:
        ranked = _conjunctions(splits, bad & ~covered, good)
        mask, chosen = ranked[0]
        if alternatives and (mask & good).bit_count() >= (mask & bad & ~covered).bit_count():
            break
        axes = {splits[index][1].name for index in chosen}
        for other, clauses in ranked[1:]:
            if (
                not rival
                and other == mask
                and len(clauses) == len(chosen)
                and {splits[i][1].name for i in clauses} != axes
            ):
                rival = Condition((tuple(splits[index][1] for index in clauses),))
        alternatives.append(tuple(splits[index][1] for index in chosen))
        covered |= mask
    return Rule(Condition(tuple(alternatives)), (covered & bad).bit_count(), (covered & good).bit_count(), rival)
