"""Quantize and dequantize."""

import ml_dtypes
import numpy as np

from trtlab.core.dtypes import TENSORRT_DTYPES, Array, is_float
from trtlab.trt.network.semantics.base import Arguments, LayerError, Undefined, along, computes, no_nan, require_fit


def _scale(args: Arguments) -> Array:
    """The scale spread over the input: one for all, one a channel, or one a block."""
    x, scale = args.x, args.inputs[1]
    if np.any(args.input(2, 0)):
        raise LayerError("a zero point is not zero")
    # A dynamic quantiser gives a block of zeros the scale 0, and dequantising that is sound.
    if (scale < 0).any() or (args.dtype.itemsize == 1 and not scale.all()):
        raise Undefined("TensorRT takes only positive scales")
    if scale.size == 1:
        return scale.reshape(())
    if scale.ndim == 1 and x.ndim > 1:
        require_fit(scale.size == x.shape[args["axis"]], "each channel needs one scale")
        return along(scale, args["axis"], x.ndim)
    require_fit(scale.ndim == x.ndim, "the scales of blocks must have the input's rank")
    stated = args.params.get("block_shape") or [None] * x.ndim
    for axis, (length, blocks, size) in enumerate(zip(x.shape, scale.shape, stated, strict=True)):
        size = length if size == -1 else size or -(-length // blocks)
        require_fit(
            -(-length // max(size, 1)) == blocks, f"an axis of {length} does not have {blocks} blocks of {size}"
        )
        scale = scale.repeat(size, axis).take(range(length), axis)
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


@computes("DYNAMIC_QUANTIZE")
def dynamic_quantize(args: Arguments) -> tuple[Array, Array]:
    """Each block is scaled by its peak. That scale is rounded up to a power of two, or else itself quantised."""
    x, axis, size = args.x.astype(np.float32), args["axis"], args["block_size"]
    if len(blocked := [pair for pair in enumerate(args.params.get("block_shape") or ()) if pair[1] != 1]) == 1:
        ((axis, size),) = blocked
    if size is None or size < 1 or not is_float(args.dtype):
        raise Undefined("the evaluator covers dynamic quantisation only to floats, in blocks along one axis")
    require_fit(x.shape[axis] % size == 0, "the blocks must divide the axis")
    no_nan("quantizing", x)
    highest, stored = np.float32(ml_dtypes.finfo(args.dtype).max), TENSORRT_DTYPES[args["scale_type"]]
    blocks = np.moveaxis(x, axis, -1).reshape(*np.delete(x.shape, axis), -1, size)
    wanted = np.moveaxis(np.abs(blocks).max(-1), -1, axis) / highest
    overall = np.asarray(args.input(1, 1), np.float32).reshape(())
    limits = ml_dtypes.finfo(stored)
    if args["scale_type"] == "E8M0":
        scales = np.exp2(np.ceil(np.log2(wanted))).clip(float(limits.smallest_normal), float(limits.max))
    else:
        scales = (wanted / overall).clip(max=float(limits.max))
    each = (scales.astype(stored).astype(np.float32) * overall).repeat(size, axis)
    return np.where(each > 0, x / each, 0).clip(-highest, highest), scales
