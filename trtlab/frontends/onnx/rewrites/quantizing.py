"""Rules for quantisation that TensorRT lacks: unsigned, with a zero point, or with a scale of zero."""

import ml_dtypes
import numpy as np
import onnx

from trtlab.core.dtypes import FLOAT32, QUANTIZED, Array, DType, Shape, is_float
from trtlab.frontends.onnx.graph import attributes_of
from trtlab.frontends.onnx.rewrites.site import RewriteRule, Site, Unfixable

_INT8, _UINT8 = QUANTIZED["int8"], np.dtype(np.uint8)
_MIDDLE = 128  # with this zero point, uint8 is int8 shifted


def _zero_point(node: onnx.NodeProto) -> str:
    return node.input[2] if len(node.input) > 2 else ""


def _is_unsupported(site: Site, stored: DType) -> bool:
    zero = site.value(site.input(2))
    return not is_float(stored) and (stored == _UINT8 or (zero is not None and bool(zero.astype(np.int32).any())))


def _is_shifted_int8(site: Site, node: onnx.NodeProto) -> bool:
    zero = site.value(_zero_point(node))
    return zero is not None and zero.dtype == _UINT8 and bool((zero == _MIDDLE).all())


def _along_its_axis(site: Site, node: onnx.NodeProto, name: str) -> str:
    """A scale or zero point in fp32, shaped to broadcast."""
    attributes = attributes_of(node)
    if attributes.get("block_size"):
        raise Unfixable("it must not be quantised in blocks")
    if site.dims(name) in ((), (1,)):
        return site.cast(name, FLOAT32)
    rank = site.rank(node.input[0])
    shape = [-1] + [1] * (rank - 1 - attributes.get("axis", 1) % rank)
    return site.node("Reshape", site.cast(name, FLOAT32), site.constant(shape))


def _levels(site: Site, node: onnx.NodeProto) -> str:
    """What a QuantizeLinear gives, as floats."""
    if attributes_of(node).get("precision") not in (None, onnx.TensorProto.UNDEFINED, onnx.TensorProto.FLOAT):
        raise Unfixable("it must divide in fp32")
    limits = ml_dtypes.iinfo(site.dtype(node.output[0]))
    ratios = site.node("Div", site.cast(node.input[0], FLOAT32), _along_its_axis(site, node, node.input[1]))
    levels = site.node("Round", ratios)
    if zero := _zero_point(node):
        levels = site.node("Add", levels, _along_its_axis(site, node, zero))
    return site.node("Clip", levels, site.constant(limits.min, FLOAT32), site.constant(limits.max, FLOAT32))


def _quantize(site: Site) -> str | None:
    stored = site.dtype(site.original.output[0])
    return site.cast(_levels(site, site.original), stored) if _is_unsupported(site, stored) else None


def _as_int8(site: Site) -> str | None:
    source, weights = site.producer(site.x), site.value(site.x)
    if not _is_shifted_int8(site, site.original):
        return None
    zeros = site.constant(np.zeros(site.needed_value(site.input(2)).shape), _INT8)
    if weights is not None:
        return site.again(site.constant(weights.astype(np.int16) - _MIDDLE, _INT8), site.input(1), zeros)
    if source is None or source.op_type != "QuantizeLinear" or not _is_shifted_int8(site, source):
        return None
    source_zeros = site.constant(np.zeros(site.needed_value(source.input[2]).shape), _INT8)
    attributes = attributes_of(source) | {"output_dtype": None}
    return site.again(site.node("QuantizeLinear", *source.input[:2], source_zeros, **attributes), site.input(1), zeros)


def _dequantize(site: Site) -> str | None:
    if not _is_unsupported(site, site.dtype(site.x)):
        return None
    node, source = site.original, site.producer(site.x)
    # Within a network, TensorRT has no uint8.
    levels = _levels(site, source) if source and source.op_type == "QuantizeLinear" else site.cast(site.x, FLOAT32)
    if site.input(2):
        levels = site.node("Sub", levels, _along_its_axis(site, node, site.input(2)))
    return site.cast(site.node("Mul", levels, _along_its_axis(site, node, site.input(1))), site.dtype(node.output[0]))


def _for_each_value(site: Site, node: onnx.NodeProto, name: str, shape: Shape) -> Array:
    """A constant scale or zero point, spread over a tensor of this shape. One that is left out is zero."""
    values, attributes = site.needed_value(name).astype(np.float64) if name else np.zeros(()), attributes_of(node)
    if values.size == 1:
        return np.broadcast_to(values.reshape(()), shape)
    axis = attributes.get("axis", 1) % len(shape)
    if block := attributes.get("block_size"):
        return np.broadcast_to(values.take(np.arange(shape[axis]) // block, axis), shape)
    return np.broadcast_to(values.reshape([-1] + [1] * (len(shape) - 1 - axis)), shape)


def _int32_bias(site: Site) -> str | None:
    if not site.is_of(np.dtype(np.int32)):
        return None
    levels = site.needed_value(site.x)
    scales, zeros = (_for_each_value(site, site.original, site.input(slot), levels.shape) for slot in (1, 2))
    return site.constant((levels - zeros) * scales, site.dtype(site.original.output[0]))


def _scalar_constant(site: Site) -> str | None:
    levels = site.value(site.x)
    if levels is None or levels.ndim:
        return None
    scale, zero = (_for_each_value(site, site.original, site.input(slot), ()) for slot in (1, 2))
    return site.constant((levels.astype(np.float64) - zero) * scale, site.dtype(site.original.output[0]))


def _scalar(site: Site) -> str | None:
    if site.dims(site.x) != ():
        return None
    vector = site.again(site.with_axes("Unsqueeze", site.x, [0]), *site.original.input[1:])
    return site.with_axes("Squeeze", vector, [0])


def _positive_scale(site: Site) -> str | None:
    """Calibration gives a scale of zero to a channel whose weights are all zero, and there any other does as well."""
    scale = site.value(site.input(1))
    if scale is None or scale.all():
        return None
    node, source = site.original, site.producer(site.x)
    if site.op == "QuantizeLinear":
        weights = site.needed_value(site.x)
        is_unchanged = weights == 0
    elif source and source.op_type == "QuantizeLinear":
        weights = site.needed_value(source.input[0])
        own, theirs = (_for_each_value(site, member, _zero_point(member), weights.shape) for member in (node, source))
        is_unchanged = (weights == 0) & (own == theirs)
    else:
        weights = site.needed_value(site.x)
        zeros = _for_each_value(site, node, site.input(2), weights.shape)
        is_unchanged = weights.astype(np.float64) == zeros
    if not is_unchanged[_for_each_value(site, node, site.input(1), weights.shape) == 0].all():
        raise Unfixable("the weights must be zero wherever the scale is")
    positive = np.where(scale == 0, scale.max() or 1, scale)
    return site.again(site.x, site.constant(positive, scale.dtype), *node.input[2:])


_IN_FLOAT = "did the arithmetic in float, which gives the same values but no int8 kernels"
RULES = [
    RewriteRule(("int32-bias",), "made it a float constant", _int32_bias),
    RewriteRule(("quantised-scalar",), "made it a float constant", _scalar_constant),
    RewriteRule(("zero-scale",), "made it positive where the weights are zero", _positive_scale),
    RewriteRule(("zero-point",), "shifted uint8 to int8", _as_int8, only=("DequantizeLinear",)),
    RewriteRule(("zero-point",), _IN_FLOAT, _dequantize, only=("DequantizeLinear",)),
    RewriteRule(("zero-point",), _IN_FLOAT, _quantize, only=("QuantizeLinear",)),
    RewriteRule(("quantize-scalar",), "added an axis around it", _scalar),
]
