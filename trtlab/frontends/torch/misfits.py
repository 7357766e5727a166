"""A converter that gives a tensor of another shape or kind than PyTorch does. It is a later node that is refused."""

import math
from typing import Any

import torch

from trtlab.core.facts import Fact, fact

_NO_FLOATS = ("INT32", "INT64", "INT8", "UINT8", "BOOL")


def misfit_before(made: dict[Any, Any], refused: list[Any]) -> tuple[Any, Fact] | None:
    """The first node that gives a misfit from which only spoilt tensors lead to the refused nodes, and how it differs.

    `made` has what each node's converter has returned, in the graph's order.
    """
    pending, spoilt = [source for node in refused for source in node.all_input_nodes], set()
    while pending:
        node = pending.pop()
        if node not in spoilt and node in made and (lacks_a_shape(made[node]) or _difference(node, made[node])):
            spoilt.add(node)
            pending += node.all_input_nodes
    first = next((node for node in made if node in spoilt), None)
    difference = first and _difference(first, made[first])
    return (first, difference) if difference else None


def lacks_a_shape(result: Any) -> bool:
    """TensorRT gives a tensor whose shape it can't infer a negative rank, for which `len` would raise."""
    return hasattr(result, "is_network_output") and result.shape.__len__() < 0


def _difference(node: Any, result: Any) -> Fact | None:
    example = node.meta.get("val")
    if not hasattr(result, "is_network_output") or not torch.is_tensor(example) or lacks_a_shape(result):
        return None
    if example.is_floating_point() and result.dtype.name in _NO_FLOATS:
        expected = str(example.dtype).removeprefix("torch.")
        return fact("gives_other_type", actual=result.dtype.name.lower(), expected=expected)
    actual, wanted = list(result.shape), [size if isinstance(size, int) else -1 for size in example.shape]
    fits = len(actual) == len(wanted) and all(
        -1 in pair or pair[0] == pair[1] for pair in zip(actual, wanted, strict=True)
    )
    # A scalar that has become a vector of one is common, and seldom the cause.
    if fits or math.prod(map(abs, actual)) == math.prod(map(abs, wanted)) == 1:
        return None
    return fact("gives_other_shape", actual=actual, expected=wanted)
