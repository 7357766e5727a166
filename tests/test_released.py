"""Runs, audits and exported tests of the released formats, 1 and 3, open whole and work."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import released

import trtlab

RECORDED = Path(__file__).parent / "data/released"
GOLDEN = json.loads((RECORDED / "golden.json").read_text())
RUNS = list(GOLDEN["frames"])


@pytest.fixture
def saved(tmp_path):
    """A copy of the release's files."""
    return Path(shutil.copytree(RECORDED, tmp_path / "saved"))


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return released.scan_all(tmp_path_factory.mktemp("fresh"))


def assert_frame_holds(run, name):
    """Later releases may add columns, and word a message otherwise."""
    golden, now = (
        pd.DataFrame(**frame).drop(columns="message") for frame in (GOLDEN["frames"][name], released.frame_of(run))
    )
    pd.testing.assert_frame_equal(now[[column for column in now if column in golden]], golden, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_new_scan_gives_the_same_identities_and_frame(fresh, name):
    assert released.identities(fresh[name].path) == GOLDEN["identities"][name]
    assert_frame_holds(fresh[name], name)


@pytest.mark.parametrize("name", RUNS)
def test_a_saved_run_opens_whole_and_stays_as_it_is(saved, name):
    path = saved / f"{name}.trtlab"
    run = trtlab.load(path)
    assert_frame_holds(run, name)
    assert run.marks_as_known() == GOLDEN["known"][name]
    assert run.result(run.failures[0]).layers
    assert f"seen in {name}" in run.report(saved / "report.html").read_text()
    golden, now = pd.read_csv(saved / f"{name}.csv"), pd.read_csv(run.to_csv(saved / "now.csv"))
    pd.testing.assert_frame_equal(now[golden.columns], golden)
    assert path.read_bytes() == (RECORDED / path.name).read_bytes()


def test_notes_outlive_a_new_scan_into_a_saved_run(saved):
    for name, run in released.scan_all(saved).items():
        notes = pd.read_csv(run.to_csv(saved / "now.csv", overwrite=True)).notes.dropna()
        assert list(notes) == [f"seen in {name}\nseen in {name}"]
        assert len(run) == len(GOLDEN["identities"][name])


@pytest.mark.exhaustive
def test_static_samples_of_the_default_grids_take_the_same_cases():
    differing = {op for op, digest in released.default_samples().items() if digest != GOLDEN["samples"][op]}
    widened = {"Softmax", "LogSoftmax", "Hardmax"}  # by a negative axis that is not the last
    assert differing == widened | {"MeanVarianceNormalization"}  # the release took its default axes for invalid


@pytest.mark.filterwarnings("ignore:These tests were not tried")
@pytest.mark.parametrize("name", RUNS)
@pytest.mark.sweep(every=3)
def test_exported_tests_keep_their_names_and_still_fail(saved, python, name):
    old = sorted(each.name for each in (saved / "exported" / name).iterdir())
    trtlab.load(saved / f"{name}.trtlab").export_pytest(saved / "again", per_cause=1)
    assert sorted(each.name for each in (saved / "again").iterdir()) == old
    count = sum(each.endswith(".py") for each in old)
    for folder in (saved / "exported" / name, saved / "again"):
        report = python("-m", "pytest", "-q", "--tb=line", folder).stdout
        assert report.splitlines()[-1].startswith(f"{count} failed in")
        assert report.count("AssertionError") >= count


@pytest.fixture
def format_3(tmp_path):
    return Path(shutil.copytree(RECORDED.with_name("released-3"), tmp_path / "saved"))


def test_a_saved_audit_gets_its_model_as_a_case_and_stays_as_it_is(format_3):
    before = (format_3 / "mixed.trtlab").read_bytes()
    run = trtlab.load(format_3 / "mixed.trtlab")
    audit = run.audit
    assert [(finding.kind, finding.node, finding.known) for finding in audit.findings] == [
        ("wrong", "mask", None),
        ("rejected", "hard", "converter gap"),
    ]
    assert (audit.status, audit.errors["y"]) == ("failed", pytest.approx(2.2, abs=0.05))
    assert audit.findings[0].advice == "`trtlab fix` rewrites this." and "drawn at random" in audit.notes[0]
    assert sorted(run.frame.op[run.failures]) == ["Trilu", "mixed"]
    assert run.causes.op[run.notes.cause.item()] == "Trilu"
    assert "seen in mixed" in run.report(format_3 / "report.html").read_text()
    assert [path.name for path in run.export_pytest(format_3 / "again")] == ["test_onnx_trilu_mismatch.py"]
    assert (format_3 / "mixed.trtlab").read_bytes() == before


def test_a_saved_audit_of_drift_fails_and_says_what_it_lacks(format_3):
    run = trtlab.load(format_3 / "drift.trtlab")
    assert (list(run.frame.op[run.failures]), run.audit.findings[0].node) == (["drift"], "up")
    with pytest.warns(UserWarning, match="audit it again"):
        assert run.export_pytest(format_3 / "again") == []
    with pytest.raises(trtlab.UsageError, match="does not hold the sizes and inputs"):
        _ = run.audit.arguments
    frame = run.frame
    run.note(run.failures[0], "written after the upgrade", author="tester")
    upgraded = trtlab.load(run.path)
    pd.testing.assert_frame_equal(upgraded.frame, frame)
    assert list(upgraded.notes.text) == ["seen in drift", "written after the upgrade"]


def test_saved_passes_fixes_and_rescans_open_whole(format_3):
    good, fixed, rescanned, tight = (
        trtlab.load(format_3 / f"{name}.trtlab") for name in ("good", "fixed", "rescanned", "tight")
    )
    assert (good.audit.status, good.failures, fixed.audit.status) == ("passed", [], "passed")
    assert "spelt out upper=1" in fixed.report(format_3 / "report.html").read_text()
    assert (rescanned.audit, list(rescanned.history.failures)) == (None, [1, 0])
    assert rescanned.as_of(1).diff(rescanned).counts["fixed"] == 1
    assert (len(tight.failures), tight.rejudge(100).failures) == (1, [])


def test_tests_that_were_exported_from_an_audit_still_fail_or_pass(format_3, python):
    report = python("-m", "pytest", "-q", "-rA", "--tb=no", format_3 / "exported").stdout
    outcomes = re.findall(r"^(PASSED|FAILED) \S*exported/(\w+)/", report, re.M)
    assert sorted(outcomes) == [("FAILED", "failing"), ("PASSED", "passing"), ("PASSED", "whole")]
