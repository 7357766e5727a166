"""Sound decompositions of the ops that Torch-TensorRT decomposes wrongly.

It lowers a model before it partitions it, so no compile option keeps such an op whole.
Each takes its ATen op's arguments.
"""

from collections.abc import Callable
from typing import Any

import torch


def _log_softmax(x: Any, dim: int, dtype: Any = None) -> Any:
    x = x.to(dtype) if isinstance(dtype, torch.dtype) else x
    shifted = x - x.amax(dim, keepdim=True)
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def _var(x: Any, dim: Any = None, unbiased: Any = None, keepdim: bool = False, correction: Any = None) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    dims = dim or list(range(x.dim()))
    # Counted on a tensor, since a number that follows from a dynamic size gets frozen. Ranks stay until the end.
    count = torch.ones_like(x, dtype=torch.float32).sum(dims, keepdim=True)
    squares = (x - x.mean(dims, keepdim=True)).float().square().sum(dims, keepdim=True)
    variance = (squares / (count - (int(unbiased is not False) if correction is None else correction))).to(x.dtype)
    return variance if keepdim else variance.sum(dims)


def _std(x: Any, *args: Any, **kwargs: Any) -> Any:
    return _var(x, *args, **kwargs).sqrt()


def _scatter_reduce(x: Any, dim: int, index: Any, src: Any, reduce: str, include_self: bool = True) -> Any:
    if reduce != "mean":
        return x.scatter_reduce(dim, index, src, reduce, include_self=include_self)
    counts = torch.zeros_like(x).scatter_add(dim, index, torch.ones_like(src))
    total = (x if include_self else x * (counts == 0)).scatter_add(dim, index, src)
    divisor = counts + 1 if include_self else counts.clamp(min=1)
    return total / divisor if x.is_floating_point() else total.div(divisor, rounding_mode="floor")


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "log_softmax": _log_softmax,
    "scatter_reduce": _scatter_reduce,
    "std": _std,
    "var": _var,
}
