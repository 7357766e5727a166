"""ConvTranspose: mismatch in 1 case.

Observed: 256 of 256 values are wrong; at [0, 2, 6, 0] expected -0.0521529, got
1.49031 (8.52e+04 times the tolerance)

Seen with TensorRT-RTX 1.7.1.116 at depth build, no GPU; trtlab 0.1.0, onnx 1.24.0,
numpy 2.4.6, onnxruntime 1.32.0, python 3.11.7.

These tests assert the right behaviour, so they pass once TensorRT or the converter
gives it.
"""

import pytest

# isort: split
import trtlab

COMMON = {
    "output_shape": [8, 8],
    "strides": [2, 2],
    "input_shape": [1, 4, 4, 4],
    "out_channels": 4,
    "bias": False,
    "precision": "fp32",
    "converter": "onnx",
    "opset": 22,
    "arch": None,
    "data_seed": 0,
    "depth": "build",
    "edition": "rtx",
}
CASES = [pytest.param({}, id="case")]


@pytest.mark.parametrize("config", CASES)
def test_onnx_convtranspose_mismatch(config):
    try:
        result = trtlab.check("ConvTranspose", **COMMON, **config)
    except trtlab.UnavailableError as reason:
        pytest.skip(str(reason))
    # "disputed" means that TensorRT agrees with ONNX itself against ONNX Runtime.
    assert result.status in ("passed", "disputed"), f"{result.status}: {result.message}"
