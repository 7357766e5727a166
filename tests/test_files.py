"""Writing for users: whole files or none, where they meant, with their text intact."""

import csv
import os
import resource
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

import trtlab


@contextmanager
def disk_full_after(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "write",
    [
        lambda run, folder: run.report(folder / "report.html"),
        lambda run, folder: run.to_csv(folder / "run.csv", overwrite=True),
        lambda run, folder: run.export_pytest(folder, overwrite=True),
    ],
)
def test_a_full_disk_leaves_the_earlier_files(deconv_run, tmp_path, write):
    write(deconv_run, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(trtlab.TrtlabError, match="can't write to"), disk_full_after(500):
        write(deconv_run, tmp_path)
    assert contents(tmp_path) == before


def test_a_failed_save_can_be_tried_again(deconv_run, tmp_path):
    with pytest.raises(trtlab.TrtlabError, match="can't write to"), disk_full_after(5000):
        deconv_run.save(tmp_path / "copy.trtlab")
    assert contents(tmp_path) == {}
    assert len(deconv_run.save(tmp_path / "copy.trtlab")) == len(deconv_run)


def test_a_tilde_is_the_home_folder(deconv_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    result = deconv_run.result(deconv_run.failures[0])
    deconv_run.report("~/report.html")
    deconv_run.to_csv("~/run.csv")
    deconv_run.save("~/run.trtlab")
    deconv_run.export_pytest("~/tests")
    deconv_run.diff(deconv_run).report("~/diff.html")
    result.export_pytest("~/one")
    result.save("~/case")
    (tmp_path / "home/known.toml").write_text("")
    deconv_run.with_known("~/known.toml")
    written = list((tmp_path / "home").glob("[!.]*"))  # libraries keep their caches there too
    assert (os.listdir(tmp_path), len(written)) == (["home"], 8)


def test_a_lone_carriage_return_stays_in_its_cell(deconv_run, tmp_path):
    run = deconv_run.save(tmp_path / "run.trtlab")
    run.note(run.failures[0], "one\rtwo")
    with run.to_csv(tmp_path / "run.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), {row["notes"] for row in rows}) == (len(run), {"", "one\rtwo"})


def test_a_surrogate_in_an_exception_costs_nothing(tmp_path):
    def refuses(network, inputs, attrs):
        raise OSError(b"caf\xe9".decode(errors="surrogateescape"))

    run = trtlab.scan("scale", {"bias": [1, 2]}, converter=refuses, depth="convert")
    run.note(run.failures[0], "\udce9")
    assert set(run.frame.message) == {"OSError: caf\\udce9"}
    assert "caf\\udce9" in run.report(tmp_path / "report.html").read_text()


def test_a_shared_tensor_is_held_once(tmp_path):
    x = np.ones((512, 512), np.float32)
    run = trtlab.scan("Trilu", {"data_seed": range(24)}, tensors={"x": x}, depth="convert")
    run.report(tmp_path / "warm.html")
    for write in (lambda: run.export_pytest(tmp_path / "tests"), lambda: run.report(tmp_path / "report.html")):
        tracemalloc.start()
        write()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10 * x.nbytes
    assert len(list((tmp_path / "tests").glob("*.npy"))) == 1


@pytest.mark.parametrize(
    ("arguments", "status"), [(["ops"], 141), (["scan", "Trilu", "--sample=6", "--report=r.html"], 1)]
)
@pytest.mark.sweep(every=2)
def test_a_closed_pipe_is_no_success(tmp_path, arguments, status):
    read, write = os.pipe()
    os.close(read)
    command = [sys.executable, "-u", "-m", "trtlab", *arguments]
    done = subprocess.run(command, cwd=tmp_path, stdout=write, stderr=subprocess.PIPE, text=True)
    os.close(write)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)
    assert (tmp_path / "r.html").exists() == (status == 1)


def test_a_result_has_every_column_of_the_frame(deconv_run):
    case = deconv_run.failures[0]
    result = deconv_run.result(case)
    assert [name for name in deconv_run.frame if not hasattr(result, name)] == []
    assert (result.device, result.precision) == (deconv_run.frame.device[case], "fp32")


@pytest.mark.parametrize("name", ["run.trtlab", "link.csv", "sub/../run.trtlab"])
def test_nothing_is_written_over_a_run(deconv_run, tmp_path, name):
    run = deconv_run.save(tmp_path / "run.trtlab")
    (tmp_path / "link.csv").symlink_to(run.path)
    before = contents(tmp_path)
    with pytest.raises(trtlab.UsageError, match="a run is never overwritten"):
        deconv_run.to_csv(tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before
