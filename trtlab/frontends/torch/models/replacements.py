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
    counts = _scatter_add(torch.zeros_like(x), dim, index, torch.ones_like(src))
    total = _scatter_add(x if include_self else x * (counts == 0), dim, index, src)
    divisor = counts + 1 if include_self else counts.clamp(min=1)
    return total / divisor if x.is_floating_point() else total.div(divisor, rounding_mode="floor")


def _scatter_add(x: Any, dim: int, index: Any, src: Any) -> Any:
    """As an op that Torch-TensorRT neither decomposes nor converts."""
    return torch.ops.aten.scatter.reduce(x, dim, index, src, reduce="add")


def _instance_norm(
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Any:
    def by_channel(values: Any) -> Any:
        return values.reshape(-1, *[1] * (x.dim() - 2))

    spatial = list(range(2, x.dim()))
    centred = x - (x.mean(spatial, keepdim=True) if use_input_stats else by_channel(mean))
    spread = centred.float().square().mean(spatial, keepdim=True) if use_input_stats else by_channel(variance)
    y = (centred * (spread + eps).rsqrt()).to(x.dtype)
    y = y if weight is None else y * by_channel(weight)
    return y if bias is None else y + by_channel(bias)


def _slice_scatter(x: Any, src: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    places = torch.ops.aten.slice.Tensor(torch.arange(x.shape[dim]), 0, start, end, step)
    shape = [-1 if axis == dim % x.dim() else 1 for axis in range(x.dim())]
    return x.scatter(dim, places.reshape(shape).expand_as(src), src)


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "instance_norm": _instance_norm,
    "log_softmax": _log_softmax,
    "scatter_add": _scatter_add,
    "scatter_reduce": _scatter_reduce,
    "slice_scatter": _slice_scatter,
    "std": _std,
    "var": _var,
}
