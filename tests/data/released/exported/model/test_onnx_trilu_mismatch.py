"""Trilu: mismatch in 1 case.

Observed: 15 of 32 values are wrong; at [1, 3, 0] expected 0, got 2.91296 (2.91e+05
times the tolerance)

Seen with TensorRT-RTX 1.7.1.116 at depth build, no GPU; trtlab 0.1.0, onnx 1.24.0,
numpy 2.4.6, onnxruntime 1.32.0, python 3.11.7.

These tests assert the right behaviour, so they pass once TensorRT or the converter
gives it.
"""

from pathlib import Path

import numpy as np
import pytest

# isort: split
import trtlab

COMMON = {
    "precision": "fp32",
    "converter": "onnx",
    "arch": None,
    "data_seed": 0,
    "depth": "build",
    "edition": "rtx",
    "tensors": {
        "a": np.array(
            [
                [
                    [0.0, 2.729902744293213, 2.4869372844696045, 0.5555090308189392],
                    [0.0, 0.25806912779808044, 1.7685718536376953, 1.6104204654693604],
                    [1.4632318019866943, 0.0, 0.0, 0.9011110067367554],
                    [0.7656996846199036, 1.2243061065673828, 0.0, 2.199737071990967],
                ],
                [
                    [1.3432035446166992, 0.0, 0.0, 1.062118411064148],
                    [0.15730984508991241, 0.0, 2.2983922958374023, 0.0],
                    [0.0, 0.0, 1.9864158630371094, 0.0],
                    [2.91296124458313, 0.39251160621643066, 2.62385630607605, 0.0],
                ],
            ],
            "float32",
        ),
    },
}
CASES = [
    pytest.param(
        Path(__file__).with_name("test_onnx_trilu_mismatch.0.onnx"),
        {},
        id="mask",
    ),
]


@pytest.mark.parametrize(("model", "config"), CASES)
def test_onnx_trilu_mismatch(model, config):
    try:
        result = trtlab.check(model, **COMMON, **config)
    except trtlab.UnavailableError as reason:
        pytest.skip(str(reason))
    # "disputed" means that TensorRT agrees with ONNX itself against ONNX Runtime.
    assert result.status in ("passed", "disputed"), f"{result.status}: {result.message}"
