import numpy as np
import pytest
from planted import twins

import trtlab
from trtlab.core.dtypes import TENSORRT_DTYPES, from_bytes, to_bytes
from trtlab.judge.compare import compare
from trtlab.judge.tolerance import Tolerance


def ratio(expected, actual, dtype=np.float32):
    return compare(np.array(expected), np.array(actual, dtype), Tolerance(1e-3, 0.0)).ratio


def test_nan_and_infinity_must_be_in_the_same_places():
    assert ratio([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0]) == 0
    assert ratio([1.0], [np.nan]) == ratio([np.nan], [1.0]) == ratio([np.inf], [-np.inf]) == np.inf


def test_only_a_value_beyond_the_types_range_may_overflow():
    assert ratio([70000.0], [np.inf], np.float16) == 0
    assert ratio([60000.0], [np.inf], np.float16) == np.inf
    # Within the tolerance lie 65,505 and 65,525. Only the second rounds to infinity.
    assert ratio([65440.0], [np.inf], np.float16) == np.inf
    assert ratio([65460.0], [np.inf], np.float16) == 0


def test_integers_are_exact_beyond_float64():
    assert ratio([2**60], [2**60 + 1], np.int64) == np.inf


def test_a_tenth_of_a_percent_shows_in_a_long_sum():
    _, faulty, _ = twins("conv2d is 0.1 % off")
    assert trtlab.check("conv2d", input_shape=(1, 512, 5, 5), converter=faulty, depth="convert").status == "mismatch"


def test_a_sum_that_cancels_is_no_false_alarm():
    x = np.random.default_rng(0).normal(size=4096).astype(np.float32) * 100
    assert trtlab.check("ReduceSum", tensors={"x": x - x.mean()}, depth="convert").status == "passed"


def test_the_onnx_evaluator_can_dispute_onnx_runtime():
    result = trtlab.check("Slice", starts=[0], ends=[2**63 - 1], axes=[-1], steps=[-1], depth="convert")
    assert result.status == "disputed"
    assert not result.failed


@pytest.mark.parametrize(
    ("op", "keywords", "reason"),
    [
        (
            "Resize",
            {"scales": [1, 1, 1.5, 0.7], "coordinate_transformation_mode": "asymmetric", "mode": "linear"},
            "fractional size",
        ),
        ("Mul", {"input_dtype": "int32", "distribution": "large"}, "overflows"),
        ("Cast", {"to": "int32", "distribution": "nonfinite"}, "NaN"),
        ("RandomNormalLike", {}, "random"),
    ],
)
def test_what_tensorrt_leaves_open_is_unchecked(op, keywords, reason):
    result = trtlab.check(op, depth="convert", **keywords)
    assert result.status == "unchecked"
    assert reason in result.message


def test_float64_is_narrowed_with_a_note():
    result = trtlab.check("Identity", input_dtype="float64", depth="convert")
    assert result.status == "passed"
    assert "float64" in result.notes[0]


def test_rejudging_agrees_with_judging_anew():
    grid = {"data_seed": range(8)}
    run = trtlab.scan("conv2d", grid, precision="fp16", depth="convert")
    factor = float(run.frame.error.median())
    anew = trtlab.scan("conv2d", grid, precision="fp16", depth="convert", tolerance=factor).frame
    again = run.rejudge(factor).frame
    assert list(again.sort_values("data_seed").status) == list(anew.sort_values("data_seed").status)
    assert set(again.status) == {"passed", "mismatch"}


@pytest.mark.parametrize("name", TENSORRT_DTYPES)
def test_every_type_survives_tensorrts_memory_layout(name):
    array = np.array([[1, 2, 4]]).astype(TENSORRT_DTYPES[name])
    assert from_bytes(to_bytes(array), array.dtype, (1, 3)).tobytes() == array.tobytes()


def test_four_bit_values_share_bytes_low_half_first():
    assert to_bytes(np.array([1, -2, 3]).astype(TENSORRT_DTYPES["INT4"])).tolist() == [0xE1, 0x03]
