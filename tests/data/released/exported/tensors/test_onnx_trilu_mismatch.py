"""Trilu: mismatch in 1 case.

Observed: 35 of 40 values are wrong; at [4, 3] expected 0, got 35 (3.5e+06 times the
tolerance)

Seen with TensorRT-RTX 1.7.1.116 at depth convert, no GPU; trtlab 0.1.0, onnx
1.24.0, numpy 2.4.6, onnxruntime 1.32.0, python 3.11.7.

These tests assert the right behaviour, so they pass once TensorRT or the converter
gives it.
"""

from pathlib import Path

import numpy as np
import pytest

# isort: split
import trtlab

COMMON = {
    "input_shape": [5, 8],
    "precision": "fp32",
    "converter": "onnx",
    "opset": 22,
    "arch": None,
    "data_seed": 0,
    "depth": "convert",
    "edition": "rtx",
    "tensors": {
        "input": np.load(Path(__file__).with_name("test_onnx_trilu_mismatch.0.npy")),
    },
}
CASES = [pytest.param({}, id="case")]


@pytest.mark.parametrize("config", CASES)
def test_onnx_trilu_mismatch(config):
    try:
        result = trtlab.check("Trilu", **COMMON, **config)
    except trtlab.UnavailableError as reason:
        pytest.skip(str(reason))
    # "disputed" means that TensorRT agrees with ONNX itself against ONNX Runtime.
    assert result.status in ("passed", "disputed"), f"{result.status}: {result.message}"
