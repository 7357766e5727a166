"""The Relu or Clip that a pair has taken the place of.

ONNX Runtime drops one where a pair's own range does its work. The float model must get it back, and so must a pair
that gets another range.
"""

import math
import re

import numpy as np
import onnx

from trtlab.frontends.onnx.graph import attributes_of, constants_of, runtime_inputs
from trtlab.frontends.onnx.weights import array_of

Bounds = tuple[float | None, float | None]
NO_BOUNDS: Bounds = (None, None)
ACTIVATIONS = ("Relu", "Clip")
_NAMED_AS_A_CLIP = re.compile(r"/Clip(_\d+)?_output_0$")  # as PyTorch names it


def bounds_in(original: onnx.ModelProto) -> dict[str, Bounds]:
    """For each tensor of the float model, those of the node that gives it."""
    constants = dict(constants_of(original.graph))
    found = dict.fromkeys((value.name for value in runtime_inputs(original.graph)), NO_BOUNDS)
    for node in original.graph.node:
        found |= dict.fromkeys(node.output, (0, None) if node.op_type == "Relu" else NO_BOUNDS)
        if node.op_type == "Clip":
            stated, names = attributes_of(node), [*node.input[1:], "", ""]
            low, high = (
                float(array_of(constants[name]).item()) if name in constants else stated.get(side)
                for name, side in zip(names, ("min", "max"), strict=False)
            )
            found[node.output[0]] = low, high
    return found


def guessed_bounds(tensor: str, step: float, low: float, high: float) -> Bounds:
    """From a pair's own range. Calibration gives no round width by chance, nor a range that starts at zero."""
    is_whole_clip = _is_round(high - low, 2) and not _is_round(step, 3)
    if is_whole_clip and (start := _round_one_near(low, step, (0, 1))) is not None:
        return start, round(start + high - low, 4)
    if _NAMED_AS_A_CLIP.search(tensor):
        return _round_one_near(low, step, (0,)), _round_one_near(high, step, (0,))
    return (0, None) if low == 0 else NO_BOUNDS


def _is_round(value: float, digits: int) -> bool:
    return math.isclose(value, float(f"{value:.{digits}g}"), rel_tol=4 * np.finfo(np.float32).eps)


def _round_one_near(bound: float, step: float, decimals: tuple[int, ...]) -> float | None:
    """The zero point is a whole number, so a range may lie half a step from its bounds."""
    return next((near for places in decimals if abs(bound - (near := round(bound, places))) <= 0.51 * step), None)
