"""good: passed in 1 case.

Seen with TensorRT-RTX 1.7.1.116 at depth build, no GPU; trtlab 0.2.0, onnx 1.24.0,
numpy 2.4.6, onnxruntime 1.32.0, python 3.11.7.
"""

import sys
from pathlib import Path

import pytest

# isort: split
import trtlab

COMMON = {
    "precision": "fp32",
    "converter": "onnx",
    "arch": None,
    "data_seed": 0,
    "dims": {"n": 2},
    "depth": "build",
    "edition": "rtx",
}
CASES = [
    pytest.param(Path(__file__).with_name("test_good_passed.0.onnx"), {}, id="good"),
]


@pytest.mark.parametrize(("model", "config"), CASES)
def test_good_passed(model, config):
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
