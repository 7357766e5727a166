"""Between NumPy's arrays and PyTorch's tensors."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from trtlab.core.dtypes import BFLOAT16, Array, DType
from trtlab.core.endings import require

HALVES = (torch.float16, torch.bfloat16)
_SHARED = ("float64", "float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool")


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def numpy_dtype(dtype: Any) -> DType:
    """Raises InvalidCase."""
    name = str(dtype).removeprefix("torch.")
    require(name in (*_SHARED, "bfloat16"), f"trtlab can't compare values of type {name}")
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


def to_tensor(array: Array) -> Any:
    """A copy, as a function may write to it."""
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(np.array(array, order="C"))


def to_array(tensor: Any) -> Array:
    dtype = numpy_dtype(tensor.dtype)
    require(tensor.layout is torch.strided, "trtlab can't compare sparse tensors")
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True).astype(dtype)


def outputs_of(returned: Any) -> tuple[Any, ...]:
    """The tensors in whatever a function returned, in order. Raises InvalidCase."""
    tensors = tuple(leaf for leaf in _pytree.tree_leaves(returned) if isinstance(leaf, torch.Tensor))
    require(tensors, f"the function must return a tensor, or several, and not {type(returned).__name__}")
    return tensors
