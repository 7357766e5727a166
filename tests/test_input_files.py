"""Inputs and profiles in the forms that other tools write them."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from polygraphy.json import save_json

import trtlab
from trtlab.cli import main

MODEL = """<ir_version: 10, opset_import: ["": 22]>
    net (float[batch, seq, 4] x, float[batch, seq, 4] gate) => (float[batch, seq, 4] y) { y = Div(x, gate) }"""
FEED = {
    name: np.random.default_rng(seed).uniform(1, 2, (2, 3, 4)).astype(np.float32)
    for seed, name in enumerate(["x", "gate"])
}


@pytest.fixture(autouse=True)
def model(here):
    onnx.save(onnx.parser.parse_model(MODEL), "net.onnx")


def audited(*flags):
    assert main(["audit", "net.onnx", "--depth", "convert", "-o", "net.trtlab", *flags]) == 0
    return trtlab.load("net.trtlab").audit.arguments


def as_npy(folder):
    for name, array in FEED.items():
        np.save(name, array)
    return ["gate.npy", "x.npy"]


def as_safetensors(folder):
    safetensors.numpy.save_file(FEED, "in.safetensors")
    return ["in.safetensors"]


def as_polygraphy(folder):
    save_json([FEED], "in.json")
    return ["in.json"]


def as_onnx_test_data(folder):
    (data := folder / "net" / "test_data_set_0").mkdir(parents=True)
    for place, array in enumerate(FEED.values()):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"input_{place}.pb")
    return ["net"]


@pytest.mark.parametrize("write", [as_npy, as_safetensors, as_polygraphy, as_onnx_test_data])
def test_each_format_gives_the_same_inputs(here, write):
    (tensors,) = audited(*(word for file in write(here) for word in ("--inputs", file)))["tensors"]
    np.testing.assert_equal(tensors, FEED)


def test_safetensors_in_bfloat16():
    safetensors.numpy.save_file(
        {name: array.astype(ml_dtypes.bfloat16) for name, array in FEED.items()}, "in.safetensors"
    )
    (tensors,) = audited("--inputs", "in.safetensors")["tensors"]
    np.testing.assert_allclose(tensors["x"].astype(np.float32), FEED["x"], rtol=2**-8)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("missing.npz", "there is no file missing.npz"),
        ("which.npy", "name its file after one of x, gate"),
        ("objects.npy", "must hold an array of numbers"),
        ("cut.safetensors", "must hold named tensors"),
        ("cut.json", "--save-inputs"),
        ("list.json", "--save-inputs"),
        ("net.onnx", "inputs may be in .npz"),
        (".", "ONNX's test data"),
    ],
)
def test_a_bad_file_gets_a_plain_message(here, capsys, file, words):
    np.save("which.npy", FEED["x"])
    np.save("objects.npy", np.array([{}]))
    (here / "cut.safetensors").write_bytes(safetensors.numpy.save(FEED)[:40])
    (here / "cut.json").write_text("[{")
    (here / "list.json").write_text(json.dumps([1, 2]))
    assert main(["audit", "net.onnx", "--inputs", file]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags",
    [
        "--minShapes=x:1x2x4,gate:1x2x4 --optShapes=x:2x3x4,'gate':2x3x4 --maxShapes x:4x3x4,gate:4x3x4",
        "--trt-min-shapes x:[1,2,4] gate:[1,2,4] --trt-opt-shapes x:[2,3,4] gate:[2,3,4] "
        "--trt-max-shapes x:[4,3,4] gate:[4,3,4]",
    ],
    ids=["trtexec", "polygraphy"],
)
def test_a_profile_as_other_tools_take_it(flags):
    assert audited(*flags.split())["dims"] == {"batch": [1, 2, 4], "seq": [2, 3, 3]}


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ("x:1x2x5", "fixed size 4"),
        ("x:1x2", "rank 3"),
        ("x:1x2x4,gate:3x2x4", "elsewhere"),
        ("y:1", "unknown model input"),
        ("x=1", "can't read"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(capsys, shapes, words):
    assert main(["audit", "net.onnx", "--shapes", shapes]) == 2
    assert words in capsys.readouterr().err
