"""Whole PyTorch models, through the real Torch-TensorRT."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from notebooks_run import NOTEBOOKS, executed_twice
from planted_models import ANY_WIDTH, PLANTED, SHAPE, Around, line_of
from torch import nn

import trtlab
from trtlab.cli import main
from trtlab.frontends.torch.models.record import Record, Step, Value, ref, to_bytes

ALL_OF_IT = {"compile_options": {"min_block_size": 1}, "progress": False}
X = torch.randn(SHAPE, generator=torch.Generator().manual_seed(1))
ALWAYS_TRIED = ("log-softmax-inf", "slice-before")
EACH_PLANTED = [pytest.param(name, marks=() if name in ALWAYS_TRIED else pytest.mark.exhaustive) for name in PLANTED]


def faults(audit):
    return [(finding.op, finding.source) for finding in audit.findings if finding.fails]


class Pool(nn.Module):
    def forward(self, x):
        return F.adaptive_avg_pool2d(x.cumsum(1).relu_() + 1, 3)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.pool, self.head = nn.Conv2d(3, 4, 3), Pool(), nn.Linear(36, 5)

    def forward(self, x, *, scale=1.0):
        logits = self.head(self.pool(self.conv(x)).flatten(1)) * scale
        return {"logits": logits, "best": (logits.topk(2)[0],)}


PICTURE = {"x": torch.randn(2, 3, 9, 10, generator=torch.Generator().manual_seed(0))}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    return trtlab.audit(
        Net(), tensors=PICTURE, scale=2.0, path=tmp_path_factory.mktemp("net") / "net.trtlab", **ALL_OF_IT
    )


def test_a_fault_behind_a_fallback_is_traced_to_its_module_and_line(audited):
    wrong, stayed = audited.findings
    line = f"test_audits.py:{Pool.forward.__code__.co_firstlineno + 1}"
    assert (wrong.kind, wrong.op, wrong.module, wrong.source) == ("wrong", "torch.adaptive_avg_pool2d", "pool", line)
    assert (stayed.kind, stayed.op, stayed.fails, audited.engines) == ("fallback", "torch.cumsum", False, 2)
    assert list(audited.errors) == ["logits", "best[0]"]
    assert "does not divide" in wrong.advice


@pytest.mark.exhaustive
def test_a_saved_audit_reports_exports_and_compares_as_any_other(audited, tmp_path):
    run = trtlab.load(audited.run.path)
    assert faults(run.audit) == faults(audited)
    page = run.report(tmp_path / "net.html").read_text()
    assert audited.findings[0].source in page
    assert __file__ not in page
    (test,) = (path for path in run.export_pytest(tmp_path / "tests") if path.suffix == ".py")
    assert "drawn" in test.read_text()
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", test], capture_output=True, text=True, cwd=tmp_path)
    assert "AssertionError: mismatch" in done.stdout
    assert run.around(run.audit.result(audited.findings[0].node).id)["op"] == "torch.adaptive_avg_pool2d"


def test_fix_gives_options_that_cure_it_and_says_what_they_cost():
    fixed = trtlab.fix(Net(), tensors=PICTURE, **ALL_OF_IT)
    kept_out = ["torch.ops.aten._adaptive_avg_pool2d.default"]
    assert (fixed.status, fixed.compile_options) == ("passed", {"min_block_size": 1, "torch_executed_ops": kept_out})
    assert "3 engines, and without them 2" in str(fixed)
    assert (
        trtlab.audit(Net(), tensors=PICTURE, compile_options=fixed.compile_options, progress=False).status == "passed"
    )


def test_check_names_the_op_and_no_fallback_hides_it():
    result = trtlab.check(Net(), tensors=PICTURE)
    assert result.status == "mismatch"
    assert "starts at torch.adaptive_avg_pool2d, in pool, test_audits.py:" in result.message


@pytest.mark.parametrize("name", EACH_PLANTED)
def test_a_planted_fault_is_traced_to_its_line_and_cured(name):
    op, function = PLANTED[name]
    keywords = {"tensors": {"x": X}, "dynamic": ANY_WIDTH if "dynamic" in name else None, **ALL_OF_IT}
    found = faults(trtlab.audit(Around(function), **keywords))
    assert found[0] == (f"torch.{op}", line_of(function))
    # What follows a scalar or an empty tensor meets the same fault by itself.
    assert len(found) == 1 or name in ("scalar-rank", "argmax-vector", "reshape-zero")
    fixed = trtlab.fix(Around(function), **keywords)
    assert fixed.status == "passed"
    with torch.no_grad():
        torch.testing.assert_close(fixed.model.module()(X), Around(function)(X), atol=1e-4, rtol=1e-4)


def test_a_scalar_that_is_broadcast_fails_nothing():
    assert trtlab.audit(Around(lambda x: x / (x.norm() + 1)), tensors={"x": X}, **ALL_OF_IT).status == "passed"


def test_a_model_that_stays_in_pytorch_is_no_pass():
    audit = trtlab.audit(nn.Sequential(nn.Linear(6, 6), nn.ReLU()), tensors={"input": X}, progress=False)
    assert (audit.status, audit.engines) == ("unchecked", 0)
    assert "min_block_size" in audit.findings[0].advice


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = nn.Linear(6, 6), nn.Linear(6, 6)

    def forward(self, x):
        hidden = self.first(x) * 400
        squares = hidden.pow(2)
        return self.last(hidden * torch.rsqrt(squares.mean(-1, keepdim=True) + 1e-6))


def test_overflow_is_found_where_it_starts_and_a_cast_avoids_it():
    keywords = {"tensors": {"x": X}, "dynamic": ANY_WIDTH, "precision": "fp16", **ALL_OF_IT}
    first = trtlab.audit(Norm(), **keywords).findings[0]
    assert (first.kind, first.op) == ("overflow", "torch.pow")
    fixed = trtlab.fix(Norm(), **keywords)
    assert fixed.status == "passed"
    assert {weight.dtype for weight in fixed.model.state_dict.values()} == {torch.float16}
    torch.testing.assert_close(fixed.model.module()(X[:, :3]), Norm()(X[:, :3]), atol=0.01, rtol=0.01)


def test_an_overflow_behind_another_is_found_too():
    model = nn.Sequential(Norm(), nn.Dropout(), nn.LayerNorm(6), Norm())
    audit = trtlab.audit(model, tensors={"x": X}, precision="fp16", **ALL_OF_IT)
    failing = [(finding.kind, finding.op, finding.module) for finding in audit.findings if finding.fails]
    assert failing == [("overflow", "torch.pow", "0"), ("overflow", "torch.pow", "3")]


class Clamping(nn.Module):
    def forward(self, x):
        hidden = x * 30000 + x * 30000
        if hidden.dtype == torch.float16:
            hidden = hidden.clamp(-64000, 64000)
        return hidden / 1000


def test_a_clamp_that_only_fp16_takes_hides_no_overflow():
    first = trtlab.audit(Clamping(), tensors={"x": X.clamp(-2, 2)}, precision="fp16", **ALL_OF_IT).findings[0]
    assert (first.kind, first.op) == ("overflow", "torch.add")


def test_nor_does_it_in_a_module_that_is_fp16_already():
    first = trtlab.audit(Clamping(), tensors={"x": X.clamp(-2, 2).half()}, **ALL_OF_IT).findings[0]
    assert (first.kind, first.op) == ("overflow", "torch.add")


class ClampedResiduals(nn.Module):
    """As in T5, the residual stream leaves fp16's range and stays there. Its norm then meets a faulty converter."""

    def forward(self, x):
        hidden = x * 30000
        for _ in range(9):
            hidden = hidden + x * 5000
            if hidden.dtype == torch.float16:
                hidden = hidden.clamp(-64000, 64000)
        return (hidden.float() / 1000).roll(-7, 1)


def test_what_inherits_an_overflow_through_a_clamp_is_not_blamed():
    audit = trtlab.audit(ClampedResiduals(), tensors={"x": X.clamp(-2, 2)}, precision="fp16", **ALL_OF_IT)
    assert sorted((found.kind, found.op) for found in audit.findings if found.fails) == [
        ("overflow", "torch.add"),
        ("wrong", "torch.roll"),
    ]


def test_a_saved_program_is_audited_and_fixed_on_the_command_line(here, capsys):
    batch = {"x": {0: torch.export.Dim("batch", min=1, max=4)}}
    torch.export.save(
        torch.export.export(Around(lambda x: F.softplus(x, threshold=1)), (X,), dynamic_shapes=batch), "net.pt2"
    )
    assert main(["fix", "net.pt2", "-o", "new.pt2", "--json", "--compile-options", '{"min_block_size": 1}']) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["compile_options"]["torch_executed_ops"] == ["torch.ops.aten.softplus.default"]
    assert "max (x[0]=4)" in printed["points"]
    assert torch.export.load("new.pt2").module()(X[:1]).shape == (1, 5, 6)


class Deep(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.middle = middle

    def forward(self, x):
        for depth in range(52):
            x = (self.middle(x) if depth == 20 else x).sin() * 1.01
        return x


@pytest.mark.exhaustive
def test_a_large_model_judges_only_the_nodes_for_which_it_cannot_vouch(tmp_path):
    sound = trtlab.audit(Deep(torch.neg), tensors={"x": X}, progress=False)
    assert (sound.status, len(sound.run)) == ("passed", 1)
    faulty = trtlab.audit(Deep(lambda x: x.roll(-7, 1)), tensors={"x": X}, progress=False)
    assert [op for op, _ in faults(faulty)] == ["torch.roll"]
    assert (len(faulty.run), faulty.result("roll").status) == (2, "mismatch")
    with pytest.raises(trtlab.UsageError, match="not judged sin alone"):
        faulty.result("sin")
    for middle, status in [(lambda x: x.roll(-7, 1), "failed"), (torch.neg, "passed")] * 2:
        again = trtlab.audit(Deep(middle), tensors={"x": X}, path=tmp_path / "deep.trtlab", progress=False)
        assert (again.status, len(again.run)) == (status, 2 if status == "failed" else 1)


def test_a_large_model_that_is_only_checked_has_its_arrays_and_engine(monkeypatch):
    monkeypatch.setattr("trtlab.frontends.torch.models.front_end._MANY_STEPS", 0)
    program = torch.export.export(Around(lambda x: x.roll(-7, 1)), (X,))
    result = trtlab.check(program, compile_options={"min_block_size": 1})
    assert (result.status, result.depth) == ("mismatch", "build")
    assert result.outcome.build.seconds > 0
    with torch.no_grad():
        np.testing.assert_allclose(result.expected[0], program.module()(X), atol=1e-5)
    assert not np.allclose(result.outputs[0], result.expected[0], atol=1e-2)


@pytest.mark.parametrize("fault", EACH_PLANTED)
def test_a_large_model_gets_the_findings_that_judging_all_its_nodes_gives(fault, monkeypatch):
    keywords = {"tensors": {"x": X}, "dynamic": ANY_WIDTH if "dynamic" in fault else None, **ALL_OF_IT}
    nodes_first = trtlab.audit(Around(PLANTED[fault][1]), **keywords)
    monkeypatch.setattr("trtlab.frontends.torch.models.front_end._MANY_STEPS", 0)
    whole_first = trtlab.audit(Around(PLANTED[fault][1]), **keywords)
    assert [(found.title, found.advice) for found in whole_first.findings] == [
        (found.title, found.advice) for found in nodes_first.findings
    ]


class Cache(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change
        self.register_buffer("cache", torch.ones(2, 8, 6))

    def forward(self, x):
        self.cache.index_copy_(1, torch.arange(5), self.change(x))
        return x * 2


def test_buffers_are_compared():
    right = trtlab.check(Cache(torch.sin), tensors={"x": X}, precision="fp16")
    assert right.status == "passed"
    assert "never stores" in right.notes[0]
    assert trtlab.check(Cache(lambda x: x.roll(-7, 1)), tensors={"x": X}).status == "mismatch"
    audit = trtlab.audit(Cache(lambda x: x.roll(-7, 1)), tensors={"x": X}, **ALL_OF_IT)
    assert [finding.kind for finding in audit.findings] == ["wrong", "lost_write"]


def test_a_refused_node_is_named_and_the_rest_is_judged():
    model = Around(lambda x: x.roll(-7, 1)[None, None].repeat(2, 2, 2, 2, 2).sum((0, 1)))
    found = trtlab.audit(model, tensors={"x": X}, **ALL_OF_IT).findings
    assert [(finding.kind, finding.op) for finding in found if finding.fails] == [
        ("wrong", "torch.roll"),
        ("rejected", "torch.repeat"),
    ]
    assert "rank 10" in found[1].message


def test_nested_inputs_and_branches():
    class Branching(nn.Module):
        def forward(self, pair, flags):
            return torch.cond(flags["on"].sum() > 0, lambda a: a.sin(), lambda a: a.cos(), (pair[0] + pair[1],)) * 2

    audit = trtlab.audit(Branching(), tensors={"pair": (X, X * 2), "flags": {"on": np.ones(2)}}, **ALL_OF_IT)
    assert audit.status == "passed"


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, "needs its inputs"),
        ({"tensors": {"y": X}}, "input"),
        ({"tensors": {"x": X}, "dynamic": True}, "min_shape"),
        ({"tensors": {"x": X}, "dynamic": {"x": ((3, 5, 6), (4, 5, 6), (5, 5, 6))}}, "outside its profile"),
        ({"tensors": {"x": X[..., :4]}}, "can't trace"),
        ({"tensors": {"x": X}, "compile_option": {}}, "compile_options"),
        ({"tensors": {"x": X}, "compile_options": {"min_blocksize": 1}}, "min_block_size"),
    ],
)
def test_bad_arguments_are_explained(keywords, words):
    with pytest.raises(trtlab.UsageError, match=words):
        trtlab.audit(Around(torch.neg), progress=False, **keywords)


def test_a_stored_graph_can_name_only_ops(here):
    value = Value("x", "float32", [2])
    step = Step("call", "python.open", [str(here / "made"), "w"], {}, [Value("y", "float32", [2])])
    keeps = Step("neg", "aten.neg.default", [ref("x")], {}, [Value("z", "float32", [2])])
    result = trtlab.check(to_bytes(Record([value], [step, keeps], ["z"], is_node=True)), tensors={"x": np.ones(2)})
    assert (result.status, (here / "made").exists()) == ("invalid", False)


@pytest.mark.exhaustive
def test_the_notebook_ends_with_options_that_cure_its_module(tmp_path):
    (path,) = (path for path in NOTEBOOKS if "torch-module" in path.name)
    for cells in executed_twice(path, tmp_path):
        assert "_adaptive_avg_pool2d" in cells[-1].outputs[-1].data["text/plain"]
