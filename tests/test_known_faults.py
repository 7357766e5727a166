"""The table of known faults, against real TensorRT and against all that reads it."""

import os
import subprocess
import sys

import findings_pages
import onnx
import pytest
from installs import installed

import trtlab
from trtlab.api.faults import run_repro
from trtlab.cli import main
from trtlab.faults.table import all_faults
from trtlab.frontends.onnx.rewrites import RULES

FAULTS = [fault for fault in all_faults().values() if fault.converter == "onnx"]
WITH_REPROS = [fault for fault in FAULTS if fault.repro]
WITH_MODELS = [fault for fault in FAULTS if fault.model]


def name_of(fault):
    return fault.name


def test_the_manual_shows_the_table():
    for page, text in findings_pages.pages().items():
        assert text == page.read_text(), "run make findings"
        assert findings_pages.TABLE.search(text)


@pytest.mark.parametrize("fault", WITH_REPROS, ids=name_of)
def test_a_repro_fails_as_listed_and_is_known_again(fault):
    result = run_repro(fault)
    assert result.status == fault.status
    assert fault.holds_for(result.config)
    assert result.known_fault


@pytest.mark.parametrize("fault", WITH_MODELS, ids=name_of)
def test_a_model_is_refused_and_then_fixed(fault):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {fault.model}')
    assert trtlab.audit(model).status == "failed"
    assert trtlab.fix(model).status == "passed"


def test_the_older_release_has_the_faults_that_list_it():
    faults = [fault for fault in WITH_REPROS if "1.5.0" in fault.versions]
    checks = ", ".join(f"check({fault.repro}, depth='build').status" for fault in faults)
    code = f"import tensorrt_rtx; from trtlab import check; print(tensorrt_rtx.__version__, {checks})"
    env = os.environ | {"PYTHONPATH": str(installed("older-tensorrt"))}
    release, *statuses = subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split()
    assert release.startswith("1.5.0")
    assert [fault.name for fault, status in zip(faults, statuses, strict=True) if not fault.ends_as(status)] == []


def test_each_rewrite_names_faults_of_the_table():
    assert {name for rule in RULES for name in rule.cures} <= all_faults().keys()


@pytest.mark.parametrize("fault", [f for f in WITH_REPROS if f.group != "refusal" and f.workaround], ids=name_of)
def test_every_silent_fault_with_a_workaround_is_rewritten(fault):
    assert eval(f"check({fault.repro}, converter='fixed', depth='build')", {"check": trtlab.check}).status == "passed"


def test_an_op_can_be_looked_up(capsys):
    assert main(["ops", "Resize"]) == 0
    printed = capsys.readouterr().out
    assert "under TensorRT 1.7.1" in printed
    assert "tf_half_pixel_for_nn" in printed
    assert "Workaround" in printed


def test_a_cause_says_which_known_fault_it_matches():
    explained = str(trtlab.scan("Trilu", {"upper": [None, 1]}, depth="convert", progress=False).explain())
    assert all_faults()["trilu-default"].reason in explained


def test_one_case_gets_what_it_lacks(capsys):
    assert trtlab.check("Resize", mode="cubic", antialias=1, depth="convert").status != "invalid"
    assert main(["check", "Resize", "--set", "mode=cubic", "--depth", "convert"]) == 0
    assert "scales" in capsys.readouterr().out


def test_a_case_that_its_own_attributes_spoil_stays_invalid():
    assert trtlab.check("Softmax", axis=9, depth="convert").status == "invalid"
