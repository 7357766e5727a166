"""A run's notes, each at its case or cause."""

from dataclasses import dataclass, replace
from functools import cached_property

from trtlab.analysis.causes import Cause, causes_of, issues_of
from trtlab.core.outcome import Outcome
from trtlab.core.values import counted
from trtlab.store import note_store
from trtlab.store.codec import MODEL_IDENTITY
from trtlab.store.known import KnownIssue, issue_of_case, issues_of_findings
from trtlab.store.notes import Note, latest_mark
from trtlab.store.pairing import pairs_of
from trtlab.store.scan import Scope
from trtlab.store.table import Table

_MARKS_OF_KNOWN = ("bug", "expected")


@dataclass(frozen=True)
class Placed:
    note: Note
    case: Outcome | None  # None once the case has left the run
    cause: Cause | None  # of a note on a cause, while that cause is there
    former: str = ""  # what it was written on, where that is gone


class Review:
    """The notes that the file holds now. Those on cases that a filter hides are left out."""

    def __init__(self, table: Table) -> None:
        self._table, self._causes = table, causes_of(table)
        self.notes = list(filter(None, map(self._place, note_store.read_notes(table.store))))
        self._on_case: dict[int, list[Note]] = {}
        self._on_cause: dict[str, list[Note]] = {}
        for placed in self.notes:
            if placed.cause:
                self._on_cause.setdefault(placed.cause.letter, []).append(placed.note)
            elif placed.case:
                self._on_case.setdefault(placed.case.id, []).append(placed.note)

    def _place(self, note: Note) -> Placed | None:
        table, whole = self._table, self._table.whole
        case = whole.by_identity.get(note.identity)
        if cause := _cause_of(note, whole):
            shown = next((shown for shown in self._causes if shown.letter == cause.letter), None)
            return Placed(note, shown.example, shown) if shown else None
        if case is None:
            former = str(note.cause or "") or table.store.former_case(note.identity)
            return None if table.filters else Placed(note, None, None, former)
        return Placed(note, case, None, str(note.cause or "")) if table.has(case.id) else None

    @cached_property
    def deleted(self) -> list[Note]:
        """The traces of notes that were deleted by someone who did not write them."""
        return note_store.deleted_by_others(self._table.store)

    @property
    def noted_cases(self) -> set[int]:
        return set(self._on_case)

    def on_cause(self, cause: Cause) -> list[Note]:
        return self._on_cause.get(cause.letter, [])

    def on_case(self, case: int) -> list[Note]:
        """Those on its cause, then its own, whose mark therefore counts."""
        cause = self._causes.by_case.get(case)
        return [*(self.on_cause(cause) if cause else ()), *self._on_case.get(case, ())]

    def marks_as_issues(self) -> list[KnownIssue]:
        """An issue for each cause and each failing case that is marked bug or expected."""
        issues = [
            _with_words(issue, self.on_cause(cause))
            for cause in self._causes
            if latest_mark(self.on_cause(cause)) in _MARKS_OF_KNOWN
            for issue in issues_of(cause)
        ]
        for outcome in self._table.outcomes:
            notes = self._on_case.get(outcome.id, [])
            if outcome.id in self._causes.by_case and latest_mark(notes) in _MARKS_OF_KNOWN:
                own = issues_of_findings(outcome) if outcome.findings else [issue_of_case(outcome, self._table.axes)]
                issues += [_with_words(issue, notes) for issue in own]
        return issues


def _with_words(issue: KnownIssue, notes: list[Note]) -> KnownIssue:
    return replace(issue, note=next((note.text for note in reversed(notes) if note.text), issue.note))


def _cause_of(note: Note, table: Table) -> Cause | None:
    """The one that reads the same or, as further cases change a rule, that of the note's case if it fails alike."""
    if note.cause is None:
        return None
    causes, case = causes_of(table), table.by_identity.get(note.identity)
    of_its_case = causes.by_case.get(case.id) if case else None
    alike = [cause for cause in causes if cause.key.kind == note.cause.kind]
    titled = [cause for cause in alike if cause.title == note.cause.title]
    same = [cause for cause in titled if cause.key == note.cause]
    if of_its_case in same or (of_its_case in alike and not same):
        return of_its_case
    return next(iter(same), titled[0] if len(titled) == 1 else None)


@dataclass(frozen=True)
class Merged:
    came: int
    went: int  # deleted or edited in the other run
    left_out: int
    rivals: int  # edits of a note that was edited here too

    def __str__(self) -> str:
        parts = [f"{counted(self.came, 'new note')} taken in"]
        if self.went:
            parts.append(f"{self.went:,} removed that the other run has edited or deleted")
        if self.rivals:
            parts.append(f"{self.rivals:,} edited in both runs, so both texts are kept")
        if self.left_out:
            parts.append(f"{self.left_out:,} left out, on cases that this run lacks")
        return "; ".join(parts)


def has_subject(table: Table, scope: Scope) -> bool:
    """Whether a run is of the same op, or of a version of the same model. Many models are called model.onnx."""
    if not table.scans:
        return False
    one, other = table.scans[-1].scope.model_file, scope.model_file
    is_other_model = one and other and one.path != other.path and one.digest != other.digest
    return table.scans[-1].scope.title == scope.title and not is_other_model


def _twins(into: Table, source: Table) -> dict[bytes, bytes]:
    """Maps from the identity of each of the source's cases to that of the same case in the other run."""
    twins = {outcome.identity: outcome.identity for outcome in source.outcomes if outcome.identity in into.by_identity}
    if not source.scans or not has_subject(into, source.scans[-1].scope):
        twins.pop(MODEL_IDENTITY, None)  # every model's case has this one
        return twins
    theirs = [outcome for outcome in source.outcomes if outcome.identity not in twins]
    mine = [outcome for outcome in into.outcomes if outcome.identity not in twins]
    pairs = pairs_of(theirs, mine)
    return twins | {
        old.identity: new.identity for old, new in pairs if old and new and old.tensor_set == new.tensor_set
    }


def _rival_edits(table: Table) -> int:
    notes = note_store.read_notes(table.store)
    return len(notes) - len({(note.written, note.author) if note.editor else note.version for note in notes})


def merge_notes(into: Table, source: Table) -> Merged:
    """Filters have no effect on either run."""
    into, source, versions = into.whole, source.whole, note_store.all_versions(source.store)
    if not versions:
        return Merged(0, 0, 0, 0)
    # Where the two files share a note, they mean the same case, also if that has left either run.
    held = {note.version: note.identity for note in note_store.all_versions(into.store)}
    twins = {note.identity: held[note.version] for note in versions if note.version in held} | _twins(into, source)
    taken, left_out, rivals = [], 0, _rival_edits(into)
    for note in versions:
        cause = _cause_of(note, source)
        homes = [note.identity, *(outcome.identity for outcome in (cause.cases if cause else ()))]
        if identity := next(filter(None, map(twins.get, homes)), None):
            taken.append(replace(note, identity=identity))
        elif not note.has_ended:
            left_out += 1
    return Merged(*note_store.take_in(into.store, taken), left_out, max(_rival_edits(into) - rivals, 0))
