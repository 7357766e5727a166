"""Choosing symmetric scales for a model's pairs, and writing them into it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.dtypes import QUANTIZED, Array, DType, is_float
from trtlab.core.model import Point
from trtlab.frontends.onnx.custom.nvidia_quantizing import limits_of, rounded
from trtlab.frontends.onnx.graph import attributes_of, forget_inner_types
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.pairs.finding import PairNodes
from trtlab.frontends.onnx.pairs.removing import activation_of
from trtlab.frontends.onnx.pairs.variants import Variants
from trtlab.frontends.onnx.quantized import channel_axis
from trtlab.frontends.onnx.tidying import copy_of, free_name, names_in, prune, replace_nodes, unlist_weights
from trtlab.judge.drift import drift_of

_INT8 = QUANTIZED["int8"]
_FIRST_OPSET_WITH_CHANNELS = 13
_BINS = 2048
_SHARES_OF_THE_PEAK = np.linspace(0.5, 1, 26)  # less would be chosen for these inputs, and clip too much of others
_LEAST_SCALE = 2.0**-24  # fp16's least, so that a later cast keeps it positive


@dataclass(frozen=True, eq=False)
class Calibration:
    """A symmetric form of a pair."""

    scale: Array
    axis: int | None = None
    error: float = 0.0  # that it would make in its own tensor


def can_calibrate(pair: PairNodes) -> bool:
    """One of 8 bits with a constant scale, which only a weight may have for each channel."""
    is_8_bit = pair.dtype in (_INT8, np.dtype(np.uint8), QUANTIZED["fp8"])
    if pair.scale is None or not is_8_bit or not is_float(pair.scale.dtype):
        return False
    is_direct = pair.quantize is None or all(node.input[0] == pair.quantize.output[0] for node in pair.dequantizers)
    return (pair.scale.ndim <= 1 and is_direct) if pair.is_weight else pair.scale.size == 1


def _type_for(pair: PairNodes) -> DType:
    return pair.dtype if is_float(pair.dtype) else _INT8


def from_its_range(pair: PairNodes) -> Calibration:
    """For lack of inputs, a symmetric range that holds the pair's own."""
    assert pair.scale is not None
    zero = 0 if pair.zero is None else float(pair.zero.item())
    peak = max(abs(limit - zero) for limit in limits_of(pair.dtype)) * float(pair.scale.item())
    return Calibration(np.array(peak / limits_of(_type_for(pair))[1]))


def of_a_weight(pair: PairNodes, variants: Variants) -> Calibration:
    """With a scale for each output channel, where TensorRT can fuse that."""
    values, dtype = variants.exact[pair.outputs[0]], _type_for(pair)
    readers = [node for node in variants.model.graph.node if not set(node.input).isdisjoint(pair.outputs)]
    axes = {_axis_in(reader, pair, values.ndim) for reader in readers}
    has_channels = len(axes) == 1 and dtype == _INT8 and opset_of(variants.model) >= _FIRST_OPSET_WITH_CHANNELS
    axis = axes.pop() if has_channels else None
    peaks = np.abs(values).max(tuple(other for other in range(values.ndim) if other != axis), initial=0, keepdims=True)
    scales = np.maximum(peaks / limits_of(dtype)[1], _LEAST_SCALE)
    error = drift_of(values, rounded(values / scales, dtype).astype(np.float32) * scales).error
    return Calibration(scales.reshape(() if axis is None else -1), axis, error)


def _axis_in(reader: onnx.NodeProto, pair: PairNodes, rank: int) -> int | None:
    is_grouped_transpose = reader.op_type == "ConvTranspose" and attributes_of(reader).get("group", 1) > 1
    is_second = len(reader.input) > 1 and reader.input[1] in pair.outputs
    return channel_axis(reader, rank) if is_second and rank > 1 and not is_grouped_transpose else None


def of_activations(variants: Variants, points: Sequence[Point]) -> dict[str, Calibration]:
    """For each pair that these points reach, the scale with the least squared error of rounding and clipping."""
    histograms: dict[str, list[tuple[Array, Array]]] = {}
    for pair, values in variants.values(points):
        if not pair.is_weight and can_calibrate(pair):
            sizes = np.abs(values[np.isfinite(values) & (values != 0)])
            if sizes.size:
                counts, edges = np.histogram(sizes, _BINS, (0, float(sizes.max())))
                histograms.setdefault(pair.name, []).append((edges[1:], counts))
    return {name: _least_error(own, _type_for(variants.nodes[name])) for name, own in histograms.items()}


def _least_error(histograms: list[tuple[Array, Array]], dtype: DType) -> Calibration:
    sizes, counts = map(np.concatenate, zip(*histograms, strict=True))
    sizes, highest = sizes.astype(np.float64), limits_of(dtype)[1]
    if is_float(dtype):  # its steps grow with the values, so clipping gains nothing
        scales = np.array([sizes.max() / highest])
        errors = (rounded(sizes / scales, dtype).astype(np.float64) * scales - sizes)[None] ** 2
    else:
        scales = _SHARES_OF_THE_PEAK * sizes.max() / highest
        errors = np.maximum(sizes - highest * scales[:, None], 0) ** 2 + np.minimum(scales[:, None] ** 2 / 12, sizes**2)
    totals = errors @ counts
    error = float(np.sqrt(totals.min() / (sizes**2 @ counts)))
    return Calibration(np.array(max(scales[totals.argmin()], _LEAST_SCALE)), None, error)


def calibrated(variants: Variants, calibrations: Mapping[str, Calibration]) -> onnx.ModelProto:
    """A copy of the model in which these pairs have those forms. Nodes and tensors keep their names."""
    model = copy_of(variants.model)
    unlist_weights(model)
    pairs = [variants.nodes[name] for name in calibrations]
    nodes, taken = {node.name: node for node in model.graph.node}, names_in(model)
    before: dict[str, list[onnx.NodeProto]] = {}

    def weight(name: str, values: Array) -> str:
        model.graph.initializer.append(numpy_helper.from_array(values, free_name(name, taken)))
        return model.graph.initializer[-1].name

    for pair in pairs:
        new, dtype, first = calibrations[pair.name], _type_for(pair), nodes[pair.name]
        scale = new.scale.astype(pair.float_type)
        settings = [weight(f"{pair.name}/scale", scale)]
        if not first.op_type.startswith("TRT_"):
            settings.append(weight(f"{pair.name}/zero", np.zeros(scale.shape, dtype)))
        for node in (nodes[own.name] for own in (pair.first, *pair.dequantizers)):
            node.input[1:] = settings
            _set_axis(node, new.axis, drops=["output_dtype"] if node is first and pair.quantize else [])
        for cast in pair.casts:
            nodes[cast.name].attribute[0].i = helper.np_dtype_to_tensor_dtype(dtype)
        if pair.quantize is None:
            values = variants.exact[pair.outputs[0]]
            scales = scale.astype(np.float32).reshape([-1 if axis == new.axis else 1 for axis in range(values.ndim)])
            first.input[0] = weight(f"{pair.name}/values", rounded(values / scales, dtype))
        elif pair.bounds != (None, None):
            first.input[0] = free_name(f"{pair.source}/activated", taken)
            before[pair.name] = activation_of(pair, first.input[0], opset_of(model))
    replace_nodes(model.graph, [new for node in model.graph.node for new in (*before.get(node.name, ()), node)])
    forget_inner_types(model.graph)
    prune(model.graph)
    return model


def _set_axis(node: onnx.NodeProto, axis: int | None, drops: Iterable[str]) -> None:
    for attribute in [attribute for attribute in node.attribute if attribute.name in ("axis", *drops)]:
        node.attribute.remove(attribute)
    if axis is not None:
        node.attribute.append(helper.make_attribute("axis", axis))
