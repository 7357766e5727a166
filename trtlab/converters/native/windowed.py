"""Native converters for conv2d and pool2d."""

from typing import Any

from trtlab.converters.native.net import Net, Size, Tensor, dtype_of
from trtlab.ops.params import Config


def _set_padding(net: Net, layer: Any, attrs: Config) -> None:
    given = attrs["paddings"]
    if attrs["padding_algorithm"] == "SAME":
        layer.padding_mode = net.trt.PaddingMode.SAME_UPPER
    elif attrs["padding_algorithm"] == "EXPLICIT":
        layer.pre_padding, layer.post_padding = (given, given) if len(given) == 2 else (given[0::2], given[1::2])


def conv2d(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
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
    _set_padding(net, layer, attrs)
    return net.transpose(layer.get_output(0), [0, 2, 3, 1]) if channels_last else layer.get_output(0)


def _reduce(net: Net, x: Tensor, attrs: Config, mask: int) -> Tensor:
    operations = net.trt.ReduceOperation
    operation = operations.MAX if attrs["pooling_type"] == "max" else operations.AVG
    return net.network.add_reduce(x, operation, mask, True).get_output(0)


def _bin(net: Net, attrs: Config, axis: int, length: Size, index: int) -> tuple[Size, Size]:
    bins = attrs["ksize"][axis - 2]
    if attrs["pooling_type"] == "max":  # Paddle's adaptive maximum slides a window of ksize by strides
        first = index * attrs["strides"][axis - 2]
        return first, net.compute("MIN", length, first + bins)
    rounded_up = net.compute("SUM", net.compute("PROD", length, index + 1), bins - 1)
    return net.compute("FLOOR_DIV", net.compute("PROD", length, index), bins), net.compute(
        "FLOOR_DIV", rounded_up, bins
    )


def _adaptive(net: Net, x: Tensor, attrs: Config, axis: int) -> Tensor:
    """Pool one axis into bins. They can overlap and differ in length, which no pooling layer does."""
    sizes, bins = net.sizes(x), attrs["ksize"][axis - 2]
    parts = []
    for index in range(bins):
        first, end = _bin(net, attrs, axis, sizes[axis], index)
        start, extent = [0] * 4, list(sizes)
        start[axis], extent[axis] = first, net.compute("SUB", end, first)
        parts.append(_reduce(net, net.slice_layer(x, start, extent).get_output(0), attrs, 1 << axis))
    return net.concat(parts, axis)


def pool2d(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
    net, x = Net(network), inputs["x"]
    if attrs["global_pooling"]:
        return _reduce(net, x, attrs, 0b1100)
    if attrs["adaptive"]:
        return _adaptive(net, _adaptive(net, x, attrs, 2), attrs, 3)
    kinds = net.trt.PoolingType
    layer = network.add_pooling_nd(x, kinds.MAX if attrs["pooling_type"] == "max" else kinds.AVERAGE, attrs["ksize"])
    layer.stride_nd = attrs["strides"]
    layer.average_count_excludes_padding = attrs["exclusive"]
    if attrs["ceil_mode"]:
        layer.padding_mode = net.trt.PaddingMode.EXPLICIT_ROUND_UP
    _set_padding(net, layer, attrs)
    return layer.get_output(0)


def conv_bias_relu(network: Any, inputs: dict[str, Any], attrs: Config) -> Tensor:
    plain = {"dilations": [1, 1], "padding_algorithm": "EXPLICIT", "data_format": "NCHW"}
    return Net(network).activation("RELU", conv2d(network, inputs, plain | attrs))
