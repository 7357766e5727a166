"""Between NumPy's arrays and PyTorch's tensors."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import loky
import numpy as np
import torch
from torch.utils import _pytree

from trtlab.core.dtypes import BFLOAT16, PRECISIONS, Array, DType
from trtlab.core.endings import require

HALVES = (torch.float16, torch.bfloat16)
_SHARED = ("float64", "float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool")
_COMPLEX = (torch.complex64, torch.complex128)
_MOST_THREADS = 8
_ONE_AT_A_TIME = threading.RLock()


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, dtype.name)


def numpy_dtype(dtype: Any) -> DType:
    """Raises InvalidCase."""
    name = str(dtype).removeprefix("torch.")
    require(name in (*_SHARED, "bfloat16"), f"trtlab can't compare values of type {name}")
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


def inner_dtype(dtype: Any) -> DType:
    """Within a model, a tensor may also be complex. It is then computed, but not compared. Raises InvalidCase."""
    return np.dtype(str(dtype).removeprefix("torch.")) if dtype in _COMPLEX else numpy_dtype(dtype)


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


@contextmanager
def eagerly(is_plain: bool) -> Iterator[None]:
    """Around one op. Two threads may compute at once, but random numbers and branches use state that they share."""
    with nullcontext() if is_plain else _ONE_AT_A_TIME, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def all_cores() -> Iterator[None]:
    """For work that no other worker runs beside."""
    usual = torch.get_num_threads()
    torch.set_num_threads(min(loky.cpu_count(), _MOST_THREADS))
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def in_fp32(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in HALVES else tensor


def shared_array(tensor: Any) -> Array:
    """Without a copy, where the tensor lies on the CPU."""
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
    return tensor.numpy(force=True).view(inner_dtype(tensor.dtype))


def shared_tensor(array: Array) -> Any:
    """Without a copy, so nothing may write to it."""
    with warnings.catch_warnings(action="ignore"):  # that the array is read-only
        return (
            torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
            if array.dtype == BFLOAT16
            else torch.from_numpy(array)
        )


def at_precision(module: Any, precision: str) -> Any:
    """Moves a module to the CPU and casts it, in place. One whose weights mix types on purpose keeps them."""
    dtypes = {tensor.dtype for tensor in module.parameters() if tensor.is_floating_point()}
    if precision in ("fp16", "bf16") and len(dtypes) <= 1:
        return module.to("cpu", torch_dtype(PRECISIONS[precision]))
    return module.to("cpu", torch.float32) if torch.float64 in dtypes else module.cpu()  # as its inputs are
