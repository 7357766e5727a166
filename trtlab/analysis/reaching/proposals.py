"""Choosing the next change to probe: one that turns a condition, or one that varies the cases in a new branch."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from trtlab.analysis.reaching.aiming import aimed, extrapolated
from trtlab.analysis.reaching.changes import pin_others
from trtlab.analysis.reaching.distances import result_of
from trtlab.analysis.reaching.drafts import NONSENSE
from trtlab.analysis.reaching.knobs import OTHER_SHAPES, Knobs
from trtlab.analysis.reaching.leeway import Leeway
from trtlab.analysis.reaching.mentions import Mentions
from trtlab.analysis.reaching.progress import Progress
from trtlab.analysis.reaching.tried import Feature, Tried
from trtlab.analysis.reaching.wandering import blind, nudged, varied
from trtlab.core.reach import Sighting
from trtlab.core.values import Config


@dataclass(frozen=True)
class Change:
    parent: Tried
    config: Config
    to_turn: Sighting | None = None  # the condition that it is meant to turn
    to_keep: Feature | None = None  # the branch that it is meant to stay in
    is_follow_up: bool = False


class Proposer:
    def __init__(self, knobs: Knobs, progress: Progress, mentions: Mentions, ordinary: list[Config]) -> None:
        """`ordinary` are the configs of the run's own cases."""
        self._knobs, self._rng, self._progress = knobs, knobs.rng, progress
        self._mentions, self._ordinary = mentions, ordinary
        self._attempts: Counter[Feature] = Counter()
        self._leeway: dict[Feature, Leeway] = defaultdict(Leeway)
        self._follow_ups: list[Change] = []  # what the last probes suggest

    def propose(self) -> Change | None:
        """A change has several steps, and one may leave nonsense for the next."""
        with suppress(*NONSENSE):
            return self._changed()
        return None

    def learn(self, change: Change, tried: Tried) -> None:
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

    def _changed(self) -> Change:
        if self._follow_ups:
            return self._follow_ups.pop()
        rng, knobs, draw = self._rng, self._knobs, self._rng.random()
        parent = rng.choice(list(self._progress.corpus.values()))
        if draw < (0.3 if self._progress.nearest or self._progress.untaken else 0.8) and (
            wanting := self._progress.wanting
        ):
            feature = self._pick(wanting)
            parent = rng.choice(
                [tried for tried in self._progress.found[feature] if not tried.is_refused]
                or self._progress.found[feature]
                or [tried for tried in self._progress.corpus.values() if feature in tried.features]
                or [parent]
            )
            self._progress.in_vain[feature] += 1
            leeway = self._leeway[feature]
            crossed = partial(leeway.crossed, donors=self._ordinary)
            ways: list[Callable[[Knobs, Config], Config]] = [nudged, varied, blind, crossed, leeway.scrambled]
            (change,) = rng.choices(ways, (5, 1, 2, 5, 2))
            to_keep = feature if self._progress.is_a_branch(feature) else None
            return Change(parent, change(knobs, parent.config), to_keep=to_keep)
        seen = rng.choice(parent.sightings) if parent.sightings else None
        if draw < 0.8 and self._progress.nearest:
            goal = self._pick(list(self._progress.nearest))
            on_the_way = [
                (own, tried)
                for tried in self._progress.corpus.values()
                for own in tried.sightings
                if own.site == goal[1]
            ]
            seen, parent = (
                rng.choice(on_the_way)
                if on_the_way and rng.random() < 0.3
                else rng.choice(self._progress.nearest[goal])[2:]
            )
        if seen is None or rng.random() < 0.2:
            return Change(parent, blind(knobs, parent.config))
        if rng.random() < 0.2:  # the cases that came nearest may have come to a dead end
            return Change(parent, self._leeway[seen.site].crossed(knobs, parent.config, self._ordinary), seen)
        return Change(parent, self._aimed(parent.config, self._to_turn(parent, seen)), seen)

    def _pick(self, features: list[Feature]) -> Feature:
        """What has long been tried in vain may be out of reach, and gives way."""
        (feature,) = self._rng.choices(features, [1 / (20 + self._attempts[feature]) for feature in features])
        self._attempts[feature] += 1
        return feature

    def _aimed(self, config: Config, sightings: list[Sighting]) -> Config:
        """The source is only a hint, so it is not always taken."""
        words = self._mentions.of(*sightings[0].site[:3]) if self._rng.random() < 0.65 else set()
        return aimed(self._knobs.behind(words), config, sightings)

    def _to_turn(self, parent: Tried, seen: Sighting) -> list[Sighting]:
        """A condition, or one just before it whose result it may take in, or all of one that runs in a loop."""
        place = parent.sightings.index(seen)
        if place and self._rng.random() < (0.7 if isinstance(seen.left, bool) else 0.35):
            seen = self._rng.choice(parent.sightings[max(place - 3, 0) : place])
        alike = [own for own in parent.sightings if own.site == seen.site and result_of(own) == result_of(seen)]
        return alike[:8] if self._rng.random() < 0.4 else [seen]

    def _lead_back(self, parent: Tried, strayed: Tried) -> None:
        """One value of a probe was changed, and it left its branch. Another value may make up for that."""
        for before, after in zip(parent.sightings, strayed.sightings, strict=False):
            if before.site == after.site and result_of(before) != result_of(after):
                config = self._aimed(strayed.config, [after])
                if OTHER_SHAPES in self._knobs.free and self._rng.random() < 0.2:  # they may have followed the change
                    pin_others(self._knobs, pinned := dict(parent.config))
                    config = strayed.config | {OTHER_SHAPES: pinned.get(OTHER_SHAPES)}
                self._follow_ups.append(Change(strayed, config, after, is_follow_up=True))
                return

    def _press_on(self, parent: Tried, tried: Tried, before: Sighting) -> None:
        """A change has moved the operands of a condition, but has not turned it."""
        after = next((seen for seen in tried.sightings if seen.site == before.site), None)
        if (
            not after
            or ("result", after.site, not result_of(after)) not in self._progress.nearest
            or self._rng.random() < 0.3
        ):
            return
        if config := extrapolated(self._knobs, (parent.config, tried.config), (before, after)):
            self._follow_ups.append(Change(tried, config, after, is_follow_up=True))
