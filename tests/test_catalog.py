import json
from pathlib import Path

import numpy as np
import pytest

import trtlab
from trtlab.frontends.paddle.front_end import CATALOG

PADDLE = [json.loads(line) for line in (Path(__file__).parent / "data/paddle.jsonl").read_text().splitlines()]
CONVERTERS = ["onnx", "native"]


def array(entry):
    return np.array(entry["data"], np.float32).reshape(entry["shape"])


@pytest.mark.parametrize("converter", CONVERTERS)
@pytest.mark.parametrize("line", PADDLE, ids=lambda line: line["op"])
def test_matches_paddle(line, converter):
    tensors = {name: array(each) for name, each in line["tensors"].items()}
    result = trtlab.check(line["op"], tensors=tensors, converter=converter, depth="build", **line["attrs"])
    assert result.status == "passed", result.message
    np.testing.assert_allclose(result.outputs[0], array(line["expected"]), rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("op", CATALOG)
@pytest.mark.sweep(every=3)
def test_default_grid_raises_no_false_alarm(op):
    settings = {
        "precision": ["fp32", "tf32", "fp16", "bf16", "int8"],
        "converter": CONVERTERS,
        "dynamic": [False, True],
    }
    frame = trtlab.scan(op, trtlab.default_grid(op) | settings, sample=150, depth="convert").frame
    others = frame[frame.status != "passed"]
    # NVIDIA's parser really refuses a softmax of rank 1.
    assert all(op == "softmax" and (row.converter, len(row.input_shape)) == ("onnx", 1) for row in others.itertuples())
    assert len(frame) - len(others) > 100


@pytest.mark.parametrize("op", CATALOG)
def test_both_converters_give_the_same_values(op):
    run = trtlab.scan(op, sample=6, sample_seed=7, precision="fp32", converter="native", depth="convert")
    for case in run.frame.index[run.frame.status == "passed"]:
        config = run.result(case).config
        native, parsed = (
            trtlab.check(op, **config | {"converter": each}, depth="convert") for each in CONVERTERS[::-1]
        )
        if parsed.status != "rejected":
            np.testing.assert_allclose(native.outputs[0], parsed.outputs[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("converter", CONVERTERS)
@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("conv2d", {"padding_algorithm": "SAME", "strides": [2, 3]}),
        ("pool2d", {"pooling_type": "avg", "adaptive": True, "ksize": [2, 3]}),
        ("pool2d", {"ceil_mode": True, "ksize": [3, 3], "strides": [2, 2]}),
        ("pad", {"pad_value": 1.5}),
        ("elementwise", {"kind": "div"}),
        ("reshape", {"shape": [0, -1]}),
    ],
)
def test_dynamic_height_and_width(op, attrs, converter):
    profile = {"x": ((1, 4, 5, 5), (2, 4, 7, 8), (3, 4, 12, 9))}
    result = trtlab.check(op, dynamic=profile, converter=converter, depth="build", **attrs)
    assert result.status == "passed", result.message
    assert "float32[-1, 4, -1, -1]" in str(result.layers)


@pytest.mark.parametrize(
    ("op", "attrs", "reason"),
    [
        ("pool2d", {"global_pooling": True, "adaptive": True}, "exclude each other"),
        ("pool2d", {"paddings": [2, 2]}, "wholly in the padding"),
        ("pool2d", {"pooling_type": "avg", "exclusive": False, "paddings": [1, 0, 0, 1]}, "even padding"),
        ("pad", {"paddings": [0, 0, 0, 0, 0, -1, 0, 0]}, "negative"),
        ("reshape", {"shape": [5, -1]}, "don't fit"),
        ("conv2d", {"groups": 3}, "don't divide"),
        ("softmax", {"axis": 3}, "outside rank 3"),
        ("batch_norm", {"input_shape": [5]}, "rank 2 to 4"),
        ("activation", {"kind": "relu", "alpha": 0.1}, "no parameter alpha"),
        ("scale", {"input_shape": [2**20, 2**20]}, "the limit is"),
        ("reshape", {"shape": [4, 6], "dynamic": {"x": ((1, 12), (2, 12), (3, 12))}}, "at the min shape"),
    ],
)
def test_invalid_configs_say_why(op, attrs, reason):
    result = trtlab.check(op, **attrs)
    assert result.status == "invalid"
    assert reason in result.message


@pytest.mark.parametrize(
    ("op", "keywords", "hint"),
    [
        ("conv2", {}, "conv2d"),
        ("conv2d", {"stride": [1, 1]}, "strides"),
        ("conv2d", {"padding_algorithm": "VAILD"}, "VALID"),
        ("MaxPool", {"auto_pad": "SAME_UPER"}, "SAME_UPPER"),
        ("conv2d", {"strides": "two"}, "a list of integers"),
        ("conv2d", {"depth": "biuld"}, "build"),
        ("conv2d", {"tensors": {"wieght": np.ones((4, 4, 3, 3))}}, "weight"),
        ("conv2d", {"builder": {"flags": ["STRICT_NAN"]}}, "STRICT_NANS"),
        ("MaxPool", {"converter": "native"}, "catalog"),
    ],
)
def test_mistakes_name_the_nearest_word(op, keywords, hint):
    with pytest.raises(trtlab.UsageError, match=hint):
        trtlab.check(op, **keywords)


def test_reshape2_reports_xshape_without_an_output():
    result = trtlab.check("reshape2", input_shape=(2, 12), shape=[4, 6])
    assert len(result.outputs) == 1
    assert "[0, 2, 12]" in result.notes[0]
