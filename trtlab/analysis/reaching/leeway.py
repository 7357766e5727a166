"""What may change in a case without its leaving a branch, and bold changes that make use of that.

The cases that first reach a branch have been bent towards it, and small steps from them stay bent.
"""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from trtlab.analysis.reaching.knobs import DATA_SEED, SHAPE, Knobs, Leaf
from trtlab.core.values import Config
from trtlab.space.params import NUMBERS

_BOLDNESS = 0.7  # the chance that the freest value is changed
_LEAST_CHANCE = 0.05
_PLAIN_SIZES = range(2, 10)
_SEEDS = 100


class Leeway:
    """Learns from the probes that were meant to stay in one branch, or to get as far as one condition."""

    def __init__(self) -> None:
        self._changed: Counter[Leaf] = Counter()
        self._stayed: Counter[Leaf] = Counter()

    def note(self, before: Config, after: Config, has_stayed: bool) -> None:
        for leaf in _differences(before, after):
            self._changed[leaf] += 1
            self._stayed[leaf] += has_stayed

    def crossed(self, knobs: Knobs, config: Config, donors: Sequence[Config]) -> Config:
        """With much of an ordinary case of the run in place of its own values."""
        rank = len(config.get(SHAPE) or ())
        alike = [donor for donor in donors if len(donor.get(SHAPE) or ()) == rank]
        donor = knobs.rng.choice(alike if alike and knobs.rng.random() < 0.8 else donors)
        changed = copy.deepcopy(config)
        for name, place in self._some(knobs, list(_differences(config, donor))):
            if name not in donor:
                del changed[name]
            elif place is None and name in knobs.free:
                changed[name] = copy.deepcopy(donor[name])
            elif name in knobs.free:
                changed[name][place] = donor[name][place]
        return changed

    def scrambled(self, knobs: Knobs, config: Config) -> Config:
        """With many numbers drawn anew, so that few of them are 0, 1 or equal. The data is drawn anew too."""
        rng, changed = knobs.rng, copy.deepcopy(config)
        if DATA_SEED in knobs.free:
            changed[DATA_SEED] = rng.randrange(_SEEDS)
        for leaf in self._some(knobs, knobs.leaves(config)):
            old = knobs.get(config, leaf)
            if leaf[1] is None and knobs.op.param(leaf[0]).value_type is NUMBERS and rng.random() < 0.3:
                changed[leaf[0]] = [old + step for step in range(rng.randint(2, 4))]
            elif knobs.op.param(leaf[0]).role == "size":
                knobs.set(changed, leaf, rng.choice(_PLAIN_SIZES) * rng.choice((1, 1, 1, 1, 4)))
            elif knobs.takes_floats(config, leaf):
                knobs.set(changed, leaf, round(rng.uniform(0.3, 1.7) * (old if old and math.isfinite(old) else 1), 3))
            elif rng.random() < 0.5:  # an op takes few values of most integers
                knobs.set(changed, leaf, rng.randint(1, 3))
        return changed

    def _some(self, knobs: Knobs, leaves: list[Leaf]) -> list[Leaf]:
        shares = {leaf: (self._stayed[leaf] + 1) / (self._changed[leaf] + 2) for leaf in leaves}
        freest = max(shares.values(), default=1)
        return [leaf for leaf in leaves if knobs.rng.random() < max(_BOLDNESS * shares[leaf] / freest, _LEAST_CHANCE)]


def _differences(one: Config, other: Config) -> Iterator[Leaf]:
    for name in one | other:
        own, theirs = one.get(name), other.get(name)
        if isinstance(own, list) and isinstance(theirs, list) and len(own) == len(theirs):
            yield from ((name, place) for place in range(len(own)) if own[place] != theirs[place])
        elif own != theirs:
            yield name, None
