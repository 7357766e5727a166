"""Short patterns that TensorRT should fuse, above all when they are quantised."""

import math
from dataclasses import replace

from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import Graph
from trtlab.frontends.paddle import conv, linear
from trtlab.space.data import Operand
from trtlab.space.op import Op, Shapes, setting
from trtlab.space.params import axis, size

(_CONV2D,) = conv.OPS
_FC = next(op for op in linear.OPS if op.name == "fc")
_PRECISIONS = setting("precision", "fp32", "fp16", "int8")
_QUANTIZATION = setting("quantization", "per_tensor", "per_channel")


def _plain_conv(c: Config) -> Config:
    return _CONV2D.defaults | c


def _conv_rule(c: Config, shapes: Shapes) -> None:
    _CONV2D.rule(_plain_conv(c), shapes)
    require(shapes["bias"] == shapes["weight"][:1], f"bias must have shape [{shapes['weight'][0]}]")


def _lower_conv(g: Graph, c: Config) -> str:
    _CONV2D.lower(g, _plain_conv(c))
    convolution = g.nodes[-1]
    convolution.input.append("bias")
    return g.node("Relu", convolution.output[0])


def _add_rule(c: Config, shapes: Shapes) -> None:
    require(shapes["x"] == shapes["y"] and math.prod(shapes["x"]), "x and y must have one shape, not empty")
    require(c["clip_min"] <= c["clip_max"], "clip_min must not exceed clip_max")


def _lower_add(g: Graph, c: Config) -> str:
    y = g.node("Add", "x", "y")
    if c["activation"] == "clip":
        return g.node("Clip", y, g.constant(c["clip_min"]), g.constant(c["clip_max"]))
    return g.node("Relu", y) if c["activation"] == "relu" else y


OPS = [
    Op(
        "conv_bias_relu",
        "conv2d, a bias and relu, which should become one kernel",
        {
            "strides": axis((1, 1), (2, 2)),
            "paddings": axis((1, 1), (0, 0)),
            "groups": axis(1, 4),
            "input_shape": size((1, 32, 16, 16), (2, 4, 9, 9)),
            "kernel_size": size((3, 3), (1, 1)),
            "out_channels": size(32),
            "precision": _PRECISIONS,
            "quantization": _QUANTIZATION,
        },
        _lower_conv,
        lambda c: _CONV2D.operands(_plain_conv(c)) | {"bias": Operand((c["out_channels"],), constant=True)},
        _conv_rule,
        sizes_from=_CONV2D.sizes_from,
    ),
    replace(
        _FC,
        name="fc_relu",
        summary="fc and relu, which should become one kernel",
        declared={
            "in_num_col_dims": axis(1, 2),
            "input_shape": size((16, 64), (2, 8, 32), (3, 7)),
            "out_features": size(32, 5),
            "precision": _PRECISIONS,
            "quantization": _QUANTIZATION,
        },
        lower=lambda g, c: _FC.lower(g, c | {"activation_type": "relu"}),
    ),
    Op(
        "quantized_add",
        "The sum of two quantised tensors, with relu or clip, quantised again",
        {
            "activation": axis("relu", "none", "clip"),
            "clip_min": axis(0.0),
            "clip_max": axis(6.0, 2.0),
            "input_shape": size((1, 32, 16, 16), (2, 3, 5), (64,)),
            "precision": setting("precision", "int8", "fp8"),
            "quantized_inputs": setting("quantized_inputs", True, False),
        },
        _lower_add,
        lambda c: {"x": Operand(c["input_shape"]), "y": Operand(c["input_shape"])},
        _add_rule,
    ),
]
