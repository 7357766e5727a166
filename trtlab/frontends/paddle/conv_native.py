"""Native converters for conv2d."""

from typing import Any

from trtlab.core.values import Config
from trtlab.trt.net import ITensor, Net, dtype_of


def set_padding(net: Net, layer: Any, attrs: Config) -> None:
    given = attrs["paddings"]
    if attrs["padding_algorithm"] == "SAME":
        layer.padding_mode = net.trt.PaddingMode.SAME_UPPER
    elif attrs["padding_algorithm"] == "EXPLICIT":
        layer.pre_padding, layer.post_padding = (given, given) if len(given) == 2 else (given[0::2], given[1::2])


def conv2d(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    net, x, weight = Net(network), inputs["x"], inputs["weight"]
    channels_last = attrs["data_format"] == "NHWC"
    x = net.transpose(x, [0, 3, 1, 2]) if channels_last else x
    kernel = net.trt.Weights() if "scales" in attrs else net.weights(weight, dtype_of(x))
    layer = network.add_convolution_nd(x, weight.shape[0], weight.shape[2:], kernel)
    if "scales" in attrs:
        layer.set_input(1, net.weight(weight, x, attrs, axis=0))
    if "bias" in inputs:
        layer.bias = net.weights(inputs["bias"], dtype_of(x))
    layer.stride_nd = attrs["strides"]
    layer.dilation_nd = [1, 1] if attrs["padding_algorithm"] == "SAME" else attrs["dilations"]
    layer.num_groups = attrs["groups"]
    set_padding(net, layer, attrs)
    return net.transpose(layer.get_output(0), [0, 2, 3, 1]) if channels_last else layer.get_output(0)
