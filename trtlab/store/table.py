"""A run's results in memory: what plots, exports and analyses read."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from numbers import Integral
from typing import Any

from trtlab.core.case import Kind
from trtlab.core.environment import DEPTHS, Environment
from trtlab.core.errors import UsageError, unknown
from trtlab.core.facts import Fact, fact, find
from trtlab.core.findings import Finding
from trtlab.core.options import Options, check_number
from trtlab.core.outcome import SCREENED, Outcome
from trtlab.core.reach import Reach
from trtlab.core.status import SHOWN_STATUSES, Reason, Status
from trtlab.core.values import counted, label, plain
from trtlab.core.wording.remarks import LEFT_OUT
from trtlab.frontends.registry import owner_of, tools_title
from trtlab.reach.outline import outline_of
from trtlab.store.known import KnownIssue, finding_outcomes, marked, stray_words
from trtlab.store.run_file import Store
from trtlab.store.scan import Scan

LINE = "line"  # the filter for the cases that ran a line of their converter
_DERIVED_AXES: dict[str, Callable[[Outcome], Any]] = {
    "device": lambda outcome: outcome.environment.gpu,
    "tensors": lambda outcome: outcome.tensor_set,
}


def value_of(outcome: Outcome, name: str) -> Any:
    """A case's value on an axis. Its op, device and given tensors count as axes in a run that has several."""
    config = outcome.case.config
    if name in config:
        return config[name]
    if name == "op":
        return outcome.op
    return _DERIVED_AXES[name](outcome) if name in _DERIVED_AXES else None


@dataclass(frozen=True, eq=False)
class Table:
    """A snapshot. Filtering or judging again gives a new one and leaves the file as it is."""

    store: Store
    scans: list[Scan] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    tolerance: float = 1.0
    filters: dict[str, list[str]] = field(default_factory=dict)
    issues: list[KnownIssue] = field(default_factory=list)
    unfiltered: "Table | None" = None  # what it was narrowed from
    heading: str = ""  # stands for the provenance in a table of changes
    until: int | None = None  # the scan after which it shows the file; None for the file as it is

    @property
    def whole(self) -> "Table":
        """The same run with no filter."""
        return self.unfiltered or self

    @cached_property
    def latest(self) -> Outcome:
        """The result that came last."""
        return max(self.outcomes, key=lambda outcome: outcome.row)

    def refreshed(self) -> "Table":
        """The same run, with the results that have reached the file since."""
        earlier = self.outcomes if self._is_start_of_the_file() else []
        new, replaced = self.store.outcomes(max((outcome.row for outcome in earlier), default=0), self.until)
        kept = [outcome for outcome in earlier if outcome.row not in replaced]
        outcomes = sorted(kept + new, key=lambda outcome: (not outcome.case.is_model, outcome.id))
        scans = [scan for scan in self.store.scans() if self.until is None or scan.id <= self.until]
        issues = list(scans[-1].issues) if scans else []
        return Table(self.store, scans, outcomes, until=self.until).with_known(issues)

    def _is_start_of_the_file(self) -> bool:
        """Another file may have taken its place."""
        if not self.outcomes or not self.store.holds(self.latest):
            return False
        mine, theirs = (
            [repr([scan.started, scan.scope]) for scan in scans] for scans in (self.scans, self.store.scans())
        )
        return mine == theirs[: len(mine)]

    def as_of(self, scan: int) -> "Table":
        """The run as it stood after one of its file's scans, under the known issues of that time."""
        ids = [held.id for held in self.store.scans()]
        if isinstance(scan, bool) or scan not in ids:
            raise UsageError(f"this run has no scan {scan!r}; its history has {', '.join(map(str, ids)) or 'none'}")
        return read_table(self.store, int(scan))

    @property
    def model(self) -> Outcome | None:
        """The case of the whole model, in a run that holds an audit."""
        return next((outcome for outcome in self.whole.outcomes[:1] if outcome.case.is_model), None)

    @cached_property
    def audited(self) -> "Table | None":
        """The run as its audit left it, with that audit's own nodes."""
        if self.model is None:
            return None
        is_untouched = self.model.scan == self.scans[-1].id and self.tolerance == 1
        return self.whole if is_untouched else self.as_of(self.model.scan).with_known(self.issues)

    @cached_property
    def by_node(self) -> dict[str, Outcome]:
        """For each node of a model, the single-op case that stands for it."""
        return {node: outcome for outcome in self.whole.outcomes for node in outcome.case.nodes}

    @cached_property
    def reaches(self) -> dict[int, Reach]:
        """By id, what each case ran of a converter in Python. One that met an earlier version of a file is left out."""
        if self.unfiltered:
            return {case: reach for case, reach in self.unfiltered.reaches.items() if self.has(case)}
        if self.heading or not self.has_python_converters:
            return {}
        ids = {outcome.row: outcome.id for outcome in self.outcomes}
        stored = {ids[row]: reach for row, reach in self.store.reaches(self.until).items() if row in ids}
        latest = {visit.source.file: visit.source for reach in stored.values() for visit in reach.visits}
        is_current = cache(lambda reach: all(latest[visit.source.file] == visit.source for visit in reach.visits))
        return {case: reach for case, reach in stored.items() if is_current(reach)}

    def running(self, place: str) -> set[int]:
        """The ids of the cases that ran a line, which is given as `file.py:LINE`."""
        file, _, line = place.rpartition(":")
        visits = {visit for reach in set(self.reaches.values()) for visit in reach.visits}
        in_file = {visit for visit in visits if file in (visit.source.name, visit.source.file)}
        if not line.isdecimal() or not in_file:
            raise unknown("line", place, sorted({f"{visit.source.name}:LINE" for visit in visits}))
        ran = {visit for visit in in_file if int(line) in outline_of(visit.source).lines(visit.arcs)}
        return {case for case, reach in self.reaches.items() if not ran.isdisjoint(reach.visits)}

    @property
    def unshown_faults(self) -> list[Finding]:
        """The failing findings of a model for which no case of a single node fails."""
        shown = {node for node, outcome in self.by_node.items() if outcome.failed}
        return [
            finding
            for finding in (self.model.findings if self.model else ())
            if finding.fails and finding.node not in shown
        ]

    def with_newer_results(self) -> "Table":
        """The same view of the file as it is now: with these filters, this tolerance and these known issues."""
        return read_table(self.store).judged(self.tolerance).with_known(self.issues).where(self.filters)

    def with_known(self, issues: list[KnownIssue]) -> "Table":
        """The same run with the failures that `issues` cover marked as known, and no others."""
        # Under another tolerance it is the nodes' own errors that were asked about.
        whole = marked(self.whole.outcomes, issues, excuses_nodes=self.tolerance == 1)
        if self.unfiltered is None:
            return replace(self, outcomes=whole, issues=issues)
        outcomes = [outcome for outcome in whole if self.has(outcome.id)]
        return replace(
            self, outcomes=outcomes, issues=issues, unfiltered=replace(self.unfiltered, outcomes=whole, issues=issues)
        )

    @property
    def stale_issues(self) -> list[KnownIssue]:
        faults = finding_outcomes(self.model, self.outcomes).values() if self.model else ()
        outcomes = [*(outcome for outcome in self.outcomes if not outcome.case.is_model), *faults]
        return [issue for issue in self.issues if issue.is_stale(outcomes)]

    @property
    def converter_functions(self) -> set[str]:
        """The names of the converters that are the user's own."""
        return {name for scan in self.scans for name in scan.scope.converters}

    @cached_property
    def has_python_converters(self) -> bool:
        names = {*self.converter_functions, "torch_tensorrt"}
        return any(outcome.case.is_op and outcome.config["converter"] in names for outcome in self.outcomes)

    @property
    def bugs(self) -> list[Outcome]:
        """The cases that trtlab itself failed on."""
        return [outcome for outcome in self.outcomes if outcome.verdict.reason is Reason.TRTLAB_BUG]

    @property
    def _remarks(self) -> list[Fact]:
        remarks = list(self.scans[-1].scope.notes) if self.scans else []
        remarks += [note for outcome in self.outcomes[-1:] for note in outcome.notes if note.code == "untested_release"]
        if bugs := self.bugs:
            remarks.append(fact("cases_hit_bugs", count=len(bugs), case=bugs[0].id, message=bugs[0].message))
        return remarks

    @property
    def is_incomplete(self) -> bool:
        """Whether some case, or some part of a model, was not checked."""
        return Status.UNCHECKED in self.counts or find(self._remarks, *LEFT_OUT) is not None

    @property
    def notes(self) -> list[str]:
        """What a reader must know about the run as a whole."""
        notes = list(map(str, self._remarks))
        notes += [
            f"Stale known issue, as none of its cases fails so any more: {issue.where}" for issue in self.stale_issues
        ]
        notes += stray_words(self.issues, self.whole.outcomes) if self.issues else []
        if not self.audited and (screened := sum(outcome.is_screened for outcome in self.outcomes)):
            notes.append(f"{counted(screened, 'case')} screened. {SCREENED}")
        return notes

    @property
    def title(self) -> str:
        title = self.scans[-1].scope.title if self.scans else "empty run"
        return f"{title}, {' '.join(self.filters['op'])}" if "op" in self.filters else title

    @cached_property
    def environments(self) -> list[Environment]:
        by_object = {id(outcome.environment): outcome.environment for outcome in self.outcomes}
        return list({repr(environment): environment for environment in by_object.values()}.values())

    @cached_property
    def depths(self) -> list[str]:
        return sorted({outcome.depth for outcome in self.outcomes}, key=DEPTHS.index)

    @cached_property
    def tools(self) -> str:
        return " and ".join(
            dict.fromkeys(tools_title(found, owner_of(self.outcomes[0].case)) for found in self.environments)
        )

    @property
    def devices(self) -> str:
        return " and ".join(dict.fromkeys(environment.gpu or "no GPU" for environment in self.environments))

    @property
    def filters_in_words(self) -> list[str]:
        return [f"{name} = {' or '.join(values)}" for name, values in self.filters.items()]

    @cached_property
    def provenance(self) -> str:
        """Edition, version, depth and device: what every picture of a run must say."""
        if self.heading or not self.outcomes:
            return self.heading or "no results"
        return f"{self.tools}, depth {' and '.join(self.depths)}, {self.devices}"

    @cached_property
    def counts(self) -> dict[str, int]:
        found = Counter(outcome.shown_status for outcome in self.outcomes)
        return {status: found[status] for status in (*SHOWN_STATUSES, *found) if found[status]}

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.failed]

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        return f"{self.size}: {counts}" if counts else self.size

    @property
    def size(self) -> str:
        last = self.scans[-1] if self.scans and not self.heading else None
        grid = (last.scope.grid_size or 0) if last and last.scope.sample and not self.filters else 0
        sampled = f" sampled from {grid:,}" if grid > len(self.outcomes) else ""
        unfinished = " (unfinished)" if last and not last.finished else ""
        return f"{counted(len(self.outcomes), 'case')}{sampled}{unfinished}"

    @cached_property
    def axes(self) -> dict[str, list[Any]]:
        """The values of each axis: those that were declared, sampled or not, and any other that varies."""
        axes: dict[str, dict[str, Any]] = {}

        def add(name: str, values: Iterable[Any]) -> None:
            axes.setdefault(name, {}).update((label(value), value) for value in values)

        # A model's last scan replaces the earlier ones.
        for scan in self.scans[-1:] if self.scans and self.scans[-1].scope.kind is Kind.NODE else self.scans:
            declared = list(scan.scope.axes.items())
            if len(self.filters.get("op", ())) == 1:  # narrowed to one op, an atlas opens into that op's grid
                declared += scan.scope.grids.get(self.filters["op"][0], {}).items()
            for name, values in declared:
                add(name, values)
            if scan.scope.kind is Kind.NODE:  # an audit, or the nodes of a scan that was cancelled, may be older
                add("op", (outcome.op for outcome in self.whole.outcomes))
        if (
            len(self.scans) > 1
            or len(self.environments) > 1
            or len({outcome.tensor_set for outcome in self.outcomes}) > 1
        ):
            fixed = (name for scan in self.scans for name in (*scan.scope.fixed, *scan.scope.free))
            for name in dict.fromkeys([*_DERIVED_AXES, *axes, *fixed]):
                seen = {repr(value): value for value in (value_of(outcome, name) for outcome in self.outcomes)}
                if name in axes or name in self.filters or len(seen) > 1:
                    add(name, seen.values())
        return {
            name: [value for key, value in values.items() if key in self.filters.get(name, values)]
            for name, values in axes.items()
        }

    @property
    def has_many_ops(self) -> bool:
        return len(self.axes.get("op", ())) > 1

    @cached_property
    def _labels(self) -> dict[str, list[str]]:
        return {}

    def labels(self, name: str) -> list[str]:
        """Each case's label on one axis."""
        if name not in self._labels:
            seen: dict[str, str] = {}
            values = (value_of(outcome, name) for outcome in self.outcomes)
            self._labels[name] = [
                seen.get(key := repr(value)) or seen.setdefault(key, label(value)) for value in values
            ]
        return self._labels[name]

    def is_derived(self, axis: str) -> bool:
        """Whether an axis is no parameter of the cases, but tells where or on what they ran."""
        return axis in _DERIVED_AXES and not any(axis in outcome.config for outcome in self.outcomes[:1])

    def check_axis(self, name: str) -> None:
        if name not in self.axes:
            raise unknown("axis", name, self.axes)

    def label_on(self, name: str, value: Any) -> str:
        """The label of one of an axis's values, given as itself or as its label."""
        self.check_axis(name)
        wanted = plain(getattr(value, "__name__", value))
        for candidate in self.axes[name]:
            if candidate == wanted or label(candidate).lower() == label(wanted).lower():
                return label(candidate)
        raise unknown(f"value of {name}", label(wanted), map(label, self.axes[name]))

    def where(self, wanted: Mapping[str, Any]) -> "Table":
        """The cases with the given value, or one of the given values, on each axis."""
        filters = dict(self.filters)
        keep = [True] * len(self.outcomes)
        if "op" in wanted and len(wanted) > 1:  # first, since it may bring further axes
            return self.where({"op": wanted["op"]}).where(
                {key: values for key, values in wanted.items() if key != "op"}
            )
        for name, values in wanted.items():
            if name == LINE and name not in self.axes:
                filters[name] = (
                    [values]
                    if isinstance(values, str)
                    else list(map(str, values if isinstance(values, Iterable) else [values]))
                )
                running = set().union(*map(self.whole.running, filters[name]))
                keep = [kept and outcome.id in running for kept, outcome in zip(keep, self.outcomes, strict=True)]
                continue
            self.check_axis(name)
            several = isinstance(values, list | tuple | set | range) and plain(values) not in self.axes[name]
            filters[name] = [self.label_on(name, value) for value in (values if several else [values])]
            keep = [kept and text in filters[name] for kept, text in zip(keep, self.labels(name), strict=True)]
        outcomes = [outcome for outcome, kept in zip(self.outcomes, keep, strict=True) if kept]
        return replace(self, outcomes=outcomes, filters=filters, unfiltered=self.whole) if wanted else self

    def judged(self, multiplier: float) -> "Table":
        """Judged again with every tolerance multiplied."""
        check_number("tolerance", multiplier)
        if multiplier == 1:
            return self
        outcomes = [outcome.rejudged(multiplier) for outcome in self.outcomes]
        whole = self.unfiltered and self.unfiltered.judged(multiplier)
        return replace(self, outcomes=outcomes, tolerance=self.tolerance * multiplier, unfiltered=whole).with_known(
            self.issues
        )

    @cached_property
    def _by_id(self) -> dict[int, Outcome]:
        return {outcome.id: outcome for outcome in self.outcomes}

    @cached_property
    def by_identity(self) -> dict[bytes, Outcome]:
        return {outcome.identity: outcome for outcome in self.outcomes}

    def has(self, case: int) -> bool:
        return case in self._by_id

    def select(self, ids: Iterable[int]) -> list[Outcome]:
        try:
            ids = ids if isinstance(ids, Iterable) else [ids]
            return [self._by_id.get(case) or self._renumbered(case) for case in ids]
        except (KeyError, TypeError) as error:
            raise UsageError(f"this run has no case {error}; case ids are the index of run.frame") from None

    def _renumbered(self, case: int) -> Outcome:
        number = self.store.renumbered(int(case)) if isinstance(case, Integral) and 0 < case < 2**63 else None
        return self._by_id[number or case]

    def scan_of(self, outcome: Outcome) -> Scan:
        return next(scan for scan in reversed(self.scans) if scan.id == outcome.scan)

    def options_of(self, outcome: Outcome) -> Options:
        """The options that give this result again."""
        options, factor = self.scan_of(outcome).options, 1 if outcome.case.is_model else self.tolerance
        return replace(options, depth=outcome.depth, tolerance=options.tolerance * factor)


def read_table(store: Store, until: int | None = None) -> Table:
    return Table(store, until=until).refreshed()
