"""What the release of `tests/data/released` showed its users still holds."""

import json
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
    """Later releases may add columns, and a message may go on to name its pattern."""
    golden, now = (pd.DataFrame(**each) for each in (GOLDEN["frames"][name], released.frame_of(run)))
    now["message"] = now.message.str.replace(r"; the output is .*", "", regex=True)
    pd.testing.assert_frame_equal(now[[each for each in now if each in golden]], golden, rtol=1e-3, atol=1e-5)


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


def test_commands_print_the_same(saved):
    now, golden = released.commands(saved), dict(GOLDEN["commands"])
    # These two now speak of causes, after the same first line.
    for name in ("explain", "diff"):
        printed, recorded = now.pop(name), golden.pop(name)
        assert printed["status"] == recorded["status"]
        assert printed["output"].splitlines()[0] == recorded["output"].splitlines()[0]
    assert now == golden


def test_samples_of_the_default_grids_take_the_same_cases():
    differing = {op for op, digest in released.default_samples().items() if digest != GOLDEN["samples"][op]}
    assert differing == {"MeanVarianceNormalization"}  # the release took its default axes for invalid


@pytest.mark.filterwarnings("ignore:These tests were not tried")
@pytest.mark.parametrize("name", RUNS)
def test_exported_tests_keep_their_names_and_still_fail(saved, python, name):
    old = sorted(each.name for each in (saved / "exported" / name).iterdir())
    trtlab.load(saved / f"{name}.trtlab").export_pytest(saved / "again", per_cause=1)
    assert sorted(each.name for each in (saved / "again").iterdir()) == old
    count = sum(each.endswith(".py") for each in old)
    for folder in (saved / "exported" / name, saved / "again"):
        report = python("-m", "pytest", "-q", "--tb=line", folder).stdout
        assert report.splitlines()[-1].startswith(f"{count} failed in")
        assert report.count("AssertionError") >= count
