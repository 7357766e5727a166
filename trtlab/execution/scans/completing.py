"""Filling in what a single case lacks, such as a Resize's scales."""

import itertools
from collections.abc import Collection
from dataclasses import replace

from trtlab.core.case import Case
from trtlab.core.endings import InvalidCase
from trtlab.core.values import Config
from trtlab.frontends.registry import front_end_of, get_op

_MAX_TRIES = 300


def _objection(case: Case) -> str | None:
    try:
        front_end_of(case).output_shapes(case)
    except InvalidCase as error:
        return str(error)
    return None


def missing_values(case: Case, given: Collection[str]) -> Config:
    """The fewest values of the op's grid that make a case valid, for parameters that are unset and not `given`.

    A case gets them only if it would be invalid in the same way without the user's attributes. Otherwise those are at
    fault, and other values that happened to mend it would hide that.
    """
    op, objection = get_op(case.op), _objection(case)
    attributes = {name: op.defaults.get(name) for name in given if op.param(name).role in ("attribute", "input")}
    if objection is None or objection != _objection(replace(case, config=case.config | attributes)):
        return {}
    unset = [
        name
        for name, param in op.params.items()
        if name not in given and case.config[name] is None and param.role != "setting"
    ]
    choices = [(name, value) for name in unset for value in op.params[name].values if value is not None]
    pairs = (pair for pair in itertools.combinations(choices, 2) if pair[0][0] != pair[1][0])
    fillings = map(dict, itertools.chain(([choice] for choice in choices), pairs))
    mending = (
        values
        for values in itertools.islice(fillings, _MAX_TRIES)
        if not _objection(replace(case, config=case.config | values))
    )
    return next(mending, {})
