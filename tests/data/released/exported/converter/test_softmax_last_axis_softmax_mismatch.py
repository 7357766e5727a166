"""softmax: mismatch in 1 case.

Observed: 24 of 24 values are wrong; at [0, 0, 3] expected 0.781869, got 0.0355956
(3.5e+04 times the tolerance)

Seen with TensorRT-RTX 1.7.1.116 at depth convert, no GPU; trtlab 0.1.0, onnx
1.24.0, numpy 2.4.6, onnxruntime 1.32.0, python 3.11.7.

These tests assert the right behaviour, so they pass once TensorRT or the converter
gives it.
"""

import pytest

# isort: split
import trtlab


def last_axis_softmax(network, inputs, attrs):
    layer = network.add_softmax(inputs["x"])
    layer.axes = 1 << (len(inputs["x"].shape) - 1)
    return layer.get_output(0)


COMMON = {
    "axis": 0,
    "input_shape": [2, 3, 4],
    "precision": "fp32",
    "converter": last_axis_softmax,
    "opset": 22,
    "arch": None,
    "data_seed": 0,
    "depth": "convert",
    "edition": "rtx",
}
CASES = [pytest.param({}, id="case")]


@pytest.mark.parametrize("config", CASES)
def test_softmax_last_axis_softmax_mismatch(config):
    try:
        result = trtlab.check("softmax", **COMMON, **config)
    except trtlab.UnavailableError as reason:
        pytest.skip(str(reason))
    # "disputed" means that TensorRT agrees with ONNX itself against ONNX Runtime.
    assert result.status in ("passed", "disputed"), f"{result.status}: {result.message}"
