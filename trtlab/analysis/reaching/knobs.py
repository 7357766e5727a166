"""The parameters that a search may change, and the values that it knows for them."""

import copy
import random
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from trtlab.analysis.reaching.distances import is_number
from trtlab.core.dtypes import is_float
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import UsageError
from trtlab.core.values import Config
from trtlab.space.data import Operand
from trtlab.space.op import Op
from trtlab.space.params import FLOAT, FLOATS, LIST_TYPES, NUMBERS
from trtlab.space.settings import DEFAULT_OPSET, DYNAMIC_VALUES

Leaf = tuple[str, int | None]
"""A parameter that is a number, or one place in one that is a list."""

SHAPE, OTHER_SHAPES, DATA_SEED = "input_shape", "other_shapes", "data_seed"
# A config under search may hold these two beside its parameters. They outlast a change of shape.
CONSTANTS = "constant inputs"  # for some of those, its content
DYNAMIC_AXES = "dynamic axes"  # of the first input
MAX_RANK = 8
_ROUND_NUMBERS = (0, 1, 2, 3, 4, 5, 7, 8, 16, 32, 64, 128, 256)
_MAX_SIZE = 2**20
_OF_SIZES = frozenset({"shape", "ndim", "size"})


class Knobs:
    """The `free` parameters of an op."""

    def __init__(self, op: Op, free: Sequence[str], axes: dict[str, list[Any]], rng: random.Random) -> None:
        self.op, self.free, self.rng = op, free, rng
        self.open = [name for name in free if op.param(name).role != "setting"]
        declared = {name: [*op.param(name).values, *op.param(name).choices] for name in self.open}
        self.values = {name: values for name in free if (values := [*axes.get(name, ()), *declared.get(name, ())])}
        self.settings = {name: self._range_of(name) for name in free if name not in (*self.open, DATA_SEED)}
        self.is_narrowed = False
        self._real = self._real_parameters()
        self.constants: list[float] = []  # those of the converter's source
        self.words: list[str] = []  # its strings that may be names

    def behind(self, words: Collection[str]) -> "Knobs":
        """Only the parameters that these words of a converter's source point to, or all if they point to none."""
        means_sizes = not _OF_SIZES.isdisjoint(words)
        names = [
            name
            for name in self.open
            if name.lower().rstrip("_") in words or (means_sizes and self._decides_sizes(name))
        ]
        narrowed = copy.copy(self)
        narrowed.open, narrowed.is_narrowed = names or self.open, bool(names)
        return narrowed

    def _decides_sizes(self, name: str) -> bool:
        return self.op.param(name).role == "size" or name.startswith("kernel")  # the kernel shapes the weights

    def _range_of(self, setting: str) -> list[Any]:
        if setting == "dynamic":
            return list(DYNAMIC_VALUES)
        if setting == "opset":
            return list(range(self.op.min_opset, DEFAULT_OPSET + 1))
        return [choice for choice in self.op.param(setting).choices if choice != "float64"]

    def checked(self, config: Config) -> Config | None:
        """The config in its canonical form; None if a parameter does not take its value."""
        try:
            parsed = config | {name: self.op.parse(name, config[name]) for name in self.free if name in config}
        except UsageError:
            return None
        sizes = (self.get(parsed, leaf) for leaf in self.leaves(parsed) if self.op.param(leaf[0]).role == "size")
        return parsed if all(size <= _MAX_SIZE for size in sizes) else None

    def leaves(self, config: Config) -> list[Leaf]:
        leaves: list[Leaf] = []
        for name in self.open:
            value = config.get(name)
            if isinstance(value, list):
                leaves += [(name, place) for place, item in enumerate(value) if is_number(item)]
            elif is_number(value):
                leaves.append((name, None))
        return leaves

    @staticmethod
    def get(config: Config, leaf: Leaf) -> Any:
        value, place = config.get(leaf[0]), leaf[1]
        if place is None:
            return value
        return value[place] if isinstance(value, list) and place < len(value) else None

    def takes_floats(self, config: Config, leaf: Leaf) -> bool:
        values = (self.get(config, leaf), *self.values.get(leaf[0], ()))
        items = (item for value in values for item in (value if isinstance(value, list) else [value]))
        return leaf[0] in self._real or any(isinstance(item, float) for item in items)

    def _real_parameters(self) -> list[str]:
        """The parameters that may have a fraction. One that fills an input does so if that has the case's own type."""
        names = [name for name in self.open if self.op.param(name).value_type in (FLOAT, FLOATS)]
        for name in (name for name in self.open if self.op.param(name).value_type is NUMBERS):
            given = next(({name: value} for value in self.values.get(name, ()) if value is not None), {})
            with suppress(UsageError, InvalidCase, LookupError, TypeError, ValueError):
                dtype = self.op.operands(self.op.defaults | given)[self.op.operand_name(name)].dtype
                names += [name] if dtype is None or is_float(dtype) else []
        return names

    def set(self, config: Config, leaf: Leaf, value: float) -> None:
        (name, place), old, takes_floats = leaf, self.get(config, leaf), self.takes_floats(config, leaf)
        fitted = float(f"{value:.6g}") if takes_floats else bool(value) if isinstance(old, bool) else round(value)
        if type(old) is int and value % 1 == 0:  # it keeps its spelling, and all its digits
            fitted = int(value)
        if place is None:
            config[name] = fitted
        else:
            config[name][place] = fitted

    def lists(self, config: Config) -> list[str]:
        return [
            name
            for name in self.open
            if isinstance(config.get(name), list) or self.op.param(name).value_type in LIST_TYPES
        ]

    def any_number(self) -> float:
        rng = self.rng
        constant = rng.choice(self.constants if self.constants and rng.random() < 0.7 else _ROUND_NUMBERS)
        return rng.choice(
            (constant, constant, constant + 1, constant - 1, -constant, 2 * constant, constant * rng.uniform(0.8, 1.2))
        )

    def with_length(self, values: list[Any], length: int) -> list[Any]:
        """It grows by its last value or, as a list of axes must, by new ones."""
        unused = [number for number in range(length) if number not in values]
        is_distinct = len(set(map(repr, values))) == len(values) and self.rng.random() < 0.5
        return [*values, *(unused if is_distinct else []), *(values[-1:] or [2]) * length][: max(length, 0)]

    def other_inputs(self, config: Config) -> dict[str, Operand]:
        """Those after the first, but for any that holds a parameter."""
        with suppress(UsageError, InvalidCase, LookupError, TypeError, ValueError):
            _, *others = self.op.operands(config).items()
            return {name: operand for name, operand in others if operand.value is None}
        return {}

    def as_the_converter_sees(self, config: Config) -> Config:
        """With the op's own defaults in place of the attributes that are left out."""
        with suppress(UsageError, InvalidCase, LookupError, TypeError, ValueError):
            return config | {
                name: value for name, value in self.op.attrs(config).items() if name in config and config[name] is None
            }
        return config
