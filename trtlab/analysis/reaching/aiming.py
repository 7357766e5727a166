"""Changes to a config that are meant to turn one condition of a converter."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from trtlab.analysis.reaching import changes
from trtlab.analysis.reaching.distances import ORDERINGS, gap_of, is_number
from trtlab.analysis.reaching.knobs import MAX_RANK, Knobs
from trtlab.core.reach import Sighting
from trtlab.core.values import Config

# What the types that a converter compares with mean for a case.
_TYPES = {
    **dict.fromkeys(("half", "float16"), ("precision", "fp16")),
    **dict.fromkeys(("bf16", "bfloat16"), ("precision", "bf16")),
    **{name: ("input_dtype", name) for name in ("int32", "int64", "int8", "uint8", "bool")},
}


def aimed(knobs: Knobs, config: Config, sightings: Sequence[Sighting]) -> Config:
    """A change that is meant to turn these conditions."""
    changed = copy.deepcopy(config)
    if knobs.rng.random() < 0.1:
        changes.pin_others(knobs, changed)
    for sighting in sightings:
        own, goal = _sides(knobs, sighting)
        if is_number(goal) and knobs.rng.random() < 0.15 and changes.resize_another(knobs, changed, own, goal):
            continue
        # An array, an infinity or a bare test of truth is seldom one of the case's own values.
        chance = 0.25 if is_number(own) and is_number(goal) and sighting.operator != "Truth" else 0.5
        if knobs.rng.random() < chance and changes.fill_a_constant(knobs, changed, goal):
            continue
        if knobs.rng.random() < 0.15:  # a limit often depends on the type
            changes.change_a_setting(knobs, changed)
        if knobs.is_narrowed and knobs.rng.random() < 0.5:
            changes.set_unset(knobs, changed)
        ways = [partial(_as_a_setting, knobs, changed, goal), partial(_replace, knobs, changed, own, goal)]
        if not any(way() for way in knobs.rng.sample(ways, 2)):
            _move(knobs, changed, own, goal)
    return changed


def extrapolated(knobs: Knobs, configs: tuple[Config, Config], sightings: tuple[Sighting, Sighting]) -> Config | None:
    """Two configs differ only in numbers, and that moved a condition. This goes on in a line to where it would turn."""
    (before, after), (first, second) = configs, map(gap_of, sightings)
    leaves = knobs.leaves(after)
    if first is None or second is None or first == second or leaves != knobs.leaves(before):
        return None
    moved = [leaf for leaf in leaves if knobs.get(before, leaf) != knobs.get(after, leaf)]
    changed, steps = copy.deepcopy(after), first / (first - second)
    goes_beyond = sightings[1].operator in ORDERINGS and knobs.rng.random() < 0.7
    for leaf in moved:
        old, new = knobs.get(before, leaf), knobs.get(after, leaf)
        value = old + steps * (new - old)
        margin = 0.01 * abs(value) if knobs.takes_floats(after, leaf) else 1
        knobs.set(changed, leaf, value + (math.copysign(margin, value - new or new - old) if goes_beyond else 0))
    return changed if moved else None


def _sides(knobs: Knobs, sighting: Sighting) -> tuple[Any, Any]:
    """One operand as it was, and what it would have to be."""
    rng, left, right = knobs.rng, sighting.left, sighting.right
    if sighting.operator == "Truth":
        return left, int(not left) if is_number(left) else None if left else knobs.any_number()
    if sighting.operator == "Mod" and is_number(left) and is_number(right):
        remainder = rng.choice((0, 0, 0, 1, -1, knobs.any_number(), right / 2, right * rng.random()))
        return left, right * rng.choice((1, 1, 2, 3, left // (right or 1) + 1)) + remainder
    if sighting.operator in ("In", "NotIn") and isinstance(right, list) and right:
        if left not in right and rng.random() < 0.3:
            return rng.choice(right), left
        right = rng.choice(right)
    own, goal = (left, right) if rng.random() < 0.7 else (right, left)
    if is_number(own) and is_number(goal) and (sighting.operator in ORDERINGS or own == goal):
        onwards = math.copysign(1, goal - own) if goal != own else rng.choice((-1, 1))
        steps = (
            (1, 1, 1, 2, 0, abs(goal))
            if isinstance(own, int)
            else (1, 0.5, 0, *(abs(goal) * share for share in (0.02, 0.1, 0.5, 1)))
        )
        goal += onwards * rng.choice(steps)
    return own, goal


def _as_a_setting(knobs: Knobs, config: Config, goal: Any) -> bool:
    if goal in (-1, 0) and "dynamic" in knobs.free and knobs.rng.random() < (0.5 if goal else 0.2):
        changes.change_dynamic_axes(knobs, config)
        return True
    if not isinstance(goal, str) or goal.lower() not in _TYPES:
        return False
    name, value = _TYPES[goal.lower()]
    if name in knobs.free:
        config[name] = value
    return name in knobs.free


def _replace(knobs: Knobs, config: Config, own: Any, goal: Any) -> bool:
    """Where the operand is one of the case's own values, puts the goal in its place."""
    seen = knobs.as_the_converter_sees(config)
    edits: list[tuple[str, Any]] = []
    for name in knobs.open:
        value = seen.get(name)
        if value == own and not (is_number(value) and is_number(goal)):
            edits.append((name, goal))
        if isinstance(value, list) and isinstance(own, list) and isinstance(goal, list) and own:
            starts = (at for at in range(len(value)) if value[at : at + len(own)] == own)
            edits += [(name, [*value[:at], *goal, *value[at + len(own) :]]) for at in starts]
        if (
            isinstance(value, list)
            and value
            and type(own) is int
            and is_number(goal)
            and len(value) - own in (0, 2)
            and 0 <= goal <= MAX_RANK
        ):
            edits.append((name, knobs.with_length(value, len(value) + int(goal) - own)))
    leaves = [
        leaf
        for leaf in knobs.leaves(seen)
        if is_number(own) and is_number(goal) and math.isclose(knobs.get(seen, leaf), own, rel_tol=1e-6)
    ]
    # The operand may only happen to equal a value.
    if not (edits or leaves) or (is_number(own) and knobs.rng.random() < 0.2):
        return False
    if knobs.rng.random() * (len(edits) + len(leaves)) < len(edits):
        name, value = knobs.rng.choice(edits)
        config[name] = copy.deepcopy(value)
        return True
    chosen = knobs.rng.choice(leaves)
    config[chosen[0]] = copy.deepcopy(seen[chosen[0]])
    for leaf in [leaf for leaf in leaves if leaf[0] == chosen[0]] if knobs.rng.random() < 0.3 else [chosen]:
        knobs.set(config, leaf, goal)
    return True


def _move(knobs: Knobs, config: Config, own: Any, goal: Any) -> None:
    """The operand was computed, so one of the values is moved as far, or by the same factor."""
    if isinstance(goal, list) and (lists := knobs.lists(config)):
        config[knobs.rng.choice(lists)] = list(goal)
        return
    if knobs.rng.random() < 0.3:
        changes.set_unset(knobs, config)
    if type(goal) is int and goal <= MAX_RANK and knobs.rng.random() < 0.25:  # it may count equal values
        return knobs.rng.choice((changes.level, changes.relate))(knobs, config)
    if not (leaves := knobs.leaves(config)) or not (is_number(own) and is_number(goal)):
        return changes.set_unset(knobs, config)
    leaf = knobs.rng.choice(leaves)
    value = knobs.get(config, leaf)
    scaled = value * goal / own if own else goal
    guesses = [
        value + goal - own,
        value - goal + own,
        scaled if isinstance(value, float) else math.ceil(scaled),
        goal,
        -goal,
    ]
    knobs.set(config, leaf, knobs.rng.choice([*guesses, *guesses[:3], value * own / (goal or 1)]))
