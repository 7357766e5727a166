"""The terms that rules are made of, each with the cases that it holds for. A set of cases is a bit mask."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.core.values import Config
from trtlab.space.conditions import Clause, Other, numbers_in
from trtlab.space.quantities import MISSING, QUANTITIES, parameters_behind, value_in
from trtlab.space.settings import SETTINGS

_MAX_VALUES = 40  # an axis with more is cut only where the results change
_MAX_CUTS = 60
_ONES_WHEN_UNSET = ("strides", "dilations", "group")
_FAMILIES = (["fp16", "bf16"], ["fp32", "tf32"], ["int8", "fp8"], ["float16", "bfloat16"])
_WINDOW_RELATIONS = (
    Clause("size", "not divisible by", Other("stride")),
    Clause("size", "not divisible by", Other("kernel")),
    Clause("stride", ">", Other("kernel")),
)

# How much a term strains the reader, and how likely it is to fit by chance. Of two that fit alike, the cheaper wins.
PLAIN, USUAL, ODD, FAR_FETCHED = 1.0, 1.1, 1.3, 1.6


@dataclass(frozen=True, eq=False)
class Term:
    clause: Clause
    mask: int
    cost: float


def mask_of(flags: Array | Sequence[bool]) -> int:
    return int.from_bytes(np.packbits(np.asarray(flags, bool), bitorder="little").tobytes(), "little")


def members(mask: int) -> list[int]:
    data = np.frombuffer(mask.to_bytes(mask.bit_length() // 8 + 1, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(data, bitorder="little")).tolist()


@dataclass(frozen=True, eq=False)
class Column:
    values: list[Any]  # the distinct ones
    codes: Array  # for each case, the position of its value

    @classmethod
    def of(cls, values: Iterable[Any]) -> "Column":
        seen: dict[Any, tuple[int, Any]] = {}
        keyed = ((repr(value) if isinstance(value, list | dict | float) else value, value) for value in values)
        codes = [(seen.get(key) or seen.setdefault(key, (len(seen), value)))[0] for key, value in keyed]
        return cls([value for _, value in seen.values()], np.array(codes, np.int64))


class Cases:
    """The configs of one op's cases, by column."""

    def __init__(self, configs: Sequence[Config], axes: Iterable[str], results: Array) -> None:
        """`results` has a number for each case, equal where the cases ended alike."""
        self._configs, self._results = configs, results
        self._columns: dict[str, Column] = {}
        self.axes = [name for name in axes if name != "data_seed" and len(self.column(name).values) > 1]

    def column(self, name: str) -> Column:
        if name not in self._columns:
            first = self._configs[0]
            if name in first or name not in QUANTITIES:
                self._columns[name] = Column.of(config.get(name) for config in self._configs)
            else:
                examples, codes = self._combinations(parameters_behind(name, first))
                column = Column.of(value_in(self._configs[index], name) for index in examples)
                self._columns[name] = Column(column.values, column.codes[codes])
        return self._columns[name]

    def _combinations(self, names: Iterable[str]) -> tuple[Array, Array]:
        """A case for each combination of values that occurs, and for each case the position of its combination."""
        examples, codes = np.zeros(1, np.int64), np.zeros(len(self._configs), np.int64)
        for column in map(self.column, names):
            if len(column.values) > 1:
                _, examples, codes = np.unique(codes * len(column.values) + column.codes, True, True)
        return examples, codes

    def term(self, clause: Clause, cost: float) -> Term:
        columns = [self.column(name) for name in clause.names]
        if len(columns) == 1:
            rows, codes = [[value] for value in columns[0].values], columns[0].codes
        else:
            examples, codes = self._combinations(clause.names)
            rows = [[column.values[column.codes[index]] for column in columns] for index in examples]
        truths = [all(value is not MISSING for value in row) and clause.holds_at(*row) for row in rows]
        return Term(clause, mask_of(np.array(truths)[codes]), cost)

    def terms(self) -> list[Term]:
        """Those that hold for some cases and not for all. Of those on the same names and cases, only the cheapest."""
        everything = (1 << len(self._configs)) - 1
        cheapest: dict[tuple[tuple[str, ...], int], Term] = {}
        for clause, cost in sorted(self._candidates(), key=lambda candidate: candidate[1]):
            term = self.term(clause, cost)
            if term.mask not in (0, everything):
                cheapest.setdefault((clause.names, term.mask), term)
        return list(cheapest.values())

    def _candidates(self) -> Iterator[tuple[Clause, float]]:
        for name in self.axes:
            yield from self._on_one(name)
        first = self._configs[0]
        if "input_shape" in self.axes and "rank" not in first:
            yield from ((clause, cost - 0.05) for clause, cost in self._on_one("rank") if clause.sign != "is")
        if {"precision", "input_dtype"} <= set(self.axes):
            yield from ((Clause("element_type", "==", name), ODD) for name in ("float32", "float16", "bfloat16"))
        for name, quantity in QUANTITIES.items():
            if quantity.if_true and not set(self.axes).isdisjoint(quantity.reads):
                yield from ((Clause(name, "==", True), ODD), (Clause(name, "==", False), ODD))
        for clause in (*_WINDOW_RELATIONS, *self._relations()):
            yield clause, ODD if clause.sign == ">" else FAR_FETCHED
            if clause.sign != ">":
                yield Clause(clause.name, clause.sign, clause.value, is_negated=True), FAR_FETCHED + 0.1

    def _on_one(self, name: str) -> Iterator[tuple[Clause, float]]:
        values = self.column(name).values
        given = [value for value in values if value is not None]
        has_lists = any(isinstance(value, list) for value in given)
        if len(given) < len(values):
            yield Clause(name, "==", None), PLAIN
            yield Clause(name, "==", 1) if given == [1] else Clause(name, "!=", None), PLAIN  # 0 would be set too
        if len(values) <= _MAX_VALUES:
            for value in given:
                yield Clause(name, "==", value), FAR_FETCHED if has_lists else USUAL
                yield Clause(name, "!=", value), FAR_FETCHED + 0.1 if has_lists else USUAL + 0.1
        if all(isinstance(value, str) for value in given):
            yield from ((Clause(name, "in", family), USUAL + 0.05) for family in _families(values))
        elif name == "input_shape":
            yield Clause(name, "<", 1), USUAL  # an empty tensor
            yield from self._on_numbers(name, FAR_FETCHED)
        elif not any(isinstance(value, bool) for value in given):
            yield from self._on_numbers(name, USUAL + 0.1)
            if has_lists:
                yield Clause(name, "is", "uneven"), ODD
            if name in _ONES_WHEN_UNSET:
                yield from ((Clause(name, ">", 1), PLAIN - 0.05), (Clause(name, ">", 1, is_negated=True), ODD))

    def _on_numbers(self, name: str, cost: float) -> Iterator[tuple[Clause, float]]:
        column = self.column(name)
        numbers = sorted({number for value in column.values for number in numbers_in(value) if number == number})
        has_lists = any(isinstance(value, list) for value in column.values)
        if len(numbers) < 3 and not has_lists:
            return
        if len(numbers) > _MAX_VALUES:
            numbers = self._turning_points(column)
        for number in sorted({*numbers, 0}, key=abs):
            bonus = 0.1 if number in (0, 1) else 0
            yield from ((Clause(name, ">", number), cost - bonus), (Clause(name, "<", number), cost - bonus + 0.01))
        if all(type(number) is int for number in numbers):
            yield from ((Clause(name, "is", trait), cost + 0.05) for trait in ("odd", "even"))

    def _turning_points(self, column: Column) -> list[Any]:
        """The values at which some way of ending starts or stops occurring, and a spread of the others."""
        points = set()
        for result in np.unique(self._results):
            codes = np.unique(column.codes[self._results == result])
            numbers = [number for code in codes for number in numbers_in(column.values[code])]
            if numbers:
                points |= {min(numbers), max(numbers)}
        ordered = sorted({number for value in column.values for number in numbers_in(value)})
        places = [index + step for index, number in enumerate(ordered) if number in points for step in (-1, 0, 1)]
        places += range(0, len(ordered), -(-len(ordered) // _MAX_CUTS))
        return [ordered[place] for place in sorted(set(places)) if 0 <= place < len(ordered)]

    def _relations(self) -> Iterator[Clause]:
        """Between two plain numbers of the op's own. Flags have none."""
        scalars = {}
        for name in self._configs[0].keys() - SETTINGS.keys():
            given = [value for value in self.column(name).values if value is not None]
            if given and all(type(value) in (int, float) for value in given):
                scalars[name] = given
        flags = {name for name, given in scalars.items() if set(given) <= {0, 1} and name not in ("min", "max")}
        for first, second in itertools.permutations(sorted(scalars.keys() - flags), 2):
            if (first in self.axes and second in self.axes) or {first, second} == {"min", "max"}:
                yield Clause(first, ">", Other(second))
                if all(type(value) is int and value > 0 for value in scalars[first] + scalars[second]):
                    yield Clause(first, "not divisible by", Other(second))


def _families(values: list[Any]) -> Iterator[list[str]]:
    """Words that belong together, such as SAME_UPPER and SAME_LOWER."""
    yield from (family for family in _FAMILIES if all(word in values for word in family))
    by_start: dict[str, list[str]] = {}
    for word in sorted(filter(None, values)):
        by_start.setdefault(word[:3], []).append(word)
    yield from (words for words in by_start.values() if 1 < len(words) <= 3)
