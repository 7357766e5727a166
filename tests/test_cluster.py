import os
import signal
import threading
import time

import pytest
from distributed import Client, LocalCluster
from test_faults import failing_by, hang_holding_the_gil, segfault

import trtlab
from trtlab.core.options import Options
from trtlab.execution.scans.request import make_request
from trtlab.execution.scans.scanner import Scanner
from trtlab.store.run_file import Store


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def statuses(run):
    return {repr(run.result(case).config): status for case, status in run.frame.status.items()}


@pytest.mark.exhaustive
def test_a_cluster_gives_the_local_statuses_even_if_a_worker_dies(client, tmp_path):
    path, victim = tmp_path / "run.trtlab", next(iter(client.run(os.getpid).values()))
    when_killed = []

    def kill_midway():
        while not (path.exists() and path.stat().st_size > 60_000):
            time.sleep(0.05)
        os.kill(victim, signal.SIGKILL)
        when_killed.append(len(trtlab.load(path)))

    threading.Thread(target=kill_midway, daemon=True).start()
    remote = trtlab.scan("ConvTranspose", sample=80, depth="build", client=client, path=path)
    assert 0 < when_killed[0] < 80
    assert statuses(remote) == statuses(trtlab.scan("ConvTranspose", sample=80, depth="build"))


@pytest.mark.parametrize(("how", "status"), [(segfault, "crashed"), (hang_holding_the_gil, "timeout")])
def test_a_fault_costs_one_case_there_too(client, how, status):
    run = trtlab.scan("scale", {"bias": range(4)}, converter=failing_by(how), depth="convert", timeout=2, client=client)
    assert list(run.frame.sort_values("bias").status) == ["passed", "passed", status, "passed"]


def test_a_machine_with_no_tensorrt_drives_a_scheduler(client, python):
    arguments = ["scan", "scale", "--sample", "5", "--scheduler", client.scheduler.address]
    done = python(
        "-c", f"import sys; sys.modules['tensorrt_rtx'] = None; import trtlab.cli; trtlab.cli.main({arguments})"
    )
    assert "5 passed" in done.stdout, done.stderr


@pytest.mark.exhaustive
def test_a_worker_that_joins_late_is_checked_too():
    def pretend_to_be_older():
        from dataclasses import replace

        from trtlab.execution.workers import machine

        real = machine.environment
        machine.environment = lambda *arguments: replace(real(*arguments), version="0.9")

    settings = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings) as cluster, Client(cluster, set_as_default=False) as client:
        scanner = Scanner(make_request("scale", {"bias": range(20)}, {}), Options(depth="convert"), client=client)
        scanner.begin(Store(None, create=True))
        (early,) = client.nthreads()
        cluster.scale(2)
        client.wait_for_workers(2)
        client.run(pretend_to_be_older, workers=[address for address in client.nthreads() if address != early])
        with pytest.raises(trtlab.UnavailableError, match=r"joined later has TensorRT-RTX 0\.9"):
            scanner.run()


@pytest.mark.exhaustive
def test_a_cluster_screens_and_a_crash_still_costs_one_case(client):
    frame = trtlab.scan("scale", {"bias": range(40)}, converter=failing_by(segfault), screen=True, client=client).frame
    assert frame.status.value_counts().to_dict() == {"passed": 39, "crashed": 1}
    assert trtlab.scan("scale", {"bias": range(40)}, screen=True, client=client).frame.screened.any()
