"""A run's results in memory: what plots, exports and analyses read."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from trtlab.engine.environment import DEPTHS, Environment
from trtlab.errors import UsageError, unknown
from trtlab.judge.status import FAILURES, SHOWN_STATUSES
from trtlab.ops.params import label, plain
from trtlab.scanning.known import KnownIssue
from trtlab.scanning.options import Options, check_number
from trtlab.scanning.outcome import FIGURES, Outcome
from trtlab.scanning.store import Scan, Store

if TYPE_CHECKING:
    import pandas

_TEXT_FIGURES = (
    "noisy",
    "launch_bound",
    "cuda_graph",
    "layers_status",
    "blame",
    "build_reused",
    "ran_quantized",
    "known",
)


def value_of(outcome: Outcome, name: str) -> Any:
    """A case's value on an axis. Its op and device count as axes in a run that has several."""
    if name == "op":
        return outcome.op
    return outcome.environment.gpu if name == "device" else outcome.config.get(name)


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(value)
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


@dataclass(frozen=True, eq=False)
class Table:
    """A snapshot. Filtering or judging again gives a new one and leaves the file as it is."""

    store: Store
    scans: list[Scan] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    tolerance: float = 1.0
    filters: dict[str, list[str]] = field(default_factory=dict)
    issues: list[KnownIssue] = field(default_factory=list)
    heading: str = ""  # stands for the provenance in a table of changes

    def refreshed(self) -> "Table":
        """With the results that have reached the file since."""
        new, replaced = self.store.outcomes(after=self.outcomes[-1].id if self.outcomes else 0)
        kept = [each for each in self.outcomes if each.id not in replaced]
        scans = self.store.scans()
        issues = [KnownIssue(**each) for scan in scans[-1:] for each in scan.spec.get("known", ())]
        return Table(self.store, scans, kept + new).with_known(issues)

    def with_known(self, issues: list[KnownIssue]) -> "Table":
        """With the failures that `issues` cover marked as known, and no others."""

        def marked(outcome: Outcome) -> Outcome:
            covering = (each.title for each in issues if outcome.status in FAILURES and each.covers(outcome))
            known = next(covering, None)
            return outcome if known == outcome.known else replace(outcome, known=known)

        return replace(self, outcomes=[marked(each) for each in self.outcomes], issues=issues)

    @property
    def stale_issues(self) -> list[KnownIssue]:
        return [issue for issue in self.issues if issue.is_stale(self.outcomes)]

    @property
    def notes(self) -> list[str]:
        """What a reader must know about the run as a whole."""
        stale = [
            f"Stale known issue, as none of its cases fails so any more: {each.where}" for each in self.stale_issues
        ]
        return [*(self.scans[-1].spec.get("notes", ()) if self.scans else ()), *stale]

    @property
    def title(self) -> str:
        title = self.scans[-1].title if self.scans else "empty run"
        return f"{title}, {' '.join(self.filters['op'])}" if "op" in self.filters else title

    @cached_property
    def environments(self) -> list[Environment]:
        by_object = {id(each.environment): each.environment for each in self.outcomes}
        return list({repr(each): each for each in by_object.values()}.values())

    @cached_property
    def depths(self) -> list[str]:
        return sorted({each.depth for each in self.outcomes}, key=DEPTHS.index)

    @cached_property
    def provenance(self) -> str:
        """Edition, version, depth and device: what every picture of a run must say."""
        if self.heading or not self.outcomes:
            return self.heading or "no results"
        titles = " and ".join(dict.fromkeys(each.title for each in self.environments))
        devices = " and ".join(dict.fromkeys(each.gpu or "no GPU" for each in self.environments))
        return f"{titles}, depth {' and '.join(self.depths)}, {devices}"

    @cached_property
    def counts(self) -> dict[str, int]:
        found = Counter(each.shown_status for each in self.outcomes)
        return {status: found[status] for status in (*SHOWN_STATUSES, *found) if found[status]}

    @property
    def failures(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.failed]

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        return f"{self.size}: {counts}" if counts else self.size

    @property
    def size(self) -> str:
        last = self.scans[-1] if self.scans and not self.heading else None
        grid = last.spec.get("grid_size", 0) if last and last.spec.get("sample") and not self.filters else 0
        sampled = f" sampled from {grid:,}" if grid > len(self.outcomes) else ""
        unfinished = " (unfinished)" if last and not last.finished else ""
        cases = f"{len(self.outcomes):,} case{'' if len(self.outcomes) == 1 else 's'}"
        return f"{cases}{sampled}{unfinished}"

    @cached_property
    def axes(self) -> dict[str, list[Any]]:
        """The values of each axis: those that were declared, sampled or not, and any other that varies."""
        axes: dict[str, dict[str, Any]] = {}
        for scan in self.scans[-1:] if self.scans and self.scans[-1].spec.get("replaces") else self.scans:
            for name, values in scan.spec["axes"].items():
                axes.setdefault(name, {}).update((label(each), each) for each in values)
            # Narrowed to one op, an atlas opens into that op's grid.
            (op, *others) = self.filters.get("op", [""])
            for name, values in ({} if others else scan.spec.get("grids", {}).get(op, {})).items():
                axes.setdefault(name, {}).update((label(each), each) for each in values)
        if len(self.scans) > 1 or len(self.environments) > 1:
            names = ["device", *axes, *(name for scan in self.scans for name in scan.spec.get("fixed", ()))]
            for name in dict.fromkeys(names):
                values = {repr(value): value for value in (value_of(each, name) for each in self.outcomes)}
                if name in axes or len(values) > 1:
                    axes.setdefault(name, {}).update((label(each), each) for each in values.values())
        return {
            name: [value for key, value in values.items() if key in self.filters.get(name, values)]
            for name, values in axes.items()
        }

    @cached_property
    def _labels(self) -> dict[str, list[str]]:
        return {}

    def labels(self, name: str) -> list[str]:
        """Each case's label on one axis."""
        if name not in self._labels:
            known: dict[str, str] = {}
            values = (value_of(each, name) for each in self.outcomes)
            self._labels[name] = [known.get(key := repr(v)) or known.setdefault(key, label(v)) for v in values]
        return self._labels[name]

    def check_axis(self, name: str) -> None:
        if name not in self.axes:
            raise unknown("axis", name, self.axes)

    def label_on(self, name: str, value: Any) -> str:
        """The label of one of an axis's values, given as itself or as its label."""
        self.check_axis(name)
        wanted = plain(getattr(value, "__name__", value))
        for each in self.axes[name]:
            if each == wanted or label(each).lower() == label(wanted).lower():
                return label(each)
        raise unknown(f"value of {name}", label(wanted), map(label, self.axes[name]))

    def where(self, wanted: Mapping[str, Any]) -> "Table":
        """The cases with the given value, or one of the given values, on each axis."""
        filters = dict(self.filters)
        keep = [True] * len(self.outcomes)
        if "op" in wanted and len(wanted) > 1:  # first, since it may bring further axes
            return self.where({"op": wanted["op"]}).where({key: each for key, each in wanted.items() if key != "op"})
        for name, values in wanted.items():
            self.check_axis(name)
            several = isinstance(values, list | tuple | set | range) and plain(values) not in self.axes[name]
            filters[name] = [self.label_on(name, each) for each in (values if several else [values])]
            keep = [kept and each in filters[name] for kept, each in zip(keep, self.labels(name), strict=True)]
        outcomes = [each for each, kept in zip(self.outcomes, keep, strict=True) if kept]
        return replace(self, outcomes=outcomes, filters=filters) if wanted else self

    def judged(self, multiplier: float) -> "Table":
        """Judged again with every tolerance multiplied."""
        check_number("tolerance", multiplier)
        if multiplier == 1:
            return self
        outcomes = [_judged(each, multiplier) for each in self.outcomes]
        return replace(self, outcomes=outcomes, tolerance=self.tolerance * multiplier).with_known(self.issues)

    @cached_property
    def _by_id(self) -> dict[int, Outcome]:
        return {each.id: each for each in self.outcomes}

    def has(self, case: int) -> bool:
        return case in self._by_id

    def select(self, ids: Iterable[int]) -> list[Outcome]:
        try:
            ids = ids if isinstance(ids, Iterable) else [ids]
            return [self._by_id[each] for each in ids]
        except (KeyError, TypeError) as error:
            raise UsageError(f"this run has no case {error}; case ids are the index of run.frame") from None

    def spec_of(self, outcome: Outcome) -> dict[str, Any]:
        return next(scan.spec for scan in reversed(self.scans) if scan.id == outcome.scan)

    def options_of(self, outcome: Outcome) -> Options:
        """The options that give this result again."""
        options = Options(**self.spec_of(outcome)["options"])
        return replace(options, depth=outcome.depth, tolerance=options.tolerance * self.tolerance)

    def frame(self) -> "pandas.DataFrame":
        import pandas  # slow to import, and the command line seldom needs it

        outcomes = self.outcomes
        index = pandas.Index([each.id for each in outcomes], name="case")
        parameters = dict.fromkeys([*self.axes, *(name for each in outcomes for name in each.config)])
        columns = {"op": pandas.Series([each.op for each in outcomes], index)}

        def add_parameter(name: str) -> None:
            values = [_hashable(value_of(each, name)) for each in outcomes]
            # Left to pandas, None would become NaN and the integers beside it floats.
            columns[name] = pandas.Series(values, index, dtype=object if None in values else None)

        for name in self.axes:
            add_parameter(name)
        for name in ("status", "message", "depth", *FIGURES, "known"):
            numeric = name in FIGURES and name not in _TEXT_FIGURES
            columns[name] = pandas.Series([getattr(each, name) for each in outcomes], index, float if numeric else None)
        for name in (*parameters, "device"):
            if name not in columns:
                add_parameter(name)
        return pandas.DataFrame(columns)


def _judged(outcome: Outcome, multiplier: float) -> Outcome:
    if outcome.error is None:
        return outcome
    error = outcome.error / multiplier
    if outcome.status == "passed" and error > 1:
        return replace(outcome, error=error, status="mismatch", message=f"the error is {error:.3g} times the tolerance")
    if outcome.status in ("mismatch", "disputed") and error <= 1:
        return replace(outcome, error=error, status="passed", message="", blame=None)
    return replace(outcome, error=error)


def read_table(store: Store) -> Table:
    return Table(store).refreshed()
