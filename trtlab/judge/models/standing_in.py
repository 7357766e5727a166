"""Cutting nodes out of a network that has been converted, where converting the model without them would take long."""

from collections.abc import Collection
from dataclasses import replace

from trtlab.core.graph import NodeGraph
from trtlab.core.model import Survey
from trtlab.core.network import Layer, Network


def without_nodes(network: Network, graph: NodeGraph, survey: Survey, nodes: Collection[str]) -> Network | None:
    """What the nodes give becomes inputs, and what they read becomes outputs.

    None where the network's tensors don't mark the nodes off, or are not what the model has there.
    """
    if any("loop" in layer.params or "conditional" in layer.params for layer in network.layers):
        return None
    producers = {index: layer for layer in network.layers for index in layer.outputs}
    places = {network.tensors[index].name: index for index in producers}
    given = {places[name] for node in nodes for name in graph.named[node].outputs if name in places}
    if not all(_is_as_surveyed(network, index, survey) for index in given):
        return None
    if not {layer.origin for layer in network.layers} >= {node for node in nodes if _gives(graph, node, places)}:
        return None
    leading_in = [places[name] for name in named_before(graph, nodes, places.keys())]
    outputs = list(dict.fromkeys(index for index in (*network.outputs, *leading_in) if index not in given))
    live = _layers_before(network, outputs, {index: layer for index, layer in producers.items() if index not in given})
    if not outputs or any(layer.origin in nodes or given.intersection(layer.outputs) for layer in live):
        return None
    read = {index for layer in live for index in layer.inputs}
    layers = [layer for layer in network.layers if layer in live]
    return replace(network, layers=layers, inputs=[*network.inputs, *sorted(given & read)], outputs=outputs)


def _gives(graph: NodeGraph, node: str, places: Collection[str]) -> bool:
    return any(name in places for name in graph.named[node].outputs)


def _is_as_surveyed(network: Network, index: int, survey: Survey) -> bool:
    info = network.tensors[index]
    seen = survey.tensors.get(info.name)
    if seen is None or info.shape is None or seen.dtype != info.dtype:
        return False
    return all(
        len(shape) == len(info.shape) and all(own in (-1, size) for own, size in zip(info.shape, shape, strict=True))
        for shape in seen.shapes.values()
    )


def named_before(graph: NodeGraph, nodes: Collection[str], named: Collection[str]) -> list[str]:
    """The last tensors on the way into the nodes that the network has by name."""
    pending = [name for node in sorted(nodes) for name in graph.named[node].sources]
    found: dict[str, bool] = {}
    while pending:
        name = pending.pop()
        producer = graph.producers.get(name)
        if name not in found and name in graph.data and producer and producer.name not in nodes:
            found[name] = name in named
            pending += [] if found[name] else producer.sources
    return [name for name, is_named in found.items() if is_named]


def _layers_before(network: Network, outputs: list[int], producers: dict[int, Layer]) -> set[Layer]:
    pending = [layer for layer in network.layers if not layer.outputs]
    pending += [producers[index] for index in outputs if index in producers]
    live: set[Layer] = set()
    while pending:
        if (layer := pending.pop()) not in live:
            live.add(layer)
            pending += [producers[index] for index in layer.inputs if index in producers]
    return live
