"""Native converters for the fused patterns."""

from typing import Any

from trtlab.core.values import Config
from trtlab.frontends.paddle.conv_native import conv2d
from trtlab.frontends.paddle.linear_native import fc
from trtlab.trt.net import ITensor, Net


def conv_bias_relu(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    plain = {"dilations": [1, 1], "padding_algorithm": "EXPLICIT", "data_format": "NCHW"}
    return Net(network).activation("RELU", conv2d(network, inputs, plain | attrs))


def fc_relu(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    return fc(network, inputs, attrs | {"activation_type": "relu"})


def quantized_add(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    net = Net(network)
    y = net.binary("SUM", inputs["x"], inputs["y"])
    if attrs["activation"] == "clip":
        return net.activation("CLIP", y, attrs["clip_min"], attrs["clip_max"])
    return net.activation("RELU", y) if attrs["activation"] == "relu" else y
