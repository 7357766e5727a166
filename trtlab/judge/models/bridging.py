"""Carrying the evaluation of a network on through the plugins that were cut out of it."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from trtlab.core.dtypes import Array, DType, widen
from trtlab.core.graph import Node
from trtlab.core.model import Model, Survey
from trtlab.core.network import Layer, Network, TensorInfo
from trtlab.core.program import NoReference


class PluginFailed(Exception):
    """A reference has failed on the layers' values, although it took the truth's."""

    def __init__(self, node: str, reason: NoReference) -> None:
        super().__init__(str(reason))
        self.node = node


def from_the_truth(tensor: str) -> str:
    """The name of a network's input that holds the truth's value of a tensor which the network computes too."""
    return f"{tensor} in the truth"


def bridged(
    network: Network, model: Model, survey: Survey, plugins: list[Node], selecting: Collection[Node]
) -> Network:
    """The network with a layer for each plugin, from the outputs that lead into it to the inputs that stand for it.

    A plugin that is `selecting` reads the truth's values instead, and the layers' own stay outputs.
    """
    tensors, layers = list(network.tensors), list(network.layers)
    inputs, outputs = list(network.inputs), list(network.outputs)
    places = {tensors[index].name: index for index in (*outputs, *inputs)}
    passed_on = set[str]()

    def added(name: str, dtype: DType) -> int:
        places[name] = len(tensors)
        tensors.append(TensorInfo(name, dtype, ()))
        return places[name]

    def type_of(name: str) -> DType:
        return model.dtype_of(name, survey) or np.dtype(np.float32)

    for node in plugins:
        sources = []
        for name in node.sources:
            if node in selecting:
                wanted, dtype = from_the_truth(name), widen(np.zeros(0, type_of(name))).dtype
            else:
                wanted, dtype = name, type_of(name)
                passed_on.add(name)
            if wanted not in places:
                inputs.append(added(wanted, dtype))
            sources.append(places[wanted])
        results = [places[name] if name in places else added(name, type_of(name)) for name in node.outputs]
        inputs = [index for index in inputs if index not in results]
        outputs += results
        compute = partial(_computed, model, node, [tensors[index].dtype for index in results])
        layers.append(Layer("PLUGIN", tuple(sources), tuple(results), {}, node.name, compute))
    read = {tensors[index].name for layer in network.layers for index in layer.inputs if index is not None}
    given = {name for node in plugins for name in node.outputs}
    inner = (passed_on | (given & read)) - set(model.graph.outputs)
    unread = {name for name in given if name not in model.graph.readers and name not in model.graph.outputs}
    outputs = [index for index in outputs if tensors[index].name not in inner | unread]
    return replace(network, tensors=tensors, layers=layers, inputs=inputs, outputs=outputs)


def _computed(model: Model, node: Node, dtypes: list[DType], *arrays: Array) -> list[Array]:
    try:
        values = model.plugin_outputs(node.name, dict(zip(node.sources, arrays, strict=True)))
    except NoReference as reason:
        raise PluginFailed(node.name, reason) from None
    return [values[name].astype(dtype) for name, dtype in zip(node.outputs, dtypes, strict=True)]
