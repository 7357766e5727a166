import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import trtlab
from trtlab.execution.scans.request import make_request
from trtlab.frontends.registry import is_valid, op_names

CASES = list(map(json.loads, (Path(__file__).parents[1] / "data/torch.jsonl").read_text().splitlines()))
X = np.arange(10, dtype=np.float32).reshape(2, 5)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["code"])
@pytest.mark.sweep(every=2)
def test_a_known_case_earns_its_status(case):
    function = eval(f"lambda {', '.join(case['tensors'])}: {case['code']}")
    tensors = {name: np.array(tensor["data"], tensor["dtype"]) for name, tensor in case["tensors"].items()}
    assert trtlab.check(function, tensors=tensors).status in case["status"].split("|")


def test_every_default_grid_has_valid_cases():
    names = [name for name in op_names(with_grid=True) if name.startswith("torch.")]
    assert len(names) >= 80
    assert [name for name in names if not any(map(is_valid, make_request(name, None, {}).cases()))] == []


def test_both_routes_side_by_side(tmp_path):
    def pool(x, size, ceil):
        return F.max_pool2d(x, size, ceil_mode=ceil)

    grid = {"ceil": [False, True], "converter": ["torch_tensorrt", "onnx"]}
    run = trtlab.scan(pool, grid, size=2, input_shape=(1, 2, 5, 5))
    statuses = run.frame.set_index(["converter", "ceil"]).status
    assert list(statuses.index[statuses != "passed"]) == [("torch_tensorrt", True)]
    result = run.result(run.frame.index[run.frame.status == "fallback"][0])
    assert "aten.max_pool2d.default stayed in PyTorch: its validator declined" in result.message
    assert (run.failures, result.failed) == ([], False)
    assert "1 fallback" in run.report(tmp_path / "routes.html").read_text()


def test_a_case_tells_its_ops_converters_and_layers():
    result = trtlab.check(lambda x: x.relu().softmax(1), tensors={"x": X})
    steps = [(step["op"], step["converter"], step["layers"][0]) for step in result.aten_ops]
    assert steps == [
        ("aten.relu.default", "aten_ops_relu", "ACTIVATION"),
        ("aten._softmax.default", "aten_ops_softmax", "SOFTMAX"),
    ]
    file, line = result.aten_ops[0]["place"].split(":")
    assert "aten.relu" in (Path(torch.__file__).parents[1] / file).read_text().splitlines()[int(line) - 1]


@pytest.mark.parametrize(
    ("function", "status", "words"),
    [
        (lambda x: x.relu().cumsum(1).relu(), "fallback", "aten.cumsum.default stayed"),
        (lambda x: x + torch.rand_like(x), "unchecked|fallback", ""),
        (lambda x: x.reshape(3), "invalid", "eager PyTorch raises"),
        (lambda x: "text", "invalid", "must return a tensor"),
        (lambda x: x if x.sum() > 0 else -x, "rejected", "torch.export can't trace it"),
        (lambda x: {"b": x + 1, "a": (x * 2, x + 1, x)}, "passed", ""),
        (lambda x: (y := x.relu(), y), "passed", ""),
        (lambda x: x.add_(1), "passed|fallback", ""),
        (lambda x: (x.add_(1), x * 2)[1], "passed", ""),
        (lambda x: (x * 0).topk(3), "passed|unchecked", ""),
        (lambda unused, x: -x, "passed", ""),
        (lambda *tensors: tensors[0] + 1, "passed", ""),
        (torch.relu, "passed", ""),
    ],
)
def test_functions_of_every_kind(function, status, words):
    result = trtlab.check(function, tensors={"x": X}, depth="convert")
    assert result.status in status.split("|"), result
    assert words in result.message


@pytest.mark.parametrize("converter", ["torch_tensorrt", "onnx"])
def test_a_module_across_precisions_and_dynamic_shapes(converter):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.Dropout(), torch.nn.GELU())
    grid = {"precision": ["fp32", "fp16", "bf16"], "dynamic": [False, True]}
    frame = trtlab.scan(module, grid, tensors={"x": torch.from_numpy(X)}, converter=converter).frame
    assert set(frame.status) == {"passed"}, frame.message
    errors = frame.groupby("precision").max_abs_error.max()
    assert errors["fp32"] < errors["fp16"] < errors["bf16"]
    assert (module.training, module[0].weight.dtype) == (True, torch.float32)


def test_a_dynamic_case_is_one_network_for_all_its_shapes():
    def mean_of(x):
        return x.sum(1) / x.shape[1]

    result = trtlab.check(mean_of, dynamic={"x": ((1, 2), (1, 8), (1, 9))})
    assert result.status == "passed"
    assert "x: float32[1, -1]" in [tensor for layer in result.layers for tensor in layer["inputs"]]


@pytest.mark.parametrize(
    "function", [torch.nan_to_num, lambda x: x.masked_fill(x.isnan() | x.isinf(), torch.finfo(x.dtype).min)]
)
def test_what_depends_on_the_type_is_no_false_alarm(function):
    tensors = {"x": np.array([1, np.inf, -np.inf, np.nan, 2], np.float16)}
    assert trtlab.check(function, tensors=tensors).status == "passed"


def test_a_module_is_judged_from_its_first_state_and_its_write_is_compared():
    class Cache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("last", torch.zeros(3))

        def forward(self, x):
            total = x + self.last
            self.last.copy_(x * 2)
            return total

    result = trtlab.check(Cache(), tensors={"x": np.ones(3)}, depth="convert")
    assert [list(array) for array in result.expected] == [[1, 1, 1], [2, 2, 2]]
    assert (result.status, "never stores" in result.notes[0]) == ("passed", True)


def test_a_refusal_of_the_builder_comes_in_tensorrts_words():
    result = trtlab.check("torch.scatter", index_smaller_by=1, depth="build")
    assert result.status == "build_failed"
    assert result.message.endswith("dimensions not compatible for Scatter elements")


def test_ties_are_no_mismatch():
    result = trtlab.check("torch.topk", k=4, tensors={"x": [[1.0, 1, 1, 0, 2, 2]]})
    assert (result.status, "ties" in result.message) == ("unchecked", True)


def test_given_tensors_keep_their_types_unless_precision_is_set():
    tensors = {"x": torch.ones(3, dtype=torch.bfloat16), "y": np.arange(3)}
    for keywords, dtype in (({}, "bfloat16"), ({"precision": "fp32"}, "float32"), ({"precision": "fp16"}, "float16")):
        outputs = trtlab.check(lambda x, y: (x * 2, y + 1), tensors=tensors, depth="convert", **keywords).outputs
        assert [output.dtype.name for output in outputs] == [dtype, "int64"]


def test_any_function_by_name_with_any_of_its_arguments():
    assert trtlab.check("torch.nn.functional.softplus", beta=3).op == "torch.softplus"
    result = trtlab.check("torch.logit", eps=0.25, tensors={"x": X / 10})
    np.testing.assert_allclose(result.expected[0], torch.logit(torch.from_numpy(X / 10), 0.25), rtol=1e-6)
    assert trtlab.check("torch.sum", dim=(1,), dtype=torch.float16, tensors={"input": X}).outputs[0].dtype == "float16"
    assert trtlab.check("torch.add", tensors={"x": X, "y": X}).expected[0].max() == 18


def test_a_function_with_no_grid_takes_pytorchs_samples():
    frame = trtlab.scan("torch.movedim", depth="convert").frame
    assert set(frame.status) == {"passed"}
    assert all("x:[" in words for words in frame.opinfo)
    assert len(trtlab.scan("torch.frac", input_shape=(4,), depth="convert")) == 1


@pytest.mark.parametrize(
    ("subject", "keywords", "words"),
    [
        ("torch.rol", {}, "Did you mean 'torch.roll'"),
        ("torch.roll", {"shift": 1}, "shift"),
        ("torch.relu", {"precision": "int8"}, "unknown precision"),
        ("torch.relu", {"converter": "native"}, "torch_tensorrt"),
        ("torch.relu", {"compile_options": {"use_fp32_ac": True}}, "use_fp32_acc"),
        (lambda x, size: x, {"sise": 2}, "Did you mean 'size'"),
        (lambda a, b: a, {"tensors": {"c": X}}, "unknown tensor"),
        ("Relu", {"converter": "torch_tensorrt"}, "converter"),
    ],
)
def test_a_slip_is_named(subject, keywords, words):
    with pytest.raises(trtlab.UsageError, match=words):
        trtlab.check(subject, **keywords)


@pytest.mark.exhaustive
def test_this_process_meets_no_stand_in(python):
    script = """import sys, os, torch, trtlab
before = torch.cuda.current_device, os.path.isfile
trtlab.check("torch.relu")
print("torch_tensorrt" in sys.modules, "tensorrt_rtx" in sys.modules)
trtlab.import_torch_tensorrt()
print(before == (torch.cuda.current_device, os.path.isfile), trtlab.check("Relu").status)"""
    done = python("-c", script)
    assert done.stdout.split() == ["False", "False", "True", "passed"], done.stderr
