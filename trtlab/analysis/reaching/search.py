"""The search for cases that take new paths through a converter.

It tries changed configs as probes, which build nothing and so cost little, and keeps those that come nearer to
turning a condition. The probes that run something new become the cases to scan, those that fail first.
"""

import itertools
import json
import random
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from trtlab.analysis.coverage import coverage_of
from trtlab.analysis.reaching.distances import is_number
from trtlab.analysis.reaching.drafts import LARGE, NONSENSE, SMALL, case_of
from trtlab.analysis.reaching.knobs import DATA_SEED, Knobs
from trtlab.analysis.reaching.progress import Progress
from trtlab.analysis.reaching.proposals import Change, Proposer
from trtlab.analysis.reaching.repairs import repairs, with_others_following
from trtlab.analysis.reaching.tried import Feature, Reader, Tried, is_empty
from trtlab.core.case import Case
from trtlab.core.outcome import Outcome
from trtlab.core.values import Config
from trtlab.frontends.registry import get_op, is_framework_op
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
_ENOUGH_LOSSES = 2  # to empty inputs, on which many a kernel of the reference aborts
_LOSS_COST = 40  # in probes, of one that takes a worker with it
_RARE = 3  # cases, below which a large run's arc counts as hardly tried

Probe = Callable[[Sequence[Case]], list[Outcome]]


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
        searches.append(_Search(table, by_op[op], probe, rng).run(budget).chosen())
    return list(itertools.islice(filter(None, itertools.chain(*itertools.zip_longest(*searches))), count))


def _key(config: Config) -> str:
    return json.dumps(config, sort_keys=True)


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
        is_users = any(file.source.is_users for file in files)
        # A condition may show no operands to aim at. Only a user's are worth a blind search.
        self._untaken: set[Feature] = {
            ("arc", file.source.file, arc) for file in files if is_users for arc in file.untaken
        }
        self._reader = Reader(self._knobs, is_users)
        self._losses = self._empty_losses = 0

    def run(self, budget: int) -> Progress:
        progress = self._take_stock(min(_SEEDS, budget // 4))
        configs = [outcome.config for outcome in self._outcomes]
        ordinary = [config for config in configs if not is_empty(config)] or configs
        proposer = Proposer(self._knobs, progress, self._reader.mentions, ordinary)
        spent = idle = 0
        while progress.corpus and not progress.is_complete:
            if spent + _LOSS_COST * self._losses >= budget or idle > max(budget // 2, 2 * _GENERATION):
                break
            changes = filter(None, (proposer.propose() for _ in range(5 * _GENERATION)))
            valid = ((change, draft) for change in changes if (draft := self._valid_draft(change)))
            proposed = list(itertools.islice(valid, _GENERATION))
            spent, idle = spent + _GENERATION, idle + _GENERATION
            for (change, _), tried in zip(proposed, self._tried([draft for _, draft in proposed]), strict=True):
                if tried:
                    idle = 0 if progress.absorb(tried) else idle
                    proposer.learn(change, tried)
        return progress

    def _take_stock(self, count: int) -> Progress:
        """Probes some of the run's own cases: one of each path, and then any."""
        reaches = self._table.reaches
        by_path = {reaches[outcome.id]: outcome for outcome in self._outcomes}
        others = self._rng.sample(self._outcomes, min(count, len(self._outcomes)))
        seeds = list(dict.fromkeys([*by_path.values(), *others]))[: max(count, min(len(by_path), 2 * count))]
        counts: Counter[Feature] = Counter()
        with_values = (outcome for outcome in self._outcomes if not is_empty(outcome.config))
        for reach, cases in Counter(reaches[outcome.id] for outcome in with_values).items():
            counts.update(dict.fromkeys(self._reader.arcs(reach), cases))
        least = _RARE if len(self._outcomes) >= 20 * _RARE else 1
        probed = list(filter(None, self._tried([(case, case.config) for case in self._table.store.cases(seeds)])))
        known = {feature for tried in probed for feature in tried.features if feature[0] != "arc"}
        known |= {feature for feature, cases in counts.items() if cases >= least}
        rare = [feature for feature in counts if feature not in known]
        progress = Progress(known | {("empty", feature) for feature in counts}, rare, self._untaken)
        for tried in probed:
            progress.absorb(tried, is_new=False)
        return progress

    def _tried(self, drafts: list[tuple[Case, Config]]) -> list[Tried | None]:
        outcomes = self._probe([case for case, _ in drafts])
        lost = [config for (_, config), outcome in zip(drafts, outcomes, strict=True) if outcome.is_lost]
        self._losses += len(lost)
        self._empty_losses += sum(map(is_empty, lost))
        return [self._reader.tried(*draft, outcome) for draft, outcome in zip(drafts, outcomes, strict=True)]

    def _valid_draft(self, change: Change) -> tuple[Case, Config] | None:
        parent, config, seen = change.parent, change.config, change.to_turn
        bounds = [abs(operand) for operand in ((seen.left, seen.right) if seen else ()) if is_number(operand)]
        most = min(
            max(SMALL, 2 * parent.size if self._rng.random() < 0.2 else parent.size, 64 * int(max(bounds, default=0))),
            LARGE,
        )
        if (typed := self._knobs.checked(config)) is None:
            return None
        if self._empty_losses >= _ENOUGH_LOSSES and is_empty(typed):
            return None
        if self._rng.random() < 0.7:
            typed = with_others_following(parent.config, typed)
        with suppress(*NONSENSE):  # a repair may meet values that it was not meant for
            for attempt in itertools.chain([typed], repairs(self._knobs, parent.config, typed)):
                checked = self._knobs.checked(attempt)
                if checked and (key := _key(checked)) not in self._seen:
                    self._seen.add(key)
                    if case := case_of(checked, self._first, most):
                        return case, checked
        return None
