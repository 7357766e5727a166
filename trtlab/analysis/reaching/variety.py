"""How cases that take one branch differ.

The first case to reach a branch meets its condition in the plainest way, with many values equal or 1. Those are the
cases in which a wrong shortcut happens to be right, so the others should break each such coincidence.
"""

import itertools
from collections import Counter
from collections.abc import Hashable

from trtlab.analysis.reaching.distances import is_number
from trtlab.analysis.reaching.knobs import DATA_SEED
from trtlab.core.values import Config, label

Trait = tuple[Hashable, ...]
"""Something that a fault may turn on. Its first item is a key of _WEIGHTS."""

_WEIGHTS = {"choice": 4.0, "number": 1.0, "within": 1.0, "across": 0.15}
_MOST_ITEMS = 8  # of one list


def traits_of(config: Config) -> frozenset[Trait]:
    """Each choice, the kind of each number, and how each two numbers compare."""
    traits: set[Trait] = set()
    numbers: dict[tuple[str, int], float] = {}
    for name, value in _flattened(config).items():
        items = value if isinstance(value, list) else [value]
        if all(is_number(item) and not isinstance(item, bool) for item in items):
            traits.add(("choice", name, len(items)))
            numbers |= {(name, place): item for place, item in enumerate(items[:_MOST_ITEMS])}
        else:
            traits.add(("choice", name, label(value)))
    traits.update(("number", place, _kind_of(number)) for place, number in numbers.items())
    for (one, left), (other, right) in itertools.combinations(numbers.items(), 2):
        traits.add(("within" if one[0] == other[0] else "across", one, other, left == right, left < right))
    return frozenset(traits)


def novelty(traits: frozenset[Trait], seen: Counter[Trait]) -> float:
    """What a case adds to those whose traits have been counted. A second or third showing is still worth a little."""
    return sum(_WEIGHTS[str(trait[0])] / (1 + seen[trait]) ** 2 for trait in traits)


def _flattened(config: Config) -> Config:
    flat: Config = {}
    for name, value in config.items():
        flat |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    flat.pop(DATA_SEED, None)
    return flat


def _kind_of(number: float) -> Hashable:
    if number in (-1, 0, 1, 2):
        return number
    return number < 0, number % 2 if number % 1 == 0 else abs(number) < 1
