"""Native converters for products and pointwise arithmetic."""

from typing import Any

import numpy as np

from trtlab.converters.native.net import Net, Tensor, dtype_of
from trtlab.ops.params import Config

_OPERATIONS = {
    "add": "SUM",
    "sub": "SUB",
    "mul": "PROD",
    "div": "DIV",
    "pow": "POW",
    "min": "MIN",
    "max": "MAX",
}


def _fold(net: Net, x: Tensor, count: int) -> Tensor:
    sizes = net.sizes(x)
    return net.reshape(x, [net.product(sizes[:count]), net.product(sizes[count:])])


def _matmul(net: Net, a: Tensor, b: Tensor) -> Tensor:
    as_is = net.trt.MatrixOperation.NONE
    return net.network.add_matrix_multiply(a, as_is, b, as_is).get_output(0)


def mul(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
    net, x, y = Net(network), inputs["x"], inputs["y"]
    x_fold, y_fold = attrs["x_num_col_dims"], attrs["y_num_col_dims"]
    product = _matmul(net, _fold(net, x, x_fold), _fold(net, y, y_fold))
    return net.reshape(product, net.sizes(x)[:x_fold] + net.sizes(y)[y_fold:])


def fc(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
    net, x, weight, fold = Net(network), inputs["x"], inputs["weight"], attrs["in_num_col_dims"]
    y = _matmul(net, _fold(net, x, fold), net.weight(weight, x, attrs, axis=1))
    y = net.binary("SUM", y, net.constant(inputs["bias"].reshape(1, -1), dtype_of(x)))
    if attrs["activation_type"] == "relu":
        y = net.activation("RELU", y)
    return net.reshape(y, [*net.sizes(x)[:fold], weight.shape[1]])


def elementwise(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
    net = Net(network)
    rank = max(len(each.shape) for each in inputs.values())

    def at_full_rank(tensor: Tensor) -> Tensor:
        missing = rank - len(tensor.shape)
        leading = missing if attrs["axis"] == -1 else attrs["axis"]
        return net.reshape(tensor, [1] * leading + net.sizes(tensor) + [1] * (missing - leading)) if missing else tensor

    return net.binary(_OPERATIONS[attrs["kind"]], at_full_rank(inputs["x"]), at_full_rank(inputs["y"]))


def batch_norm(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
    net, x = Net(network), inputs["x"]
    scale, bias, mean, variance = (inputs[name].astype(np.float64) for name in ("scale", "bias", "mean", "variance"))
    factor = scale / np.sqrt(variance + attrs["epsilon"])
    shape = [1] * len(x.shape)
    shape[1 if attrs["data_layout"] == "NCHW" else -1] = -1
    y = net.binary("PROD", x, net.constant(factor.reshape(shape), dtype_of(x)))
    return net.binary("SUM", y, net.constant((bias - mean * factor).reshape(shape), dtype_of(x)))


def dropout(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
    if attrs["dropout_implementation"] == "upscale_in_train":
        return network.add_identity(inputs["x"]).get_output(0)
    return Net(network).binary("PROD", inputs["x"], 1 - attrs["dropout_prob"])


def scale(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
    net, x = Net(network), inputs["x"]
    if attrs["bias_after_scale"]:
        return net.binary("SUM", net.binary("PROD", x, attrs["scale"]), attrs["bias"])
    return net.binary("PROD", net.binary("SUM", x, attrs["bias"]), attrs["scale"])


def fc_relu(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
    return fc(network, inputs, attrs | {"activation_type": "relu"})


def quantized_add(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
    net = Net(network)
    y = net.binary("SUM", inputs["x"], inputs["y"])
    if attrs["activation"] == "clip":
        return net.activation("CLIP", y, attrs["clip_min"], attrs["clip_max"])
    return net.activation("RELU", y) if attrs["activation"] == "relu" else y
