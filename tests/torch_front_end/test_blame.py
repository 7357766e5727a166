"""A finding names the op at which a fault starts, and `fix` keeps no other out."""

import pytest
import torch
import torch.nn.functional as F
from test_module_idioms import Between
from torch import nn

import trtlab

X = torch.randn(2, 7, 8, generator=torch.Generator().manual_seed(1))
ALL_OF_IT = {"compile_options": {"min_block_size": 1}, "progress": False}


class Masked(nn.Module):
    def __init__(self, then):
        super().__init__()
        self.then = then
        self.register_buffer("hidden", torch.ones(7, 8, dtype=torch.bool).triu(1))

    def forward(self, x):
        return self.then(x.tanh().masked_fill(self.hidden, float("-inf")).softmax(-1))


def faults(audit):
    return [(finding.kind, finding.op) for finding in audit.findings if finding.fails]


def kept_out(fixed):
    assert fixed.status == "passed"
    return [op.split(".")[3] for op in fixed.compile_options["torch_executed_ops"]]


def test_a_wrong_shape_is_blamed_for_the_refusal_of_its_reader():
    module = Between(lambda x: x + x.flatten().argmax(-1))
    assert faults(trtlab.audit(module, tensors={"x": X}, **ALL_OF_IT)) == [("rejected", "torch.argmax")]
    assert kept_out(trtlab.fix(module, tensors={"x": X}, **ALL_OF_IT)) == ["argmax"]


@pytest.mark.parametrize("then", [lambda x: x, lambda x: x @ x.mT], ids=["last", "read"])
def test_so_is_a_wrong_type(then):
    audit = trtlab.audit(Masked(then), tensors={"x": X}, precision="bf16", **ALL_OF_IT)
    assert faults(audit) == [("rejected", "torch.masked_fill")]
    assert "gives int32 where PyTorch gives bfloat16" in audit.findings[0].message


def test_an_op_whose_validator_raises_is_kept_out(tmp_path):
    module = Between(lambda x: x.sort(-1).values)
    audit = trtlab.audit(module, tensors={"x": X}, **ALL_OF_IT)
    assert faults(audit) == [("rejected", "torch.sort")]
    assert "got no converter" in audit.run.report(tmp_path / "sort.html").read_text()
    assert kept_out(trtlab.fix(module, tensors={"x": X}, **ALL_OF_IT)) == ["sort"]


@pytest.mark.exhaustive
def test_an_op_that_is_refused_once_it_is_alone_in_its_block_is_kept_out_too():
    class Scaled(nn.Module):
        def forward(self, x):
            return (x + (x.tanh() * 10).long() * 0.5).relu()

    any_batch = {"x": ((1, 7, 8), (2, 7, 8), (8, 7, 8))}
    assert kept_out(trtlab.fix(Scaled(), tensors={"x": X}, dynamic=any_batch, **ALL_OF_IT)) == ["_to_copy", "mul"]


def test_indices_that_differ_at_ties_are_no_fault():
    class Best(nn.Module):
        def forward(self, x):
            return x.relu().topk(6)[1]

    audit = trtlab.audit(Best(), tensors={"x": X}, **ALL_OF_IT)
    assert (audit.status, [finding.op for finding in audit.findings]) == ("unchecked", ["torch.topk"])
    assert trtlab.audit(Best(), tensors={"x": X.abs()}, **ALL_OF_IT).status == "passed"


def test_fix_gives_up_a_full_compilation_and_keeps_the_names_of_the_inputs():
    options = {"min_block_size": 1, "require_full_compilation": True}
    fixed = trtlab.fix(Between(lambda x: x.roll(-9, 1)), tensors={"x": X}, compile_options=options, progress=False)
    assert kept_out(fixed) == ["roll"]
    assert "require_full_compilation" not in fixed.compile_options
    assert fixed.model.graph_signature.user_inputs == ("x",)


class Running(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def filled_in(x):
    y = x * 2
    first_rows = y[:, :3]
    y[:, :2] = x[:, :2] * 5
    return {"all": y, "first_rows": first_rows}


def test_a_tensor_that_is_returned_after_a_write_is_judged_with_that():
    audit = trtlab.audit(Running(filled_in), tensors={"x": X}, **ALL_OF_IT)
    assert (audit.status, list(audit.errors)) == ("passed", ["all", "first_rows"])
    cast = trtlab.fix(Running(filled_in), tensors={"x": X}, precision="fp16", **ALL_OF_IT)
    assert cast.status == "passed"
    torch.testing.assert_close(cast.model.module()(X), filled_in(X), atol=0.01, rtol=0.01)


@pytest.mark.exhaustive
def test_so_is_an_input():
    def doubling(x):
        x[:, :2] = x[:, 2:4] * 2
        return x, x.tanh()

    assert trtlab.audit(Running(doubling), tensors={"x": X}, **ALL_OF_IT).status == "passed"


def test_a_sound_write_is_not_blamed_for_its_reader():
    def twice(x):
        y = x * 3
        y[:, :2] = x[:, :2]
        return F.softplus(x.tanh() * 0.1, threshold=1) + F.softplus(y, threshold=1)

    audit = trtlab.audit(Running(twice), tensors={"x": X}, **ALL_OF_IT)
    assert [finding.node for finding in audit.findings if finding.fails] == ["softplus_1"]


@pytest.mark.exhaustive
def test_a_write_to_a_view_that_is_refused_is_not_blamed():
    def writing(x):
        y = x.clone()
        y[:, -9:] = x.roll(-9, 1) * 2
        return y.tanh()

    audit = trtlab.audit(Running(writing), tensors={"x": X}, **ALL_OF_IT)
    assert sorted(faults(audit)) == [("rejected", "torch.slice"), ("wrong", "torch.roll")]


def test_check_blames_no_rounded_constant_in_fp16():
    module = Between(lambda x: (0.1 * x.tanh()).roll(-9, 1))
    assert "starts at torch.roll" in trtlab.check(module, tensors={"x": X}, precision="fp16").message


def test_check_says_when_eager_pytorch_overflows_too():
    def notes(scale):
        module = Between(lambda x: x * torch.rsqrt((x * scale).pow(2).mean(-1, keepdim=True)) * scale)
        return " ".join(trtlab.check(module, tensors={"x": X}, precision="fp16").notes)

    assert "far from its fp32 result" in notes(1000)
    assert "far from its fp32 result" not in notes(1)
