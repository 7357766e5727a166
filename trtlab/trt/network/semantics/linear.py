"""Matrix products."""

import math

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.trt.network.semantics.base import Arguments, computes, in_float64, require_broadcast, require_fit

_WEIGHTS_AT_ONCE, _LEAST_COLUMNS = 2**19, 256


def _by_columns(a: Array, b: Array) -> Array:
    """Large weights take longer to widen whole than to multiply."""
    a, columns = in_float64(a), max(_WEIGHTS_AT_ONCE // len(b), _LEAST_COLUMNS)
    blocks = [a @ in_float64(b[:, start : start + columns]) for start in range(0, max(b.shape[1], 1), columns)]
    return np.hstack(blocks) if len(blocks) > 1 else blocks[0]


@computes("MATRIX_MULTIPLY")
def matrix_multiply(args: Arguments) -> Array:
    (a, b), first, second = args.inputs, args["op0"], args["op1"]
    a = a[..., None, :] if first == "VECTOR" else a.swapaxes(-1, -2) if first == "TRANSPOSE" else a
    b = b[..., None] if second == "VECTOR" else b.swapaxes(-1, -2) if second == "TRANSPOSE" else b
    require_fit(a.shape[-1] == b.shape[-2], f"{a.shape[-1]} columns meet {b.shape[-2]} rows")
    require_broadcast(a.shape[:-2], b.shape[:-2])
    if math.prod(b.shape[:-2]) == 1 and a.ndim == b.ndim and a.size:  # one large product is quicker than many small
        product = _by_columns(a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:])).reshape(*a.shape[:-1], b.shape[-1])
    else:
        product = in_float64(a) @ in_float64(b)
    return product.squeeze(tuple(axis for axis, op in ((-2, first), (-1, second)) if op == "VECTOR"))


@computes("EINSUM")
def einsum(args: Arguments) -> Array:
    equation = args["equation"].replace(" ", "")
    lengths: dict[str, set[int]] = {}
    for term, array in zip(equation.partition("->")[0].split(","), args.inputs, strict=True):
        before, _, after = term.partition("...")
        for letter, length in (
            *zip(before, array.shape, strict=False),
            *zip(after[::-1], array.shape[::-1], strict=False),
        ):
            lengths.setdefault(letter, set()).add(length)
    require_fit(
        all(len(found - {1}) <= 1 for found in lengths.values()), "a letter stands for axes of different lengths"
    )
    return np.einsum(equation, *args.inputs, optimize=True)
