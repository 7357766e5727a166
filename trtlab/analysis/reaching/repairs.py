"""Further changes that may make a changed config valid again."""

import copy
import math
from collections.abc import Iterator
from typing import Any, TypeGuard

from trtlab.analysis.reaching.knobs import MAX_RANK, OTHER_SHAPES, SHAPE, Knobs
from trtlab.core.values import Config


def repairs(knobs: Knobs, before: Config, after: Config) -> Iterator[Config]:
    """Further changes that may make a config valid again, such as an input that grows to hold a larger kernel."""
    moved = [leaf for leaf in knobs.leaves(after) if knobs.get(before, leaf) != knobs.get(after, leaf)]
    others = [name for name in knobs.open if before.get(name) == after.get(name)]
    shape, old_shape = after.get(SHAPE) or [], before.get(SHAPE) or []
    for prefers_pairs in (False, True) if len(shape) != len(old_shape) else ():
        yield after | {
            name: _resized(knobs, after[name], len(old_shape), len(shape), prefers_pairs)
            for name in others
            if isinstance(after.get(name), list)
        }
    yield from _with_equal_lengths(knobs, before, after, others)
    yield from _with_equal_totals(knobs, before, after)
    for leaf in moved[:1]:
        old, new = knobs.get(before, leaf), knobs.get(after, leaf)
        if SHAPE in others and (size := math.ceil(abs(new))):
            first = knobs.rng.choice((2, 2, len(shape) - 1, 0))
            yield after | {
                SHAPE: [length if axis < first else max(length, 2 * size + 1) for axis, length in enumerate(shape)]
            }
            yield (
                after
                | {SHAPE: [size if axis == 1 else length for axis, length in enumerate(shape)]}
                | {
                    name: size
                    for name in others
                    if knobs.op.param(name).role == "size" and type(after.get(name)) is int
                }
            )
        if type(new) is int and new > 1:
            yield from _with_multiples(knobs, after, others, new)
        following = copy.deepcopy(after)
        for other in (other for other in knobs.leaves(after) if knobs.get(after, other) == old):
            knobs.set(following, other, new)
        yield following
    if after.get(OTHER_SHAPES) and OTHER_SHAPES in others:  # they were chosen for other sizes
        yield after | {OTHER_SHAPES: None}
    unusual = [name for name in others if name != SHAPE and after.get(name) != knobs.op.defaults.get(name)]
    for name in knobs.rng.sample(unusual, min(len(unusual), 3)):  # one may rule out the change, as auto_pad does pads
        yield after | {name: knobs.op.defaults.get(name)}
    plain = {name: knobs.op.defaults.get(name) for name in others if name != SHAPE}
    yield after | plain
    for _ in range(3 if others else 0):
        names = knobs.rng.sample(others, min(len(others), 2))
        yield after | {name: knobs.rng.choice(knobs.values.get(name) or [after.get(name)]) for name in names}


def with_others_following(before: Config, after: Config) -> Config:
    """The sizes that other inputs were given change along with those of the first input that they equalled."""
    old, new, others = before.get(SHAPE) or [], after.get(SHAPE) or [], after.get(OTHER_SHAPES)
    if old == new or len(old) != len(new) or not isinstance(others, dict) or others != before.get(OTHER_SHAPES):
        return after
    followed = {
        name: [
            new[axis] if -axis <= len(old) and shape[axis] == old[axis] else shape[axis]
            for axis in range(-len(shape), 0)
        ]
        for name, shape in others.items()
    }
    return after | {OTHER_SHAPES: followed}


def _with_equal_lengths(knobs: Knobs, before: Config, after: Config, others: list[str]) -> Iterator[Config]:
    """When a list has grown, those that were as long follow it, and the input gets an axis for each item."""
    for name in (name for name in knobs.open if name != SHAPE and isinstance(after.get(name), list)):
        old, length = before[name] if isinstance(before.get(name), list) else [], len(after[name])
        if len(old) != length <= MAX_RANK:
            peers = [other for other in others if other != SHAPE and isinstance(after.get(other), list)]
            followed = after | {
                other: knobs.with_length(after[other], length) for other in peers if len(after[other]) == len(old)
            }
            yield followed
            for rank in (length, length + 2) if SHAPE in others and after.get(SHAPE) is not None else ():
                yield followed | {SHAPE: knobs.with_length(after[SHAPE], rank)}


def _with_equal_totals(knobs: Knobs, before: Config, after: Config) -> Iterator[Config]:
    """The items of a list may have to add up to one of the input's sizes, or multiply to all of them."""
    old_shape, shape = before.get(SHAPE) or [], after.get(SHAPE) or []
    for name in (name for name in knobs.open if name != SHAPE and SHAPE in knobs.open):
        old, new = before.get(name), after.get(name)
        if not (_are_counts(old) and _are_counts(new)) or len(shape) != len(old_shape):
            continue
        for axis in (axis for axis, size in enumerate(old_shape) if size == sum(old)):
            if old != new:
                yield after | {SHAPE: [*shape[:axis], sum(new), *shape[axis + 1 :]]}
            elif shape[axis] != sum(new):
                yield after | {name: [new[0] + shape[axis] - sum(new), *new[1:]]}
        if math.prod(old) == math.prod(old_shape) and math.prod(new) != math.prod(shape):
            follower, leader = (SHAPE, new) if old != new else (name, shape)
            yield after | {follower: _refactored(knobs, leader, len(after[follower]))}


def _are_counts(value: Any) -> TypeGuard[list[int]]:
    return isinstance(value, list) and bool(value) and all(type(item) is int and item >= 0 for item in value)


def _refactored(knobs: Knobs, factors: list[int], length: int) -> list[int]:
    """So many numbers with the same product."""
    merged = [1] * max(length, 1)
    for factor in factors:
        merged[knobs.rng.randrange(len(merged))] *= factor
    return merged


def _with_multiples(knobs: Knobs, config: Config, names: list[str], factor: int) -> Iterator[Config]:
    """A count of groups or blocks has to divide some of the sizes."""
    sizes = [leaf for leaf in knobs.leaves(config) if leaf[0] in names and knobs.op.param(leaf[0]).role == "size"]
    channels = [leaf for leaf in sizes if leaf[1] in (None, 1)]
    for chosen in (channels, [leaf for leaf in sizes if leaf[1] not in (0, 1)], sizes):
        for unit in (factor, factor * factor):
            changed = copy.deepcopy(config)
            for leaf in chosen:
                knobs.set(changed, leaf, unit * knobs.rng.choice((1, 1, 2, 3)))
            yield changed


def _resized(knobs: Knobs, values: list[Any], old_rank: int, rank: int, prefers_pairs: bool) -> list[Any]:
    """A list with one or two values for each axis, or for each spatial one, as it would be at another rank.

    Four values at rank 4 may be either.
    """
    may_be_single = len(values) in (old_rank, old_rank - 2)
    is_paired = len(values) in (2 * old_rank, 2 * old_rank - 4) and (prefers_pairs or not may_be_single)
    return knobs.with_length(values, len(values) + (rank - old_rank) * (2 if is_paired else 1))
