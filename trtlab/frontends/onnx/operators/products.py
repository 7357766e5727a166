"""Matrix products, attention, and quantisation."""

import numpy as np

from trtlab.core.dtypes import BOOL, INT64
from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.declaration import (
    ANY_RANK,
    FEEDING,
    FLAG,
    Axes,
    Declaration,
    Operands,
    fixed,
    given,
)
from trtlab.space.data import Operand, between, indices, weights
from trtlab.space.op import checked_axis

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


def _einsum_operands(c: Config) -> Operands:
    """Each letter has its own length, and an ellipsis stands for one axis."""
    terms = given(c, "equation", "").replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    return {f"x{i}": Operand(tuple(2 + ord(letter) % 4 for letter in term)) for i, term in enumerate(terms)}


def _attention_operands(c: Config) -> Operands:
    require(len(c["input_shape"]) == 4, "Q must be [batch, heads, length, size]; give other ranks as tensors")
    batch, heads, length, size = c["input_shape"]
    require(c["kv_heads"] and heads % c["kv_heads"] == 0, "kv_heads must divide the heads")
    masks = {
        "added": Operand((length, _KEYS)),
        "bool": fixed(np.tri(length, _KEYS, 1, dtype=bool)[::-1], BOOL),
    }
    keys = Operand((batch, c["kv_heads"], _KEYS, size), domain=between(-1, 1))
    return {"K": keys, "V": Operand(keys.shape), "attn_mask": masks.get(c["mask"])}


def _rotary_operands(c: Config) -> Operands:
    require(len(c["input_shape"]) == 4, "X must be [batch, heads, length, size]; give other ranks as tensors")
    batch, _, length, size = c["input_shape"]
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


def _quantization_operands(c: Config, prefix: str) -> Operands:
    x = c["input_shape"]
    shape = (x[checked_axis(given(c, "axis", 1), len(x))],) if c["per_channel"] else ()
    dtype, zero = np.dtype(c["quantized_dtype"]), c["zero_point"]
    require(zero is not None or prefix == "x" or dtype == np.uint8, "without a zero point the result is uint8")
    return {
        f"{prefix}_scale": Operand(shape, constant=True),
        f"{prefix}_zero_point": None if zero is None else fixed(np.full(shape, zero), dtype),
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
        counts_inputs=True,
    ),
}
ATTENTION = {
    "Attention": Declaration(
        [(2, 4, 4, 8), (1, 2, 3, 16)],
        {"is_causal": FLAG, "scale": [None, 0.1], "softcap": [None, 2.0], "opset": [23, 24]},
        {"kv_heads": [2, 1, 4], "mask": ["none", "added", "bool"]},
        _attention_operands,
    ),
    "RotaryEmbedding": Declaration(
        [(2, 2, 3, 8), (1, 4, 5, 4)],
        {"interleaved": FLAG, "rotary_embedding_dim": [None, 4]},
        {"with_positions": [True, False]},
        _rotary_operands,
    ),
}
_QUANTIZED: Axes = {"quantized_dtype": ["int8", "uint8"], "zero_point": [0, None, 3], "per_channel": [False, True]}
QUANTIZATION = {
    "QuantizeLinear": Declaration(
        ANY_RANK,
        {"axis": [None, 0, -1], "opset": [22, 13], "distribution": ["signed", "large"]},
        _QUANTIZED,
        lambda c: _quantization_operands(c, "y"),
    ),
    "DequantizeLinear": Declaration(
        ANY_RANK,
        {"axis": [None, 0, -1], "opset": [22, 13]},
        _QUANTIZED,
        lambda c: _quantization_operands(c, "x"),
    ),
}
