"""Converters with one planted fault each. A fault changes what a sound converter is told or gives."""

import numpy as np

from trtlab.frontends.paddle.front_end import NATIVE
from trtlab.trt.net import Net


def told(**changes):
    return lambda sound, net, inputs, attrs: sound(
        net, inputs, attrs | {k: v(attrs) if callable(v) else v for k, v in changes.items() if k in attrs}
    )


def given(**changes):
    return lambda sound, net, inputs, attrs: sound(net, inputs | {k: v(inputs) for k, v in changes.items()}, attrs)


def off_by(factor):
    return lambda sound, net, inputs, attrs: Net(net).binary("PROD", sound(net, inputs, attrs), factor)


def swap_pairs(attrs):
    pads = attrs["paddings"]
    return [pads[index ^ 1] for index in range(len(pads))] if len(pads) > 2 else pads


def wrong_default(name, right, wrong):
    return told(**{name: lambda attrs: wrong if attrs[name] == right else attrs[name]})


FAULTS = {
    "conv2d swaps before and after": told(paddings=swap_pairs),
    "conv2d swaps height and width pads": told(
        paddings=lambda a: a["paddings"][::-1] if len(a["paddings"]) == 2 else a["paddings"]
    ),
    "conv2d drops dilations": told(dilations=[1, 1]),
    "conv2d reverses strides": told(strides=lambda a: a["strides"][::-1]),
    "conv2d pads under VALID": wrong_default("padding_algorithm", "VALID", "EXPLICIT"),
    "conv2d flips the kernel": given(weight=lambda i: i["weight"][..., ::-1].copy()),
    "conv2d is 0.1 % off": off_by(1.001),
    "pool2d drops ceil_mode": told(ceil_mode=False),
    "pool2d always excludes padding": told(exclusive=True),
    "pool2d drops adaptive": told(adaptive=False),
    "pool2d drops global_pooling": told(global_pooling=False),
    "pool2d swaps before and after": told(paddings=swap_pairs),
    "pool2d reverses ksize": told(ksize=lambda a: a["ksize"][::-1]),
    "pad swaps before and after": told(paddings=swap_pairs),
    "pad drops pad_value": told(pad_value=0.0),
    "softmax is one axis off": told(axis=lambda a: a["axis"] + 1),
    "softmax is 0.1 % off": off_by(1.001),
    "concat reverses its inputs": lambda sound, net, i, a: sound(net, dict(reversed(i.items())), a),
    "scale drops bias_after_scale": told(bias_after_scale=True),
    "scale drops bias": told(bias=0.0),
    "dropout never scales": told(dropout_implementation="upscale_in_train"),
    "dropout keeps p": told(dropout_prob=lambda a: 1 - a["dropout_prob"]),
    "batch_norm drops epsilon": told(epsilon=1e-5),
    "batch_norm drops data_layout": told(data_layout="NCHW"),
    "batch_norm takes variance for deviation": given(variance=lambda i: np.square(i["variance"])),
    "elementwise swaps operands": given(x=lambda i: i["y"], y=lambda i: i["x"]),
    "elementwise drops axis": told(axis=-1),
    "fc drops the activation": told(activation_type=""),
    "fc drops the bias": given(bias=lambda i: i["bias"] * 0),
    "mul drops x_num_col_dims": told(x_num_col_dims=1),
    "activation has the wrong leaky default": wrong_default("alpha", 0.02, 0.01),
    "activation has the wrong slope default": wrong_default("slope", 0.2, 1 / 6),
    "activation drops the threshold": told(threshold=20.0),
    "activation takes relu6 for relu": wrong_default("kind", "relu6", "relu"),
    "reshape takes 0 for 1": told(shape=lambda a: [each or 1 for each in a["shape"]]),
}


def twins(name):
    """The op, its converter with the named fault, and the same converter without it."""
    op, fault = name.split()[0], FAULTS[name]

    def sound(network, inputs, attrs):
        return NATIVE[op](network, inputs, attrs)

    def faulty(network, inputs, attrs):
        return fault(sound, network, inputs, attrs)

    return op, faulty, sound


def with_both(first, second):
    """The op of two faults, and a converter that has both."""
    op, inner, _ = twins(second)

    def both(network, inputs, attrs):
        return FAULTS[first](inner, network, inputs, attrs)

    return op, both
