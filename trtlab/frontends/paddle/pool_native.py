"""Native converters for pool2d."""

from typing import Any

from trtlab.core.values import Config
from trtlab.frontends.paddle.conv_native import set_padding
from trtlab.trt.net import ITensor, Net, Size


def _reduce(net: Net, x: ITensor, attrs: Config, mask: int) -> ITensor:
    operations = net.trt.ReduceOperation
    operation = operations.MAX if attrs["pooling_type"] == "max" else operations.AVG
    return net.network.add_reduce(x, operation, mask, True).get_output(0)


def _bin(net: Net, attrs: Config, axis: int, length: Size, index: int) -> tuple[Size, Size]:
    bins = attrs["ksize"][axis - 2]
    if attrs["pooling_type"] == "max":  # Paddle's adaptive maximum slides a window of ksize by strides
        first = index * attrs["strides"][axis - 2]
        return first, net.compute("MIN", length, first + bins)
    rounded_up = net.compute("SUM", net.compute("PROD", length, index + 1), bins - 1)
    first = net.compute("FLOOR_DIV", net.compute("PROD", length, index), bins)
    return first, net.compute("FLOOR_DIV", rounded_up, bins)


def _adaptive(net: Net, x: ITensor, attrs: Config, axis: int) -> ITensor:
    """Pool one axis into bins. They can overlap and differ in length, which no pooling layer does."""
    sizes, bins = net.sizes(x), attrs["ksize"][axis - 2]
    parts = []
    for index in range(bins):
        first, end = _bin(net, attrs, axis, sizes[axis], index)
        start, extent = [0] * 4, list(sizes)
        start[axis], extent[axis] = first, net.compute("SUB", end, first)
        parts.append(_reduce(net, net.slice_layer(x, start, extent).get_output(0), attrs, 1 << axis))
    return net.concat(parts, axis)


def pool2d(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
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
    set_padding(net, layer, attrs)
    return layer.get_output(0)
