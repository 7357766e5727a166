"""Operators that interpolate."""

import numpy as np

from trtlab.core.dtypes import FLOAT32, INT64, Array
from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.declaration import FLAG, Declaration, Operands, checked_axes, fixed, given
from trtlab.space.data import Operand, Rng, indices
from trtlab.space.op import Shapes

_IMAGES = [(1, 2, 4, 6), (2, 1, 5, 3)]
_REGIONS = 3


def _resize_operands(c: Config) -> Operands:
    # Opset 11 wants roi and scales even where they are unused.
    empty = fixed([], FLOAT32) if 11 <= c["opset"] < 13 else None
    return {name: empty if c[name] is None else fixed(c[name], FLOAT32) for name in ("roi", "scales")}


def _resize_rule(c: Config, shapes: Shapes) -> None:
    x = shapes["X"]
    axes = checked_axes(given(c, "axes", range(len(x))), len(x))
    used = [name for name in ("scales", "sizes") if shapes.get(name, (0,)) != (0,)]
    require(len(used) == 1, "give one of scales and sizes")
    require(shapes[used[0]] == (len(axes),), f"{used[0]} must have {len(axes)} entries")
    require(
        c["sizes"] is not None or c["keep_aspect_ratio_policy"] is None,
        "keep_aspect_ratio_policy needs sizes",
    )
    require(
        all(x[axis] * scale >= 1 for axis, scale in zip(axes, c["scales"] or (), strict=False)),
        "the result is empty",
    )
    mode = c["coordinate_transformation_mode"]
    require((mode == "tf_crop_and_resize") == (c["roi"] is not None), "roi and tf_crop_and_resize go together")
    require(mode != "tf_half_pixel_for_nn" or c["opset"] < 13, "tf_half_pixel_for_nn ends with opset 12")
    require(mode != "half_pixel_symmetric" or c["opset"] >= 19, "half_pixel_symmetric needs opset 19")
    require(c["mode"] != "cubic" or c["opset"] >= 11, "cubic needs opset 11")
    require(
        not c["exclude_outside"] or c["mode"] == "cubic" or c["antialias"],
        "exclude_outside needs cubic or antialias",
    )
    require(not c["antialias"] or c["mode"] in ("linear", "cubic"), "antialias needs linear or cubic")


def _grid_operands(c: Config) -> Operands:
    x = c["input_shape"]
    require(len(x) >= 3, "X must have a spatial axis")
    return {"grid": Operand((x[0], *[3] * (len(x) - 2), len(x) - 2))}


def _grid_rule(c: Config, shapes: Shapes) -> None:
    names = ("linear", "cubic") if c["opset"] >= 20 else ("bilinear", "bicubic")
    require(
        c["mode"] in (None, "nearest", *names),
        f"at opset {c['opset']} the modes are nearest, {' and '.join(names)}",
    )
    require(
        len(shapes["X"]) == 4 or (c["opset"] >= 20 and c["mode"] != "cubic"),
        "this mode and opset need rank 4",
    )


def _boxes(values: Array, rng: Rng) -> Array:
    corners = rng.uniform(0, 2, (len(values), 2))
    return np.hstack([corners, corners + rng.uniform(0.5, 3, corners.shape)])


def _roi_operands(c: Config) -> Operands:
    require(len(c["input_shape"]) == 4, "X must have rank 4")
    return {
        "rois": Operand((_REGIONS, 4), domain=_boxes),
        "batch_indices": Operand((_REGIONS,), domain=indices(0, c["input_shape"][0]), dtype=INT64),
    }


SAMPLING = {
    "Resize": Declaration(
        _IMAGES,
        {
            "scales": [None, (1, 1, 2, 2), (1, 1, 0.5, 3), (1, 1, 1.5, 0.7), (2, 4)],
            "sizes": [None, (1, 2, 7, 4), (1, 2, 1, 9), (3, 8)],
            "mode": [None, "nearest", "linear", "cubic"],
            "coordinate_transformation_mode": [
                None,
                "asymmetric",
                "align_corners",
                "pytorch_half_pixel",
                "half_pixel_symmetric",
                "tf_half_pixel_for_nn",
            ],
            "nearest_mode": [None, "round_prefer_ceil", "floor", "ceil"],
            "cubic_coeff_a": [None, -0.5],
            "exclude_outside": [None, 1],
            "axes": [None, (2, 3), (-1, -2)],
            "roi": [None],  # declared so that it can be given
            "opset": [22, 13, 11],
        },
        operands=_resize_operands,
        rule=_resize_rule,
    ),
    "Upsample": Declaration(
        _IMAGES,
        {
            "scales": [(1, 1, 2, 2), (1, 1, 1, 3), (1, 1, 1.5, 2)],
            "mode": [None, "nearest", "linear"],
            "opset": [9, 7],
        },
        operands=lambda c: {"scales": fixed(given(c, "scales", []), FLOAT32)},
    ),
    "GridSample": Declaration(
        [*_IMAGES, (1, 2, 3, 4, 3)],
        {
            "mode": [None, "linear", "nearest", "cubic", "bilinear", "bicubic"],
            "padding_mode": [None, "zeros", "border", "reflection"],
            "align_corners": FLAG,
            "opset": [22, 20, 16],
        },
        operands=_grid_operands,
        rule=_grid_rule,
    ),
    "RoiAlign": Declaration(
        [(2, 2, 6, 6)],
        {
            "mode": [None, "max"],
            "output_height": [None, 2],
            "output_width": [None, 3],
            "sampling_ratio": [None, 2],
            "spatial_scale": [None, 0.5],
            "coordinate_transformation_mode": [None, "half_pixel", "output_half_pixel"],
            "opset": [22, 10],
        },
        operands=_roi_operands,
    ),
}
