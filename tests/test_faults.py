"""Crashes, hangs, kills and full disks, each for real."""

import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time

import psutil
import pytest

import trtlab
from trtlab.frontends.paddle.front_end import NATIVE

SCAN = ["-m", "trtlab", "scan", "spec.toml", "-o", "run.trtlab", "--workers", "2"]


def failing_by(how):
    def converter(network, inputs, attrs):
        if attrs["bias"] == 2:
            how()
        return NATIVE["scale"](network, inputs, attrs)

    return converter


def segfault():
    import ctypes

    ctypes.string_at(0)


def hang_holding_the_gil():
    import ctypes

    ctypes.PyDLL(None).sleep(600)


def exhaust_memory():
    limit = psutil.Process().memory_info().vms + 2**28
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    hoard = []
    while True:
        hoard.append(bytearray(2**24))


def meet_the_oom_killer():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("how", "status", "words"),
    [
        (segfault, "crashed", "died"),
        (hang_holding_the_gil, "timeout", "after 3 s"),
        (exhaust_memory, "crashed", "out of memory"),
        (meet_the_oom_killer, "crashed", "died"),
    ],
)
def test_a_fault_costs_one_case(how, status, words):
    run = trtlab.scan("scale", {"bias": range(6)}, converter=failing_by(how), depth="convert", timeout=3)
    frame = run.frame.set_index("bias").sort_index()
    assert list(frame.status) == ["passed", "passed", status, "passed", "passed", "passed"]
    assert words in frame.message[2]
    assert "while converting" in frame.message[2]


def test_a_worker_that_grows_is_replaced_without_harm():
    def leak():
        sys.leaked = b"x" * 2**29
        time.sleep(1.1)

    run = trtlab.scan("scale", {"bias": range(6)}, converter=failing_by(leak), depth="convert", workers=1)
    assert set(run.frame.status) == {"passed"}


def test_a_worker_killed_while_idle_fails_no_case():
    pid = trtlab.check("scale", converter=lambda *_: sys.exit(os.getpid())).message.split()[-1]
    os.kill(int(pid), signal.SIGKILL)
    assert set(trtlab.scan("scale", {"bias": range(8)}, depth="convert").frame.status) == {"passed"}


def write_spec(folder, seeds, name="spec.toml"):
    (folder / name).write_text(f'op = "scale"\ndepth = "convert"\n[grid]\ndata_seed = {list(seeds)}\n')


def start(folder, arguments=SCAN, **options):
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, stderr=subprocess.PIPE, text=True, **options)


def wait_for_results(path, count=20):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        if path.exists() and path.stat().st_size > 50_000 and len(run := trtlab.load(path)) >= count:
            return run
        time.sleep(0.05)
    raise TimeoutError


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.exhaustive
def test_a_stopped_scan_resumes_and_leaves_no_worker(tmp_path, python, stop):
    write_spec(tmp_path, range(1500))
    scan = start(tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    seen = wait_for_results(tmp_path / "run.trtlab")  # also a reader during a scan
    family = psutil.Process(scan.pid).children(recursive=True)
    scan.send_signal(stop)
    errors = scan.communicate(timeout=30)[1]
    _, alive = psutil.wait_procs(family, timeout=10)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert stop == signal.SIGKILL or (scan.returncode == 130 and "Traceback" not in errors)
    kept = trtlab.load(tmp_path / "run.trtlab")
    assert len(seen) <= len(kept) < 1500
    assert "unfinished" in repr(kept)
    assert python(*SCAN).returncode == 0
    whole = trtlab.load(tmp_path / "run.trtlab").frame
    assert sorted(whole.data_seed) == list(range(1500))
    assert set(kept.frame.index) <= set(whole.index)


@pytest.mark.exhaustive
def test_a_full_disk_keeps_what_was_written(tmp_path, python):
    write_spec(tmp_path, range(800))
    scan = start(tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)))
    errors = scan.communicate(timeout=60)[1]
    assert scan.returncode == 2
    assert "can't write to" in errors
    assert "Traceback" not in errors
    assert 0 < len(trtlab.load(tmp_path / "run.trtlab")) < 800
    assert python(*SCAN).returncode == 0
    assert len(trtlab.load(tmp_path / "run.trtlab")) == 800


@pytest.mark.exhaustive
def test_two_scans_write_one_run(tmp_path):
    write_spec(tmp_path, range(300))
    write_spec(tmp_path, range(200, 500), "other.toml")
    scans = [start(tmp_path), start(tmp_path, [each.replace("spec", "other") for each in SCAN])]
    assert [(each.communicate(timeout=120), each.returncode)[1] for each in scans] == [0, 0]
    assert sorted(trtlab.load(tmp_path / "run.trtlab").frame.data_seed) == list(range(500))


def damage(path, how):
    if how == "truncated":
        path.write_bytes(path.read_bytes()[:-5000])
    elif how == "text":
        path.write_text("name,value\n" * 50)
    else:
        with sqlite3.connect(path) as db:
            db.execute("PRAGMA user_version = 99" if how == "newer" else "PRAGMA application_id = 7")


@pytest.mark.parametrize(
    ("how", "words"),
    [("truncated", "damaged"), ("text", "no trtlab run"), ("foreign", "no trtlab run"), ("newer", "newer trtlab")],
)
def test_a_bad_run_file_is_named_and_left_untouched(deconv_run, tmp_path, how, words):
    path = deconv_run.save(tmp_path / "bad.trtlab").path
    damage(path, how)
    before = path.read_bytes()
    for attempt in (lambda: trtlab.load(path), lambda: trtlab.scan("ConvTranspose", {}, path=path)):
        with pytest.raises(trtlab.TrtlabError, match=words):
            attempt()
    assert path.read_bytes() == before


def test_a_script_needs_no_main_guard_and_never_loads_tensorrt(tmp_path, python):
    (tmp_path / "script.py").write_text(
        "import sys, trtlab\nprint('once')\nprint(len(trtlab.scan('scale', sample=4)))\n"
        "print([name for name in sys.modules if name.startswith(('tensorrt', 'cuda.bindings.', 'ipywidgets'))])"
    )
    assert python("script.py").stdout.split() == ["once", "4", "[]"]
