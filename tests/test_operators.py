"""ONNX operators through NVIDIA's parser. The faults asserted here are those of the pinned TensorRT-RTX."""

import csv
from pathlib import Path

import pytest
from rewrite_proofs import own_bugs

import trtlab
from trtlab.frontends.onnx.operators import DECLARED
from trtlab.frontends.registry import op_names

MODELS = Path(__file__).parent / "data/onnx"


@pytest.mark.parametrize(
    "row", list(csv.DictReader((MODELS / "expected.csv").read_text().splitlines())), ids=lambda row: row["file"]
)
def test_known_models_get_their_status(row):
    result = trtlab.check(MODELS / row["file"], depth="build")
    assert result.status == row["status"], result.message
    assert not any(noise in result.message for noise in ("cudaError", "Error Code", ".cpp", "\n"))


@pytest.mark.parametrize(
    ("op", "status"),
    [
        ("MaxPool", "wrong_shape"),
        ("ConvTranspose", "mismatch"),
        ("Trilu", "mismatch"),
        ("GlobalLpPool", "mismatch"),
        *((f"Reduce{kind}", "mismatch") for kind in ("L1", "L2", "SumSquare", "LogSum")),
    ],
)
def test_default_grids_find_the_real_faults(op, status):
    assert status in set(trtlab.scan(op, sample=200, depth="convert").frame.status)


@pytest.mark.exhaustive
def test_every_default_grid_scans():
    run = trtlab.atlas(sample=8, precision="fp32", depth="convert")
    frame = run.frame
    assert len(DECLARED) >= 120
    assert set(frame[frame.status != "invalid"].op) >= set(DECLARED)
    assert not {"crashed", "timeout"} & set(frame.status)
    assert own_bugs(run) == []
    assert frame[frame.status == "passed"].op.nunique() >= 120


def test_any_operator_can_be_checked_by_name():
    results = [trtlab.check(name, depth="convert") for name in op_names() if name not in DECLARED and name[0].isupper()]
    assert len(results) > 40
    assert "no importer or plugin for Det" in trtlab.check("Det", input_shape=[3, 3]).message
    assert [result for result in results if result.status in ("crashed", "timeout") or result.traceback] == []
    assert sum(result.status == "passed" for result in results) >= 1


def test_a_name_that_trtlab_uses_gets_an_underscore():
    assert trtlab.check("OneHot", depth_=6, depth="convert").outputs[0].shape == (5, 6)


def test_an_input_becomes_an_attribute_in_an_old_opset():
    shapes = {trtlab.check("ReduceSum", axes=[1], opset=each, depth="convert").outputs[0].shape for each in (11, 22)}
    assert shapes == {(2, 1, 4)}


@pytest.mark.exhaustive
def test_conformance_cases_match_or_are_classed():
    frame = trtlab.conformance(depth="convert").frame
    findings = (Path(__file__).parents[1] / "docs/findings.md").read_text()
    assert (frame.status == "passed").sum() >= 1249
    assert not {"crashed", "timeout", "invalid"} & set(frame.status)
    wrong = frame[frame.status.isin(["mismatch", "wrong_shape"])]
    assert {"test_triu", "test_selu_default", "test_maxpool_2d_ceil_output_size_reduce_by_one"} <= set(wrong.node)
    assert [op for op in set(wrong.op) if op not in findings] == []


def test_a_wrong_shape_shows_in_a_dynamic_network_whose_values_are_undefined():
    profile = {"x": ((1, 2, 4, 4), (1, 2, 5, 5), (2, 2, 9, 9))}
    result = trtlab.check("MaxPool", dynamic=profile, ceil_mode=1, strides=[2, 2], pads=[1, 1, 1, 1], depth="convert")
    assert result.status == "wrong_shape"


@pytest.mark.parametrize(
    ("op", "config"),
    [
        ("Expand", {"shape": [3, 4], "input_shape": [2, 1, 4]}),
        ("Expand", {"tensors": {"shape": [3, 4]}, "shape": [3, 4], "input_shape": [2, 1, 4]}),
        ("Tile", {"repeats": [2, 1], "input_shape": [2, 3]}),
        ("Reshape", {"shape": [-1, 3], "input_shape": [2, 6]}),
    ],
)
def test_an_input_that_holds_a_parameter_does_not_grow_with_the_batch(op, config):
    result = trtlab.check(op, other_inputs="runtime", dynamic=True, depth="convert", **config)
    assert (result.status, result.notes) == ("passed", [])


def test_indices_and_equations_shape_the_program():
    assert trtlab.check("Gather", indices=[1, 0, 1, 1], depth="convert").outputs[0].shape == (4, 3, 4)
    assert trtlab.check("Einsum", equation="ij->ji", depth="convert").status == "passed"


@pytest.mark.parametrize(
    "op", ["GRU", "Gemm", "Einsum", "Attention", "LayerNormalization", "DequantizeLinear", "TensorScatter", "ScatterND"]
)
def test_a_profile_that_trtlab_chooses_fits_the_other_inputs(op):
    frame = trtlab.scan(op, sample=12, dynamic="all", depth="convert", progress=False).frame
    assert len(frame) and "invalid" not in set(frame.status)


@pytest.mark.parametrize(
    ("op", "config"),
    [
        ("RotaryEmbedding", {"input_shape": [2, 3, 16], "num_heads": 2}),
        ("Attention", {"input_shape": [2, 4, 32], "q_num_heads": 4, "kv_num_heads": 2}),
        ("DequantizeLinear", {"input_shape": [4, 8], "per_channel": True, "block_size": 2}),
    ],
)
def test_heads_side_by_side_and_scales_in_blocks_shape_the_other_inputs(op, config):
    assert trtlab.check(op, depth="convert", **config).status == "passed"


def test_recurrent_weights_of_another_size_are_invalid():
    result = trtlab.check("LSTM", other_shapes={"W": [1, 16, 7]}, depth="convert")
    assert (result.status, "W must have the shape [1, 16, 5]" in result.message) == ("invalid", True)
