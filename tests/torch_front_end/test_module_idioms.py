"""Ways of writing a module that its exported program does not simply spell out."""

import threading

import pytest
import torch
from torch import nn

import trtlab

INPUT = {"input_shape": (2, 5, 8), "compile_options": {"min_block_size": 1}, "progress": False}


class Between(nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.function, self.last = nn.Linear(8, 8), function, nn.Linear(8, 8)

    def forward(self, x):
        return self.last(self.function(self.first(x)))


def under_autocast(device, function):
    def cast(x):
        with torch.autocast(device, torch.float16):
            return function(x).float()

    return Between(cast)


def faults(audit):
    return [(finding.kind, finding.op) for finding in audit.findings if finding.fails]


def test_a_block_under_autocast_is_held_to_its_precision_and_followed_op_by_op():
    sound = trtlab.audit(under_autocast("cpu", lambda x: x @ x.mT @ x), **INPUT)
    assert sound.status == "passed"
    assert 1e-5 < sound.errors["output"] < 1e-2
    overflowing = trtlab.audit(under_autocast("cpu", lambda x: (x * 999) @ (x * 999).mT @ x), **INPUT)
    assert faults(overflowing)[0] == ("overflow", "torch.matmul")


def test_autocast_that_does_nothing_here_is_not_passed_as_fp32():
    with pytest.raises(trtlab.UsageError, match="Export it on a GPU"):
        trtlab.audit(under_autocast("cuda", lambda x: x @ x.mT @ x), **INPUT)


def test_autocast_that_is_off_changes_nothing():
    def exact(x):
        with torch.autocast("cuda", enabled=False):
            return x @ x.mT @ x

    assert trtlab.audit(Between(exact), **INPUT).errors["output"] < 1e-6


def test_a_rotary_embedding_may_use_complex_numbers():
    turns = torch.polar(torch.ones(5, 4), torch.arange(20.0).reshape(5, 4))
    rotary = Between(lambda x: torch.view_as_real(torch.view_as_complex(x.reshape(2, 5, 4, 2)) * turns).flatten(2))
    audit = trtlab.audit(rotary, **INPUT)
    assert audit.status == "passed"
    assert 0 < audit.errors["output"] < 1e-6


@pytest.mark.exhaustive
def test_a_refusal_among_complex_values_is_placed_and_both_sides_are_compared():
    audit = trtlab.audit(Between(lambda x: torch.fft.irfft(torch.fft.rfft(x) * 2)), **INPUT)
    assert faults(audit) == [("rejected", "torch.fft_irfft")]
    assert "Lowering fails" in audit.findings[0].advice
    assert audit.nodes.set_index("module").error[["first", "last"]].notna().all()


def test_a_complex_output_is_refused():
    module = Between(torch.relu)
    module.last = Between(torch.fft.fft)
    module.last.last = nn.Identity()
    with pytest.raises(trtlab.UsageError, match="view_as_real"):
        trtlab.audit(module, **INPUT)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_the_older_weight_norm_is_audited_and_left_as_it_was():
    layer = nn.utils.weight_norm(nn.Linear(8, 8))
    weight = layer.weight
    assert trtlab.audit(Between(layer), precision="fp16", **INPUT).status == "passed"
    assert layer.weight is weight
    assert layer.weight_v.dtype is torch.float32


def test_a_module_that_cannot_be_copied_says_what_to_give_instead():
    module = Between(torch.relu)
    module.lock = threading.Lock()
    with pytest.raises(trtlab.UsageError, match=r"give what torch\.export\.export makes"):
        trtlab.audit(module, **INPUT)
