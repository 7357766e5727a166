"""Copying weights out of a network. The bindings' views dangle once it is freed."""

import ctypes
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from trtlab.core.dtypes import BFLOAT16, TENSORRT_DTYPES, Array, byte_count, from_bytes


class _WeightsStruct(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int32), ("values", ctypes.c_void_p), ("count", ctypes.c_int64))


def _struct(weights: Any) -> _WeightsStruct:
    # pybind11 keeps the pointer to the C++ object right after the Python object's header.
    pointer = ctypes.c_void_p.from_address(id(weights) + object.__basicsize__).value
    return _WeightsStruct.from_address(pointer or 0)


@cache
def _layout_holds(trt: Any) -> bool:
    """Whether known values come back, which depends on how the bindings were compiled."""
    known = np.arange(3).astype(BFLOAT16)
    weights = trt.Weights(trt.DataType.BF16, known.ctypes.data, known.size)
    struct = _struct(weights)
    return (struct.type, struct.values, struct.count) == (
        int(trt.DataType.BF16),
        known.ctypes.data,
        known.size,
    )


def copy_weights(trt: Any, weights: Any, lasting: Mapping[tuple[int, int], Array]) -> Array | None:
    """A flat copy, or None where these bindings give no way to read the type.

    `lasting` has bytes that need no copy, by their address and size.
    """
    if isinstance(weights, np.ndarray):
        shared = lasting.get((weights.ctypes.data, weights.nbytes)) if lasting else None
        return weights.copy() if shared is None else shared.view(weights.dtype)
    # Types that NumPy lacks come as opaque objects with no public accessor.
    if not _layout_holds(trt):
        return None
    struct, dtype = _struct(weights), TENSORRT_DTYPES[weights.dtype.name]
    size = byte_count(dtype, struct.count)
    raw = lasting.get((struct.values, size))
    if raw is None:
        raw = np.frombuffer(ctypes.string_at(struct.values, size) if size else b"", np.uint8)
    return from_bytes(raw, dtype, (struct.count,))
