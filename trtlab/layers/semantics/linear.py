"""Matrix products."""

import numpy as np

from trtlab.dtypes import Array
from trtlab.layers.semantics.base import Call, computes


@computes("MATRIX_MULTIPLY")
def matrix_multiply(call: Call) -> Array:
    (a, b), first, second = call.inputs, call["op0"], call["op1"]
    a = a[..., None, :] if first == "VECTOR" else a.swapaxes(-1, -2) if first == "TRANSPOSE" else a
    b = b[..., None] if second == "VECTOR" else b.swapaxes(-1, -2) if second == "TRANSPOSE" else b
    return (a @ b).squeeze(tuple(axis for axis, op in ((-2, first), (-1, second)) if op == "VECTOR"))


@computes("EINSUM")
def einsum(call: Call) -> Array:
    return np.einsum(call["equation"].replace(" ", ""), *call.inputs, optimize=True)
