"""The single changes that a search makes to a config, in place. Each may not apply to a given op."""

import copy
import math
import re
import string
from collections.abc import Callable
from typing import Any

from trtlab.analysis.reaching.constant_inputs import any_stroke, with_number
from trtlab.analysis.reaching.knobs import CONSTANTS, DYNAMIC_AXES, MAX_RANK, OTHER_SHAPES, SHAPE, Knobs
from trtlab.core.dtypes import QUANTIZED
from trtlab.core.values import Config
from trtlab.space.params import TEXTS

_KEPT_STROKES = 2


def take_constant(knobs: Knobs, config: Config) -> None:
    if leaves := knobs.leaves(config):
        leaf = knobs.rng.choice(leaves)
        value = knobs.get(config, leaf)
        knobs.set(
            config,
            leaf,
            knobs.rng.choice((knobs.any_number(), knobs.any_number(), value + 1, value - 1, 2 * value, value / 2)),
        )


def change_a_setting(knobs: Knobs, config: Config, name: str | None = None) -> None:
    """The scales of weights matter only at a quantised precision."""
    if not knobs.settings:
        return
    name = name or knobs.rng.choice(list(knobs.settings))
    config[name] = knobs.rng.choice(knobs.settings[name] or [config[name]])
    if name == "dynamic":
        config.pop(DYNAMIC_AXES, None)
    if name == "quantization" and "precision" in knobs.settings:
        config["precision"] = knobs.rng.choice(list(QUANTIZED))


def change_dynamic_axes(knobs: Knobs, config: Config) -> None:
    """Makes the usual axes of the first input dynamic, or just some."""
    rng, rank = knobs.rng, len(config.get(SHAPE) or ())
    if "dynamic" not in knobs.free:
        return
    if rank and rng.random() < 0.7:
        others = config.get(DYNAMIC_AXES, ()) if rng.random() < 0.5 else ()
        config |= {"dynamic": False, DYNAMIC_AXES: sorted({rng.randrange(rank)} ^ set(others))}
    else:
        change_a_setting(knobs, config, "dynamic")


def take_an_edge(knobs: Knobs, config: Config) -> None:
    """Gives a float a value that is not finite, or that nearly makes a whole number of one of the sizes."""
    rng = knobs.rng
    if knobs.rng.random() < 0.3:
        set_unset(knobs, config)
    if leaves := [leaf for leaf in knobs.leaves(config) if knobs.takes_floats(config, leaf)]:
        size = max(rng.choice(config.get(SHAPE) or [1]), 1)
        nearly = rng.randint(1, 2 * size) / size * (1 + rng.choice((-1, 1)) * 10.0 ** -rng.randint(3, 5))
        knobs.set(config, rng.choice(leaves), rng.choice((nearly, nearly, math.nan, math.inf, -math.inf)))


def rename(knobs: Knobs, config: Config) -> None:
    """Puts another name into a list of names: one that the converter's source mentions."""
    lists = [name for name in knobs.open if knobs.op.param(name).value_type is TEXTS]
    if lists and knobs.words:
        name = knobs.rng.choice(lists)
        config[name] = [knobs.rng.choice(knobs.words)] * len(config.get(name) or [None])


def relate(knobs: Knobs, config: Config) -> None:
    """Makes a value equal to another, or a list equal to the end of another."""
    leaves, lists = knobs.leaves(config), [name for name in knobs.open if isinstance(config.get(name), list)]
    if len(lists) > 1 and knobs.rng.random() < 0.5:
        own, other = knobs.rng.sample(lists, 2)
        if count := min(len(config[own]), len(config[other])):
            config[own][-count:] = config[other][-count:]
    elif len(leaves) > 1:
        leaf, source = knobs.rng.sample(leaves, 2)
        knobs.set(config, leaf, knobs.get(config, source))


def level(knobs: Knobs, config: Config) -> None:
    """Makes all the values of a list equal, or all from some place on."""
    if leaves := [leaf for leaf in knobs.leaves(config) if leaf[1] is not None]:
        name, _ = leaf = knobs.rng.choice(leaves)
        value, first = knobs.rng.choice((knobs.get(config, leaf), knobs.any_number())), knobs.rng.choice((0, 0, 1, 2))
        for other in (other for other in leaves if other[0] == name and (other[1] or 0) >= first):
            knobs.set(config, other, value)


def set_unset(knobs: Knobs, config: Config) -> None:
    if not (unset := [name for name in knobs.open if config.get(name) is None and name != OTHER_SHAPES]):
        return
    name = knobs.rng.choice(unset)
    known = [value for value in knobs.values.get(name, ()) if value is not None]
    value = knobs.any_number()
    rank = len(config.get(SHAPE) or ())
    lengths = [length for length in (1, rank, 2 * rank, rank - 2, 2 * rank - 4) if length > 0]
    if known:
        config[name] = copy.deepcopy(knobs.rng.choice(known))
        if isinstance(config[name], list) and knobs.rng.random() < 0.5:  # it may have been meant for another rank
            config[name] = knobs.with_length(config[name], knobs.rng.choice(lengths))
    elif name in knobs.lists(config):
        config[name] = [round(value)] * knobs.rng.choice(lengths)
    else:
        config[name] = value


def fill_a_constant(knobs: Knobs, config: Config, goal: Any) -> bool:
    """A converter sees the values of an input that is a constant, such as a divisor. `goal` may be one for it."""
    rng = knobs.rng
    if isinstance(goal, str):
        return False
    if not _constant_sizes(knobs, config):
        _choose_for(knobs, config, lambda sizes: bool(sizes))
    if rng.random() < 0.3:  # many a converter looks only into a constant of one value
        _choose_for(knobs, config, lambda sizes: 1 in sizes.values())
    if not (names := list(_constant_sizes(knobs, config))):
        return False
    if isinstance(goal, int | float) and rng.random() < 0.6:
        stroke = with_number(rng.choice((goal, goal, -goal)), rng)
    else:
        stroke = any_stroke(rng.choice((0, 1, knobs.any_number())), rng)
    name, contents = rng.choice(names), config.get(CONSTANTS, {})
    # Earlier strokes may be what met an earlier condition.
    kept = contents.get(name, [])[-_KEPT_STROKES:] if rng.random() < 0.5 else []
    config[CONSTANTS] = contents | {name: [*kept, stroke]}
    return True


def _constant_sizes(knobs: Knobs, config: Config) -> dict[str, int]:
    inputs = knobs.other_inputs(config)
    return {name: math.prod(operand.shape) for name, operand in inputs.items() if operand.constant}


def _choose_for(knobs: Knobs, config: Config, suits: Callable[[dict[str, int]], bool]) -> None:
    """Takes another value of the grid for one of the op's choices, so that its constants' sizes suit."""
    choices = [(name, value) for name, own in knobs.values.items() if knobs.op.param(name).choices for value in own]
    for name, value in knobs.rng.sample(choices, len(choices)):
        if not suits(_constant_sizes(knobs, config)) and suits(_constant_sizes(knobs, config | {name: value})):
            config[name] = value


def reword(knobs: Knobs, config: Config) -> None:
    """Changes a text that is no choice from a list, such as an equation, letter by letter."""
    texts = [name for name in knobs.open if isinstance(config.get(name), str) and not knobs.op.param(name).choices]
    if not texts:
        return
    rng, name = knobs.rng, knobs.rng.choice(texts)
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


def reorder(knobs: Knobs, config: Config) -> None:
    if lists := [name for name in knobs.open if isinstance(config.get(name), list)]:
        knobs.rng.shuffle(config[knobs.rng.choice(lists)])


def resize_another(knobs: Knobs, config: Config, own: Any, goal: float) -> bool:
    """Changes one size of an input other than the first, by preference a size that equals `own`."""
    if OTHER_SHAPES not in knobs.free:
        return False
    shapes = {name: list(operand.shape) for name, operand in knobs.other_inputs(config).items()}
    places = [(name, axis) for name, shape in shapes.items() for axis in range(len(shape))]
    if not places:
        return False
    name, axis = knobs.rng.choice([place for place in places if shapes[place[0]][place[1]] == own] or places)
    shapes[name][axis] = round(goal)
    config[OTHER_SHAPES] = (config.get(OTHER_SHAPES) or {}) | {name: shapes[name]}
    return True


def broadcast_another(knobs: Knobs, config: Config) -> None:
    """Gives an input other than the first a shape that broadcasts to its usual one, or to the first input's."""
    rng, usual = knobs.rng, knobs.other_inputs(config | {OTHER_SHAPES: None})
    if OTHER_SHAPES not in knobs.free or not usual:
        return
    name = rng.choice(list(usual))
    whole = rng.choice((usual[name].shape, config.get(SHAPE) or ()))
    shape = [size if rng.random() < 0.6 else 1 for size in whole[rng.choice((0, rng.randint(0, len(whole)))) :]]
    config[OTHER_SHAPES] = (config.get(OTHER_SHAPES) or {}) | {name: shape}


def equalise_others(knobs: Knobs, config: Config) -> None:
    """Gives all inputs the first one's shape."""
    if OTHER_SHAPES in knobs.free and (others := knobs.other_inputs(config)):
        config[OTHER_SHAPES] = {name: list(config.get(SHAPE) or ()) for name in others}


def pin_others(knobs: Knobs, config: Config) -> None:
    """The other inputs then keep their shapes when the first one's changes."""
    if OTHER_SHAPES in knobs.free and (others := knobs.other_inputs(config)):
        config[OTHER_SHAPES] = {name: list(operand.shape) for name, operand in others.items()}


def broadcast_the_first(knobs: Knobs, config: Config) -> None:
    if SHAPE in knobs.open and OTHER_SHAPES in knobs.free and (shape := config.get(SHAPE)):
        pin_others(knobs, config)
        kept = shape[knobs.rng.choice((0, 0, 1)) :]
        config[SHAPE] = [size if knobs.rng.random() < 0.6 else 1 for size in kept]


def change_rank(knobs: Knobs, config: Config) -> None:
    if SHAPE in knobs.open and isinstance(shape := config.get(SHAPE), list):
        config[SHAPE] = knobs.with_length(shape, min(len(shape) + knobs.rng.choice((-1, 1, 2)), MAX_RANK))
