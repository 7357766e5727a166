"""A large model's weights stay in their files."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from test_audit import audit

import trtlab
from trtlab.core.errors import FileTaken, UsageError
from trtlab.execution.models.request import audit_request
from trtlab.frontends.onnx.models import files

WIDTH, LAYERS = 1024, 17  # just past what a run keeps


def stack(last="Relu"):
    rng = np.random.default_rng(0)
    weights = [(rng.standard_normal((WIDTH, WIDTH), np.float32) / 32) for _ in range(LAYERS)]
    nodes = [helper.make_node("MatMul", [f"t{n}", f"w{n}"], [f"t{n + 1}"], f"product{n}") for n in range(LAYERS)]
    nodes.append(helper.make_node(last, [f"t{LAYERS}"], ["y"], "last"))
    t0, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2, WIDTH]) for name in ("t0", "y"))
    initializers = [numpy_helper.from_array(array, f"w{n}") for n, array in enumerate(weights)]
    graph = helper.make_graph(nodes, "stack", [t0], [y], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def save(path="big.onnx", **keywords):
    onnx.save(stack(**keywords), path, save_as_external_data=True, location="big.data")


def run(path):
    x = np.random.default_rng(1).standard_normal((2, WIDTH), np.float32)
    return onnxruntime.InferenceSession(path).run(None, {"t0": x})[0]


def test_weights_are_mapped_from_either_kind_of_file(here):
    save()
    onnx.save(stack(), "whole.onnx")
    subjects = [audit_request(name, {}, None).case.subject for name in ("big.onnx", "whole.onnx")]
    assert all(len(subject.model) < 10_000 and subject.size > 2**26 for subject in subjects)
    mapped, in_memory = audit(here / "whole.onnx", depth="convert"), audit(stack(), depth="convert")
    assert mapped.status == "passed" and 0 < mapped.errors["y"] == in_memory.errors["y"]
    os.remove("whole.onnx")
    assert mapped.result("product0").again().status == "passed"  # the run holds that node's own weights


def test_a_large_copy_gets_external_data(here, monkeypatch):
    save()
    monkeypatch.setattr(files, "MAX_PROTO_BYTES", 2**27)
    (here / "half.onnx.data").write_text("mine")
    with pytest.raises(FileTaken):
        trtlab.fix("big.onnx", "half.onnx", precision="fp16", progress=False)
    fixed = trtlab.fix("big.onnx", "half.onnx", precision="fp16", overwrite=True, progress=False)
    assert fixed.status == "passed" and os.path.getsize("half.onnx") < 10_000
    assert os.path.getsize("half.onnx.data") == os.path.getsize("big.data") // 2
    assert 1e-5 < np.linalg.norm(run("half.onnx") - run("big.onnx")) / np.linalg.norm(run("big.onnx")) < 1e-2
    assert np.array_equal(run(fixed.model.SerializeToString()), run("half.onnx"))
    assert trtlab.fix("big.onnx", "half.onnx", depth="convert", progress=False).status == "passed"


def test_a_changed_file_is_not_read_as_the_old_one(here):
    save()
    result = trtlab.check("big.onnx", depth="convert")
    with open("big.data", "r+b") as file:
        file.write(b"new weights")
    with pytest.raises(UsageError, match="data has changed"):
        result.again()


def test_the_links_of_a_hubs_cache_are_followed_and_no_others(here):
    for folder in ("blobs", "snapshot", "elsewhere"):
        os.mkdir(folder)
    save("blobs/big.onnx")
    for name in ("big.onnx", "big.data"):
        os.symlink(f"../blobs/{name}", f"snapshot/{name}")
    assert audit_request("snapshot/big.onnx", {}, None).case.subject.mapped_bytes
    os.rename("blobs/big.data", "elsewhere/big.data")
    os.symlink("../elsewhere/big.data", "blobs/big.data")
    with pytest.raises(UsageError, match="outside the model's folder"):
        audit(here / "snapshot/big.onnx")


def test_weights_that_are_cut_short_or_too_large_are_refused(here):
    save()
    os.truncate("big.data", 2**25)
    with pytest.raises(UsageError, match="cut short"):
        audit(here / "big.onnx")
    huge = onnx.load("big.onnx", load_external_data=False)
    huge.graph.initializer[0].dims[:] = [2**20, 2**20]
    onnx.save(huge, "big.onnx")
    with pytest.raises(UsageError, match="the limit is"):
        audit(here / "big.onnx")
