"""The catalog as a front end."""

from functools import partial

from trtlab.frontends.onnx.front_end import LowersToOnnx
from trtlab.frontends.paddle import (
    activation,
    activation_native,
    conv,
    conv_native,
    fused,
    fused_native,
    linear,
    linear_native,
    movement,
    movement_native,
    pointwise,
    pointwise_native,
    pool,
    pool_native,
)
from trtlab.frontends.protocol import Converter
from trtlab.space.op import Op
from trtlab.trt.convert import ConverterFunction, convert_natively

CATALOG = {op.name: op for family in (linear, conv, pool, pointwise, activation, movement, fused) for op in family.OPS}
NATIVE: dict[str, ConverterFunction] = {
    "mul": linear_native.mul,
    "fc": linear_native.fc,
    "conv2d": conv_native.conv2d,
    "pool2d": pool_native.pool2d,
    "elementwise": pointwise_native.elementwise,
    "batch_norm": pointwise_native.batch_norm,
    "dropout": pointwise_native.dropout,
    "scale": pointwise_native.scale,
    "activation": activation_native.activation,
    "softmax": activation_native.softmax,
    "concat": movement_native.concat,
    "pad": movement_native.pad,
    "reshape": movement_native.reshape,
    "reshape2": movement_native.reshape,
    "conv_bias_relu": fused_native.conv_bias_relu,
    "fc_relu": fused_native.fc_relu,
    "quantized_add": fused_native.quantized_add,
}


class PaddleFrontEnd(LowersToOnnx):
    name = "paddle"

    def op_names(self, with_grid: bool = False) -> list[str]:
        return list(CATALOG)

    def op(self, name: str) -> Op | None:
        return CATALOG.get(name)

    def converters(self, op: str) -> dict[str, Converter]:
        return super().converters(op) | {"native": partial(convert_natively, NATIVE[op])}
