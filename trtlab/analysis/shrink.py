"""From a failing case to the simplest that fails the same way, and to the nearest that passes."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any

from trtlab.analysis.causes import Cause, way_of_failing
from trtlab.core.errors import UsageError
from trtlab.core.outcome import Outcome
from trtlab.core.values import Config
from trtlab.space.op import Op
from trtlab.space.params import Param

JudgeConfig = Callable[[Config], Outcome | None]
"""Judges a config; None for one that is not valid."""

MAX_CHECKS = 400
# Changing these would make it another question.
_KEPT = ("converter", "arch")


def _weight(value: Any) -> float:
    if isinstance(value, list):
        return sum(2 + _weight(item) for item in value)
    if isinstance(value, int | float) and abs(value) < 2**62:
        return abs(value) + (0 if value == int(value) else 1) + (0.5 if value < 0 else 0)
    return 1


def complexity(name: str, param: Param, value: Any) -> tuple[bool, float]:
    """The one ordering of values: smaller is simpler. Sizes go by size, all else starts from its default."""
    return value != param.default and name != "input_shape", _weight(value)


def _smaller(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield value[:index] + value[index + 1 :]
            yield from ([*value[:index], smaller, *value[index + 1 :]] for smaller in _smaller(item))
    elif isinstance(value, float):
        yield from (0.0, 1.0)
    elif isinstance(value, int) and not isinstance(value, bool):
        # Ever smaller steps down, so that a boundary is found as by bisection.
        steps = (abs(value) >> shift for shift in range(1, abs(value).bit_length()))
        yield from (0, 1, *(value - step if value > 0 else value + step for step in steps))


def _changeable(op: Op, config: Config, pinned: set[str]) -> dict[str, Param]:
    return {name: param for name, param in op.params_in(config).items() if name not in _KEPT and name not in pinned}


class _Search:
    def __init__(self, op: Op, judge: JudgeConfig) -> None:
        self._op, self._judge = op, judge
        self._seen: dict[str, Outcome | None] = {}
        self._checks = 0

    def attempt(self, config: Config, changes: Config) -> Outcome | None:
        try:
            config = config | {name: self._op.parse(name, value) for name, value in changes.items()}
        except UsageError:
            return None
        key = json.dumps(config)
        if key not in self._seen and self._checks < MAX_CHECKS:
            self._seen[key] = self._judge(config)
            self._checks += self._seen[key] is not None
        return self._seen.get(key)


def _shows_the_same_fault(outcome: Outcome, failure: Outcome, cause: Cause | None, others: Sequence[Cause]) -> bool:
    """It fails in the same way with the same pattern, keeps to the cause's rule, and enters no other cause's."""
    if way_of_failing(outcome) != way_of_failing(failure) or outcome.pattern != failure.pattern:
        return False
    if cause and cause.rule.holds_for(failure.config) and not cause.rule.holds_for(outcome.config):
        return False
    return not any(
        other.rule.holds_for(outcome.config) and not other.rule.holds_for(failure.config) for other in others
    )


def shrink(
    op: Op,
    failure: Outcome,
    judge: JudgeConfig,
    pinned: set[str],
    cause: Cause | None = None,
    causes: Sequence[Cause] = (),
) -> Outcome:
    """Every step makes one value simpler, so this ends; so does a spent budget. `causes` are all of its run's."""
    others = [
        other for other in causes if other is not cause and (other.op, other.status) == (failure.op, failure.status)
    ]
    search, best, improved = _Search(op, judge), failure, True
    while improved:
        improved = False
        # Settings go first: with the precision back at its default, an attribute can't wake a fault of another one.
        for name, param in sorted(
            _changeable(op, failure.config, pinned).items(), key=lambda item: item[1].role != "setting"
        ):
            now = best.config[name]
            tries = [param.default, *param.values, *(_smaller(now) if param.role != "setting" else ())]
            # An empty tensor would fail for reasons of its own, or hide the fault.
            tries = [value for value in tries if param.role != "size" or not isinstance(value, list) or 0 not in value]
            tries = [value for value in tries if value is not None or name != "input_shape"]  # unset is no smaller
            simpler = [value for value in tries if complexity(name, param, value) < complexity(name, param, now)]
            for value in sorted(simpler, key=lambda value: complexity(name, param, value)):
                outcome = search.attempt(best.config, {name: value})
                if outcome and _shows_the_same_fault(outcome, failure, cause, others):
                    best, improved = outcome, True
                    break
    return best


def _nudged(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], nudged, *value[index + 1 :]] for nudged in _nudged(item))
    elif isinstance(value, int) and not isinstance(value, bool):
        yield from (value - 1, value + 1)


def nearest_passing(op: Op, failure: Outcome, judge: JudgeConfig, pinned: set[str]) -> Outcome | None:
    """A passing case that differs in one value, by one step if possible, or else in two values."""
    search, params = _Search(op, judge), _changeable(op, failure.config, pinned)
    config = failure.config
    # Other data is no fix, and a changed attribute tells more than a changed size.
    names = sorted(
        params.keys() - {"data_seed", "distribution"}, key=lambda name: (params[name].role != "attribute", name)
    )
    steps = [(name, value) for name in names if params[name].role != "setting" for value in _nudged(config[name])]
    steps += [
        (name, value)
        for name in names
        for value in (params[name].default, *params[name].values)
        if value != config[name]
    ]
    pairs = (dict(pair) for pair in itertools.combinations(steps, 2) if pair[0][0] != pair[1][0])
    for changes in itertools.chain(({name: value} for name, value in steps), itertools.islice(pairs, 5000)):
        outcome = search.attempt(config, changes)
        if outcome and outcome.status == "passed":
            return outcome
    return None


def bisect(judge: Callable[[int], Any], low: Any, high: Any) -> tuple[tuple[int, Any], tuple[int, Any]]:
    """Two neighbouring values, one whose case fails and one whose case does not, the lower first.

    `judge` gives a result with `status`, `message` and `failed`.
    """
    if not (isinstance(low, Integral) and isinstance(high, Integral) and low < high):
        raise UsageError(f"the ends must be integers, the lower first, not {low!r} and {high!r}")

    def judged(value: int) -> tuple[int, Any]:
        outcome = judge(value)
        if outcome.status == "invalid":
            raise UsageError(f"the case at {value} is invalid: {outcome.message}")
        return value, outcome

    below, above = judged(int(low)), judged(int(high))
    if below[1].failed == above[1].failed:
        raise UsageError(
            f"there is no boundary to find: {low} gives {below[1].status} and {high} gives {above[1].status}"
        )
    while above[0] - below[0] > 1:
        middle = judged((below[0] + above[0]) // 2)
        below, above = (middle, above) if middle[1].failed == below[1].failed else (below, middle)
    return below, above
