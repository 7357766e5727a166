"""What a search has reached and come near to, and which of its probes are worth keeping as cases."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from trtlab.analysis.reaching.distances import distance_of, result_of
from trtlab.analysis.reaching.drafts import SMALL
from trtlab.analysis.reaching.tried import Feature, Tried, is_empty
from trtlab.analysis.reaching.variety import Trait, novelty
from trtlab.core.case import Case
from trtlab.core.reach import Sighting

_NEAREST = 4
# How many cases something new is worth. A branch may be wrong for only some of the cases that take it.
_WORTH = {"arc": 24, "result": 4, "edge": 2, "loss": 2, "empty": 2}
_LEAST_WORTH = 3  # where all such cases are refused, or slow
_PATIENCE = 80  # probes meant for a branch that bring nothing new to it, after which it is left
_ENOUGH_FAULTS = 8  # in one branch


class Progress:
    def __init__(self, known: set[Feature], rare: Iterable[Feature], untaken: set[Feature]) -> None:
        """`known` is what the run's own cases do, `rare` what too few of them do, and `untaken` its open branches."""
        self._known, self.untaken = known, untaken
        self.corpus: dict[frozenset[Feature], Tried] = {}  # one for each path
        self.found: dict[Feature, list[Tried]] = {feature: [] for feature in rare}  # what only probes did
        self.nearest: dict[Feature, list[tuple[float, int, Sighting, Tried]]] = {}  # for each result that none had
        self.in_vain: Counter[Feature] = Counter()  # attempts since a branch last gained a trait
        self._traits: dict[Feature, set[Trait]] = defaultdict(set)  # of the sound probes in each new branch
        self._faults: Counter[Feature] = Counter()  # the probes in each new branch that were wrong

    @property
    def is_complete(self) -> bool:
        return not (self.nearest or self.wanting or self.untaken)

    @property
    def wanting(self) -> list[Feature]:
        """What has fewer probes so far than it is worth cases, and the branches that may yet show a fault."""
        promising = {
            own
            for own in filter(self.is_a_branch, self.found)
            if self.in_vain[own] < _PATIENCE and self._faults[own] < _ENOUGH_FAULTS
        }
        return [own for own, members in self.found.items() if own in promising or len(members) < self._worth(own)]

    def is_a_branch(self, feature: Feature) -> bool:
        """An empty input's way counts as one where no other case has gone it."""
        if feature[0] == "empty":
            return feature[1] not in self._known and not self.found.get(cast(Feature, feature[1]))
        return feature[0] == "arc"

    def absorb(self, tried: Tried, is_new: bool = True) -> bool:
        """Whether it brought the search further."""
        is_gain = False
        self.untaken -= tried.features
        if tried.sightings or not tried.is_refused:
            held = self.corpus.setdefault(tried.features, tried)
            if tried.size < held.size:
                self.corpus[tried.features] = tried
        for feature in sorted(tried.features - self._known, key=repr) if is_new else ():
            members = self.found.setdefault(feature, [])
            is_gain |= not members
            is_novel = self.is_a_branch(feature) and not tried.is_refused and not tried.traits <= self._traits[feature]
            if is_novel:
                self._traits[feature] |= tried.traits
                self.in_vain[feature] = 0
            self._faults[feature] += tried.is_wrong
            if is_novel or tried.is_wrong or len(members) < 2 * _WORTH[str(feature[0])]:
                members.append(tried)
        for seen in () if is_empty(tried.case.config) else tried.sightings:
            self.nearest.pop(("result", seen.site, result_of(seen)), None)
            goal: Feature = ("result", seen.site, not result_of(seen))
            if goal not in self._known and goal not in self.found:
                nearest = self.nearest.setdefault(goal, [])
                distance = _distance_in(tried.sightings, seen)
                is_gain |= not nearest or distance < 0.9 * nearest[0][0]
                nearest.insert(0, (distance, tried.size.bit_length() // 4, seen, tried))
                nearest[:] = sorted(nearest, key=lambda near: near[:2])[:_NEAREST]
        return is_gain

    def chosen(self) -> Iterator[Case]:
        """Each new thing gets its first case before any gets a second. Lines come first. The first case is a small one,
        and each further one is that which differs most from those before it. Every other one fails, if it can."""
        features = sorted(self.found, key=lambda feature: -_WORTH[str(feature[0])])
        have: Counter[Feature] = Counter()
        shown: dict[Feature, Counter[Trait]] = defaultdict(Counter)
        taken: set[Tried] = set()
        for turn in range(max(_WORTH.values())):
            for feature in (feature for feature in features if have[feature] <= turn < self._worth(feature)):
                left = [tried for tried in self.found[feature] if tried not in taken]
                if tried := _most_telling(left, shown[feature], wants_a_fault=turn % 2 == 0):
                    taken.add(tried)
                    have.update(tried.features)
                    for own in tried.features & self.found.keys():
                        shown[own].update(() if tried.is_refused else tried.traits)
                    yield tried.case

    def _worth(self, feature: Feature) -> int:
        members = self.found[feature]
        return (
            _LEAST_WORTH
            if members and all(tried.is_refused or tried.size > 32 * SMALL for tried in members)
            else _WORTH[str(feature[0])]
        )


def _distance_in(sightings: Sequence[Sighting], seen: Sighting) -> float:
    """A bare truth, as that of `all(...)`, is taken to be nearer the more conditions of its line were passed."""
    if seen.operator == "Truth" and isinstance(seen.left, bool):
        return 1 / sum(own.site[:2] == seen.site[:2] for own in sightings)
    return distance_of(seen)


def _most_telling(probes: list[Tried], shown: Counter[Trait], wants_a_fault: bool) -> Tried | None:
    def rank(tried: Tried) -> tuple[bool, bool, int, float]:
        bulk = max(tried.size // SMALL, 1).bit_length()
        news = novelty(tried.traits, shown) if shown else 0
        return wants_a_fault and not tried.is_wrong, tried.is_refused, bulk, -news

    return min(probes, key=rank, default=None)
