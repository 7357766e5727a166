"""Changes to a config that may take a converter down another path."""

import copy
import math
import random
import re
import string
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from trtlab.analysis.reaching.constant_inputs import any_content, with_number
from trtlab.analysis.reaching.distances import ORDERINGS, is_number
from trtlab.core.dtypes import QUANTIZED
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import UsageError
from trtlab.core.reach import Sighting
from trtlab.core.values import Config
from trtlab.space.data import Operand
from trtlab.space.op import Op
from trtlab.space.params import FLOAT, FLOATS, LIST_TYPES, TEXTS
from trtlab.space.settings import DEFAULT_OPSET

Leaf = tuple[str, int | None]
"""A parameter that is a number, or one place in one that is a list."""

_SHAPE, _OTHER_SHAPES = "input_shape", "other_shapes"
CONSTANTS = "constant inputs"  # in a config under search: for some of those, its content
_ROUND_NUMBERS = (0, 1, 2, 3, 4, 5, 7, 8, 16, 32, 64, 128, 256)
_STEPS = range(1, 13)
_MAX_RANK = 8
_MAX_SIZE = 2**20
# What the types that a converter compares with mean for a case.
_TYPES = {
    **dict.fromkeys(("half", "float16"), ("precision", "fp16")),
    **dict.fromkeys(("bf16", "bfloat16"), ("precision", "bf16")),
    **{name: ("input_dtype", name) for name in ("int32", "int64", "int8", "uint8", "bool")},
}


class Changer:
    """Changes the `free` parameters of an op. A setting that is an axis keeps to its values or a named one."""

    def __init__(self, op: Op, free: Sequence[str], axes: dict[str, list[Any]], rng: random.Random) -> None:
        self._op, self._free, self._rng = op, free, rng
        self._open = [name for name in free if op.param(name).role != "setting"]
        declared = {name: [*op.param(name).values, *op.param(name).choices] for name in self._open}
        self._values = {name: values for name in free if (values := [*axes.get(name, ()), *declared.get(name, ())])}
        self._settings = {name: self._range_of(name) for name in free if name not in (*self._open, *axes)}
        self.constants: list[float] = []  # those of the converter's source
        self.words: list[str] = []  # its strings that may be names

    def _range_of(self, setting: str) -> list[Any]:
        if setting == "opset":
            return list(range(self._op.min_opset, DEFAULT_OPSET + 1))
        return [choice for choice in self._op.param(setting).choices if choice != "float64"]

    def checked(self, config: Config) -> Config | None:
        """The config in its canonical form; None if a parameter does not take its value."""
        try:
            parsed = config | {name: self._op.parse(name, config[name]) for name in self._free if name in config}
        except UsageError:
            return None
        sizes = (self._get(parsed, leaf) for leaf in self._leaves(parsed) if self._op.param(leaf[0]).role == "size")
        return parsed if all(size <= _MAX_SIZE for size in sizes) else None

    def aimed(self, config: Config, sightings: Sequence[Sighting]) -> Config:
        """A change that is meant to turn these conditions."""
        changed = copy.deepcopy(config)
        for sighting in sightings:
            own, goal = self._sides(sighting)
            if is_number(goal) and self._rng.random() < 0.15 and self._resize_another(changed, own, goal):
                continue
            # An array, an infinity or a bare test of truth is seldom one of the case's own values.
            chance = 0.25 if is_number(own) and is_number(goal) and sighting.operator != "Truth" else 0.5
            if self._rng.random() < chance and self._fill_a_constant(changed, goal):
                continue
            if self._rng.random() < 0.15:  # a limit often depends on the type
                self._change_a_setting(changed)
            ways = [partial(self._as_a_setting, changed, goal), partial(self._replace, changed, own, goal)]
            if not any(way() for way in self._rng.sample(ways, 2)):
                self._move(changed, own, goal)
        return changed

    def varied(self, config: Config) -> Config:
        """With other values of the grid, which is how cases that take one branch come to differ."""
        names = self._rng.sample(list(self._values), min(len(self._values), self._rng.randint(1, 3)))
        return config | {name: self._rng.choice(self._values[name]) for name in names}

    def nudged(self, config: Config) -> Config:
        """With one small change, so that it is likely to take the same branch in another way."""
        rng, changed = self._rng, copy.deepcopy(config)
        if not self._free:
            return changed
        name = rng.choice(self._free)
        if config.get(CONSTANTS) and rng.random() < 0.2:
            self._fill_a_constant(changed, None)
        elif name in self._settings:
            self._change_a_setting(changed)
        elif isinstance(config.get(name), str) and rng.random() < 0.3:
            self._reword(changed)
        elif name == _OTHER_SHAPES:
            self._resize_another(changed, None, rng.randint(1, 6))
        elif (leaves := [leaf for leaf in self._leaves(config) if leaf[0] == name]) and rng.random() < 0.7:
            leaf = rng.choice(leaves)
            old = self._get(config, leaf)
            new = rng.choice((old + 1, old - 1, old + 2, old + 3, 2 * old, 3 * old, -old, 1, old + rng.choice(_STEPS)))
            # The branch may hang on an equality, so values that are equal may move together.
            equal = [other for other in self._leaves(config) if self._get(config, other) == old and other != leaf]
            for moved in (leaf, *rng.sample(equal, rng.choice((0, 0, rng.randint(0, len(equal)))))):
                self._set(changed, moved, new)
        elif name in self._values:
            changed[name] = self._fitted(rng.choice(self._values[name]), config.get(name))
        return changed

    def _fitted(self, value: Any, old: Any) -> Any:
        """A list of the grid may have been meant for another rank."""
        is_list = isinstance(value, list) and isinstance(old, list)
        return self._with_length(value, len(old)) if is_list and self._rng.random() < 0.5 else copy.deepcopy(value)

    def blind(self, config: Config) -> Config:
        changed = copy.deepcopy(self.varied(config) if self._rng.random() < 0.3 else config)
        changes: list[Callable[[Config], object]] = [
            self._take_constant,
            self._take_constant,
            self._relate,
            self._level,
            self._set_unset,
            self._change_rank,
            self._reorder,
            self._reword,
            self._rename,
            self._change_a_setting,
            self._change_a_setting,
            self._take_an_edge,
            lambda config: self._fill_a_constant(config, None),
            lambda config: self._resize_another(config, None, self._constant()),
        ]
        left = self._rng.choice((1, 1, 2))
        for change in self._rng.sample(changes, len(changes)):  # many don't apply to a given op
            before = copy.deepcopy(changed)
            change(changed)
            if not (left := left - (changed != before)):
                break
        return changed

    def repairs(self, before: Config, after: Config) -> Iterator[Config]:
        """Further changes that may make a config valid again, such as an input that grows to hold a larger kernel."""
        moved = [leaf for leaf in self._leaves(after) if self._get(before, leaf) != self._get(after, leaf)]
        others = [name for name in self._open if before.get(name) == after.get(name)]
        shape, old_shape = after.get(_SHAPE) or [], before.get(_SHAPE) or []
        for prefers_pairs in (False, True) if len(shape) != len(old_shape) else ():
            yield after | {
                name: self._resized(after[name], len(old_shape), len(shape), prefers_pairs)
                for name in others
                if isinstance(after.get(name), list)
            }
        yield from self._with_equal_lengths(before, after, others)
        for leaf in moved[:1]:
            old, new = self._get(before, leaf), self._get(after, leaf)
            if _SHAPE in others and (size := math.ceil(abs(new))):
                first = self._rng.choice((2, 2, len(shape) - 1, 0))
                yield after | {
                    _SHAPE: [length if axis < first else max(length, 2 * size + 1) for axis, length in enumerate(shape)]
                }
                yield (
                    after
                    | {_SHAPE: [size if axis == 1 else length for axis, length in enumerate(shape)]}
                    | {
                        name: size
                        for name in others
                        if self._op.param(name).role == "size" and type(after.get(name)) is int
                    }
                )
            if type(new) is int and new > 1:
                yield from self._with_multiples(after, others, new)
            following = copy.deepcopy(after)
            for other in (other for other in self._leaves(after) if self._get(after, other) == old):
                self._set(following, other, new)
            yield following
        plain = {name: self._op.defaults.get(name) for name in others if name != _SHAPE}
        yield after | plain
        for _ in range(3 if others else 0):
            names = self._rng.sample(others, min(len(others), 2))
            yield after | {name: self._rng.choice(self._values.get(name) or [after.get(name)]) for name in names}

    def _with_equal_lengths(self, before: Config, after: Config, others: list[str]) -> Iterator[Config]:
        """When a list has grown, those that were as long follow it, and the input gets an axis for each item."""
        for name in (name for name in self._open if name != _SHAPE and isinstance(after.get(name), list)):
            old, length = before.get(name) or [], len(after[name])
            if len(old) != length <= _MAX_RANK:
                peers = [other for other in others if other != _SHAPE and isinstance(after.get(other), list)]
                followed = after | {
                    other: self._with_length(after[other], length) for other in peers if len(after[other]) == len(old)
                }
                yield followed
                for rank in (length, length + 2) if _SHAPE in others and after.get(_SHAPE) is not None else ():
                    yield followed | {_SHAPE: self._with_length(after[_SHAPE], rank)}

    def _with_multiples(self, config: Config, names: list[str], factor: int) -> Iterator[Config]:
        """A count of groups or blocks has to divide some of the sizes."""
        sizes = [leaf for leaf in self._leaves(config) if leaf[0] in names and self._op.param(leaf[0]).role == "size"]
        channels = [leaf for leaf in sizes if leaf[1] in (None, 1)]
        for chosen in (channels, [leaf for leaf in sizes if leaf[1] not in (0, 1)], sizes):
            for unit in (factor, factor * factor):
                changed = copy.deepcopy(config)
                for leaf in chosen:
                    self._set(changed, leaf, unit * self._rng.choice((1, 1, 2, 3)))
                yield changed

    def _leaves(self, config: Config) -> list[Leaf]:
        leaves: list[Leaf] = []
        for name in self._open:
            value = config.get(name)
            if isinstance(value, list):
                leaves += [(name, place) for place, item in enumerate(value) if is_number(item)]
            elif is_number(value):
                leaves.append((name, None))
        return leaves

    @staticmethod
    def _get(config: Config, leaf: Leaf) -> Any:
        value, place = config.get(leaf[0]), leaf[1]
        if place is None:
            return value
        return value[place] if isinstance(value, list) and place < len(value) else None

    def _takes_floats(self, config: Config, leaf: Leaf) -> bool:
        values = (self._get(config, leaf), *self._values.get(leaf[0], ()))
        items = (item for value in values for item in (value if isinstance(value, list) else [value]))
        return self._op.param(leaf[0]).value_type in (FLOAT, FLOATS) or any(isinstance(item, float) for item in items)

    def _set(self, config: Config, leaf: Leaf, value: float) -> None:
        (name, place), old, takes_floats = leaf, self._get(config, leaf), self._takes_floats(config, leaf)
        fitted = float(f"{value:.6g}") if takes_floats else bool(value) if isinstance(old, bool) else round(value)
        if place is None:
            config[name] = fitted
        else:
            config[name][place] = fitted

    def _sides(self, sighting: Sighting) -> tuple[Any, Any]:
        """One operand as it was, and what it would have to be."""
        rng, left, right = self._rng, sighting.left, sighting.right
        if sighting.operator == "Truth":
            return left, int(not left) if is_number(left) else None if left else self._constant()
        if sighting.operator == "Mod" and is_number(left) and is_number(right):
            remainder = rng.choice((0, 0, 0, 1, -1, self._constant()))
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

    def _as_a_setting(self, config: Config, goal: Any) -> bool:
        if goal == -1 and not config.get("dynamic") and self._rng.random() < 0.5:
            name, value = "dynamic", self._rng.choice((True, "all"))
        elif isinstance(goal, str) and goal.lower() in _TYPES:
            name, value = _TYPES[goal.lower()]
        else:
            return False
        if name in self._free:
            config[name] = value
        return name in self._free

    def _replace(self, config: Config, own: Any, goal: Any) -> bool:
        """Where the operand is one of the case's own values, puts the goal in its place."""
        seen = self._as_the_converter_sees(config)
        edits: list[tuple[str, Any]] = []
        for name in self._open:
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
                and 0 <= goal <= _MAX_RANK
            ):
                edits.append((name, self._with_length(value, len(value) + int(goal) - own)))
        leaves = [
            leaf
            for leaf in self._leaves(seen)
            if is_number(own) and is_number(goal) and math.isclose(self._get(seen, leaf), own, rel_tol=1e-6)
        ]
        # The operand may only happen to equal a value.
        if not (edits or leaves) or (is_number(own) and self._rng.random() < 0.2):
            return False
        if self._rng.random() * (len(edits) + len(leaves)) < len(edits):
            name, value = self._rng.choice(edits)
            config[name] = copy.deepcopy(value)
            return True
        chosen = self._rng.choice(leaves)
        config[chosen[0]] = copy.deepcopy(seen[chosen[0]])
        for leaf in [leaf for leaf in leaves if leaf[0] == chosen[0]] if self._rng.random() < 0.3 else [chosen]:
            self._set(config, leaf, goal)
        return True

    def _as_the_converter_sees(self, config: Config) -> Config:
        """With the op's own defaults in place of the attributes that are left out."""
        with suppress(UsageError, InvalidCase, LookupError, TypeError, ValueError):
            return config | {
                name: value for name, value in self._op.attrs(config).items() if name in config and config[name] is None
            }
        return config

    def _move(self, config: Config, own: Any, goal: Any) -> None:
        """The operand was computed, so one of the values is moved as far, or by the same factor."""
        if isinstance(goal, list) and (lists := self._lists(config)):
            config[self._rng.choice(lists)] = list(goal)
            return
        if self._rng.random() < 0.3:
            self._set_unset(config)
        if type(goal) is int and goal <= _MAX_RANK and self._rng.random() < 0.25:  # it may count equal values
            return self._rng.choice((self._level, self._relate))(config)
        if not (leaves := self._leaves(config)) or not (is_number(own) and is_number(goal)):
            return self._set_unset(config)
        leaf = self._rng.choice(leaves)
        value = self._get(config, leaf)
        scaled = value * goal / own if own else goal
        guesses = [
            value + goal - own,
            value - goal + own,
            scaled if isinstance(value, float) else math.ceil(scaled),
            goal,
            -goal,
        ]
        self._set(config, leaf, self._rng.choice([*guesses, *guesses[:3], value * own / (goal or 1)]))

    def _lists(self, config: Config) -> list[str]:
        return [
            name
            for name in self._open
            if isinstance(config.get(name), list) or self._op.param(name).value_type in LIST_TYPES
        ]

    def _constant(self) -> float:
        rng = self._rng
        constant = rng.choice(self.constants if self.constants and rng.random() < 0.7 else _ROUND_NUMBERS)
        return rng.choice(
            (constant, constant, constant + 1, constant - 1, -constant, 2 * constant, constant * rng.uniform(0.8, 1.2))
        )

    def _take_constant(self, config: Config) -> None:
        if leaves := self._leaves(config):
            leaf = self._rng.choice(leaves)
            value = self._get(config, leaf)
            self._set(
                config, leaf, self._rng.choice((self._constant(), self._constant(), value + 1, value - 1, 2 * value))
            )

    def _change_a_setting(self, config: Config) -> None:
        """One that the grid leaves alone. The scales of weights matter only at a quantised precision."""
        if names := [name for name, values in self._settings.items() if values]:
            name = self._rng.choice(names)
            config[name] = self._rng.choice(self._settings[name])
            if name == "quantization" and "precision" in self._settings:
                config["precision"] = self._rng.choice(list(QUANTIZED))

    def _take_an_edge(self, config: Config) -> None:
        """Gives a float a value that is not finite, or that nearly makes a whole number of one of the sizes."""
        rng = self._rng
        if self._rng.random() < 0.3:
            self._set_unset(config)
        if leaves := [leaf for leaf in self._leaves(config) if self._takes_floats(config, leaf)]:
            size = max(rng.choice(config.get(_SHAPE) or [1]), 1)
            nearly = rng.randint(1, 2 * size) / size * (1 + rng.choice((-1, 1)) * 10.0 ** -rng.randint(3, 5))
            self._set(config, rng.choice(leaves), rng.choice((nearly, nearly, math.nan, math.inf, -math.inf)))

    def _rename(self, config: Config) -> None:
        """Puts another name into a list of names: one that the converter's source mentions."""
        lists = [name for name in self._open if self._op.param(name).value_type is TEXTS]
        if lists and self.words:
            name = self._rng.choice(lists)
            config[name] = [self._rng.choice(self.words)] * len(config.get(name) or [None])

    def _relate(self, config: Config) -> None:
        """Makes a value equal to another, or a list equal to the end of another."""
        leaves, lists = self._leaves(config), [name for name in self._open if isinstance(config.get(name), list)]
        if len(lists) > 1 and self._rng.random() < 0.5:
            own, other = self._rng.sample(lists, 2)
            if count := min(len(config[own]), len(config[other])):
                config[own][-count:] = config[other][-count:]
        elif len(leaves) > 1:
            leaf, source = self._rng.sample(leaves, 2)
            self._set(config, leaf, self._get(config, source))

    def _level(self, config: Config) -> None:
        """Makes all the values of a list equal, or all from some place on."""
        if leaves := [leaf for leaf in self._leaves(config) if leaf[1] is not None]:
            name, _ = leaf = self._rng.choice(leaves)
            value, first = self._rng.choice((self._get(config, leaf), self._constant())), self._rng.choice((0, 0, 1, 2))
            for other in (other for other in leaves if other[0] == name and (other[1] or 0) >= first):
                self._set(config, other, value)

    def _set_unset(self, config: Config) -> None:
        if not (unset := [name for name in self._open if config.get(name) is None]):
            return
        name = self._rng.choice(unset)
        known = [value for value in self._values.get(name, ()) if value is not None]
        value = self._constant()
        if known:
            config[name] = copy.deepcopy(self._rng.choice(known))
        elif name in self._lists(config):
            rank = len(config.get(_SHAPE) or ())
            config[name] = [round(value)] * self._rng.choice((1, rank, rank - 2, 2 * rank - 4))
        else:
            config[name] = value

    def _fill_a_constant(self, config: Config, goal: Any) -> bool:
        """A converter sees the values of an input that is a constant, such as a divisor. `goal` may be one for it."""
        rng = self._rng
        if isinstance(goal, str):
            return False
        if not self._constant_sizes(config):
            self._choose_for(config, lambda sizes: bool(sizes))
        if rng.random() < 0.3:  # many a converter looks only into a constant of one value
            self._choose_for(config, lambda sizes: 1 in sizes.values())
        if not (names := list(self._constant_sizes(config))):
            return False
        if isinstance(goal, int | float) and rng.random() < 0.7:
            content = with_number(rng.choice((goal, goal, -goal)), rng)
        else:
            content = any_content(rng.choice((0, 1, self._constant())), rng)
        config[CONSTANTS] = config.get(CONSTANTS, {}) | {rng.choice(names): content}
        return True

    def _constant_sizes(self, config: Config) -> dict[str, int]:
        inputs = self._other_inputs(config)
        return {name: math.prod(operand.shape) for name, operand in inputs.items() if operand.constant}

    def _choose_for(self, config: Config, suits: Callable[[dict[str, int]], bool]) -> None:
        """Takes another value of the grid for one of the op's choices, so that its constants' sizes suit."""
        choices = [(name, value) for name, own in self._values.items() if self._op.param(name).choices for value in own]
        for name, value in self._rng.sample(choices, len(choices)):
            if not suits(self._constant_sizes(config)) and suits(self._constant_sizes(config | {name: value})):
                config[name] = value

    def _other_inputs(self, config: Config) -> dict[str, Operand]:
        """Those after the first, but for any that holds a parameter."""
        with suppress(UsageError, InvalidCase, LookupError, TypeError, ValueError):
            _, *others = self._op.operands(config).items()
            return {name: operand for name, operand in others if operand.value is None}
        return {}

    def _reword(self, config: Config) -> None:
        """Changes a text that is no choice from a list, such as an equation, letter by letter."""
        texts = [name for name in self._open if isinstance(config.get(name), str) and not self._op.param(name).choices]
        if not texts:
            return
        rng, name = self._rng, self._rng.choice(texts)
        words = re.split(r"([A-Za-z]+)", config[name])
        places, letter = range(1, len(words), 2), rng.choice(string.ascii_lowercase)
        if places and rng.random() < 0.2:  # one letter becomes another throughout
            old, new = (rng.choice("".join(words[1::2])) for _ in range(2))
            words[1::2] = [word.replace(old, new) for word in words[1::2]]
            words[-2] = "".join(dict.fromkeys(words[-2])) if "->" in config[name] else words[-2]
        elif places and rng.random() < 0.3:
            words[1::2] = [letter + word for word in words[1::2]]
        elif places:
            word, used = words[place := rng.choice(places)], rng.choice("".join(words[1::2]))
            at = rng.randrange(len(word))
            shuffled = "".join(rng.sample(word, len(word)))
            words[place] = rng.choice(
                (shuffled, shuffled, word + used, word[:at] + word[at + 1 :], word.replace(word[at], used))
            )
        config[name] = "".join(words)

    def _reorder(self, config: Config) -> None:
        if lists := [name for name in self._open if isinstance(config.get(name), list)]:
            self._rng.shuffle(config[self._rng.choice(lists)])

    def _resize_another(self, config: Config, own: Any, goal: float) -> bool:
        """Changes one size of an input other than the first, by preference a size that equals `own`."""
        if _OTHER_SHAPES not in self._free:
            return False
        shapes = {name: list(operand.shape) for name, operand in self._other_inputs(config).items()}
        places = [(name, axis) for name, shape in shapes.items() for axis in range(len(shape))]
        if not places:
            return False
        name, axis = self._rng.choice([place for place in places if shapes[place[0]][place[1]] == own] or places)
        shapes[name][axis] = round(goal)
        config[_OTHER_SHAPES] = (config.get(_OTHER_SHAPES) or {}) | {name: shapes[name]}
        return True

    def _change_rank(self, config: Config) -> None:
        if _SHAPE in self._open and isinstance(shape := config.get(_SHAPE), list):
            config[_SHAPE] = self._with_length(shape, min(len(shape) + self._rng.choice((-1, 1, 2)), _MAX_RANK))

    def _with_length(self, values: list[Any], length: int) -> list[Any]:
        """It grows by its last value or, as a list of axes must, by new ones."""
        unused = [number for number in range(length) if number not in values]
        is_distinct = len(set(map(repr, values))) == len(values) and self._rng.random() < 0.5
        return [*values, *(unused if is_distinct else []), *(values[-1:] or [2]) * length][: max(length, 0)]

    def _resized(self, values: list[Any], old_rank: int, rank: int, prefers_pairs: bool) -> list[Any]:
        """A list with one or two values for each axis, or for each spatial one, as it would be at another rank.

        Four values at rank 4 may be either.
        """
        may_be_single = len(values) in (old_rank, old_rank - 2)
        is_paired = len(values) in (2 * old_rank, 2 * old_rank - 4) and (prefers_pairs or not may_be_single)
        return self._with_length(values, len(values) + (rank - old_rank) * (2 if is_paired else 1))
