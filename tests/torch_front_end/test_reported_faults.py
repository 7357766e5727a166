"""Modules and options that users have brought, as single cases."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trtlab


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_module_with_a_bias_in_16_bits(precision):
    assert trtlab.check(nn.Conv2d(3, 2, 3), input_shape=(1, 3, 8, 8), precision=precision).status == "passed"


def test_a_module_that_mixes_types_keeps_them():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.narrow, self.wide = nn.Linear(4, 4).half(), nn.Linear(4, 4)

        def forward(self, x):
            return self.wide(self.narrow(x).float())

    result = trtlab.check(Mixed(), input_shape=(2, 4), precision="fp16")
    assert (result.status, result.outputs[0].dtype.name) == ("passed", "float32")


def test_eagers_own_rounding_is_not_held_against_the_layers():
    class Warp(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.flow = nn.Conv2d(3, 2, 3, padding=1)

        def forward(self, x):
            return F.grid_sample(x, self.flow(x).permute(0, 2, 3, 1), align_corners=False)

    assert trtlab.check(Warp(), input_shape=(1, 3, 16, 640)).status == "passed"


def test_a_rank_beyond_tensorrts_is_explained():
    message = trtlab.check(lambda x: x.repeat(2, 2, 2, 2, 2), input_shape=(2, 2, 2, 2, 2)).message
    assert all(words in message for words in ("expand", "rank 10", "torch.repeat", "test_reported_faults.py:"))


def test_the_validator_that_declined_is_named_and_a_default_shape_is_stated():
    def masked(x):
        y = x * 2
        y[x > 0] = 0
        return y

    result = trtlab.check(masked)
    assert (result.status, "index_nonbool_validator" in result.message) == ("fallback", True)
    assert "[2, 3, 4]" in result.notes[0]


@pytest.mark.exhaustive
def test_a_large_module_is_exported(tmp_path):
    module = nn.Sequential(nn.Conv2d(32, 32, 3), nn.AdaptiveAvgPool2d(3))
    run = trtlab.scan(module, {"input_shape": [(1, 32, 7, 9)]}, depth="convert", progress=False)
    (test,) = run.export_pytest(tmp_path, shrink=True)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", test], capture_output=True, text=True, cwd=tmp_path)
    assert "AssertionError: mismatch" in done.stdout


def test_options_reach_the_builder():
    def status(**options):
        return trtlab.check("torch.conv2d", compile_options=options).status

    assert (status(workspace_size=1), status(workspace_size=2**30)) == ("build_failed", "passed")
    for nonsense in ({"tiling_optimization_level": "very"}, {"workspace_size": "abc"}):
        with pytest.raises(trtlab.UsageError, match="refuses these compile_options"):
            status(**nonsense)
    with pytest.raises(trtlab.UsageError, match="0 to 5"):
        status(optimization_level=99)


def test_options_of_earlier_releases_are_ignored_as_they_are_there():
    result = trtlab.check(
        "torch.relu", compile_options={"enabled_precisions": {torch.half}, "use_explicit_typing": True}
    )
    assert (result.status, "ignores enabled_precisions" in result.notes[0]) == ("passed", True)


def test_ties_at_another_size_are_no_mismatch():
    run = trtlab.scan(
        "torch.topk", {"data_seed": [0, 1, 2]}, input_dtype="int64", dynamic="all", depth="convert", progress=False
    )
    assert set(run.frame.status) <= {"passed", "unchecked"}


def test_torch_tensorrts_own_converters_are_measured():
    run = trtlab.scan("torch.roll", {"shifts": [1, 2]}, dims=1, depth="convert", progress=False)
    assert "impl/permutation.py:" in str(run.explain())
    assert not run.coverage.code.str.contains("node.meta").any()


def test_at_depth_run_each_engine_of_a_split_function_is_run(tmp_path):
    script = Path(__file__).with_name("split_on_a_double.py")
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert done.stdout.splitlines()[-2:] == ["fallback None None", "mismatch builder None"], done.stderr


def test_a_fallback_that_the_cpu_lacks_in_16_bits_is_no_failure():
    assert trtlab.check("torch.cdist", dynamic=True, precision="fp16", depth="convert").status == "fallback"


def test_tags_do_not_disturb_lowering():
    assert trtlab.check("torch.index", constant_indices=True, depth="convert").status == "passed"


def test_inputs_from_a_pt_file_run_no_code(tmp_path):
    class Runs:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save((torch.ones(2), torch.zeros(3, dtype=torch.bfloat16)), tmp_path / "pair.pt")
    (arrays,) = trtlab.api.read_inputs([tmp_path / "pair.pt"])
    assert [(name.place, array.dtype.name) for name, array in arrays.items()] == [(0, "float32"), (1, "bfloat16")]
    torch.save({"x": Runs()}, tmp_path / "code.pt")
    with pytest.raises(trtlab.UsageError, match="only tensors"):
        trtlab.api.read_inputs([tmp_path / "code.pt"])
    assert not (tmp_path / "ran").exists()
