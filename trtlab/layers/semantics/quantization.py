"""Quantize and dequantize."""

import ml_dtypes
import numpy as np

from trtlab.dtypes import Array, is_float
from trtlab.layers.semantics.base import Call, LayerError, along, computes, no_nan


def _scale(call: Call) -> Array:
    """The scale spread over the input: one for all, one a channel, or one a block."""
    x, scale = call.x, call.inputs[1]
    if np.any(call.input(2, 0)):
        raise LayerError("a zero point is not zero")
    if scale.size == 1:
        return scale.reshape(())
    if scale.ndim == 1 and x.ndim > 1:
        return along(scale, call["axis"], x.ndim)
    for axis, (length, blocks) in enumerate(zip(x.shape, scale.shape, strict=True)):
        scale = scale.repeat(-(-length // blocks), axis).take(range(length), axis)
    return scale


@computes("QUANTIZE")
def quantize(call: Call) -> Array:
    # Divided in fp32 as kernels do, so that near-ties fall the same way.
    steps = call.x.astype(np.float32) / _scale(call).astype(np.float32)
    no_nan("quantizing", steps)
    if is_float(call.dtype):
        highest = float(ml_dtypes.finfo(call.dtype).max)
        return steps.clip(-highest, highest)
    limits = ml_dtypes.iinfo(call.dtype)
    return np.rint(steps).clip(limits.min, limits.max)


@computes("DEQUANTIZE")
def dequantize(call: Call) -> Array:
    return call.x * _scale(call)
