"""The valid words of ONNX's string attributes. Schemas give them only in prose."""

_COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
_WORDS = {
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "padding_mode": "zeros border reflection",
    "approximate": "none tanh",
    "round_mode": "up down nearest",
    "direction": "forward reverse bidirectional",
    "BitShift.direction": "LEFT RIGHT",
    "DepthToSpace.mode": "DCR CRD",
    "SpaceToDepth.mode": "DCR CRD",
    "GridSample.mode": "linear nearest cubic bilinear bicubic",
    "Pad.mode": "constant reflect edge wrap",
    "Resize.mode": "nearest linear cubic",
    "Resize.coordinate_transformation_mode": f"{_COORDINATES} tf_half_pixel_for_nn tf_crop_and_resize",
    "RoiAlign.mode": "avg max",
    "RoiAlign.coordinate_transformation_mode": "half_pixel output_half_pixel",
    "ScatterElements.reduction": "none add mul max min",
    "ScatterND.reduction": "none add mul max min",
    "NegativeLogLikelihoodLoss.reduction": "none sum mean",
    "SoftmaxCrossEntropyLoss.reduction": "none sum mean",
    "TensorScatter.mode": "linear circular",
    "Upsample.mode": "nearest linear",
}


def choices_of(op_type: str, attribute: str) -> tuple[str, ...]:
    return tuple(_WORDS.get(f"{op_type}.{attribute}", _WORDS.get(attribute, "")).split())
