"""Changes to a config that have no condition in view."""

import copy
from collections.abc import Callable
from typing import Any

from trtlab.analysis.reaching import changes
from trtlab.analysis.reaching.knobs import CONSTANTS, OTHER_SHAPES, Knobs
from trtlab.core.values import Config

_STEPS = range(1, 13)
_BLIND: list[Callable[[Knobs, Config], object]] = [
    changes.take_constant,
    changes.take_constant,
    changes.relate,
    changes.level,
    changes.set_unset,
    changes.change_rank,
    changes.reorder,
    changes.reword,
    changes.rename,
    changes.change_a_setting,
    changes.change_a_setting,
    changes.change_dynamic_axes,
    changes.take_an_edge,
    changes.broadcast_another,
    changes.equalise_others,
    changes.broadcast_the_first,
    lambda knobs, config: changes.fill_a_constant(knobs, config, None),
    lambda knobs, config: changes.resize_another(knobs, config, None, knobs.any_number()),
]


def varied(knobs: Knobs, config: Config) -> Config:
    """With other values of the grid, which is how cases that take one branch come to differ."""
    names = knobs.rng.sample(list(knobs.values), min(len(knobs.values), knobs.rng.randint(1, 3)))
    return config | {name: knobs.rng.choice(knobs.values[name]) for name in names}


def nudged(knobs: Knobs, config: Config) -> Config:
    """With one small change, so that it is likely to take the same branch in another way."""
    rng, changed = knobs.rng, copy.deepcopy(config)
    if not knobs.free:
        return changed
    name = rng.choice(knobs.free)
    if config.get(CONSTANTS) and rng.random() < 0.2:
        changes.fill_a_constant(knobs, changed, None)
    elif name in knobs.settings:
        changes.change_a_setting(knobs, changed, name)
    elif isinstance(config.get(name), str) and rng.random() < 0.3:
        changes.reword(knobs, changed)
    elif isinstance(config.get(name), list) and rng.random() < 0.15:
        rng.shuffle(changed[name])
    elif name == OTHER_SHAPES:
        if rng.random() < 0.3:
            changes.broadcast_another(knobs, changed)
        else:
            changes.resize_another(knobs, changed, None, rng.randint(1, 6))
    elif (leaves := [leaf for leaf in knobs.leaves(config) if leaf[0] == name]) and rng.random() < 0.7:
        leaf = rng.choice(leaves)
        old = knobs.get(config, leaf)
        new = rng.choice((old + 1, old - 1, old + 2, old + 3, 2 * old, 3 * old, -old, 1, old + rng.choice(_STEPS)))
        if knobs.takes_floats(config, leaf) and rng.random() < 0.4:
            new = round(old * rng.uniform(0.3, 1.7), 3) or rng.choice((-0.5, 0.25))
        if old % 1 and rng.random() < 0.3:  # it may have met a condition only once rounded to its type
            new = round(old)
        # The branch may hang on an equality, so values that are equal may move together.
        equal = [other for other in knobs.leaves(config) if knobs.get(config, other) == old and other != leaf]
        for moved in (leaf, *rng.sample(equal, rng.choice((0, 0, rng.randint(0, len(equal)))))):
            knobs.set(changed, moved, new)
    elif name in knobs.values:
        changed[name] = _fitted(knobs, rng.choice(knobs.values[name]), config.get(name))
    return changed


def _fitted(knobs: Knobs, value: Any, old: Any) -> Any:
    """A list of the grid may have been meant for another rank."""
    is_list = isinstance(value, list) and isinstance(old, list)
    return knobs.with_length(value, len(old)) if is_list and knobs.rng.random() < 0.5 else copy.deepcopy(value)


def blind(knobs: Knobs, config: Config) -> Config:
    changed = copy.deepcopy(varied(knobs, config) if knobs.rng.random() < 0.3 else config)
    left = knobs.rng.choice((1, 1, 2))
    for change in knobs.rng.sample(_BLIND, len(_BLIND)):  # many don't apply to a given op
        before = copy.deepcopy(changed)
        change(knobs, changed)
        if not (left := left - (changed != before)):
            break
    return changed
