"""The search for cases that take new paths through a converter.

It tries changed configs as probes, which build nothing and so cost little, and keeps those that come nearer to
turning a condition. The probes that run something new become the cases to scan, those that fail first.
"""

import ast
import itertools
import json
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

from trtlab.analysis.coverage import coverage_of
from trtlab.analysis.reaching.aiming import aimed, extrapolated
from trtlab.analysis.reaching.distances import ORDERINGS, distance_of, is_number, result_of
from trtlab.analysis.reaching.drafts import LARGE, NONSENSE, SMALL, case_of
from trtlab.analysis.reaching.knobs import DATA_SEED, OTHER_SHAPES, Knobs
from trtlab.analysis.reaching.leeway import Leeway
from trtlab.analysis.reaching.mentions import Mentions
from trtlab.analysis.reaching.repairs import repairs, with_others_following
from trtlab.analysis.reaching.variety import Trait, novelty, traits_of
from trtlab.analysis.reaching.wandering import blind, nudged, varied
from trtlab.core.case import Case
from trtlab.core.outcome import Outcome
from trtlab.core.reach import Reach, Sighting, Source, Visit
from trtlab.core.status import SILENT_FAULTS, Status
from trtlab.core.values import Config
from trtlab.frontends.registry import get_op, is_framework_op
from trtlab.reach.outline import outline_of
from trtlab.store.table import Table

_NEVER_VARIED = ("converter", "arch", "builder", "compile_options")
_SETTINGS_TO_TRY = (
    *("precision", "input_dtype", "dynamic", "opset", "quantization", "other_inputs"),
    *("distribution", DATA_SEED),
)
_PROBES_PER_CASE, _LEAST_PROBES, _MOST_PROBES = 15, 1500, 5000
_LEAST_SLOW_PROBES = 80  # a framework's probe costs as much as a case
_GENERATION = 24
_SEEDS = 40
_NEAREST = 4
# How many cases something new is worth. A branch may be wrong for only some of the cases that take it.
_WORTH = {"arc": 24, "result": 4, "edge": 2, "loss": 2, "empty": 2}
_LEAST_WORTH = 3  # where all such cases are refused, or slow
_PATIENCE = 80  # probes meant for a branch that bring nothing new to it, after which it is left
_ENOUGH_FAULTS = 8  # in one branch
_RARE = 3  # cases, below which a large run's arc counts as hardly tried

Feature = tuple[Hashable, ...]
"""Something that a probe did. Its first item is a key of _WORTH."""
Probe = Callable[[Sequence[Case]], list[Outcome]]


@dataclass(frozen=True, eq=False)
class _Tried:
    case: Case
    features: frozenset[Feature]
    sightings: tuple[Sighting, ...]
    status: str
    config: Config  # the case's, as the search drafted it

    @property
    def is_wrong(self) -> bool:
        return self.status in SILENT_FAULTS

    @property
    def is_refused(self) -> bool:
        """Or in some other way it tells nothing of the values."""
        return self.status != Status.PASSED and not self.is_wrong

    @property
    def size(self) -> int:
        return math.prod(self.case.config.get("input_shape") or ())

    @cached_property
    def traits(self) -> frozenset[Trait]:
        return traits_of(self.config)


@dataclass(frozen=True)
class _Change:
    parent: _Tried
    config: Config
    to_turn: Sighting | None = None  # the condition that it is meant to turn
    to_keep: Feature | None = None  # the branch that it is meant to stay in
    is_follow_up: bool = False


def free_parameters(table: Table, op: str) -> list[str]:
    """Those that the user has neither fixed nor filtered by. In an atlas, only the op's own axes."""
    last = next(outcome for outcome in reversed(table.outcomes) if outcome.op == op)
    scope, declared = table.scan_of(last).scope, get_op(op)
    axes = scope.grids.get(op) or table.axes
    others = [name for name, param in declared.params.items() if param.role != "setting" or name in _SETTINGS_TO_TRY]
    names = dict.fromkeys([*axes, *(() if scope.grids else (name for name in others if name not in scope.fixed))])
    # A setting that the user's grid holds stays within the values that they chose.
    chosen = {name for name in _SETTINGS_TO_TRY if len(axes.get(name, "..")) == 1}
    return [name for name in names if name in last.config and name not in (*_NEVER_VARIED, *table.filters, *chosen)]


def reaching_cases(table: Table, count: int, probe: Probe) -> list[Case]:
    """Up to `count` cases that run what the run's cases did not. An atlas shares the probes out among its ops."""
    by_op: dict[str, list[Outcome]] = {}
    for outcome in sorted(table.outcomes, key=lambda outcome: outcome.identity):  # not as the workers happened to end
        if outcome.id in table.reaches:
            by_op.setdefault(outcome.op, []).append(outcome)
    rng = random.Random(len(table.outcomes))
    searches = []
    for op in rng.sample(list(by_op), min(len(by_op), max(count // _GENERATION, 1))):
        share = count // min(len(by_op), max(count // _GENERATION, 1))
        budget = (
            max(share, _LEAST_SLOW_PROBES // len(by_op))
            if is_framework_op(op)
            else min(max(share * _PROBES_PER_CASE, _LEAST_PROBES), _MOST_PROBES)
        )
        search = _Search(table, by_op[op], probe, rng)
        search.run(budget)
        searches.append(search.chosen())
    return list(itertools.islice(filter(None, itertools.chain(*itertools.zip_longest(*searches))), count))


def _is_empty(config: Config) -> bool:
    return 0 in (config.get("input_shape") or ())


def _key(config: Config) -> str:
    return json.dumps(config, sort_keys=True)


def _distance_in(sightings: Sequence[Sighting], seen: Sighting) -> float:
    """A bare truth, as that of `all(...)`, is taken to be nearer the more conditions of its line were passed."""
    if seen.operator == "Truth" and isinstance(seen.left, bool):
        return 1 / sum(own.site[:2] == seen.site[:2] for own in sightings)
    return distance_of(seen)


def _most_telling(probes: list[_Tried], shown: Counter[Trait], wants_a_fault: bool) -> _Tried | None:
    def rank(tried: _Tried) -> tuple[bool, bool, int, float]:
        bulk = max(tried.size // SMALL, 1).bit_length()
        news = novelty(tried.traits, shown) if shown else 0
        return wants_a_fault and not tried.is_wrong, tried.is_refused, bulk, -news

    return min(probes, key=rank, default=None)


class _Search:
    def __init__(self, table: Table, outcomes: list[Outcome], probe: Probe, rng: random.Random) -> None:
        self._table, self._outcomes, self._probe, self._rng = table, outcomes, probe, rng
        last = max(outcomes, key=lambda outcome: outcome.id)
        op = last.op
        axes = table.scan_of(last).scope.grids.get(op) or table.axes
        self._knobs = Knobs(get_op(op), free_parameters(table, op), axes, rng)
        self._seen = {_key(outcome.config) for outcome in table.whole.outcomes if outcome.op == op}
        (self._first,) = table.store.cases([min(outcomes, key=lambda outcome: outcome.id)])  # with the user's tensors
        files = coverage_of(table).judged
        self._is_users = any(file.source.is_users for file in files)
        # A condition may show no operands to aim at. Only a user's are worth a blind search.
        self._untaken = {("arc", file.source.file, arc) for file in files if self._is_users for arc in file.untaken}
        self._sources: set[Source] = set()
        self._mentions = Mentions()
        self._corpus: dict[frozenset[Feature], _Tried] = {}  # one for each path
        self._known: set[Feature] = set()  # what the run's own cases do
        self._found: dict[Feature, list[_Tried]] = {}  # what only probes did
        self._nearest: dict[Feature, list[tuple[float, int, Sighting, _Tried]]] = {}  # for each result that none had
        self._attempts: Counter[Feature] = Counter()
        self._traits: dict[Feature, set[Trait]] = defaultdict(set)  # of the sound probes in each new branch
        self._in_vain: Counter[Feature] = Counter()  # attempts since a branch last gained a trait
        self._faults: Counter[Feature] = Counter()  # the probes in each new branch that were wrong
        self._leeway: dict[Feature, Leeway] = defaultdict(Leeway)
        self._ordinary = [outcome.config for outcome in outcomes if not _is_empty(outcome.config)] or [last.config]
        self._follow_ups: list[_Change] = []  # what the last probes suggest

    def run(self, budget: int) -> None:
        self._take_stock(min(_SEEDS, budget // 4))
        idle = 0
        for _ in range(0, budget if self._corpus else 0, _GENERATION):
            if idle > max(budget // 2, 2 * _GENERATION) or not (self._nearest or self._wanting or self._untaken):
                return
            changes = filter(None, (self._any_change() for _ in range(5 * _GENERATION)))
            valid = ((change, draft) for change in changes if (draft := self._valid_draft(change)))
            proposed = list(itertools.islice(valid, _GENERATION))
            idle += _GENERATION
            for (change, _), tried in zip(proposed, self._tried([draft for _, draft in proposed]), strict=True):
                if tried and self._absorb(tried):
                    idle = 0
                if tried:
                    self._learn(change, tried)

    def _learn(self, change: _Change, tried: _Tried) -> None:
        parent = change.parent
        if change.to_keep:
            has_stayed = change.to_keep in tried.features
            self._leeway[change.to_keep].note(parent.config, tried.config, has_stayed and not tried.is_refused)
        elif change.to_turn:
            has_stayed = any(seen.site == change.to_turn.site for seen in tried.sightings)
            self._leeway[change.to_turn.site].note(parent.config, tried.config, has_stayed)
            self._press_on(parent, tried, change.to_turn)
        else:
            return
        if not has_stayed and not change.is_follow_up:
            self._lead_back(parent, tried)

    def chosen(self) -> Iterator[Case]:
        """Each new thing gets its first case before any gets a second. Lines come first. The first case is a small one,
        and each further one is that which differs most from those before it. Every other one fails, if it can."""
        features = sorted(self._found, key=lambda feature: -_WORTH[str(feature[0])])
        have: Counter[Feature] = Counter()
        shown: dict[Feature, Counter[Trait]] = defaultdict(Counter)
        taken: set[_Tried] = set()
        for turn in range(max(_WORTH.values())):
            for feature in (feature for feature in features if have[feature] <= turn < self._worth(feature)):
                left = [tried for tried in self._found[feature] if tried not in taken]
                if tried := _most_telling(left, shown[feature], wants_a_fault=turn % 2 == 0):
                    taken.add(tried)
                    have.update(tried.features)
                    for own in tried.features & self._found.keys():
                        shown[own].update(() if tried.is_refused else tried.traits)
                    yield tried.case

    def _take_stock(self, count: int) -> None:
        """Probes some of the run's own cases: one of each path, and then any."""
        reaches = self._table.reaches
        by_path = {reaches[outcome.id]: outcome for outcome in self._outcomes}
        others = self._rng.sample(self._outcomes, min(count, len(self._outcomes)))
        seeds = list(dict.fromkeys([*by_path.values(), *others]))[: max(count, min(len(by_path), 2 * count))]
        counts: Counter[Feature] = Counter()
        with_values = (outcome for outcome in self._outcomes if not _is_empty(outcome.config))
        for reach, cases in Counter(reaches[outcome.id] for outcome in with_values).items():
            counts.update(dict.fromkeys(self._arcs(reach), cases))
        least = _RARE if len(self._outcomes) >= 20 * _RARE else 1
        probed = list(filter(None, self._tried([(case, case.config) for case in self._table.store.cases(seeds)])))
        self._known = {feature for tried in probed for feature in tried.features if feature[0] != "arc"}
        self._known |= {feature for feature, cases in counts.items() if cases >= least}
        self._found = {feature: [] for feature in counts if feature not in self._known}
        self._known |= {("empty", feature) for feature in counts}
        for tried in probed:
            self._absorb(tried, is_new=False)

    def _arcs(self, reach: Reach) -> Iterator[Feature]:
        for visit in (visit for visit in reach.visits if visit.source.is_users or not self._is_users):
            self._note_source(visit)
            yield from (("arc", visit.source.file, arc) for arc in sorted(outline_of(visit.source).arcs(visit.arcs)))

    def _note_source(self, visit: Visit) -> None:
        if visit.source not in self._sources:
            self._sources.add(visit.source)
            self._mentions.read(visit.source)
            outline = outline_of(visit.source)
            functions = outline.functions(outline.lines(visit.arcs), set(visit.named))
            nodes = [node for function in functions for node in ast.walk(function.node)]
            names = {node.id for node in nodes if isinstance(node, ast.Name)}
            for statement in (own for own in outline.tree.body if isinstance(own, ast.Assign)):
                if any(isinstance(target, ast.Name) and target.id in names for target in statement.targets):
                    nodes += ast.walk(statement.value)
            values = [node.value for node in nodes if isinstance(node, ast.Constant)]
            self._knobs.words += (value for value in values if isinstance(value, str) and value.isidentifier())
            self._knobs.constants += dict.fromkeys(
                value for value in values if isinstance(value, int | float) and is_number(value)
            )

    def _tried(self, drafts: list[tuple[Case, Config]]) -> list[_Tried | None]:
        """None for a case that never got to the converter."""
        tried: list[_Tried | None] = []
        for (case, config), outcome in zip(drafts, self._probe([case for case, _ in drafts]), strict=True):
            if outcome.is_lost:
                tried.append(_Tried(case, frozenset({("loss", outcome.status)}), (), outcome.status, config))
            elif outcome.reach:
                features = set(self._arcs(outcome.reach))
                files = {source.file for source in self._sources}
                sightings = tuple(
                    seen for seen in outcome.sightings if seen.site[0] in files and result_of(seen) is not None
                )
                features.update(("result", seen.site, result_of(seen)) for seen in sightings)
                features.update(
                    ("edge", seen.site) for seen in sightings if seen.operator in ORDERINGS and seen.left == seen.right
                )
                if _is_empty(case.config):  # it has no value to get wrong, so it stands in for no other case
                    features = {("empty", feature) for feature in features if feature[0] == "arc"}
                tried.append(_Tried(case, frozenset(features), sightings, outcome.status, config))
            else:
                tried.append(None)
        return tried

    def _absorb(self, tried: _Tried, is_new: bool = True) -> bool:
        """Whether it brought the search further."""
        is_gain = False
        self._untaken -= tried.features
        if tried.sightings or not tried.is_refused:
            held = self._corpus.setdefault(tried.features, tried)
            if tried.size < held.size:
                self._corpus[tried.features] = tried
        for feature in sorted(tried.features - self._known, key=repr) if is_new else ():
            members = self._found.setdefault(feature, [])
            is_gain |= not members
            is_novel = self._is_a_branch(feature) and not tried.is_refused and not tried.traits <= self._traits[feature]
            if is_novel:
                self._traits[feature] |= tried.traits
                self._in_vain[feature] = 0
            self._faults[feature] += tried.is_wrong
            if is_novel or tried.is_wrong or len(members) < 2 * _WORTH[str(feature[0])]:
                members.append(tried)
        for seen in () if _is_empty(tried.case.config) else tried.sightings:
            self._nearest.pop(("result", seen.site, result_of(seen)), None)
            goal: Feature = ("result", seen.site, not result_of(seen))
            if goal not in self._known and goal not in self._found:
                nearest = self._nearest.setdefault(goal, [])
                distance = _distance_in(tried.sightings, seen)
                is_gain |= not nearest or distance < 0.9 * nearest[0][0]
                nearest.insert(0, (distance, tried.size.bit_length() // 4, seen, tried))
                nearest[:] = sorted(nearest, key=lambda near: near[:2])[:_NEAREST]
        return is_gain

    def _is_a_branch(self, feature: Feature) -> bool:
        """An empty input's way counts as one where no other case has gone it."""
        if feature[0] == "empty":
            return feature[1] not in self._known and not self._found.get(cast(Feature, feature[1]))
        return feature[0] == "arc"

    def _worth(self, feature: Feature) -> int:
        members = self._found[feature]
        return (
            _LEAST_WORTH
            if members and all(tried.is_refused or tried.size > 32 * SMALL for tried in members)
            else _WORTH[str(feature[0])]
        )

    @property
    def _wanting(self) -> list[Feature]:
        """What has fewer probes so far than it is worth cases, and the branches that may yet show a fault."""
        promising = {
            own for own in self._traits if self._in_vain[own] < _PATIENCE and self._faults[own] < _ENOUGH_FAULTS
        }
        return [own for own, members in self._found.items() if own in promising or len(members) < self._worth(own)]

    def _pick(self, features: list[Feature]) -> Feature:
        """What has long been tried in vain may be out of reach, and gives way."""
        (feature,) = self._rng.choices(features, [1 / (20 + self._attempts[feature]) for feature in features])
        self._attempts[feature] += 1
        return feature

    def _lead_back(self, parent: _Tried, strayed: _Tried) -> None:
        """One value of a probe was changed, and it left its branch. Another value may make up for that."""
        for before, after in zip(parent.sightings, strayed.sightings, strict=False):
            if before.site == after.site and result_of(before) != result_of(after):
                config = self._aimed(strayed.config, [after])
                if OTHER_SHAPES in self._knobs.free and self._rng.random() < 0.2:  # they may have followed the change
                    others = self._knobs.other_inputs(parent.config)
                    config = strayed.config | {OTHER_SHAPES: {name: list(own.shape) for name, own in others.items()}}
                self._follow_ups.append(_Change(strayed, config, after, is_follow_up=True))
                return

    def _press_on(self, parent: _Tried, tried: _Tried, before: Sighting) -> None:
        """A change has moved the operands of a condition, but has not turned it."""
        after = next((seen for seen in tried.sightings if seen.site == before.site), None)
        if not after or ("result", after.site, not result_of(after)) not in self._nearest or self._rng.random() < 0.3:
            return
        if config := extrapolated(self._knobs, (parent.config, tried.config), (before, after)):
            self._follow_ups.append(_Change(tried, config, after, is_follow_up=True))

    def _valid_draft(self, change: _Change) -> tuple[Case, Config] | None:
        parent, config, seen = change.parent, change.config, change.to_turn
        bounds = [abs(operand) for operand in ((seen.left, seen.right) if seen else ()) if is_number(operand)]
        most = min(
            max(SMALL, 2 * parent.size if self._rng.random() < 0.2 else parent.size, 64 * int(max(bounds, default=0))),
            LARGE,
        )
        if (typed := self._knobs.checked(config)) is None:
            return None
        if self._rng.random() < 0.7:
            typed = with_others_following(parent.config, typed)
        for attempt in itertools.chain([typed], repairs(self._knobs, parent.config, typed)):
            checked = self._knobs.checked(attempt)
            if checked and (key := _key(checked)) not in self._seen:
                self._seen.add(key)
                if case := case_of(checked, self._first, most):
                    return case, checked
        return None

    def _any_change(self) -> _Change | None:
        """A change has several steps, and one may leave nonsense for the next."""
        with suppress(*NONSENSE):
            return self._changed()
        return None

    def _changed(self) -> _Change:
        if self._follow_ups:
            return self._follow_ups.pop()
        rng, knobs, draw = self._rng, self._knobs, self._rng.random()
        parent = rng.choice(list(self._corpus.values()))
        if draw < (0.3 if self._nearest or self._untaken else 0.8) and (wanting := self._wanting):
            feature = self._pick(wanting)
            parent = rng.choice(
                self._found[feature]
                or [tried for tried in self._corpus.values() if feature in tried.features]
                or [parent]
            )
            self._in_vain[feature] += 1
            leeway = self._leeway[feature]
            crossed = partial(leeway.crossed, donors=self._ordinary)
            ways: list[Callable[[Knobs, Config], Config]] = [nudged, varied, blind, crossed, leeway.scrambled]
            (change,) = rng.choices(ways, (5, 1, 2, 5, 2))
            to_keep = feature if self._is_a_branch(feature) else None
            return _Change(parent, change(knobs, parent.config), to_keep=to_keep)
        seen = rng.choice(parent.sightings) if parent.sightings else None
        if draw < 0.8 and self._nearest:
            goal = self._pick(list(self._nearest))
            on_the_way = [
                (own, tried) for tried in self._corpus.values() for own in tried.sightings if own.site == goal[1]
            ]
            seen, parent = (
                rng.choice(on_the_way) if on_the_way and rng.random() < 0.3 else rng.choice(self._nearest[goal])[2:]
            )
        if seen is None or rng.random() < 0.2:
            return _Change(parent, blind(knobs, parent.config))
        if rng.random() < 0.2:  # the cases that came nearest may have come to a dead end
            return _Change(parent, self._leeway[seen.site].crossed(knobs, parent.config, self._ordinary), seen)
        return _Change(parent, self._aimed(parent.config, self._to_turn(parent, seen)), seen)

    def _aimed(self, config: Config, sightings: list[Sighting]) -> Config:
        """The source is only a hint, so it is not always taken."""
        words = self._mentions.of(*sightings[0].site[:3]) if self._rng.random() < 0.65 else set()
        return aimed(self._knobs.behind(words), config, sightings)

    def _to_turn(self, parent: _Tried, seen: Sighting) -> list[Sighting]:
        """A condition, or one just before it whose result it may take in, or all of one that runs in a loop."""
        place = parent.sightings.index(seen)
        if place and self._rng.random() < (0.7 if isinstance(seen.left, bool) else 0.35):
            seen = self._rng.choice(parent.sightings[max(place - 3, 0) : place])
        alike = [own for own in parent.sightings if own.site == seen.site and result_of(own) == result_of(seen)]
        return alike[:8] if self._rng.random() < 0.4 else [seen]
