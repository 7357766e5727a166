"""Which tensors live inside a loop or a branch, and how long the others are needed."""

from collections import Counter

from trtlab.core.network import Layer, Network

_LEAVING = ("LOOP_OUTPUT", "CONDITIONAL_OUTPUT")


def owner_of(layer: Layer) -> str | None:
    """The loop or conditional of which a layer is a boundary."""
    return layer.params.get("loop") or layer.params.get("conditional")


def enclosing_owners(network: Network) -> list[set[str]]:
    """For each tensor, the loops and conditionals whose inner values it depends on."""
    inside: list[set[str]] = [set() for _ in network.tensors]
    limits = [layer for layer in network.layers if layer.type == "TRIP_LIMIT"]
    changed = any(map(owner_of, network.layers))
    while changed:  # recurrences form cycles
        changed = False
        for layer in network.layers:
            owner, sources = owner_of(layer), list(layer.inputs)
            if layer.type == "LOOP_OUTPUT":
                sources += [limit.inputs[0] for limit in limits if owner_of(limit) == owner]
            owners = set().union(*(inside[index] for index in sources if index is not None))
            if owner:
                owners = owners - {owner} if layer.type in _LEAVING else owners | {owner}
            for index in layer.outputs:
                changed |= not owners <= inside[index]
                inside[index] |= owners
    return inside


def count_reads(network: Network, inside: list[set[str]]) -> Counter[int]:
    """How often each tensor will be read. Left out are the outputs, and whatever control flow may read again."""
    producers = {index: layer for layer in network.layers for index in layer.outputs}
    reads: Counter[int] = Counter()
    kept = set(network.outputs)
    pending = [layer for layer in network.layers if not layer.outputs]
    pending += [producers[index] for index in network.outputs if index in producers]
    seen = set()
    while pending:
        layer = pending.pop()
        if layer in seen:
            continue
        seen.add(layer)
        inputs = [index for index in layer.inputs if index is not None]
        if owner_of(layer) or not layer.outputs or any(inside[index] for index in inputs):
            kept.update(inputs)
        reads.update(inputs)
        pending += [producers[index] for index in inputs if index in producers]
    return Counter({index: count for index, count in reads.items() if index not in kept})
