"""A record as nodes and the tensors between them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trtlab.core.dtypes import is_float
from trtlab.core.graph import Node, NodeGraph, Role
from trtlab.core.values import words
from trtlab.frontends.torch.models.record import Record, Step
from trtlab.judge.drift import MASK_LEVEL

_MOVES = words(
    "cat chunk clone contiguous copy dropout embedding flatten flip gather index index_select pad repeat roll stack "
    "tile"
)
_MAGNIFIES = words("div log reciprocal rsqrt")
_MEASURES = words("empty_like full_like new_empty new_full new_ones new_zeros ones_like sym_numel sym_size zeros_like")
_CARRY_A_MASK = words("add full maximum masked_fill mul scalar_tensor sub to tril triu type_as where")


def _role(step: Step) -> Role:
    if step.draws:
        return Role.DRAWS
    roles = ((_MAGNIFIES, Role.MAGNIFIES), (_MEASURES, Role.MEASURES), (_MOVES, Role.MOVES))
    is_a_view = step.effect == "view" and step.function not in ("to", "type_as")
    return next((role for names, role in roles if step.function in names), Role.MOVES if is_a_view else Role.COMPUTES)


def node_graph(record: Record) -> NodeGraph:
    """A step that reads memory also follows from the last step that wrote to it."""
    nodes, last_written = [], dict[str, str]()
    for step in record.steps:
        writes = (last_written[root] for name in step.reads if (root := record.roots[name]) in last_written)
        sources, outputs = tuple(dict.fromkeys([*step.reads, *writes])), tuple(value.name for value in step.gives)
        sizing = frozenset(name for name in step.reads if record.values[name].dims is None)
        nodes.append(
            Node(
                step.name,
                step.op,
                _role(step),
                tuple(step.reads),
                outputs,
                sources,
                sizing,
                module=step.module,
                source=step.source,
            )
        )
        if step.effect == "write" and outputs:
            last_written[record.roots[step.reads[0]]] = outputs[0]
    return NodeGraph(nodes, [value.name for value in record.inputs], record.outputs)


def numbers_in(argument: Any) -> Iterator[float]:
    if isinstance(argument, list):
        for item in argument:
            yield from numbers_in(item)
    elif isinstance(argument, int | float):
        yield argument


def may_hold_masks(record: Record, graph: NodeGraph) -> set[str]:
    """The tensors that a huge negative constant can reach."""
    huge = [
        name
        for name, array in record.weights.items()
        if is_float(array.dtype)
        and len(np.unique(array.ravel()[:64].astype(np.float32))) <= 2
        and array.min(initial=0) <= MASK_LEVEL
    ]
    for step in (step for step in record.steps if step.function in _CARRY_A_MASK):
        if any(number <= MASK_LEVEL for number in numbers_in([step.args, list(step.kwargs.values())])):
            huge += [value.name for value in step.gives]
    return graph.downstream(
        huge, lambda node: node.role is Role.MOVES or node.op.removeprefix("torch.") in _CARRY_A_MASK
    )
