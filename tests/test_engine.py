"""The run stage without a GPU: real conversion and builds, with doubles at the driver and the runtime."""

import ctypes
import itertools
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorrt_rtx
from filelock import FileLock, Timeout
from gpu_doubles import BYTES_PER_MS, KERNEL_MS, Bindings, Gpu, plug_in

from trtlab.api.result import Result
from trtlab.core.errors import UnavailableError
from trtlab.core.options import Options
from trtlab.execution.scans.request import make_request
from trtlab.execution.stages import Stages
from trtlab.present.export.repro import repro_with
from trtlab.trt import driver, probe, timing
from trtlab.trt.driver import BindingsDriver, Device
from trtlab.trt.edition import TensorRT, load
from trtlab.trt.host import EngineHost

SCALE = {"op": "scale", "scale": 2, "converter": "native"}
SCALE_MS = KERNEL_MS + 2 * 24 * 4 / BYTES_PER_MS


@pytest.fixture
def gpu():
    return Gpu()


@pytest.fixture
def probed(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # for a lock that no other test holds

    def environment(edition="rtx"):
        opened = BindingsDriver(plug_in(gpu, tmp_path, monkeypatch.setattr), 0)
        monkeypatch.setattr(probe, "open_driver", lambda name, index: opened)
        return probe.probe(edition, "cuda-bindings", 0), opened

    return environment


@pytest.fixture
def run_on_double(gpu, probed, monkeypatch, tmp_path):
    def run(op, tensors=None, double=None, **keywords):
        found, opened = probed()
        plug_in(gpu, tmp_path, monkeypatch.setattr, **double or {})
        request = make_request(op, {}, keywords, tensors)
        task = request.code.task(request.case_at(()), Options(depth="run", timing_budget=0.02))
        outcome = Stages(task, EngineHost(load("rtx"), found, opened, lambda stage: None)).run()
        return Result(repro_with(request.code, outcome, task.options), request.code)

    return run


def writing(change):
    return {"distort": lambda outputs, feed: [change(output) for output in outputs]}


def test_a_right_engine_passes_and_is_timed_without_the_host(run_on_double, gpu):
    outcome = run_on_double(**SCALE, dynamic=True)
    assert (outcome.status, outcome.cuda_graph, outcome.noisy) == ("passed", True, False)
    assert gpu.call_ms > 4 * SCALE_MS and outcome.latency == pytest.approx(SCALE_MS)
    assert outcome.gb_per_s == pytest.approx((2 * 24 + 2) * 4 / SCALE_MS / 1e6) and outcome.tflops is None
    assert outcome.kernels[0]["inputs"] == ["fp32"]
    assert not any("Memcpy" in each for each in gpu.calls[gpu.calls.index("cuLaunchKernel") :])
    assert gpu.memory == {}


def test_without_a_graph_the_blocker_keeps_the_host_out(run_on_double, gpu):
    outcome = run_on_double(**SCALE, double={"hides_sizes": True})
    assert (outcome.cuda_graph, outcome.latency) == (False, pytest.approx(SCALE_MS))


def test_with_no_graph_and_no_blocker_the_latency_is_flagged(run_on_double, gpu):
    gpu.failing = "cuModuleLoadData"
    outcome = run_on_double(**SCALE, double={"hides_sizes": True})
    assert (outcome.status, outcome.cuda_graph, outcome.launch_bound) == ("passed", False, True)


@pytest.mark.parametrize(
    ("case", "operations"),
    [
        ({"op": "Conv", "input_shape": [1, 4, 7, 8], "group": 2}, 2 * (4 * 5 * 6) * (2 * 3 * 3)),
        ({"op": "ConvTranspose", "input_shape": [1, 2, 4, 4], "strides": [2, 2]}, 2 * (2 * 4 * 4) * (4 * 3 * 3)),
        (
            {"op": "Gemm", "transA": 1, "bias": "none", "input_shape": [3, 7], "other_shapes": {"B": [3, 5]}},
            2 * 7 * 3 * 5,
        ),
    ],
)
def test_the_rate_follows_from_the_layers(run_on_double, case, operations):
    outcome = run_on_double(**case)
    assert outcome.tflops == pytest.approx(operations / outcome.latency / 1e9)


def test_rtx_engines_are_held_to_tf32_only_after_products(run_on_double):
    like_tf32 = writing(lambda output: output * (1 + 4e-4))
    for op in ("Conv", "MatMul", "RNN"):
        outcome = run_on_double(op, double=like_tf32)
        assert (outcome.status, outcome.layers_status) == ("passed", "passed") and "TF32" in outcome.notes[-1]
    assert run_on_double("ReduceSum", double=like_tf32).blame == "builder"
    assert run_on_double("Conv", double=writing(lambda output: output * 1.05)).blame == "builder"


def test_classic_engines_and_turing_keep_fp32s_tolerance():
    def forces(edition, arch):
        return EngineHost(SimpleNamespace(edition=edition), SimpleNamespace(gpu_arch=arch), None, print).forces_tf32

    assert [forces("rtx", "sm89"), forces("rtx", "sm75"), forces("tensorrt", "sm89")] == [True, False, False]


def test_an_engine_that_writes_nothing_fails_even_where_zero_is_right(run_on_double):
    outcome = run_on_double(**SCALE | {"scale": 0}, double={"distort": lambda outputs, feed: None})
    assert (outcome.status, outcome.blame, outcome.layers_status) == ("mismatch", "builder", "passed")


def test_every_point_of_the_profile_is_compared(run_on_double):
    outcome = run_on_double(**SCALE, dynamic=True, double=writing(lambda y: y if y.size <= 24 else y / 2))
    assert outcome.message.startswith("at the max shape [5, 3, 4]")


@pytest.mark.parametrize("size", [0, 3])
def test_an_output_of_unknown_size_may_be_empty(run_on_double, size):
    assert run_on_double("Relu", {"x": np.ones(size)}, {"hides_sizes": True}).status == "passed"


def test_failures_to_load_or_run(run_on_double, gpu):
    assert "deserialize" in run_on_double(**SCALE, double={"distort": None}).message

    def then_failing(outputs, feed):
        gpu.failing = "cuStreamSynchronize"

    outcome = run_on_double(**SCALE, double={"distort": then_failing})
    assert (outcome.status, outcome.latency) == ("run_failed", None)
    assert "ILLEGAL_ADDRESS" in outcome.message


def test_the_probe_and_each_engine_hold_the_lock_from_load_to_free(run_on_double, gpu):
    held = []

    def note(what):
        try:
            FileLock(Path(tempfile.gettempdir(), "trtlab-gpu-double-0.lock")).acquire(timeout=0).lock.release()
            held.append((what, False))
        except Timeout:
            held.append((what, True))

    gpu.on_use = note
    run_on_double(**SCALE)
    assert set(held) == {("load", True), ("free", True)} and held.count(("load", True)) == 2


@pytest.mark.parametrize(("arch", "target"), [((7, 5), "SM75"), ((8, 9), "SM89"), ((9, 0), None)])
def test_engines_are_built_for_the_gpu_that_is_there(run_on_double, gpu, arch, target):
    gpu.arch = arch
    assert run_on_double(**SCALE).status == "passed"
    assert gpu.targets == [target, target]


def test_an_old_driver_is_named_with_the_package_to_take(probed, gpu, monkeypatch):
    gpu.cuda = 12040
    found, _ = probed()
    assert found.deepest == "build"
    assert all(words in found.obstacle for words in ("CUDA 12.4", "R580", "pip install tensorrt-rtx-cu12"))

    class NoBuilder:
        build_serialized_network = None

        def __init__(self, logger):
            raise TypeError("pybind11::init(): factory function returned nullptr")

    classic = TensorRT("rtx")
    classic.edition = "tensorrt"
    monkeypatch.setattr(tensorrt_rtx, "Builder", NoBuilder)
    monkeypatch.setattr(probe, "load", lambda edition: classic)
    monkeypatch.setattr(probe, "distributions", lambda name: [name == "tensorrt-cu13"])
    with pytest.raises(UnavailableError, match=r"tensorrt-cu13 needs CUDA 13.*pip install tensorrt-cu12"):
        probed("tensorrt")


def test_events_are_timed_before_cuda_12_8_and_the_probe_tries_that(run_on_double, probed, gpu, monkeypatch):
    def elapsed(result, start, end):
        ctypes.cast(result, ctypes.POINTER(ctypes.c_float))[0] = gpu.events[end.value] - gpu.events[start.value]
        return 0

    gpu.lacking = "cuEventElapsedTime"
    monkeypatch.setattr(driver, "driver_library", lambda: SimpleNamespace(cuEventElapsedTime=elapsed))
    assert run_on_double(**SCALE).latency == pytest.approx(SCALE_MS)
    gpu.lacking, gpu.failing = None, "cuEventElapsedTime"
    assert "cuEventElapsedTime" in probed()[0].obstacle


def test_workers_spread_over_the_visible_gpus(gpu):
    buses = [BindingsDriver(Bindings(gpu), index).device.bus for index in range(3)]
    assert buses == ["double:0", "double:1", "double:0"]
    assert BindingsDriver(Bindings(gpu), 0).device == Device("Double", "sm89", "double:0", "13.0", 2)


@pytest.fixture
def measure(gpu, monkeypatch):
    """On the double's clock, so that no test waits."""
    clock = SimpleNamespace(monotonic=lambda: gpu.host / 1000, perf_counter=time.perf_counter)
    monkeypatch.setattr(timing, "time", clock)
    opened = BindingsDriver(Bindings(gpu), 0)

    def run(lengths, budget=1.0):
        began, lengths = gpu.host, itertools.cycle(lengths)
        measured = timing.measure(opened, lambda count: (lambda: gpu.queue(count * next(lengths)), True), budget)
        return measured, (gpu.host - began) / 1000

    return run


def test_the_warm_up_is_long_only_after_idling(measure, gpu):
    cold, warm = measure([1.0])[1], measure([1.0])[1]
    gpu.host += 1000
    assert cold - warm == pytest.approx(0.18, abs=0.03) and measure([1.0])[1] == pytest.approx(cold, abs=0.03)


def test_measuring_ends_when_the_median_is_stable_or_the_budget_is_spent(measure):
    rare_outliers, seconds = measure([1.0] * 9 + [3.0], budget=5)
    assert (rare_outliers.median_ms, rare_outliers.noisy) == (pytest.approx(1), False) and seconds < 0.5
    for budget in (0.3, 0.9):
        unsteady, seconds = measure([1.0, 2.0, 3.0, 4.0], budget)
        assert unsteady.noisy and budget < seconds < budget + 0.15
