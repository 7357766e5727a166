"""Matrix products, attention, and quantisation."""

from typing import Any

import numpy as np

from trtlab.core.dtypes import BOOL, INT64
from trtlab.core.endings import InvalidCase, require
from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.declaration import (
    ANY_RANK,
    FEEDING,
    FLAG,
    Declaration,
    Operands,
    fixed,
    given,
)
from trtlab.space.data import Operand, between, indices, weights
from trtlab.space.op import Shapes, checked_axis
from trtlab.space.params import NUMBERS, Param

_COLUMNS = 5
_KEYS = 4
_POSITIONS = 8


def _matmul_operands(c: Config) -> Operands:
    x = c["input_shape"]
    require(x, "A must not be a scalar")
    shapes = {
        "matrix": (x[-1], _COLUMNS),
        "vector": (x[-1],),
        "batched": (*x[:-2], x[-1], _COLUMNS),
        "higher_rank": (2, 1, 1, x[-1], _COLUMNS),
    }
    return {"B": Operand(shapes[c["second"]])}


def _gemm_operands(c: Config) -> Operands:
    require(len(c["input_shape"]) == 2, "A must be a matrix")
    rows, inner = c["input_shape"][:: -1 if c["transA"] else 1]
    biases = {"row": (_COLUMNS,), "scalar": (), "column": (rows, 1), "full": (rows, _COLUMNS)}
    return {
        "B": weights((_COLUMNS, inner) if c["transB"] else (inner, _COLUMNS), inner),
        "C": Operand(biases[c["bias"]], constant=True) if c["bias"] in biases else None,
    }


def _terms(c: Config) -> list[str]:
    return given(c, "equation", "").replace(" ", "").replace("...", ".").partition("->")[0].split(",")


def _einsum_operands(c: Config) -> Operands:
    """Each letter has its own length, and an ellipsis stands for one axis."""
    return {f"x{i}": Operand(tuple(2 + ord(letter) % 4 for letter in term)) for i, term in enumerate(_terms(c))}


def _einsum_rule(c: Config, shapes: Shapes) -> None:
    lengths: dict[str, int] = {}
    for term, shape in zip(_terms(c), shapes.values(), strict=False):
        for letter, length in zip(term, shape, strict=True) if len(term) == len(shape) else ():
            if length != 1:  # which broadcasts
                require(lengths.setdefault(letter, length) == length, f"the inputs differ in the length of {letter}")


def _in_heads(shape: list[int], heads: int | None, attribute: str) -> tuple[int, ...]:
    """As batch, heads, length and size. At rank 3 the heads lie side by side in the last axis."""
    require(len(shape) in (3, 4), "the input must be [batch, heads, length, size] or [batch, length, heads * size]")
    if len(shape) == 4:
        return tuple(shape)
    batch, length, width = shape
    if not heads or heads < 0 or width % heads:
        raise InvalidCase(f"at rank 3, {attribute} must be given, and divide the last axis")
    return batch, heads, length, width // heads


def _attention_operands(c: Config) -> Operands:
    batch, heads, length, size = _in_heads(c["input_shape"], c["q_num_heads"], "q_num_heads")
    is_flat = len(c["input_shape"]) == 3
    require(not is_flat or c["kv_num_heads"], "at rank 3, kv_num_heads must be given")
    kv_heads = c["kv_num_heads"] if is_flat else c["kv_heads"]
    require(kv_heads > 0 and heads % kv_heads == 0, "the heads of keys and values must divide those of Q")
    masks = {
        "added": Operand((length, _KEYS)),
        "bool": fixed(np.tri(length, _KEYS, 1, dtype=bool)[::-1], BOOL),
    }
    shape = (batch, _KEYS, kv_heads * size) if is_flat else (batch, kv_heads, _KEYS, size)
    keys = Operand(shape, domain=between(-1, 1))
    return {"K": keys, "V": Operand(keys.shape), "attn_mask": masks.get(c["mask"])}


def _rotary_operands(c: Config) -> Operands:
    batch, _, length, size = _in_heads(c["input_shape"], c["num_heads"], "num_heads")
    rotated = given(c, "rotary_embedding_dim", 0) or size
    require(0 < rotated <= size and rotated % 2 == 0, "the rotated size must be even and fit a head")
    leading = (_POSITIONS,) if c["with_positions"] else (batch, length)
    cache = Operand((*leading, rotated // 2), domain=between(-1, 1))
    positions = Operand((batch, length), domain=indices(0, _POSITIONS), dtype=INT64)
    return {
        "cos_cache": cache,
        "sin_cache": cache,
        "position_ids": positions if c["with_positions"] else None,
    }


def _scales_shape(c: Config) -> tuple[int, ...]:
    """One for each place along the axis or, with a block size, one for each block of the input."""
    x, block = c["input_shape"], given(c, "block_size", 0)
    axis = checked_axis(given(c, "axis", 1), len(x))
    return (*x[:axis], -(-x[axis] // block), *x[axis + 1 :]) if block > 0 else (x[axis],)


def _quantization_operands(c: Config, prefix: str) -> Operands:
    x = c["input_shape"]
    shape = _scales_shape(c) if c["per_channel"] else ()
    dtype, zero = np.dtype(c["quantized_dtype"]), c["zero_point"]
    require(zero is not None or prefix == "x" or dtype == np.uint8, "without a zero point the result is uint8")
    require(np.size(zero) == 1 or (shape and np.size(zero)), "several zero points need per_channel")
    zeros = None if zero is None else fixed(np.broadcast_to(np.resize(zero, shape[-1:]), shape), dtype)
    return {
        f"{prefix}_scale": Operand(shape, constant=True),
        f"{prefix}_zero_point": zeros,
    } | ({"x": Operand(x, dtype=dtype)} if prefix == "x" else {})


PRODUCTS = {
    "MatMul": Declaration(
        [*ANY_RANK, (4, 64)],
        {"input_dtype": ["float32", "int32"], "other_inputs": FEEDING[::-1]},
        {"second": ["matrix", "vector", "batched", "higher_rank"]},
        _matmul_operands,
    ),
    "Gemm": Declaration(
        [(3, 4), (1, 64)],
        {
            "alpha": [None, 0.5],
            "beta": [None, 0.0, 2.0],
            "transA": FLAG,
            "transB": FLAG,
            "other_inputs": FEEDING,
        },
        {"bias": ["row", "none", "scalar", "column", "full"]},
        _gemm_operands,
        sizes_are_tied=True,
    ),
    "Einsum": Declaration(
        axes={
            "equation": [
                *(
                    "ij,jk->ik",
                    "ij,jk",
                    "bij,bjk->bki",
                    "i,i->",
                    "i,j->ij",
                    "...ij,...jk->...ik",
                    "kj,ji",
                    "Ij,jA",
                ),
                *("ij->ji", "ji", "ij->i", "ii->i", "ii", "...i->...", "ij,jk,kl->il"),
            ],
            "other_inputs": FEEDING[::-1],
        },
        operands=_einsum_operands,
        rule=_einsum_rule,
        counts_inputs=True,
    ),
}
ATTENTION = {
    "Attention": Declaration(
        [(2, 4, 4, 8), (1, 2, 3, 16)],
        {"is_causal": FLAG, "scale": [None, 0.1], "softcap": [None, 2.0], "opset": [23, 24]},
        {"kv_heads": [2, 1, 4], "mask": ["none", "added", "bool"]},
        _attention_operands,
        sizes_are_tied=True,
    ),
    "RotaryEmbedding": Declaration(
        [(2, 2, 3, 8), (1, 4, 5, 4)],
        {"interleaved": FLAG, "rotary_embedding_dim": [None, 4]},
        {"with_positions": [True, False]},
        _rotary_operands,
        sizes_are_tied=True,
    ),
}
_ZERO_POINT = Param(NUMBERS, 0, role="size", optional=True, doc="One, or a list that repeats over the channels.")
_QUANTIZED: dict[str, list[Any] | Param] = {
    "quantized_dtype": ["int8", "uint8"],
    "zero_point": _ZERO_POINT.over([0, None, 3]),
    "per_channel": [False, True],
}
QUANTIZATION = {
    "QuantizeLinear": Declaration(
        ANY_RANK,
        {"axis": [None, 0, -1], "opset": [22, 13], "distribution": ["signed", "large"]},
        _QUANTIZED,
        lambda c: _quantization_operands(c, "y"),
        sizes_are_tied=True,
    ),
    "DequantizeLinear": Declaration(
        ANY_RANK,
        {"axis": [None, 0, -1], "opset": [22, 13]},
        _QUANTIZED,
        lambda c: _quantization_operands(c, "x"),
        sizes_are_tied=True,
    ),
}
