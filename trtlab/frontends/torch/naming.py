"""Which tensor of a network stands for which value of the exported program, whatever lowering has made of its steps."""

import operator
from collections.abc import Iterator
from typing import Any

import torch

from trtlab.frontends.torch.models.record import Record, Step, Value
from trtlab.frontends.torch.parts import origin_of


def names_of(places: dict[Any, int], record: Record) -> dict[int, str]:
    """By the tensor's index. `places` has those of the lowered nodes, in the order of the graph."""
    lowered: dict[str | None, list[Any]] = {}
    for node in places:
        lowered.setdefault(origin_of(node), []).append(node)
    names: dict[int, str] = {}
    for step in record.steps:
        for value, node in _results(step, lowered.get(step.name, [])):
            names.setdefault(places[node], value.name)  # a step that changes nothing hands its input on
        if whole := record.whole_after(step):
            for node in [node for node in lowered.get(step.name, []) if _fits(whole, node)][-1:]:
                names.setdefault(places[node], whole.name)
    return names


def _results(step: Step, nodes: list[Any]) -> Iterator[tuple[Value, Any]]:
    if not step.is_tuple:
        # A write to a view is lowered to one that ends with the whole tensor.
        yield from ((value, node) for value in step.gives for node in nodes[-1:] if _fits(value, node))
        return
    leaving = [node for node in nodes if any(origin_of(user) != step.name for user in node.users)]
    picked = {node.args[1]: node for node in leaving if node.target is operator.getitem}
    if len(picked) == len(leaving):
        pairs = [(value, picked.get(place)) for place, value in enumerate(step.outputs)]
    else:
        pairs = list(zip(step.gives, leaving, strict=True)) if len(leaving) == len(step.gives) else []
    yield from ((value, node) for value, node in pairs if value and node and _fits(value, node))


def _fits(value: Value, node: Any) -> bool:
    example = node.meta.get("val")
    if not value.is_a_real_tensor or not torch.is_tensor(example) or example.dim() != len(value.dims or ()):
        return False
    sizes = zip(value.dims or (), example.shape, strict=True)
    is_alike = all(own == size for own, size in sizes if isinstance(own, int) and isinstance(size, int))
    return is_alike and example.is_floating_point() == ("float" in value.dtype)
