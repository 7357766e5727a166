"""The run stage without a GPU: real conversion and builds, with doubles at the driver and the runtime."""

import tempfile
import threading
from pathlib import Path

import pytest
import tensorrt_rtx
from filelock import FileLock
from gpu_doubles import KERNEL_MS, Bindings, Gpu, runtime_for

from trtlab.core.options import Options
from trtlab.export.repro import repro_with
from trtlab.result import Result
from trtlab.scans.request import make_request
from trtlab.stages import run_case
from trtlab.trt.bench import Bench
from trtlab.trt.driver import BindingsDriver, Device
from trtlab.trt.edition import load
from trtlab.trt.timing import summarize
from trtlab.workers import machine


@pytest.fixture
def gpu():
    return Gpu()


@pytest.fixture
def run_on_double(gpu, monkeypatch):
    def run(compute, enter=lambda stage: None, **keywords):
        monkeypatch.setattr(tensorrt_rtx, "Runtime", runtime_for(gpu, compute))
        request = make_request("scale", {}, {"scale": 2, "converter": "native"} | keywords)
        task = request.code.task(request.case_at(()), Options(depth="run"))
        bench = Bench(load("rtx"), machine.environment("rtx"), BindingsDriver(Bindings(gpu), 0), enter)
        return Result(repro_with(request.code, run_case(task, bench), task.options), request.code)

    return run


def test_a_right_engine_passes_and_is_timed_through_a_graph(run_on_double, gpu):
    outcome = run_on_double(lambda x: 2 * x, dynamic=True)
    assert (outcome.status, outcome.latency, outcome.cuda_graph, outcome.noisy) == ("passed", KERNEL_MS, True, False)
    assert outcome.kernels[0]["inputs"] == ["fp32"]
    timed = gpu.calls[gpu.calls.index("cuGraphLaunch") :]
    assert not any("Memcpy" in each for each in timed)
    assert gpu.memory == {}


def test_an_engine_that_writes_nothing_fails_even_where_zero_is_right(run_on_double):
    outcome = run_on_double(lambda x: None, scale=0)
    assert (outcome.status, outcome.blame, outcome.layers_status) == ("mismatch", "builder", "passed")


def test_every_point_of_the_profile_is_compared(run_on_double):
    outcome = run_on_double(lambda x: 2 * x if x.size <= 24 else x, dynamic=True)
    assert outcome.message.startswith("at the max shape [5, 3, 4]")


def test_failures_to_load_or_run(run_on_double, gpu):
    assert "deserialize" in run_on_double(None).message
    gpu.failing = "cuStreamSynchronize"
    outcome = run_on_double(lambda x: 2 * x)
    assert (outcome.status, outcome.latency) == ("run_failed", None)
    assert "ILLEGAL_ADDRESS" in outcome.message


def test_one_case_at_a_time_uses_a_gpu(run_on_double, gpu):
    waiting = threading.Event()
    case = threading.Thread(
        target=run_on_double, args=(lambda x: 2 * x, lambda stage: "waiting" in stage and waiting.set())
    )
    with FileLock(Path(tempfile.gettempdir(), "trtlab-gpu-double-0.lock")):
        case.start()
        assert waiting.wait(60)
        case.join(0.3)
        assert gpu.clock == 0
    case.join(60)
    assert gpu.clock > 0


def test_workers_spread_over_the_visible_gpus(gpu):
    assert [BindingsDriver(Bindings(gpu), index).device.bus for index in range(3)] == [
        "double:0",
        "double:1",
        "double:0",
    ]
    assert BindingsDriver(Bindings(gpu), 0).device == Device("Double", "sm89", "double:0", "13.0", 2)


def test_statistics_follow_trtexec():
    timing = summarize([float(each) for each in range(1, 101)], [45.0])
    assert (timing.median_ms, timing.p95_ms, timing.noisy, timing.launch_bound) == (50.5, 95.0, True, True)
    below_resolution = summarize([0.0050, 0.0055] * 10, [0.001])
    assert (below_resolution.noisy, below_resolution.launch_bound) == (False, False)
