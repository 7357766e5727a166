"""Pairing the steps of two exports of one module, whose code may take other paths in another precision."""

import difflib
from dataclasses import replace

from trtlab.frontends.torch.models.record import Record


def _keys(record: Record) -> list[tuple[str | None, ...]]:
    return [(step.module, step.source, step.target) for step in record.steps]


def has_other_steps(first: Record, second: Record) -> bool:
    """Whether they differ in more than their casts."""
    functions = [
        [step.function for step in own.steps if step.function not in ("to", "type_as")] for own in (first, second)
    ]
    return functions[0] != functions[1]


def named_like(record: Record, model: Record) -> Record:
    """The record, in which a value has the name of its twin in `model`, and otherwise one that `model` lacks."""
    names = {value.name: f"{value.name} in fp32" for step in record.steps for value in step.gives}
    for own, other, count in difflib.SequenceMatcher(
        None, _keys(record), _keys(model), autojunk=False
    ).get_matching_blocks():
        for step, twin in zip(record.steps[own : own + count], model.steps[other : other + count], strict=True):
            pairs = zip(step.outputs, twin.outputs, strict=False)
            names |= {
                value.name: same.name for value, same in pairs if value and same and same.name not in model.outputs
            }
    names |= {name: name for name in record.outputs}
    return replace(record, steps=[step.with_names(names) for step in record.steps], call={})
