"""Quantize and dequantize."""

import ml_dtypes
import numpy as np

from trtlab.core.dtypes import Array, is_float
from trtlab.trt.network.semantics.base import Arguments, LayerError, along, computes, no_nan, require_fit


def _scale(args: Arguments) -> Array:
    """The scale spread over the input: one for all, one a channel, or one a block."""
    x, scale = args.x, args.inputs[1]
    if np.any(args.input(2, 0)):
        raise LayerError("a zero point is not zero")
    if scale.size == 1:
        return scale.reshape(())
    if scale.ndim == 1 and x.ndim > 1:
        require_fit(scale.size == x.shape[args["axis"]], "each channel needs one scale")
        return along(scale, args["axis"], x.ndim)
    for axis, (length, blocks) in enumerate(zip(x.shape, scale.shape, strict=True)):
        scale = scale.repeat(-(-length // blocks), axis).take(range(length), axis)
    return scale


@computes("QUANTIZE")
def quantize(args: Arguments) -> Array:
    # Divided in fp32 as kernels do, so that near-ties fall the same way.
    steps = args.x.astype(np.float32) / _scale(args).astype(np.float32)
    no_nan("quantizing", steps)
    if is_float(args.dtype):
        highest = float(ml_dtypes.finfo(args.dtype).max)
        return steps.clip(-highest, highest)
    limits = ml_dtypes.iinfo(args.dtype)
    return np.rint(steps).clip(limits.min, limits.max)


@computes("DEQUANTIZE")
def dequantize(args: Arguments) -> Array:
    return args.x * _scale(args)
