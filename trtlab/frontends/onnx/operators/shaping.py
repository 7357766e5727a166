"""Operators that rearrange, cut, pad or make tensors."""

import math
from typing import Any

import numpy as np

from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.declaration import (
    ANY_RANK,
    ANY_TYPE,
    FEEDING,
    FLAG,
    NUMERIC,
    Declaration,
    Operands,
    checked_axes,
    each,
    fixed,
    given,
    main_shape,
)
from trtlab.space.data import Operand
from trtlab.space.op import Shapes, always_valid, checked_axis

_END = 2**63 - 1  # how exporters spell "to the end"
_OUTPUT_TYPES = [None, "float32", "float16", "int32", "int64", "bool"]


def _moving(shapes: list[Any] = ANY_RANK, rule: Any = always_valid, **axes: list[Any]) -> Declaration:
    """An op that only moves values, so that large integers must come through whole."""
    axes = {**axes, "input_dtype": ANY_TYPE, "distribution": ["signed", "large"]}
    return Declaration(shapes, axes, rule=rule)


def _reshape_rule(c: Config, shapes: Shapes) -> None:
    x, target = shapes["data"], np.ravel(given(c, "shape", [-1])).tolist()
    require(c["allowzero"] or 0 not in target[len(x) :], "a 0 copies a dimension that the input lacks")
    known = math.prod(x[i] if n == 0 and not c["allowzero"] else n for i, n in enumerate(target) if n != -1)
    fits = known and math.prod(x) % known == 0 if -1 in target else known == math.prod(x)
    require(fits, f"{math.prod(x)} elements don't fit the shape {target}")


def _squeeze_rule(c: Config, shapes: Shapes) -> None:
    x = shapes["data"]
    require(
        all(x[axis] == 1 for axis in checked_axes(given(c, "axes", ()), len(x))),
        "a squeezed axis must have length 1",
    )


def _unsqueeze_rule(c: Config, shapes: Shapes) -> None:
    checked_axes(given(c, "axes", ()), len(shapes["data"]) + np.size(c["axes"]))


def _rank_sized(name: str) -> Any:
    def rule(c: Config, shapes: Shapes) -> None:
        rank = len(main_shape(shapes))
        require(c[name] is None or np.size(c[name]) == rank, f"{name} must have {rank} entries for this rank")

    return rule


def _expand_rule(c: Config, shapes: Shapes) -> None:
    pairs = zip(shapes["input"][::-1], np.ravel(given(c, "shape", []))[::-1], strict=False)
    require(all(a == b or 1 in (a, b) for a, b in pairs), "the input does not broadcast with shape")


def _block_of(c: Config, shapes: Shapes) -> int:
    block = given(c, "blocksize", 0)
    require(len(shapes["input"]) == 4 and block >= 1, "the input must have rank 4, and blocksize must be positive")
    return block


def _to_space_rule(c: Config, shapes: Shapes) -> None:
    block = _block_of(c, shapes)
    require(shapes["input"][1] % block**2 == 0, "the square of blocksize must divide the channels")


def _to_depth_rule(c: Config, shapes: Shapes) -> None:
    block = _block_of(c, shapes)
    require(all(size % block == 0 for size in shapes["input"][2:]), "blocksize must divide the height and width")


def _slice_rule(c: Config, shapes: Shapes) -> None:
    counts = {np.size(c[name]) for name in ("starts", "ends", "axes", "steps") if c[name] is not None}
    require(len(counts) <= 1, "starts, ends, axes and steps must be equally long")
    checked_axes(given(c, "axes", range(max(counts, default=0))), len(shapes["data"]))


def _split_rule(c: Config, shapes: Shapes) -> None:
    length = shapes["input"][checked_axis(given(c, "axis", 0), len(shapes["input"]))]
    ways = [name for name in ("split", "num_outputs", "outputs") if c[name] is not None]
    require(len(ways) == 1, "give one of split, num_outputs and (before opset 18) outputs")
    require(c["split"] is None or np.sum(c["split"]) == length, f"split must add up to {length}")
    count = given(c, "num_outputs", 1)
    require(count >= 1 and -(-length // count) * (count - 1) < length, f"{length} does not split {count} ways")


def _concat_operands(c: Config) -> Operands:
    shape = c["input_shape"]
    axis = checked_axis(given(c, "axis", 0), len(shape))
    return {f"x{i}": Operand((*shape[:axis], shape[axis] + i, *shape[axis + 1 :])) for i in range(c["num_inputs"])}


def _pad_rule(c: Config, shapes: Shapes) -> None:
    x, pads = shapes["data"], np.ravel(given(c, "pads", [])).tolist()
    axes = checked_axes(given(c, "axes", range(len(x))), len(x))
    require(
        ("pads" in shapes and c["pads"] is None) or len(pads) == 2 * len(axes),
        f"pads must be {2 * len(axes)} numbers",
    )
    require(c["mode"] != "wrap" or c["opset"] >= 19, "wrap needs opset 19")
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        kept = x[axis] + min(before, 0) + min(after, 0)
        require(kept >= 1, "the negative pads leave nothing")
        require(
            c["mode"] != "wrap" or before * after >= 0,
            "ONNX leaves open whether wrapping or cropping comes first",
        )
        require(
            c["mode"] != "reflect" or max(before, after) < kept,
            "a reflected pad must be shorter than its axis",
        )


def _matrix_rule(c: Config, shapes: Shapes) -> None:
    require(len(shapes["input"]) >= 2, "the input must have rank 2 or more")


SHAPING = {
    "Reshape": _moving(
        [(2, 3, 4), (24,), (2, 12), (0, 3, 4)],
        _reshape_rule,
        shape=[(-1,), (0, -1), (4, 6), (0, 0, 2, -1), (3, 0), (4, 3, 0)],
        allowzero=FLAG,
        other_inputs=FEEDING,
    ),
    "Flatten": _moving(axis=[None, 0, 2, -1, 3]),
    "Squeeze": _moving(
        [(1, 3, 1), (1,), (2, 1, 1, 4)],
        _squeeze_rule,
        axes=[None, (0,), (-1,), (2, 1), (0, 2)],
        opset=[22, 11],
    ),
    "Unsqueeze": _moving([*ANY_RANK, ()], _unsqueeze_rule, axes=[(0,), (-1,), (2, 0), (-1, -3)], opset=[22, 11]),
    "Transpose": _moving(rule=_rank_sized("perm"), perm=[None, (1, 0), (0, 2, 1), (1, 2, 0), (3, 0, 2, 1)]),
    "Expand": _moving(
        [(3, 1), (1,), (2, 1, 4), ()],
        _expand_rule,
        shape=[(3, 4), (1,), (2, 3, 1), (2, 1, 1, 4)],
        other_inputs=FEEDING,
    ),
    "Tile": _moving(
        rule=_rank_sized("repeats"),
        repeats=[(1, 2, 2), (3,), (2, 1), (0, 2), (2, 1, 1, 3)],
        other_inputs=FEEDING,
    ),
    "DepthToSpace": _moving(
        [(1, 8, 2, 4), (2, 36, 6, 6)], _to_space_rule, blocksize=[2, 1, 3], mode=[None, "DCR", "CRD"]
    ),
    "SpaceToDepth": _moving([(1, 4, 2, 4), (2, 36, 6, 6)], _to_depth_rule, blocksize=[2, 1, 3]),
    "Concat": Declaration(
        ANY_RANK,
        {"axis": [0, 1, -1], "num_inputs": [2, 1, 3], "input_dtype": ANY_TYPE, "other_inputs": FEEDING[::-1]},
        operands=_concat_operands,
    ),
    "Shape": Declaration([*ANY_RANK, ()], {"start": [None, 1, -1, -9, 9], "end": [None, 2, -1, -9, 9]}),
    "Size": _moving([*ANY_RANK, (), (0, 3)]),
    "Trilu": _moving(
        [(4, 5), (2, 3, 3), (5, 2), (1, 4)],
        _matrix_rule,
        upper=FLAG,
        k=[None, 0, 1, -2, 7],
        other_inputs=FEEDING,
    ),
}
SLICES = {
    "Slice": _moving(
        [(6, 5), (7,), (3, 4, 5)],
        _slice_rule,
        starts=[(1,), (0,), (-1,), (-100,), (100,), (1, -2)],
        ends=[(3,), (_END,), (-1,), (-_END,), (0,), (4, 100)],
        axes=[None, (0,), (-1,), (1, 0)],
        steps=[None, (2,), (-1,), (-3,), (1, 2)],
        opset=[22, 9],
        other_inputs=FEEDING,
    ),
    "Split": _moving(
        [(6, 7), (7,), (2, 6, 6)],
        _split_rule,
        split=[None, (2, 4), (1, 5, 1), (0, 6)],
        num_outputs=[None, 2, 3, 4],
        outputs=[None, 2],
        axis=[None, 1, -1],
        opset=[22, 13, 11],
    ),
}
PADS = {
    "Pad": _moving(
        [(1, 2, 4, 4), (3, 4), (5,)],
        _pad_rule,
        pads=[(0, 0, 1, 1, 0, 0, 1, 2), (1, 0, 2, 1), (0, -1, 1, 2), (2, 3), (-1, 2)],
        mode=[None, "constant", "reflect", "edge", "wrap"],
        constant_value=[None, 3],
        value=[None, 1.5],
        axes=[None, (-1,), (1, 0)],
        opset=[22, 13, 10],
        other_inputs=FEEDING,
    )
}
GENERATORS = {
    "ConstantOfShape": Declaration(axes={"input": [(2, 3), (5,), (2, 0)], "value": [None, 1.5, 7, 2**40 + 1, True]}),
    "EyeLike": Declaration(
        [(3, 3), (2, 5), (4, 2)], {"k": [None, 1, -1, 6], "dtype": _OUTPUT_TYPES, "input_dtype": NUMERIC}
    ),
    "Range": Declaration(
        axes={
            "start": [0, 5, -3],
            "limit": [10, -7, 5],
            "delta": [1, 3, -2],
            "input_dtype": NUMERIC,
            "other_inputs": FEEDING,
        },
        operands=lambda c: {"start": fixed(given(c, "start", 0))},
    ),
    **each(
        "HannWindow HammingWindow BlackmanWindow",
        Declaration(axes={"size": [8, 5, 2, 64], "periodic": FLAG, "output_datatype": [None, "float32", "float16"]}),
    ),
}
