"""Native converters for activation and softmax."""

from collections.abc import Callable
from typing import Any

from trtlab.core.values import Config
from trtlab.trt.net import ITensor, Net


def _softplus(net: Net, x: ITensor, a: Config) -> ITensor:
    linear = net.binary("GREATER" if a["beta"] > 0 else "LESS", net.widen(x), a["threshold"] / a["beta"])
    smooth = net.activation("SOFTPLUS", x, 1 / a["beta"], a["beta"])
    return net.network.add_select(linear, x, smooth).get_output(0)


def _celu(net: Net, x: ITensor, a: Config) -> ITensor:
    # celu(x) = relu(x) + alpha * (exp(min(x, 0) / alpha) - 1), for either sign of alpha.
    exponent = net.binary("DIV", net.binary("MIN", x, 0), a["alpha"])
    grown = net.network.add_unary(exponent, net.trt.UnaryOperation.EXP).get_output(0)
    return net.binary("SUM", net.activation("RELU", x), net.binary("PROD", net.binary("SUB", grown, 1), a["alpha"]))


_KINDS: dict[str, Callable[[Net, ITensor, Config], ITensor]] = {
    "relu": lambda net, x, a: net.activation("RELU", x),
    "sigmoid": lambda net, x, a: net.activation("SIGMOID", x),
    "tanh": lambda net, x, a: net.activation("TANH", x),
    "relu6": lambda net, x, a: net.activation("CLIP", x, 0, 6),
    "silu": lambda net, x, a: net.binary("PROD", x, net.activation("SIGMOID", x)),
    "softsign": lambda net, x, a: net.activation("SOFTSIGN", x),
    "logsigmoid": lambda net, x, a: net.activation("SOFTPLUS", x, -1, -1),
    "tanh_shrink": lambda net, x, a: net.binary("SUB", x, net.activation("TANH", x)),
    "hard_swish": lambda net, x, a: net.binary("PROD", x, net.activation("HARD_SIGMOID", x, 1 / 6, 0.5)),
    "selu": lambda net, x, a: net.activation("SELU", x, a["alpha"], a["scale"]),
    "elu": lambda net, x, a: net.activation("ELU", x, a["alpha"]),
    "celu": _celu,
    "leaky_relu": lambda net, x, a: net.activation("LEAKY_RELU", x, a["alpha"]),
    "hard_sigmoid": lambda net, x, a: net.activation("HARD_SIGMOID", x, a["slope"], a["offset"]),
    "softplus": _softplus,
    "stanh": lambda net, x, a: net.activation("SCALED_TANH", x, a["scale_b"], a["scale_a"]),
    "thresholded_relu": lambda net, x, a: net.activation("THRESHOLDED_RELU", x, a["threshold"]),
}


def activation(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    return _KINDS[attrs["kind"]](Net(network), inputs["x"], attrs)


def softmax(network: Any, inputs: dict[str, Any], attrs: Config) -> ITensor:
    net, x = Net(network), inputs["x"]
    rank = len(x.shape)
    layer = network.add_softmax(net.reshape(x, [-1, 1]) if rank == 1 else x)  # the layer needs two dimensions
    layer.axes = 1 << (attrs["axis"] % rank)
    return net.reshape(layer.get_output(0), [-1]) if rank == 1 else layer.get_output(0)
