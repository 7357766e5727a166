"""What a run file held when a scan began: whether the scan belongs there, and which results still stand."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from trtlab.core.case import Case, Kind
from trtlab.core.environment import DEPTHS, Environment
from trtlab.core.errors import UsageError
from trtlab.core.options import Options
from trtlab.core.outcome import Outcome
from trtlab.core.status import Reason
from trtlab.core.task import Task
from trtlab.core.values import encodable
from trtlab.execution.scans.keys import Keys
from trtlab.execution.scans.replay import Replay
from trtlab.execution.scans.work import Work
from trtlab.frontends.registry import get_op, is_valid
from trtlab.store.note_store import read_notes
from trtlab.store.pairing import given_names, node_pairs
from trtlab.store.run_file import Store
from trtlab.store.scan import ModelFile, Scan

NoteTransfers = dict[bytes, bytes | None]
"""For the identity of each result that goes, that of the case which takes over its notes."""


def seen_from(run: Path, model: ModelFile | None) -> ModelFile | None:
    if model is None or Path(model.path).anchor != run.anchor:
        return model
    return replace(model, from_run=os.path.relpath(model.path, run.resolve().parent))


def _is_same_file(mine: ModelFile, theirs: ModelFile) -> bool:
    return (
        mine.path == theirs.path
        or mine.digest == theirs.digest
        or bool(mine.from_run and mine.from_run == theirs.from_run)
    )


def check_belongs(path: Path, scan: Scan, held: list[Scan], environments: list[Environment]) -> None:
    """A run file holds one subject, with its fixed copies, under one TensorRT. So it can be compared with another."""
    pairs = [(mine, theirs) for earlier in held for theirs in earlier.scope.subjects for mine in scan.scope.subjects]
    files = [(mine[1], theirs[1]) for mine, theirs in pairs if encodable(mine[0]) == encodable(theirs[0])]
    if held and not files:
        raise UsageError(f"{path} holds a scan of {held[-1].scope.title}; choose another path")
    known = [(mine, theirs) for mine, theirs in files if mine and theirs]
    if known and not any(_is_same_file(mine, theirs) for mine, theirs in known):
        raise UsageError(
            f"{path} holds a scan of {known[-1][1].path}, and this is {known[-1][0].path}; choose another path"
        )
    titles = {earlier.tensorrt for earlier in held if earlier.tensorrt} | {
        environment.title for environment in environments if not all(earlier.tensorrt for earlier in held)
    }
    for title in titles - {scan.tensorrt}:
        raise UsageError(
            f"{path} holds results of {title}, and this is {scan.tensorrt}; choose another path, then diff the two"
        )


def _is_worth_another_try(outcome: Outcome) -> bool:
    """A crash or timeout may have been the machine's doing, and a bug in trtlab may have been fixed."""
    return outcome.is_lost or outcome.verdict.reason is Reason.TRTLAB_BUG


def may_be_unchanged(earlier: Outcome, now: Outcome) -> bool:
    """Whether converting a case again has shown no change, although it could not rule one out."""
    if earlier.is_lost:  # it left no digests, and may have ended after converting
        return not now.is_lost
    if (now.digests.network, now.digests.expected) != (earlier.digests.network, earlier.digests.expected):
        return False
    # A message may hold an address or a path that differs every time.
    ends_alike = (now.verdict.reason, now.verdict.signature) == (earlier.verdict.reason, earlier.verdict.signature)
    return bool(now.digests.network) or ends_alike


def as_deep_as(earlier: Outcome, options: Options, deepest: str) -> Options:
    """Options that can find an earlier failure again, as far as the machine allows."""
    depth = max(earlier.depth, options.depth or deepest, key=DEPTHS.index)
    return replace(options, depth=min(depth, deepest, key=DEPTHS.index))


def _config_keys(case: Case) -> list[str]:
    """Two keys of a case with tensors: its config, and that without the sizes which only follow from the tensors."""
    op = get_op(case.op)
    shapes = {name: array.shape for name, array in case.tensors.items()}
    implied = {*(op.sizes_from(shapes) if op.sizes_from else ())}
    if op.operand_name("x") in shapes:
        implied.add("input_shape")
    chosen = {name: value for name, value in case.config.items() if name not in implied}
    return [json.dumps([case.op, config], sort_keys=True) for config in (case.config, chosen)]


def _node_keys(case: Case) -> list[str]:
    """A node is known again by its name or, as an edit renumbers those that have none, by what it computes."""
    keys = [json.dumps([case.op, case.node])]
    if case.node_attributes is not None:
        keys.append(json.dumps([case.op, case.node_attributes, case.config["inputs"]], sort_keys=True))
    return keys


def _first(identities: dict[str, bytes], keys: list[str]) -> bytes | None:
    return next(filter(None, map(identities.get, keys)), None)


class EarlierResults:
    """Is told each case of the scan, and then knows which of the file's results the scan has not met."""

    def __init__(self, store: Store, work: Work, keys: Keys) -> None:
        self._store, self._work, self._keys = store, work, keys
        self._scans = {scan.id: scan for scan in store.scans()}
        self.scan = 0  # the id of the scan, once it has begun
        outcomes = {outcome.row: outcome for outcome in store.outcomes()[0]}
        self._audits = [outcomes.pop(outcome.row) for outcome in list(outcomes.values()) if outcome.case.is_model]
        self._held = {held.identity: (held, outcomes[held.row]) for held in store.held() if held.row in outcomes}
        self._unmet = set(self._held)
        self._met: set[bytes] = set()
        self._outgrown: dict[bytes, bytes] = {}  # from a case's identity under its op's earlier axes to that now
        self._with_tensors: dict[str, bytes] = {}  # the identity of each case of the scan that has given tensors

    def check_model(self) -> None:
        """A ModelProto comes from no file, and format 1 does not say from which, so their nodes must tell."""
        work, scans = self._work, list(self._scans.values())
        if not self._held or work.scope.kind is not Kind.NODE or encodable(work.scope.title) != scans[-1].scope.title:
            return
        if work.scope.model_file and scans[-1].scope.model_file:
            return
        theirs = [outcome.case for _, outcome in self._held.values()]
        cases, fewer = list(work.cases()), len(theirs)
        if isinstance(work, Replay):  # its run may hold only a part of the model
            cases = [outcome.case for outcome in work.table.whole.outcomes]
            fewer = min(fewer, len(cases))
        if not cases or all(case.is_model for case in theirs):  # one of the two has vouched for its nodes
            return
        mine = {key for case in cases for key in _node_keys(case)}
        if 2 * sum(not mine.isdisjoint(_node_keys(case)) for case in theirs) < fewer:
            raise UsageError(
                f"{self._store.path} holds a scan of another {scans[-1].scope.title}, with mostly other nodes; "
                "choose another path"
            )

    def holds(self, case: Case, depth: str) -> bool:
        """A result at least so deep, in date or not."""
        _, outcome = self._held.get(self._keys.identity(case), (None, None)) if self._held else (None, None)
        return outcome is not None and DEPTHS.index(outcome.depth) >= DEPTHS.index(depth)

    def resumed(self, task: Task, deepest: str, is_screened: bool) -> Task:
        """The task, with `earlier` set to the result that stands, unless users' code has changed it.

        A shallower scan hides nothing: a deeper result stands or, if it is out of date, is computed as deep again.
        """
        if not self._held:
            return task
        identity = self._keys.identity(task.case)
        self._unmet.discard(identity)
        self._met.add(identity)
        if task.case.is_op and task.case.tensors:
            self._with_tensors |= dict.fromkeys(_config_keys(task.case), identity)
        if identity not in self._held:
            return task
        (held, outcome), options = self._held[identity], task.options
        depths = DEPTHS[DEPTHS.index(options.depth or deepest) :]
        is_deeper = outcome.depth in depths[1:]
        if outcome.is_screened and not is_deeper and not is_screened:  # its own build is wanted now
            return task
        as_made = (replace(task, options=replace(options, depth=depth)) for depth in depths)
        if any(held.fingerprint == self._keys.fingerprint(made, identity) for made in as_made):
            return task if _is_worth_another_try(outcome) and not is_deeper else replace(task, earlier=outcome)
        is_out_of_reach = DEPTHS.index(outcome.depth) > DEPTHS.index(deepest)
        if is_out_of_reach and task.case.is_op and options.judges_like(self._scans[outcome.scan].options):
            return replace(task, earlier=outcome)
        return replace(task, options=as_deep_as(outcome, options, deepest))

    def _unmet_outcomes(self) -> dict[bytes, Outcome]:
        return {identity: outcome for identity, (_, outcome) in self._held.items() if identity in self._unmet}

    def retire_replaced(self) -> None:
        """Move into the history what is of a model's earlier version, and the failures on tensors that are replaced."""
        unmet = self._unmet_outcomes()
        for audit in self._audits:
            if not self._scans[audit.scan].scope.has_same_model(self._work.scope):
                self._store.retire([audit.row], self.scan)
        if self._work.scope.kind is Kind.NODE:
            retired = self._replaced_nodes(unmet) if unmet else {}
        else:
            retired = self._replaced_failures(unmet)
        if retired:
            notes_go_to = {identity: successor for identity, successor in retired.items() if successor}
            self._store.retire([unmet[identity].row for identity in retired], self.scan, notes_go_to)
            self._unmet -= retired.keys()

    def _replaced_nodes(self, unmet: dict[bytes, Outcome]) -> NoteTransfers:
        held = [outcome for _, outcome in self._held.values()]
        cases = list(self._work.cases())
        # Nodes that differed may have become alike, and are then one case.
        named = {(case.op, name): case for case in cases for name in given_names(case)}
        successors: NoteTransfers = {}
        for old, new in node_pairs([outcome.case for outcome in held], cases):
            if old is not None and held[old].identity in unmet:
                successor = named.get((held[old].op, held[old].case.node or "")) if new is None else cases[new]
                successors[held[old].identity] = self._keys.identity(successor) if successor else None
        # A replay need not cover the model, so a node that it lacks is not gone.
        return {
            identity: successor
            for identity, successor in successors.items()
            if successor or not isinstance(self._work, Replay)
        }

    def _replaced_failures(self, unmet: dict[bytes, Outcome]) -> NoteTransfers:
        if not self._with_tensors or isinstance(self._work, Replay):  # a replay's tensors are no newer than the file's
            return {}
        failed = {identity: held for identity, held in unmet.items() if held.tensor_set and held.is_fault}
        cases = dict(zip(failed, self._store.cases(list(failed.values())), strict=True))
        successors = {identity: _first(self._with_tensors, _config_keys(case)) for identity, case in cases.items()}
        return {identity: successor for identity, successor in successors.items() if successor}

    @cached_property
    def noted(self) -> set[int]:
        identities = {note.identity for note in read_notes(self._store)}
        return {outcome.row for _, outcome in self._held.values() if outcome.identity in identities}

    def rechecks(self, options: Options, deepest: str) -> Iterator[Task]:
        """Tasks that tell whether users' code still gives the results that lie outside this scan."""
        scope, code = self._work.scope, self._work.code
        outcomes = [
            outcome
            for outcome in self._unmet_outcomes().values()
            if outcome.case.is_op
            and (self._may_have_changed(outcome, options) or outcome.case.settings.converter in scope.converters)
        ]
        for outcome, earlier in zip(outcomes, self._store.cases(outcomes), strict=True):
            case = _as_declared_now(earlier)
            if case is None:
                self._store.retire([outcome.row], self.scan)
            elif case.config.keys() != earlier.config.keys():
                successor = self._outgrown[self._keys.identity(earlier)] = self._keys.identity(case)
                if successor not in self._met and code.has_converter_of(case):
                    self._met.add(successor)
                    yield code.task(case, as_deep_as(outcome, options, deepest))
            elif code.has_converter_of(case):
                # A changed result is dropped, so converting is enough. One with notes is judged again in full.
                is_noted = outcome.row in self.noted
                own = as_deep_as(outcome, options, deepest) if is_noted else replace(options, depth="convert")
                yield replace(code.task(case, own), earlier=outcome)
            elif self._scans[outcome.scan].scope.user_ops[case.op].functions != scope.user_ops[case.op].functions:
                self._store.retire([outcome.row], self.scan)  # without its converter, only the op's source can tell

    def _may_have_changed(self, outcome: Outcome, options: Options) -> bool:
        """Through the user's op, or through Torch-TensorRT's files and what is registered with it."""
        now, scan = self._work.scope.user_ops.get(outcome.op), self._scans[outcome.scan]
        if now is None or now.has_users_code:
            return now is not None
        return now != scan.scope.user_ops.get(outcome.op) or bool(options.scripts or scan.options.scripts)

    def retire_outgrown(self) -> None:
        """After the rechecks, take out the cases of an op that has since gained or lost an axis."""
        if self._outgrown:
            self._store.retire([self._held[identity][1].row for identity in self._outgrown], self.scan, self._outgrown)


def _as_declared_now(case: Case) -> Case | None:
    """An earlier case with the parameters that its op has now, a new one at its default. None if the op refuses."""
    try:
        op = get_op(case.op)
        case = op.case(
            {name: value for name, value in case.config.items() if name in op.params or op.any_attribute}, case.tensors
        )
        is_valid(case)
    except UsageError:
        return None
    return case
