"""Element types: NumPy's, with ml_dtypes for those that it lacks."""

import io
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]
Dims = tuple[int | None, ...]
"""A shape in which None is a dynamic size."""
Feed = dict[str, Array]
"""A value for each runtime input, by name."""

FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
INT64: DType = np.dtype(np.int64)
BOOL: DType = np.dtype(np.bool_)

PRECISIONS = {"fp32": FLOAT32, "tf32": FLOAT32, "fp16": FLOAT16, "bf16": BFLOAT16}
QUANTIZED: dict[str, DType] = {"int8": np.dtype(np.int8), "fp8": np.dtype(ml_dtypes.float8_e4m3fn)}

# Keyed by the member names of TensorRT's DataType.
TENSORRT_DTYPES: dict[str, DType] = {
    "FLOAT": FLOAT32,
    "HALF": FLOAT16,
    "BF16": BFLOAT16,
    "INT8": np.dtype(np.int8),
    "INT32": np.dtype(np.int32),
    "INT64": INT64,
    "BOOL": BOOL,
    "UINT8": np.dtype(np.uint8),
    "FP8": np.dtype(ml_dtypes.float8_e4m3fn),
    "INT4": np.dtype(ml_dtypes.int4),
    "FP4": np.dtype(ml_dtypes.float4_e2m1fn),
    "E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
_NIBBLE_DTYPES = (TENSORRT_DTYPES["INT4"], TENSORRT_DTYPES["FP4"])


def is_float(dtype: DType) -> bool:
    # ml_dtypes' types have kind "V", and dtype.name is slow.
    return "float" in dtype.type.__name__


def widen(array: Array) -> Array:
    """16-bit floats as float32, which holds them exactly."""
    return array.astype(np.float32) if array.dtype in (FLOAT16, BFLOAT16) else array


def with_fewer_bits(array: Array, lost_bits: int) -> Array:
    """Rounds fp32. Unlike random noise, that keeps equal values equal and small integers exact, so comparisons hold."""
    if array.dtype != np.float32:
        return array
    bits = np.array(array).view(np.uint32)
    rounded = np.asarray((bits + np.uint32(1 << lost_bits - 1)) >> lost_bits << lost_bits).view(np.float32)
    return np.where(np.isfinite(array) & np.isfinite(rounded), rounded, array)


def byte_count(dtype: DType, elements: int) -> int:
    """The size of a tensor in TensorRT's memory, where 4-bit types share bytes."""
    return (elements + 1) // 2 if dtype in _NIBBLE_DTYPES else elements * dtype.itemsize


def to_bytes(array: Array) -> Array:
    """An array in TensorRT's memory layout, as uint8."""
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if array.dtype not in _NIBBLE_DTYPES:
        return raw
    nibbles = np.pad(raw & 0xF, (0, raw.size % 2))
    return nibbles[0::2] | (nibbles[1::2] << 4)


def from_bytes(raw: Array, dtype: DType, shape: Shape) -> Array:
    """The inverse of `to_bytes`."""
    if dtype in _NIBBLE_DTYPES:
        raw = np.stack([raw & 0xF, raw >> 4], axis=1).reshape(-1)[: int(np.prod(shape))]
    return raw.view(dtype).reshape(shape)


def portable(array: Array) -> Array:
    """The array in a type that plain NumPy has. `check` casts it back without loss."""
    return array.astype(np.float32 if is_float(array.dtype) else np.int8) if array.dtype.kind == "V" else array


def npy_of(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, portable(array))
    return buffer.getvalue()


def peak_of(array: Array) -> float:
    """The largest finite magnitude."""
    array = widen(array)
    peak = max(array.max(initial=0), -array.min(initial=0))
    return float(peak if np.isfinite(peak) else np.abs(array[np.isfinite(array)]).max(initial=0))
