"""Layers that the ONNX parser never emits, built by hand and held to values worked out in NumPy."""

import numpy as np
import pytest

import trtlab

X = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4) - 5


def padding(network, trt, x):
    return network.add_padding_nd(x, (1, -1), (0, 2))


def scale(network, trt, x):
    weights = [np.array(each, np.float32) for each in ([1, 2], [3, 4], [2, 2])]
    return network.add_scale_nd(x, trt.ScaleMode.CHANNEL, *weights, 1)


def blend(network, trt, x):
    layer = network.add_pooling_nd(x, trt.PoolingType.MAX_AVERAGE_BLEND, (3, 4))
    layer.blend_factor = 0.25
    return layer


def transposes(network, trt, x):
    layer = network.add_shuffle(x)
    layer.first_transpose, layer.reshape_dims, layer.second_transpose = (0, 3, 2, 1), (0, 0, -1), (2, 0, 1)
    return layer


def reflect(network, trt, x):
    layer = network.add_slice(x, (0, 0, 0, -5), (1, 2, 3, 14), (1, 1, 1, 1))
    layer.mode = trt.SampleMode.REFLECT
    return layer


EXPECTED = {
    padding: np.pad(X[..., 1:], [(0, 0), (0, 0), (1, 0), (0, 2)]),
    scale: (X * np.reshape([3, 4], (2, 1, 1)) + np.reshape([1, 2], (2, 1, 1))) ** 2,
    blend: 0.75 * X.max((2, 3), keepdims=True) + 0.25 * X.mean((2, 3), keepdims=True),
    transposes: X.transpose(0, 3, 2, 1).reshape(1, 4, 6).transpose(2, 0, 1),
    reflect: np.pad(X, [(0, 0)] * 3 + [(5, 5)], "reflect"),
}


@pytest.mark.parametrize("add", EXPECTED, ids=lambda add: add.__name__)
def test_layer(add):
    def converter(network, inputs, attrs):
        from trtlab.trt.edition import module_of

        return add(network, module_of(network), inputs["x"]).get_output(0)

    result = trtlab.check("scale", tensors={"x": X}, expected=[EXPECTED[add]], converter=converter, depth="convert")
    assert result.status == "passed", result.message


def test_bf16_weights_are_read_back():
    result = trtlab.check("scale", scale=1.5, precision="bf16", converter="native", depth="convert")
    assert [1.5] in [layer["params"].get("weights") for layer in result.layers]
