"""Modules that draw random numbers."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trtlab

INPUT = {"input_shape": (4, 8), "progress": False}


class Noisy(nn.Module):
    def __init__(self, noise):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = (nn.Sequential(*(nn.Linear(8, 8) for _ in range(5))) for _ in range(2))
        self.noise = noise

    def forward(self, x):
        return self.last(self.noise(self.first(x)))


def faults(audit):
    return [(finding.kind, finding.op) for finding in audit.findings if finding.fails]


@pytest.mark.parametrize(
    "noise",
    [
        lambda x: F.dropout(x, 0.5, training=True),
        pytest.param(lambda x: x + torch.randn_like(x), marks=pytest.mark.exhaustive),
        pytest.param(lambda x: x + torch.empty_like(x).exponential_(), marks=pytest.mark.exhaustive),
        pytest.param(
            lambda x: torch.cond(x.sum() > -99, lambda y: y + torch.rand_like(y), lambda y: y * 2, (x,)),
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_the_layers_get_the_truths_numbers_and_no_error_is_put_down_to_rounding(noise):
    audit = trtlab.audit(Noisy(noise), **INPUT)
    assert audit.status == "passed"
    assert 0 < audit.errors["output"] < 1e-6
    assert any("draws random numbers" in note for note in audit.notes)
    assert not any("rounding" in note for note in audit.notes)
    assert "fallback" in {finding.kind for finding in audit.findings}


def test_dropout_draws_nothing_outside_training():
    audit = trtlab.audit(Noisy(nn.Dropout(0.5)), **INPUT)
    assert (audit.status, audit.engines) == ("passed", 1)
    assert not any("random" in note for note in audit.notes)


def test_a_refusal_is_blamed_on_the_node_that_gave_the_wrong_type_and_not_on_its_readers():
    audit = trtlab.audit(Noisy(lambda x: x + torch.rand(4, 8)), **INPUT)
    assert faults(audit) == [("rejected", "torch.rand")]


@pytest.mark.exhaustive
def test_numbers_that_are_frozen_into_the_engine_are_a_fault_that_fix_cures():
    module, options = Noisy(lambda x: x + torch.randn(4, 8)), {"truncate_double": True}
    audit = trtlab.audit(module, compile_options=options, **INPUT)
    assert faults(audit) == [("wrong", "torch.randn")]
    assert "the same on every call" in audit.findings[0].message
    fixed = trtlab.fix(module, compile_options=options, **INPUT)
    assert fixed.status == "passed"
    assert "torch.ops.aten.randn.default" in map(str, fixed.compile_options["torch_executed_ops"])


def test_attention_that_loses_its_dropout_is_wrong():
    module = Noisy(lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, dropout_p=0.3)[0, 0])
    assert faults(trtlab.audit(module, **INPUT)) == [("wrong", "torch.scaled_dot_product_attention")]
