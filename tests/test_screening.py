"""A screened scan gives an ordinary scan's verdicts, and never a shared engine's figures."""

import json
import os
import time

import numpy as np
import pytest
from results import rows
from screen import Screen
from test_faults import failing_by, hang_holding_the_gil, segfault

import trtlab
from trtlab.cli import main
from trtlab.core.options import Options
from trtlab.execution.scans.request import make_request
from trtlab.execution.scans.scanner import Scanner
from trtlab.frontends.onnx.parser import parse
from trtlab.frontends.paddle.front_end import NATIVE
from trtlab.frontends.registry import front_end_of
from trtlab.store.run_file import Store
from trtlab.trt.edition import load
from trtlab.trt.joint_builds import settings_that_matter

BIASES = {"bias": range(24)}
FIGURES = ["build_time", "engine_size", "kernel_count"]


def verdicts(run):
    return {
        json.dumps(each.config, sort_keys=True): (each.status, each.verdict.signature, each.notes, repr(each.error))
        for each in run.table.outcomes
    }


def both(op, grid=None, **options):
    return [trtlab.scan(op, grid, depth="build", screen=screen, **options) for screen in (False, True)]


@pytest.mark.parametrize(
    ("op", "axes"),
    [
        ("ConvTranspose", {"precision": ["fp32", "fp16", "bf16"]}),
        ("AveragePool", {"dynamic": [False, True]}),
        ("MatMul", {"precision": ["tf32", "bf16", "int8", "fp8"], "arch": ["sm75", "sm89"]}),
        ("ReduceSum", {"precision": ["fp32", "tf32"]}),
        ("softmax", {"converter": ["onnx", "native", "fixed"]}),
    ],
)
@pytest.mark.exhaustive
def test_the_verdicts_are_those_of_an_ordinary_scan(op, axes):
    # Half of MatMul's builds fail. Two workers that each learn that may rightly give up sharing before any case has.
    ordinary, screened = both(op, trtlab.default_grid(op) | axes, sample=100, workers=1 if op == "MatMul" else None)
    assert verdicts(screened) == verdicts(ordinary)
    assert screened.frame.screened.any()
    assert not ordinary.frame.screened.any()


@pytest.mark.parametrize(("op", "shared_at"), [("Softmax", "fp32"), ("MatMul", "tf32"), ("LayerNormalization", "tf32")])
def test_tf32_shares_an_engine_with_fp32_only_where_it_is_known_to_be_idle(op, shared_at):
    case = next(make_request(op, {}, {"precision": "tf32"}).cases())
    [program] = front_end_of(case).prepare(case)
    network = parse(load("rtx"), program).network
    assert settings_that_matter(network, case.settings).precision == shared_at


def test_dynamic_cases_of_different_batch_sizes_share_an_engine():
    grid = {"input_shape": [(batch, 3) for batch in range(1, 9)]}
    frame = trtlab.scan("Erf", grid, dynamic=True, depth="build", screen=True, workers=1).frame
    assert frame.screened.all()


def test_a_failure_is_confirmed_alone_with_its_own_message():
    grid = {"out_channels": range(1, 11), "dilations": [[1, 1], [2, 2]]}
    ordinary, screened = (
        run.frame.query("status == 'build_failed'") for run in both("ConvTranspose", grid, strides=[2, 2], workers=1)
    )
    assert len(screened) == 10
    assert sorted(screened.message) == sorted(ordinary.message)
    assert not screened.screened.any()


def in_company(how):
    """A converter that misbehaves only in a definition that holds another case."""

    def converter(network, inputs, attrs):
        if network.num_inputs > 1:
            how()
        return NATIVE["scale"](network, inputs, attrs)

    return converter


@pytest.mark.parametrize("how", [segfault, hang_holding_the_gil, lambda: 1 / 0])
def test_a_fault_of_the_group_alone_costs_no_case(how):
    run = trtlab.scan("scale", {"bias": range(8)}, converter=in_company(how), screen=True, timeout=5, workers=1)
    assert list(run.frame.status) == ["passed"] * 8


def test_after_a_slow_group_the_other_cases_get_their_own_builds():
    frame = trtlab.scan("scale", BIASES, converter=in_company(lambda: time.sleep(0.35)), screen=True, workers=1).frame
    assert list(frame.status) == ["passed"] * 24
    assert (frame.screened.sum(), frame.build_time.count()) == (8, 16)


@pytest.mark.parametrize(("how", "status"), [(segfault, "crashed"), (hang_holding_the_gil, "timeout")])
def test_a_crash_or_hang_costs_one_case(how, status):
    run = trtlab.scan("scale", {"bias": range(6)}, converter=failing_by(how), screen=True, timeout=3, workers=1)
    assert list(run.frame.sort_values("bias").status) == ["passed", "passed", status, "passed", "passed", "passed"]


def test_a_reference_may_return_one_array_for_every_case():
    reused = np.zeros((2, 3), np.float32)

    def reference(inputs, attrs):
        return np.add(inputs["x"], attrs["bias"], out=reused)

    def converter(network, inputs, attrs):
        return NATIVE["scale"](network, inputs, {"scale": 1.0, "bias_after_scale": True} | attrs)

    trtlab.define_op("shift", {"bias": range(24), "input_shape": [(2, 3)]}, reference=reference)
    assert [set(run.frame.status) for run in both("shift", converter=converter, workers=1)] == [{"passed"}] * 2


def test_a_converter_that_reaches_into_the_definition_is_built_alone():
    def from_the_first_input(network, inputs, attrs):
        return NATIVE["scale"](network, {"x": network.get_input(0)}, attrs)

    frame = trtlab.scan("scale", {"bias": range(8)}, converter=from_the_first_input, screen=True, workers=1).frame
    assert set(frame.status) == {"passed"}
    assert not frame.screened.any()


def test_builder_settings_are_never_shared():
    frame = trtlab.scan("scale", {"bias": range(8)}, builder={"optimization_level": 0}, screen=True, workers=1).frame
    assert frame.build_time.notna().all()


def test_cubic_resizes_are_built_alone_and_the_others_still_share():
    grid = {"mode": ["cubic", "linear"], "scales": [[1, 1, 2, 2], [1, 1, 1, 2], [1, 1, 2, 1], [1, 1, 3, 2]]}
    frame = trtlab.scan("Resize", grid, depth="build", screen=True, workers=1).frame
    assert list(frame.status) == ["passed"] * 8
    assert list(frame.screened) == list(frame["mode"] == "linear")
    assert frame.build_time[~frame.screened].notna().all()


def test_a_screened_case_has_no_figures_and_says_so(tmp_path):
    run = trtlab.scan("scale", BIASES, screen=True, workers=1, path=tmp_path / "run.trtlab")
    frame = trtlab.load(run.path).frame
    shared = frame[frame.screened]
    assert len(shared) > 12
    assert shared[FIGURES].isna().all(axis=None)
    assert not run.result(shared.index[0]).kernels
    assert "an ordinary scan adds them" in repr(run)
    with pytest.raises(trtlab.UsageError, match="no kernels to assert"):
        run.export_pytest(tmp_path / "tests", cases=list(shared.index[:1]), kernels=True)


def test_an_ordinary_scan_fills_in_the_figures_and_screening_takes_none_away(tmp_path):
    path = tmp_path / "run.trtlab"
    run = trtlab.scan("scale", BIASES, screen=True, workers=1, path=path)
    run.note(run.frame.query("screened").index[0], "Seen.")
    assert rows(trtlab.scan("scale", BIASES, screen=True, path=path)) == rows(run)
    filled = trtlab.scan("scale", BIASES, path=path)
    assert len(filled) == 24
    assert filled.frame[FIGURES].notna().all(axis=None)
    assert filled.notes.case.iloc[0] in filled.frame.index
    assert rows(trtlab.scan("scale", BIASES, screen=True, path=path)) == rows(filled)


@pytest.mark.parametrize(
    ("options", "words"), [({"screen": "yes"}, "True or False"), ({"screen": True, "depth": "run"}, "depth build")]
)
def test_what_cannot_be_screened_is_refused(options, words):
    with pytest.raises(trtlab.UsageError, match=words):
        trtlab.scan("scale", BIASES, **options)


def test_the_command_line_and_a_spec_screen(here):
    (here / "spec.toml").write_text('op = "scale"\nscreen = true\n[grid]\nbias = [1, 2, 3, 4, 5, 6, 7, 8]\n')
    assert main(["scan", "spec.toml", "--workers", "1", "-o", "spec.trtlab"]) == 0
    assert main(["atlas", "Sin", "--sample", "12", "--screen", "--workers", "1", "-o", "atlas.trtlab"]) == 0
    assert all(trtlab.load(name).frame.screened.any() for name in os.listdir() if name.endswith(".trtlab"))


def test_a_preview_shows_every_verdict_before_the_first_build_of_a_case_s_own():
    scanner, passes = Scanner(make_request("scale", BIASES, {}), Options(depth="build"), workers=1), {}
    scanner.begin(Store(None, create=True))
    scanner.run(lambda: passes.update({(scanner.depth, scanner.is_screening): scanner.done}), preview=True)
    assert list(passes.items()) == [(("convert", False), 24), (("build", True), 24), (("build", False), 24)]


@pytest.mark.parametrize("screen", [False, True])
def test_the_lab_ends_on_each_case_s_own_build_unless_told_to_screen(here, screen):
    lab = Screen(trtlab.Lab("scale", screen=screen, sample=24, workers=1))
    frame = lab.scan().frame
    assert set(frame.depth) == {"build"}
    assert frame.screened.any() == frame.build_time.isna().any() == screen


def test_a_screened_cases_id_still_finds_it_once_it_is_built(tmp_path):
    frame = trtlab.scan("scale", BIASES, screen=True, workers=1, path=tmp_path / "run.trtlab").frame
    old = frame[frame.screened].index[0]
    run = trtlab.scan("scale", BIASES, path=tmp_path / "run.trtlab")
    assert not run.frame.screened[old]
    run.note(old, "from the first report")
    assert run.frame.bias[run.notes.case].tolist() == [frame.bias[old]]
    with pytest.raises(trtlab.UsageError, match="no case 9999"):
        run.result(9999)
