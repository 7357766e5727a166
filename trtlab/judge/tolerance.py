"""How far a value may be from the reference: `atol + rtol * |expected|`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto

from trtlab.dtypes import Array, DType, is_float
from trtlab.errors import TrtlabError
from trtlab.judge.reference import Feed
from trtlab.judge.twin import widen
from trtlab.ops.case import Program
from trtlab.ops.graph import all_graphs
from trtlab.ops.lowering import dims_of

# The low precisions allow four roundings; fp32 also allows for approximated functions.
BASE = {"fp32": 1e-5, "tf32": 2e-3, "fp16": 2e-3, "bf16": 1.6e-2}

_FP8_STEP, _FP8_SMALLEST = 2.0**-3, 2.0**-9
_SLACK = 1.001  # a step is itself computed in fp32

_PROBES = 3
_PROBE_STEP = 2.0**-10
_ANY_SHAPE_LENGTH = 64  # assumed for a sum whose length shape inference does not give


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PRODUCTS = _names("MatMul Gemm Einsum Attention LSTM GRU RNN LinearAttention STFT")
_WINDOWS = _names("Conv ConvTranspose CausalConvWithState AveragePool LpPool")
_SHRINKING = _names(
    "GlobalAveragePool GlobalLpPool ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare "
    "ReduceLogSum ReduceLogSumExp"
)
_SAME_SHAPE = _names(
    "Softmax LogSoftmax CumSum LayerNormalization InstanceNormalization GroupNormalization RMSNormalization "
    "LpNormalization MeanVarianceNormalization"
)
_FEW_TERMS = _names("Add Sub Sum Mean BatchNormalization Resize Upsample GridSample RoiAlign RotaryEmbedding LRN Mod")
# These pass through values near 1, so their error does not shrink with their result.
_UNIT_SIZED = _names(
    "Sigmoid Tanh Erf Elu Selu Celu Softplus Gelu Mish Swish HardSigmoid HardSwish LogSoftmax Log Sin Cos "
    "ReduceLogSum ReduceLogSumExp LSTM GRU RNN BlackmanWindow HammingWindow HannWindow"
)


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: Array | float  # an array where the terms' size differs from place to place


def _sum_length(node: onnx.NodeProto, dims: dict[str, Any]) -> int:
    """About how many terms each of a node's outputs adds up; 1 for a node that adds none."""
    op = node.op_type
    if op in _FEW_TERMS:
        return max(len(node.input), 2)
    if op not in _PRODUCTS | _WINDOWS | _SHRINKING | _SAME_SHAPE:
        return 1
    x, y = dims.get(node.input[0]), dims.get(node.output[0])
    if not x or y is None:
        return _ANY_SHAPE_LENGTH
    x, y = ([size or 1 for size in shape] for shape in (x, y))
    attributes = {each.name: each for each in node.attribute}
    if op in _SHRINKING:
        length = math.prod(x) // math.prod(y)
    elif op in _WINDOWS and len(node.input) > 1:
        length = math.prod(size or 1 for size in (dims.get(node.input[1]) or ())[1:])
    elif op in _WINDOWS:
        length = math.prod(attributes["kernel_shape"].ints)
    else:
        length = x[-1] if op == "MatMul" else max(x)
    return max(length, 2)


def _typical(magnitudes: Array) -> float:
    telling = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    return float(np.partition(telling, telling.size // 2)[telling.size // 2]) if telling.size else 0.0


class ToleranceRule:
    """The tolerances of one program's outputs."""

    def __init__(self, program: Program, precision: str, rtol: float | None, atol: float | None) -> None:
        self._steps, self._is_fp8 = dict(enumerate(program.output_steps)), precision == "fp8"
        graphs = list(all_graphs(program.model.graph))
        values = [each for graph in graphs for each in (*graph.input, *graph.value_info, *graph.output)]
        dims: dict[str, Any] = {each.name: dims_of(each) for each in values}
        dims |= {each.name: tuple(each.dims) for graph in graphs for each in graph.initializer}
        types = {each.type.tensor_type.elem_type for each in values}
        nodes = [node for graph in graphs for node in graph.node]
        if TensorProto.BFLOAT16 in types or TensorProto.FLOAT16 in types:
            precision = "bf16" if TensorProto.BFLOAT16 in types else "fp16"
        elif precision != "tf32":
            precision = "fp32"
        terms = sum(_sum_length(node, dims) - 1 for node in nodes) + 1
        if program.reference:  # a NumPy function may do anything
            terms = max((value.size for value in program.main_feed.values()), default=2)
        self._base = BASE[precision] * (1 + math.log2(terms) / 4)
        self._adds = terms > 1 and not any(self._steps.values())
        self._unit_sized = any(node.op_type in _UNIT_SIZED for node in nodes)
        self._rtol, self._atol = rtol, atol

    def tolerances(
        self, expected: list[Array], dtypes: list[DType], feed: Feed, run: Callable[[Feed], list[Array]]
    ) -> list[Tolerance]:
        wanted = self._adds and self._atol is None
        terms = _term_sizes(expected, feed, run) if wanted else [np.zeros(())] * len(expected)
        return [
            self._in_steps(step) if (step := self._steps.get(index)) else self._tolerance(*each)
            for index, each in enumerate(zip(expected, dtypes, terms, strict=True))
        ]

    def _in_steps(self, scale: float) -> Tolerance:
        """One quantisation step: a value near the edge between two may fall either way."""
        rtol, atol = (_FP8_STEP, _FP8_SMALLEST * scale) if self._is_fp8 else (0.0, scale)
        return Tolerance(
            rtol * _SLACK if self._rtol is None else self._rtol,
            atol * _SLACK if self._atol is None else self._atol,
        )

    def _tolerance(self, expected: Array, dtype: DType, terms: Array) -> Tolerance:
        if not is_float(dtype):
            return Tolerance(0.0, 0.0)
        rtol = self._base if self._rtol is None else self._rtol
        if self._atol is not None:
            return Tolerance(rtol, self._atol)
        typical = _typical(np.maximum(np.abs(expected.astype(np.float64)), terms))
        size = np.maximum(typical, terms) if self._adds else min(typical, 1.0)
        # Below the smallest normal number a type loses digits, and kernels may flush to zero.
        floor = float(ml_dtypes.finfo(np.float32 if dtype.itemsize > 4 else dtype).smallest_subnormal)
        floor = max(floor if dtype.itemsize == 2 else 0.0, float(np.finfo(np.float32).tiny))
        return Tolerance(rtol, self._base * np.maximum(size, float(self._unit_sized)) + floor)


def _term_sizes(expected: list[Array], feed: Feed, run: Callable[[Feed], list[Array]]) -> list[Array]:
    """The size of the terms behind each value, which a sum that cancels does not show.

    Nudging every input by one small fraction, with random signs, moves a sum by that fraction of its terms'
    root sum of squares. That holds for any op, so none needs a rule of its own.
    """
    rng = np.random.default_rng(0)
    sizes = [np.zeros(each.shape) for each in expected]
    for _ in range(_PROBES):
        try:
            nudged = run({name: _nudge(widen(value), rng) for name, value in feed.items()})
        except TrtlabError:
            break
        for size, before, after in zip(sizes, expected, nudged, strict=True):
            if before.shape == after.shape and is_float(before.dtype):
                moved = np.abs(after.astype(np.float64) - before.astype(np.float64)) / _PROBE_STEP
                np.maximum(size, np.where(np.isfinite(moved), moved, 0), out=size)
    return sizes


def _nudge(value: Array, rng: np.random.Generator) -> Array:
    if value.dtype.kind != "f":
        return value
    signs = rng.integers(0, 2, value.shape, np.int8) * 2 - 1
    return np.asarray(value * (1 + _PROBE_STEP * signs)).astype(value.dtype)
