"""The quantising ops that ModelOpt writes and TensorRT's parser has built in, by TensorRT's documented formulas."""

from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from trtlab.core.dtypes import Array, DType, is_float

_FP8, _FP4, _INT4 = map(np.dtype, (ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn, ml_dtypes.int4))
_POWER_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_EXPONENT_BIAS = 127


def limits_of(dtype: DType) -> tuple[float, float]:
    """The lowest and highest value of a quantised type."""
    limits = ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)
    return float(limits.min), float(limits.max)


def spread(values: Array, shape: tuple[int, ...], axis: int = 1, block_size: int = 0) -> Array:
    """A scale or zero point in fp32, shaped to broadcast: one for all, one for each channel, or one for each block."""
    values = values.astype(np.float32)
    if values.size == 1:
        return values.reshape(())
    if values.ndim == 1 and len(shape) > 1:
        return values.reshape([-1] + [1] * (len(shape) - 1 - axis % len(shape)))
    for blocked, (length, blocks) in enumerate(zip(shape, values.shape, strict=True)):
        if length != blocks:
            values = values.take(np.arange(length) // (block_size or length // blocks), blocked)
    return values


def rounded(steps: Array, dtype: DType) -> Array:
    """To the nearest value of a quantised type, ties to even, and saturating."""
    within = steps.clip(*limits_of(dtype))
    return np.asarray(within if is_float(dtype) else np.rint(within)).astype(dtype)


def _scale(scale: Array, x: Array, axis: int, block_size: int) -> Array:
    """MX scales are powers of two. Before ONNX had a type for those, their exponents were stored as bytes."""
    values = np.exp2(scale.astype(np.float32) - _EXPONENT_BIAS) if scale.dtype == np.uint8 else scale
    return spread(values, x.shape, axis, block_size)


def _quantize(
    dtype: DType,
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    **others: Any,
) -> Array:
    return rounded(x / _scale(scale, x, axis, block_size), dtype)


def _dequantize(
    x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, block_size: int = 0, **others: Any
) -> Array:
    return x.astype(np.float32) * _scale(scale, x, axis, block_size)


def _block_peaks(x: Array, axis: int, block_size: int) -> Array:
    return np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[axis], block_size), axis)


def _by_blocks(x: Array, scales: Array, block_size: int, dtype: DType) -> Array:
    each = spread(scales, x.shape, block_size=block_size)
    return rounded(np.where(each > 0, x / each, 0), dtype)


def _to_fp4(x: Array, scale: Array, *, axis: int = 1, block_size: int = 16, **others: Any) -> tuple[Array, Array]:
    """Each block gets a scale from its peak, and that scale is itself quantised to fp8."""
    scales = rounded(_block_peaks(x, axis, block_size) / limits_of(_FP4)[1] / scale.item(), _FP8)
    return _by_blocks(x, scales.astype(np.float32) * scale.item(), block_size, _FP4), scales


def _to_mxfp8(x: Array, *, axis: int = -1, block_size: int = 32, **others: Any) -> tuple[Array, Array]:
    """Each block gets the least power of two that brings its peak within range."""
    exponents = np.ceil(np.log2(_block_peaks(x, axis, block_size) / limits_of(_FP8)[1]))
    scales = np.exp2(exponents.clip(-_EXPONENT_BIAS, _EXPONENT_BIAS))
    return _by_blocks(x, scales, block_size, _FP8), scales.astype(_POWER_OF_TWO)


STORED_TYPES = {
    "TRT_FP8QuantizeLinear": _FP8,
    "TRT_MXFP8QuantizeLinear": _FP8,
    "TRT_INT4QuantizeLinear": _INT4,
    "TRT_FP4DynamicQuantize": _FP4,
    "TRT_MXFP8DynamicQuantize": _FP8,
}
DEQUANTIZERS = frozenset(
    {"DequantizeLinear", "TRT_FP8DequantizeLinear", "TRT_INT4DequantizeLinear", "TRT_MXFP8DequantizeLinear"}
)
QUANTIZERS = frozenset({"QuantizeLinear", *STORED_TYPES})
REFERENCES: dict[str, Any] = {
    **{op: partial(_quantize, dtype) for op, dtype in STORED_TYPES.items()},
    **dict.fromkeys(DEQUANTIZERS, _dequantize),
    "TRT_FP4DynamicQuantize": _to_fp4,
    "TRT_MXFP8DynamicQuantize": _to_mxfp8,
}
