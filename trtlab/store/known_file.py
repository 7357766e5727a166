"""Reading known issues as users write them. A misspelt word would match nothing, or too much, so each is checked."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from typing import Any

from trtlab.core.case import Case
from trtlab.core.dtypes import TENSORRT_DTYPES
from trtlab.core.errors import UsageError, unknown
from trtlab.core.files import PathLike, read_toml
from trtlab.core.status import FAILURES, Pattern
from trtlab.core.values import plain
from trtlab.frontends.registry import find_op, get_op, op_names
from trtlab.space.conditions import Clause, exact_text, parse_condition
from trtlab.space.op import Op
from trtlab.space.params import Param
from trtlab.space.quantities import QUANTITIES
from trtlab.space.settings import BUILT_IN_CONVERTERS, INPUT_DTYPES
from trtlab.store.known import ISSUE_REASONS, KnownIssue, compared_words, folded

KnownSource = PathLike | Iterable[Mapping[str, Any]]

_OF_NODES = ("node", "dims", "freeze")
_ELEMENT_TYPES = list(dict.fromkeys([*INPUT_DTYPES, *(dtype.name for dtype in TENSORRT_DTYPES.values())]))


@dataclass(frozen=True)
class Vocabulary:
    """The words of a run. A saved run may hold ops that this process has not declared."""

    ops: Mapping[str, Collection[str]] = field(default_factory=dict)  # the parameter names of each
    texts: Mapping[str, Collection[str]] = field(default_factory=dict)  # the text values of each parameter


def vocabulary_of(cases: Iterable[Case]) -> Vocabulary:
    ops: dict[str, set[str]] = {}
    texts: dict[str, set[str]] = {}
    for case in cases:
        ops.setdefault(case.op, set()).update(case.parameters)
        for name, value in case.config.items():
            if isinstance(value, str):
                texts.setdefault(name, set()).add(value)
    return Vocabulary(ops, texts)


def read_known(source: KnownSource | None, in_run: Vocabulary | None = None) -> list[KnownIssue]:
    """Reads known issues from a TOML file of [[issue]] tables, or from such tables as dicts. Raises UsageError."""
    if source is None:
        return []
    if not isinstance(source, str | os.PathLike):
        return _issues(source, in_run or Vocabulary())
    document = read_toml(source)
    try:
        for key in document.keys() - {"issue"}:
            raise unknown("table", key, ["issue"])
        return _issues(document.get("issue", []), in_run or Vocabulary())
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from None


def _issues(tables: Any, in_run: Vocabulary) -> list[KnownIssue]:
    if not isinstance(tables, Iterable) or isinstance(tables, str):
        raise UsageError(f"known issues must be a TOML file's path or a list of tables, not {tables!r:.80}")
    return [_issue(table, in_run) for table in ([tables] if isinstance(tables, Mapping) else tables)]


def _word(what: str, value: Any, valid: Iterable[str]) -> str:
    for word in valid:
        if word.lower().replace("_", " ") == str(value).lower().replace("_", " "):
            return word
    raise unknown(what, value, valid)


def _issue(given: Any, in_run: Vocabulary) -> KnownIssue:
    keys = [key.name for key in fields(KnownIssue)]
    if not isinstance(given, Mapping):
        raise UsageError(f"a known issue is a table with the keys {', '.join(keys)}")
    for key in given.keys() - set(keys):
        raise unknown("key of a known issue", key, keys)
    if "reason" not in given:
        raise UsageError(f"a known issue needs a reason: {', '.join(ISSUE_REASONS)}")
    when, op = given.get("when", ""), given.get("op")
    if isinstance(when, Mapping):
        when = exact_text(plain(dict(when)))
    clauses = parse_condition(str(when)).clauses
    if op is not None:
        _check_op(op, in_run)
    if op is None or find_op(op) or op in in_run.ops:
        for clause in clauses:
            _check_clause(clause, op, in_run)
    status = _word("status of a failure", given["status"], sorted(FAILURES)) if given.get("status") else None
    pattern = str(_word("pattern", given["pattern"], Pattern)) if given.get("pattern") else None
    reason = _word("reason", given["reason"], ISSUE_REASONS)
    return KnownIssue(reason, op, str(when), status, str(given.get("note", "")), pattern, str(given.get("message", "")))


def _check_op(op: Any, in_run: Vocabulary) -> None:
    """A name that is like no other may be a user's op that another run holds, or a custom node."""
    if not isinstance(op, str) or not op:
        raise UsageError(f"the op of a known issue is one op's name, not {op!r:.80}")
    if find_op(op) or op in in_run.ops:
        return
    names = [*in_run.ops, *op_names()]
    is_respelt = folded(op) in map(folded, names)
    if is_respelt or get_close_matches(op, names if op[0].isupper() else list(in_run.ops), cutoff=0.8):
        raise unknown("op", op, names)


def _check_clause(clause: Clause, op_name: str | None, in_run: Vocabulary) -> None:
    held = {name for op, names in in_run.ops.items() if op_name in (None, op) for name in names}
    ops: list[Op] = list(filter(None, [find_op(op_name)])) if op_name else [get_op(name) for name in op_names()]
    params = [op.params[clause.name] for op in ops if clause.name in op.params]
    names = dict.fromkeys([*sorted(held), *(name for op in ops for name in op.params)])
    for name in clause.names:
        if name not in (*names, *_OF_NODES, *QUANTITIES):
            raise unknown(f"{op_name} parameter" if op_name else "parameter", name, names)
    if clause.name in QUANTITIES and clause.name not in held and not (op_name and params):
        if not params:
            _check_quantity(clause)
        return
    is_also_undeclared = any(clause.name in names and not find_op(op) for op, names in in_run.ops.items())
    if clause.name == "converter" or (is_also_undeclared and not (params and params[0].role == "setting")):
        _check_exception(clause, in_run.texts.get(clause.name, ()))
    elif params and not (clause.name in QUANTITIES and not op_name):
        for value in clause.value if clause.sign == "in" else [clause.value]:
            _check_value(clause, value, params)


def _check_quantity(clause: Clause) -> None:
    for word in compared_words(clause):
        if clause.name != "element_type":
            raise UsageError(f"{clause.name} is compared with numbers, not with {word!r}")
        if word.lower() not in _ELEMENT_TYPES:
            raise unknown("element_type", word, _ELEMENT_TYPES)


def _check_exception(clause: Clause, held: Collection[str]) -> None:
    """A user's own word may be another run's. But a near miss in `!=` would hide what it was meant to leave."""
    if not held or (clause.sign == "!=") == clause.is_negated:
        return
    valid = sorted({*held, *(BUILT_IN_CONVERTERS if clause.name == "converter" else ())})
    lowered = [word.lower() for word in valid]
    for word in compared_words(clause):
        if word.lower() not in lowered and get_close_matches(word.lower(), lowered, cutoff=0.7):
            raise unknown(clause.name, word, valid)


def _check_value(clause: Clause, value: Any, params: list[Param]) -> None:
    """Any one of the parameters of this name must be able to have it."""
    is_ordering = clause.sign not in ("==", "!=", "in")
    refusals = []
    for param in params:
        if (is_ordering and not param.choices) or value is None:
            return
        try:
            param.parse(clause.name, value)
        except UsageError as refusal:
            refusals.append(refusal)
        else:
            return
    raise refusals[0]
