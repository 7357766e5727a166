"""Choosing further cases: where rival rules disagree, where a rule is untried, and where the map is mixed or empty."""

import heapq
import itertools
import json
import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from trtlab.analysis.causes import Cause, causes_of
from trtlab.core.case import Case
from trtlab.core.outcome import Outcome
from trtlab.core.status import STATUSES, Status
from trtlab.core.values import Config, label
from trtlab.frontends.registry import is_valid
from trtlab.space import sampling
from trtlab.store.scan import Axes
from trtlab.store.table import Table

_CANDIDATES_PER_CASE = 25
_MAX_CANDIDATES = 3000
_SPREAD_CANDIDATES = 40
_MAX_WALKED = 20_000
_MAX_CAUSES = 12

Needs = dict[object, float]
"""What a candidate would teach, and how much each is worth. Once a chosen case teaches it, it is worth less."""


def further_cases(table: Table, count: int, map_axes: Sequence[str]) -> list[Case]:
    """Up to `count` valid cases of the run's grid that it lacks. An atlas shares them out among its ops."""
    by_op: dict[str, list[Outcome]] = {}
    for outcome in table.outcomes:
        by_op.setdefault(outcome.op, []).append(outcome)
    in_doubt = Counter(cause.op for cause in causes_of(table) for _ in range(2 if cause.doubt else 1))
    rng = random.Random(len(table.outcomes))
    share = -(-count // len(in_doubt or by_op))
    streams = {op: _Chooser(table, by_op[op], map_axes, rng).cases(share) for op in by_op}
    chosen: list[Case] = []
    for ops in ([op for op, _ in in_doubt.most_common()], list(by_op)):
        in_turns = itertools.chain.from_iterable(itertools.zip_longest(*(streams[op] for op in ops)))
        chosen += itertools.islice(filter(None, in_turns), count - len(chosen))
    return chosen


def _key(config: Config) -> str:
    return json.dumps(config, sort_keys=True)


class _Chooser:
    """Chooses the cases that tell most, for one op."""

    def __init__(self, table: Table, outcomes: list[Outcome], map_axes: Sequence[str], rng: random.Random) -> None:
        outcomes = sorted(outcomes, key=lambda outcome: outcome.row)
        self._table, self._outcomes, self._map_axes, self._rng = table, outcomes, map_axes, rng
        last = outcomes[-1]
        axes = table.scan_of(last).scope.grids.get(last.op, {}) | table.axes
        # Values from beyond the grid suit the cases that they were found for, and together may make huge ones.
        for name in {name for scan in table.scans for name in scan.scope.free} & axes.keys():
            scopes = (scan.scope.grids.get(last.op, scan.scope.axes) for scan in table.scans)
            declared = [value for grid in scopes for value in grid.get(name, ())]
            axes[name] = [value for value in axes[name] if value in declared]
        self._axes: Axes = {name: values for name, values in axes.items() if name in last.config and len(values) > 1}
        self._causes = [cause for cause in causes_of(table) if cause.op == last.op][:_MAX_CAUSES]

    def cases(self, wanted: int) -> Iterator[Case]:
        """The most telling first, for as long as the grid has any."""
        first, last = self._table.store.cases([min(self._outcomes, key=lambda outcome: outcome.id), self._outcomes[-1]])
        template = replace(last, tensors=first.tensors)  # the user's; a search may have given the last one its own
        seen = {_key(outcome.config) for outcome in (self._table.unfiltered or self._table).outcomes}
        self._survey()
        taught: Counter[object] = Counter()
        nearby = self._nearby(min(wanted * _CANDIDATES_PER_CASE, _MAX_CANDIDATES))
        for configs in (itertools.chain(nearby, self._spread(template)), self._anywhere()):
            fresh = {key: config for config in configs if (key := _key(config)) not in seen}
            seen |= fresh.keys()
            heap = [
                (-sum(needs.values()), place, needs, config)
                for place, config in enumerate(fresh.values())
                for needs in [self._needs(config)]
            ]
            heapq.heapify(heap)
            while heap:
                _, place, needs, config = heapq.heappop(heap)
                worth = sum(value / (1 + taught[need]) ** 2 for need, value in needs.items())
                if heap and worth < -heap[0][0]:
                    heapq.heappush(heap, (-worth, place, needs, config))
                elif is_valid(case := replace(template, config=config)):
                    taught.update(needs.keys())
                    yield case

    def _nearby(self, count: int) -> Iterator[Config]:
        """Cases of the run with a few values changed. Those of each cause are taken as often as all the others."""
        groups = [self._outcomes, *(cause.cases for cause in self._causes)]
        for _ in range(count if self._axes else 0):
            names = self._rng.sample(list(self._axes), min(len(self._axes), self._rng.choice((1, 1, 2, 3, 5))))
            start = self._rng.choice(self._rng.choice(groups)).config
            yield start | {name: self._rng.choice(self._axes[name]) for name in names}

    def _spread(self, template: Case) -> Iterator[Config]:
        """Valid cases from all over the grid. Some values are valid only with others, so no small change finds them."""

        def config_at(point: sampling.Point) -> Config:
            chosen = zip(self._axes.items(), point, strict=True)
            return template.config | {name: values[index] for (name, values), index in chosen}

        points = sampling.sample(
            [len(values) for values in self._axes.values()],
            _SPREAD_CANDIDATES,
            self._rng.randrange(2**32),
            lambda point: is_valid(replace(template, config=config_at(point))),
        )
        return map(config_at, points)

    def _anywhere(self) -> Iterator[Config]:
        start, axes = self._outcomes[-1].config, self._axes
        if math.prod(map(len, axes.values())) <= _MAX_WALKED:
            points: Iterable[Sequence[Any]] = itertools.product(*axes.values())
        else:
            points = ([self._rng.choice(values) for values in axes.values()] for _ in range(_MAX_WALKED))
        return (start | dict(zip(axes, point, strict=True)) for point in points)

    def _cell(self, config: Config) -> tuple[str, ...]:
        return tuple(label(config.get(name)) for name in self._map_axes)

    def _survey(self) -> None:
        """What the run shows already."""
        self._in_cell: dict[tuple[str, ...], Counter[str]] = {}
        self._with_value: Counter[tuple[str, str]] = Counter()
        for outcome in self._outcomes:
            if outcome.status != Status.INVALID:
                self._with_value.update((name, label(outcome.config[name])) for name in self._axes)
                self._in_cell.setdefault(self._cell(outcome.config), Counter())[outcome.status] += 1
        self._tried = {
            cause.letter: {(name, label(outcome.config[name])) for outcome in cause.cases for name in self._axes}
            for cause in self._causes
        }

    def _needs(self, config: Config) -> Needs:
        cell = self._cell(config)
        statuses = self._in_cell.get(cell, Counter())
        needs: Needs = {cell: 0.5 / (1 + statuses.total()) + (0.3 if len(statuses) > 1 else 0)}
        for value in ((name, label(config[name])) for name in self._axes):  # may a fault have gone unseen?
            needs["value", *value] = 3 / (1 + self._with_value[value]) ** 2
        holding = [cause for cause in self._causes if cause.rule.holds_for(config)]
        for cause in self._causes:
            # A case that an earlier stage refuses says nothing of a later one.
            if not any(
                STATUSES.index(other.status) > STATUSES.index(cause.status) and not other.passing_covered
                for other in holding
            ):
                needs |= self._about(cause, config, cause in holding)
        return needs

    def _about(self, cause: Cause, config: Config, holds: bool) -> Needs:
        needs: Needs = {}
        for number, rival in enumerate(cause.rivals):
            if rival.holds_for(config) != holds:
                needs[cause.letter, "rival", number] = 1.5 / (1 + number) ** 0.5
        if holds:  # does it fail whatever the other values are?
            untried = {(name, label(config[name])) for name in self._axes} - self._tried[cause.letter]
            needs |= {(cause.letter, *value): 0.6 for value in untried}
            needs[cause.letter, "inside"] = 3 / len(cause.cases) + (0.4 if cause.passing_covered else 0)
        elif len(broken := [clause for clause in cause.rule.clauses if not clause.holds_for(config)]) == 1:
            # Is that term needed, and for each of the values that it rules out?
            values = tuple(label(config.get(name)) for name in broken[0].names)
            needs[cause.letter, str(broken[0]), values] = 0.8
        return needs
