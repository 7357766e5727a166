"""Rules for elementwise operators."""

import itertools

import numpy as np
import onnx

from trtlab.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from trtlab.frontends.onnx.rewrites.site import RewriteRule, Site


def _mean(site: Site) -> str | None:
    return site.narrowed(site.again(*map(site.widened, site.original.input))) if site.is_of(FLOAT16, BFLOAT16) else None


def _clip(site: Site) -> str | None:
    low, high = (site.attrs.get(name, site.value(site.input(slot))) for slot, name in ((1, "min"), (2, "max")))
    is_crossed = low is not None and high is not None and low > high
    if not is_crossed and not (site.is_of(BFLOAT16) and not (site.input(1) and site.input(2))):
        return None
    y = site.x
    for slot, name, op in ((1, "min", "Max"), (2, "max", "Min")):
        if bound := site.constant(site.attrs[name], site.dtype(site.x)) if name in site.attrs else site.input(slot):
            y = site.node(op, y, bound)
    return y


def _selu(site: Site) -> str | None:
    schema = onnx.defs.get_schema("Selu", site.opset)
    omitted = {name: schema.attributes[name].default_value.f for name in ("alpha", "gamma") if name not in site.attrs}
    return site.again(site.x, **omitted) if omitted else None


def _scalar_swish(site: Site) -> str | None:
    if site.dims(site.x) != ():
        return None
    return site.with_axes("Squeeze", site.again(site.with_axes("Unsqueeze", site.x, [0])), [0])


def _mod(site: Site) -> str | None:
    divisor, known = site.input(1), site.value(site.input(1))
    if not site.is_of(FLOAT32, FLOAT16, BFLOAT16) or not site.attrs.get("fmod"):
        return None
    if known is not None and np.isfinite(known).all() and site.is_of(FLOAT32):
        return None
    x, divisor = site.widened(site.x), site.widened(divisor)
    is_smaller = site.node("Less", site.node("Abs", x), site.node("Abs", divisor))
    return site.narrowed(site.node("Where", is_smaller, x, site.again(x, divisor)))


def _dropout_mask(site: Site) -> list[str] | None:
    if not site.is_read(1) or site.opset < 12:  # before that, ONNX does not define the mask
        return None
    if site.input(2) and site.needed_value(site.input(2)):  # it is training
        return None
    true = onnx.numpy_helper.from_array(np.ones(1, bool))
    return [site.node("Identity", site.x), site.node("ConstantOfShape", site.node("Shape", site.x), value=true)]


def _window_in_fp32(site: Site) -> str | None:
    wanted = site.attrs.get("output_datatype", onnx.TensorProto.FLOAT)
    if wanted == onnx.TensorProto.FLOAT:
        return None
    return site.node("Cast", site.again(site.x, output_datatype=None), to=wanted)


def _plus_own_zeros(site: Site) -> str | None:
    for data, zeros in itertools.permutations(site.original.input):
        source, filling = site.producer(data), site.producer(zeros)
        if not (source and source.op_type.startswith("Conv") and filling and filling.op_type == "ConstantOfShape"):
            continue
        shape = site.producer(filling.input[0])
        is_own_shape = shape and shape.op_type == "Shape" and shape.input[0] == data and not shape.attribute
        if is_own_shape and not any(onnx.numpy_helper.to_array(value.t).any() for value in filling.attribute):
            return site.node("Identity", data)
    return None


RULES = [
    RewriteRule(("conv-plus-zeros",), "left out the zeros", _plus_own_zeros),
    RewriteRule(("window-types",), "cast it", _window_in_fp32),
    RewriteRule(("mean-16-bit",), "computed it in fp32", _mean),
    RewriteRule(("clip-crossed", "clip-bf16"), "used Max and Min", _clip),
    RewriteRule(("selu-defaults",), "spelt them out", _selu),
    RewriteRule(("swish-scalar",), "added an axis around it", _scalar_swish),
    RewriteRule(("dropout-mask",), "made it all true", _dropout_mask),
    RewriteRule(("mod-infinity", "mod-16-bit"), "guarded it, in fp32", _mod),
]
