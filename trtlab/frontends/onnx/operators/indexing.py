"""Gather, scatter and the other operators that take indices."""

import numpy as np

from trtlab.core.dtypes import FLOAT32, INT64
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
    axis_rule,
    fixed,
    given,
    main_shape,
)
from trtlab.space.data import Operand, between, indices
from trtlab.space.op import Shapes, checked_axis
from trtlab.space.settings import ALL_AXES

_AXIS = [None, 0, 1, -1]
_REDUCTION = [None, "none", "add", "mul", "max", "min"]
_COMMON = {"input_dtype": ANY_TYPE, "distribution": ["signed", "large"], "other_inputs": FEEDING}
_INDEX_TYPE = {"index_dtype": ["int64", "int32"]}


def _indices(c: Config, shape: list[int]) -> Operand:
    return Operand(tuple(shape), constant=True, dtype=np.dtype(c.get("index_dtype", "int64")))


def _element_operands(c: Config) -> Operands:
    shape = [max(size - c["smaller"], 1) for size in c["input_shape"]]
    return {"indices": _indices(c, shape), "updates": Operand(tuple(shape))}


def _element_rule(c: Config, shapes: Shapes) -> None:
    axis = checked_axis(given(c, "axis", 0), len(shapes["data"]))
    require(len(shapes["indices"]) == len(shapes["data"]), "indices must have the rank of data")
    pairs = enumerate(zip(shapes["indices"], shapes["data"], strict=True))
    require(all(i == axis or a <= b for i, (a, b) in pairs), "indices is larger than data")


def _same_batches(config: Config, shapes: Shapes) -> None:
    """ONNX Runtime also takes data whose batch is a multiple of the indices', which ONNX does not allow."""
    count = config.get("batch_dims") or 0
    require(shapes["data"][:count] == shapes["indices"][:count], "data and indices must have the same batch sizes")


def _nd_operands(c: Config) -> Operands:
    x, shared, depth = c["input_shape"], given(c, "batch_dims", 0), c["index_depth"]
    require(
        shared >= 0 and depth >= 1 and shared + depth <= len(x),
        "the indices have more coordinates than data has axes",
    )
    return {"indices": _indices(c, [*x[:shared], 2, depth]), "updates": Operand((2, *x[depth:]))}


def _one_hot_operands(c: Config) -> Operands:
    depth = int(np.max(given(c, "depth_", 1)))
    require(depth >= 1, "depth must be positive")
    domain = indices(-depth if c["negative_indices"] else 0, depth)
    return {
        "indices": Operand(c["input_shape"], domain=domain, dtype=np.dtype(c["index_dtype"])),
        "values": fixed(given(c, "values", [0, 1]), np.dtype(given(c, "input_dtype", "float32"))),
    }


def _reverse_operands(c: Config) -> Operands:
    batch, time = given(c, "batch_axis", 1), given(c, "time_axis", 0)
    require({batch, time} == {0, 1} and len(c["input_shape"]) >= 2, "batch_axis and time_axis must be 0 and 1")
    return {"sequence_lens": Operand((c["input_shape"][batch],), constant=True)}


def _reverse_rule(c: Config, shapes: Shapes) -> None:
    batch = shapes["input"][given(c, "batch_axis", 1) :][:1]
    require(shapes["sequence_lens"] == batch, "sequence_lens must have one length for each sequence")


def _cache_operands(c: Config) -> Operands:
    x = c["input_shape"]
    axis = checked_axis(given(c, "axis", -2), len(x))
    require(axis > 0 and x[axis] >= 2, "axis must follow the batch axis and hold two positions")
    starts = indices(0, x[axis] + (3 if c["mode"] == "circular" else -1))
    return {
        "update": Operand((*x[:axis], 2, *x[axis + 1 :])),
        "write_indices": Operand(x[:1], domain=starts, dtype=INT64) if c["with_indices"] else None,
    }


def _cache_rule(c: Config, shapes: Shapes) -> None:
    """The places to write at are drawn for the main shape."""
    if c["dynamic"] == ALL_AXES and c["with_indices"] and c["mode"] != "circular":
        axis = given(c, "axis", -2)
        require(main_shape(shapes)[axis] >= c["input_shape"][axis], "an update may end past the cache")


def _nms_operands(c: Config) -> Operands:
    x = c["input_shape"]
    require(len(x) == 3 and x[2] == 4, "boxes must be [batch, count, 4]")
    return {
        "boxes": Operand(x, domain=between(0.1, 1), dtype=FLOAT32),
        "scores": Operand((x[0], c["classes"], x[1]), domain=between(-0.2, 1), dtype=FLOAT32),
    }


GATHERS = {
    "Gather": Declaration(
        ANY_RANK,
        {"axis": _AXIS, **_COMMON},
        {"index_shape": [(3,), (), (2, 2)], **_INDEX_TYPE},
        lambda c: {"indices": _indices(c, c["index_shape"])},
        axis_rule(0),
        batch_may_shrink=False,
    ),
    "GatherElements": Declaration(
        ANY_RANK,
        {"axis": _AXIS, **_COMMON},
        {"smaller": [0, 1], **_INDEX_TYPE},
        _element_operands,
        _element_rule,
        batch_may_shrink=False,
    ),
    "GatherND": Declaration(
        ANY_RANK,
        {"batch_dims": [None, 1, 2], **_COMMON},
        {"index_depth": [1, 2, 3]},
        _nd_operands,
        _same_batches,
        batch_may_shrink=False,
    ),
    "OneHot": Declaration(
        [(5,), (2, 3)],
        {
            "depth_": [4, 1, 9],
            "values": [(0, 1), (-2, 5)],
            "axis": _AXIS,
            "input_dtype": NUMERIC,
            "other_inputs": FEEDING,
        },
        {"negative_indices": [False, True], **_INDEX_TYPE},
        _one_hot_operands,
    ),
    "NonZero": Declaration(ANY_RANK, {"input_dtype": ANY_TYPE}),
    "ReverseSequence": Declaration(
        [(4, 3), (3, 5, 2)],
        {"batch_axis": FLAG, "time_axis": FLAG, **_COMMON},
        operands=_reverse_operands,
        rule=_reverse_rule,
        batch_may_shrink=False,
    ),
    "NonMaxSuppression": Declaration(
        [(1, 8, 4), (2, 12, 4)],
        {
            "max_output_boxes_per_class": [None, (3,), (20,)],
            "iou_threshold": [None, (0.3,)],
            "score_threshold": [None, (0.4,)],
            "center_point_box": FLAG,
        },
        {"classes": [1, 2]},
        _nms_operands,
        sizes_are_tied=True,
    ),
}
SCATTERS = {
    "ScatterElements": Declaration(
        ANY_RANK,
        {"axis": _AXIS, "reduction": _REDUCTION, **_COMMON},
        {"smaller": [1, 0], **_INDEX_TYPE},
        _element_operands,
        _element_rule,
        batch_may_shrink=False,
    ),
    "ScatterND": Declaration(
        ANY_RANK,
        {"reduction": _REDUCTION, **_COMMON},
        {"index_depth": [1, 2, 3]},
        _nd_operands,
        batch_may_shrink=False,
        sizes_are_tied=True,
    ),
    "TensorScatter": Declaration(
        [(2, 2, 6, 4), (2, 6, 4)],
        {"mode": [None, "linear", "circular"], "axis": [None, 1, 2]},
        {"with_indices": [True, False]},
        _cache_operands,
        _cache_rule,
    ),
}
