"""Places of a tensor whose values TensorRT leaves undefined, and how far they spread.

A gap matters only if it reaches an output: exporters often compute both sides of a choice and discard one.
"""

from dataclasses import dataclass

import numpy as np

from trtlab.core.dtypes import BOOL, Array, Shape
from trtlab.core.network import Layer
from trtlab.trt.network.semantics.base import MOVING, Arguments, Meaningless, Undefined, axes_of

_POINTWISE = {"ACTIVATION", "CAST", "CONDITIONAL_INPUT", "ELEMENTWISE", "IDENTITY", "PARAMETRIC_RELU", "SCALE", "UNARY"}
_MOVES_ITS_FIRST_INPUT = {"GATHER", "PADDING", "REVERSE_SEQUENCE", "SHUFFLE", "SLICE", "SQUEEZE", "UNSQUEEZE"}
# The inputs that decide an output's shape, or whether the network runs at all.
_SIZING_SLOTS = {
    "ASSERTION": (0,),
    "FILL": (0,),
    "NMS": (0, 1, 2, 3, 4),
    "NON_ZERO": (0,),
    "ONE_HOT": (2,),
    "RESIZE": (1,),
    "SHUFFLE": (1,),
    "SLICE": (1, 2, 3, 5),
    "TOPK": (1,),
}


@dataclass(frozen=True, eq=False)
class Gap:
    reason: Undefined
    places: Array  # of bools, with the tensor's shape


def gap_at(reason: Undefined, places: Array | bool, shape: Shape) -> Gap | None:
    spread = np.broadcast_to(places, shape)
    return Gap(reason, spread) if spread.any() else None


def gravest(gaps: list[Gap]) -> Undefined:
    """What not even an engine would settle comes first."""
    return max(gaps, key=lambda gap: isinstance(gap.reason, Meaningless)).reason


def merged(first: Gap | None, second: Gap | None) -> Gap | None:
    if first and second:
        return Gap(gravest([first, second]), first.places | second.places)
    return first or second


def require_sizes(layer: Layer, gaps: list[Gap | None]) -> None:
    """Raises Undefined where a gap leaves even the shapes open."""
    for slot, gap in enumerate(gaps):
        if gap and slot in _SIZING_SLOTS.get(layer.type, ()):
            raise gap.reason.without_stand_ins()


def passed_on(layer: Layer, inputs: list[Array | None], gaps: list[Gap | None], shape: Shape) -> Gap | None:
    """What an output of this shape inherits from the layer's inputs."""
    present = list(filter(None, gaps))
    return gap_at(gravest(present), _places(layer, inputs, gaps), shape) if present else None


def _places(layer: Layer, inputs: list[Array | None], gaps: list[Gap | None]) -> Array | bool:
    masks = [
        gap.places if gap else np.zeros(np.shape(array), BOOL)  # type: ignore[arg-type]
        for gap, array in zip(gaps, inputs, strict=True)
    ]
    kind, params = layer.type, layer.params
    if kind == "SHAPE":
        return False
    if kind == "HANDOVER" and masks[0].size > 1:
        return masks[0]
    if kind in _POINTWISE:
        return masks[0] | masks[-1]
    if kind == "SELECT":
        return masks[0] | np.where(np.asarray(inputs[0]), masks[1], masks[2])
    if kind == "CONCATENATION":
        return np.concatenate(masks, params["axis"])
    if kind in ("REDUCE", "SOFTMAX"):
        return np.asarray(masks[0].any(axes_of(params["axes"]), keepdims=params.get("keep_dims", True)))
    if kind == "GATHER" and not gaps[0] and params["mode"] == "DEFAULT" and not params["num_elementwise_dims"]:
        return masks[1].reshape(masks[1].shape + (1,) * (masks[0].ndim - params["axis"] - 1))
    if kind in _MOVES_ITS_FIRST_INPUT and not any(gaps[1:]):
        settings = [None if kind == "SLICE" and slot == 4 else array for slot, array in enumerate(inputs)]  # no fill
        try:
            return MOVING[kind](Arguments([masks[0], *settings[1:]], params, BOOL))
        except Undefined:
            return True
    return True
