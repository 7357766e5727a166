"""Native converters for mul and fc."""

from typing import Any

from trtlab.core.values import Config
from trtlab.trt.net import ITensor, Net, dtype_of


def _fold(net: Net, x: ITensor, count: int) -> ITensor:
    sizes = net.sizes(x)
    return net.reshape(x, [net.product(sizes[:count]), net.product(sizes[count:])])


def _matmul(net: Net, a: ITensor, b: ITensor) -> ITensor:
    as_is = net.trt.MatrixOperation.NONE
    return net.network.add_matrix_multiply(a, as_is, b, as_is).get_output(0)


def mul(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    net, x, y = Net(network), inputs["x"], inputs["y"]
    x_fold, y_fold = attrs["x_num_col_dims"], attrs["y_num_col_dims"]
    product = _matmul(net, _fold(net, x, x_fold), _fold(net, y, y_fold))
    return net.reshape(product, net.sizes(x)[:x_fold] + net.sizes(y)[y_fold:])


def fc(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    net, x, weight, fold = Net(network), inputs["x"], inputs["weight"], attrs["in_num_col_dims"]
    y = _matmul(net, _fold(net, x, fold), net.weight(weight, x, attrs, axis=1))
    y = net.binary("SUM", y, net.constant(inputs["bias"].reshape(1, -1), dtype_of(x)))
    if attrs["activation_type"] == "relu":
        y = net.activation("RELU", y)
    return net.reshape(y, [*net.sizes(x)[:fold], weight.shape[1]])
