"""The few moves on TensorRT's layer API that every native converter needs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtlab.core.dtypes import FLOAT32, INT64, QUANTIZED, TENSORRT_DTYPES, Array, DType
from trtlab.core.values import Config
from trtlab.trt.edition import module_of, tensorrt_dtype

ITensor = Any
Size = Any
"""An int, or for a dynamic dimension a tensor of one int64."""

# Weights made from a pointer own nothing. A worker holds one network at a time, so it keeps that one's arrays.
_borrowed: list[Array] = []


def release_weights() -> None:
    """Call before making a network, once the last one is done with."""
    _borrowed.clear()


class Net:
    def __init__(self, network: Any) -> None:
        self.network = network
        self.trt = module_of(network)

    def weights(self, values: Any, dtype: DType) -> Any:
        array = np.ascontiguousarray(np.asarray(values).astype(dtype))
        _borrowed.append(array)
        return self.trt.Weights(tensorrt_dtype(self.trt, dtype), array.ctypes.data, array.size)

    def constant(self, values: Any, dtype: DType) -> ITensor:
        return self.network.add_constant(np.shape(values), self.weights(values, dtype)).get_output(0)

    def scalar_like(self, x: ITensor, value: float) -> ITensor:
        return self.constant(np.full((1,) * len(x.shape), value), dtype_of(x))

    def binary(self, operation: str, a: ITensor, b: Any) -> ITensor:
        """An elementwise layer. `b` may be a plain number."""
        b = self.scalar_like(a, b) if isinstance(b, int | float) else b
        return self.network.add_elementwise(a, b, getattr(self.trt.ElementWiseOperation, operation)).get_output(0)

    def activation(self, kind: str, x: ITensor, alpha: float = 0, beta: float = 0) -> ITensor:
        layer = self.network.add_activation(x, getattr(self.trt.ActivationType, kind))
        layer.alpha, layer.beta = alpha, beta
        return layer.get_output(0)

    def widen(self, x: ITensor) -> ITensor:
        return self.network.add_cast(x, tensorrt_dtype(self.trt, FLOAT32)).get_output(0)

    def dequantized(self, x: ITensor, scale: Array, precision: str, axis: int = 0) -> ITensor:
        """`x` through a quantize and a dequantize layer, or only the latter if it is quantised already."""
        scales = self.constant(scale, FLOAT32)
        if dtype_of(x) != QUANTIZED[precision]:
            layer = self.network.add_quantize(x, scales, tensorrt_dtype(self.trt, QUANTIZED[precision]))
            layer.axis = axis
            x = layer.get_output(0)
        layer = self.network.add_dequantize(x, scales, tensorrt_dtype(self.trt, FLOAT32))
        layer.axis = axis
        return layer.get_output(0)

    def weight(self, values: Array, like: ITensor, attrs: Config, axis: int) -> ITensor:
        """The weight of a product, behind Q/DQ where the program is quantised. `axis` is the output channels'."""
        tensor = self.constant(values, dtype_of(like))
        return (
            self.dequantized(tensor, attrs["scales"]["weight"], attrs["precision"], axis)
            if "scales" in attrs
            else tensor
        )

    def sizes(self, x: ITensor) -> list[Size]:
        sizes = list(x.shape)
        for axis, size in enumerate(sizes):
            if size < 0:
                shape = self.network.add_shape(x).get_output(0)
                sizes[axis] = self.network.add_slice(shape, [axis], [1], [1]).get_output(0)
        return sizes

    def compute(self, operation: str, a: Size, b: Size) -> Size:
        """Arithmetic on sizes, done here where both are known."""
        if isinstance(a, int) and isinstance(b, int):
            return {"SUM": a + b, "SUB": a - b, "PROD": a * b, "FLOOR_DIV": a // (b or 1), "MIN": min(a, b)}[operation]
        return self.binary(operation, self.vector([a]), self.vector([b]))

    def product(self, sizes: Sequence[Size]) -> Size:
        result = math.prod(size for size in sizes if isinstance(size, int))
        for size in sizes:
            if not isinstance(size, int):
                result = self.compute("PROD", result, size)
        return result

    def vector(self, sizes: Sequence[Size]) -> ITensor:
        parts = [self.constant([size], INT64) if isinstance(size, int) else size for size in sizes]
        return parts[0] if len(parts) == 1 else self.concat(parts, 0)

    def concat(self, tensors: Sequence[ITensor], axis: int) -> ITensor:
        layer = self.network.add_concatenation(list(tensors))
        layer.axis = axis
        return layer.get_output(0)

    def reshape(self, x: ITensor, sizes: Sequence[Size], zero_copies: bool = False) -> ITensor:
        layer = self.network.add_shuffle(x)
        layer.zero_is_placeholder = zero_copies
        if all(isinstance(size, int) for size in sizes):
            layer.reshape_dims = list(sizes)
        else:
            layer.set_input(1, self.vector(sizes))
        return layer.get_output(0)

    def transpose(self, x: ITensor, order: Sequence[int]) -> ITensor:
        layer = self.network.add_shuffle(x)
        layer.first_transpose = list(order)
        return layer.get_output(0)

    def slice_layer(self, x: ITensor, start: Sequence[Size], sizes: Sequence[Size]) -> Any:
        ones = [1] * len(sizes)
        layer = self.network.add_slice(x, [0] * len(sizes), ones, ones)
        for slot, name, values in ((1, "start", start), (2, "shape", sizes)):
            if all(isinstance(value, int) for value in values):
                setattr(layer, name, list(values))
            else:
                layer.set_input(slot, self.vector(values))
        return layer


def dtype_of(x: ITensor) -> DType:
    return TENSORRT_DTYPES[x.dtype.name]
