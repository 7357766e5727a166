"""Native converters for elementwise, batch_norm, dropout and scale."""

from typing import Any

import numpy as np

from trtlab.core.values import Config
from trtlab.trt.net import ITensor, Net, dtype_of

_OPERATIONS = {
    "add": "SUM",
    "sub": "SUB",
    "mul": "PROD",
    "div": "DIV",
    "pow": "POW",
    "min": "MIN",
    "max": "MAX",
}


def elementwise(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    net = Net(network)
    rank = max(len(tensor.shape) for tensor in inputs.values())

    def at_full_rank(tensor: ITensor) -> ITensor:
        missing = rank - len(tensor.shape)
        leading = missing if attrs["axis"] == -1 else attrs["axis"]
        return net.reshape(tensor, [1] * leading + net.sizes(tensor) + [1] * (missing - leading)) if missing else tensor

    return net.binary(_OPERATIONS[attrs["kind"]], at_full_rank(inputs["x"]), at_full_rank(inputs["y"]))


def batch_norm(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    net, x = Net(network), inputs["x"]
    scale, bias, mean, variance = (inputs[name].astype(np.float64) for name in ("scale", "bias", "mean", "variance"))
    factor = scale / np.sqrt(variance + attrs["epsilon"])
    shape = [1] * len(x.shape)
    shape[1 if attrs["data_layout"] == "NCHW" else -1] = -1
    y = net.binary("PROD", x, net.constant(factor.reshape(shape), dtype_of(x)))
    return net.binary("SUM", y, net.constant((bias - mean * factor).reshape(shape), dtype_of(x)))


def dropout(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    if attrs["dropout_implementation"] == "upscale_in_train":
        return network.add_identity(inputs["x"]).get_output(0)
    return Net(network).binary("PROD", inputs["x"], 1 - attrs["dropout_prob"])


def scale(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    net, x = Net(network), inputs["x"]
    if attrs["bias_after_scale"]:
        return net.binary("SUM", net.binary("PROD", x, attrs["scale"]), attrs["bias"])
    return net.binary("PROD", net.binary("SUM", x, attrs["bias"]), attrs["scale"])
