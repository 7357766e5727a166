"""Reshape: passed in 1 case.

Seen with TensorRT-RTX 1.7.1.116 at depth build, no GPU; trtlab 0.2.0, onnx 1.24.0,
numpy 2.4.6, onnxruntime 1.32.0, python 3.11.7.
"""

import sys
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
    "timeout": 600.0,
    "tensors": {
        "b": np.array(
            [
                [
                    [
                        0.4223451316356659,
                        0.5813443064689636,
                        1.6826510429382324,
                        1.3153667449951172,
                    ],
                    [0.0, 0.0, 0.0, 0.0],
                    [0.0, 0.0, 0.09887441992759705, 0.9235180616378784],
                    [0.0, 0.0, 0.0, 0.0],
                ],
            ],
            "float32",
        ),
    },
}
CASES = [
    pytest.param(
        Path(__file__).with_name("test_onnx_reshape_passed.0.onnx"),
        {},
        id="flat",
    ),
]


@pytest.mark.parametrize(("model", "config"), CASES)
def test_onnx_reshape_passed(model, config):
    try:
        result = trtlab.check(model, **COMMON, **config)
    except trtlab.UnavailableError as reason:
        pytest.skip(str(reason))
    # "disputed" means that TensorRT agrees with ONNX itself against ONNX Runtime.
    assert result.status in ("passed", "disputed"), f"{result.status}: {result.message}"


# Lets one pytest run also take a file of this name from another folder.
pytest_plugins = [__name__]


def pytest_collectstart():
    sys.modules.pop(__name__, None)
