"""A network's inner products: which outputs they reach, and how much work they are."""

import math

import numpy as np

from trtlab.core.dtypes import FLOAT32, Array, Feed, Shape, byte_count
from trtlab.core.network import Layer, Network

_PRODUCTS = frozenset({"ATTENTION_OUTPUT", "CONVOLUTION", "DECONVOLUTION", "EINSUM", "MATRIX_MULTIPLY"})


def has_products(network: Network) -> bool:
    return any(layer.type in _PRODUCTS for layer in network.layers)


def outputs_after_fp32_products(network: Network) -> list[int]:
    """The positions of the outputs that follow from an fp32 product. A recurrent op is a loop around such."""
    readers: dict[int | None, list[Layer]] = {}
    for layer in (layer for layer in network.layers if layer.type != "SHAPE"):
        for index in layer.inputs:
            readers.setdefault(index, []).append(layer)
    made = (index for layer in network.layers if layer.type in _PRODUCTS for index in layer.outputs)
    reached = {index for index in made if network.tensors[index].dtype == FLOAT32}
    pending = list(reached)
    while pending:
        following = {index for layer in readers.get(pending.pop(), ()) for index in layer.outputs} - reached
        reached |= following
        pending += following
    return [position for position, index in enumerate(network.outputs) if index in reached]


class Workload:
    """`see` is an observer for the evaluator, on this feed."""

    def __init__(self, network: Network, feed: Feed) -> None:
        self._network = network
        names = {index: network.tensors[index].name for index in network.inputs}
        self._shapes: dict[int | None, Shape] = {
            index: feed[name].shape for index, name in names.items() if name in feed
        }
        self._operations = 0

    def see(self, layer: Layer, values: list[Array]) -> None:
        self._shapes.update(zip(layer.outputs, (value.shape for value in values), strict=False))
        if layer.type in _PRODUCTS:
            self._operations += 2 * self._multiplications(layer)

    def _shape(self, index: int | None) -> Shape:
        """No observer sees what a loop iterates over."""
        inferred = self._network.tensors[index or 0].shape or ()
        return self._shapes.get(index, tuple(max(size, 1) for size in inferred))

    def _multiplications(self, layer: Layer) -> int:
        first, result = self._shape(layer.inputs[0]), self._shape(layer.outputs[0])
        if layer.type == "MATRIX_MULTIPLY":
            return math.prod(result) * first[-2 if layer.params["op0"] == "TRANSPOSE" else -1]
        if layer.type == "ATTENTION_OUTPUT":  # a causal mask counts in full
            return (math.prod(first) + math.prod(result)) * self._shape(layer.inputs[1])[-2]
        if layer.type == "EINSUM":
            terms = layer.params["equation"].replace(" ", "").partition("->")[0].split(",")
            shapes = (self._shape(index) for index in layer.inputs)
            operands = zip(terms, shapes, strict=True)
            sizes = {letter: size for term, shape in operands for letter, size in zip(term, shape, strict=False)}
            return math.prod(sizes.values()) if len(terms) == 2 and "." not in "".join(terms) else 0
        kernel = layer.params["kernel_size_nd"]
        sliding, other = (result, first) if layer.type == "CONVOLUTION" else (first, result)
        return math.prod(sliding) * math.prod(kernel) * other[-1 - len(kernel)] // layer.params["num_groups"]

    @property
    def operations(self) -> int | None:
        """Multiplications and additions in the inner products, if there are any."""
        return self._operations or None

    @property
    def bytes(self) -> int | None:
        """The least that an engine moves: each input, weight and output once."""
        network = self._network
        edges = [*network.inputs, *network.outputs]
        if not all(index in self._shapes for index in edges):
            return None
        weights = (
            value for layer in network.layers for value in layer.params.values() if isinstance(value, np.ndarray)
        )
        sizes = [byte_count(network.tensors[index].dtype, math.prod(self._shapes[index])) for index in edges]
        return sum(sizes) + sum(byte_count(value.dtype, value.size) for value in weights)
