"""The run stage without a GPU: real conversion, builds and drivers, on a stand-in for CUDA and a double of the runtime.

One test runs the others again in a new process: through pycuda, and on a driver from before CUDA 12.8.
"""

import itertools
import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorrt_rtx
from filelock import FileLock, Timeout
from gpu_doubles import BYTES_PER_MS, KERNEL_MS, plug_in
from standin import Gpu, environment_with_pycuda

from trtlab.api.result import Result
from trtlab.core.errors import UnavailableError
from trtlab.core.options import Options
from trtlab.execution.scans.request import make_request
from trtlab.execution.stages import Stages
from trtlab.present.export.repro import repro_with
from trtlab.trt import driver, probe, timing
from trtlab.trt.driver import CudaError, Device
from trtlab.trt.edition import TensorRT, load
from trtlab.trt.host import EngineHost

SCALE = {"op": "scale", "scale": 2, "converter": "native"}
SCALE_MS = KERNEL_MS + 2 * 24 * 4 / BYTES_PER_MS
DRIVER = os.environ.get("STANDIN_DRIVER", "cuda-bindings")
HAS_GRAPHS = DRIVER != "pycuda"


@pytest.fixture
def gpu():
    return Gpu()


def new_driver(index=0):
    return driver.open_driver.__wrapped__(DRIVER, index)


@pytest.fixture
def probed(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # for a lock that no other test holds

    def environment(edition="rtx", **double):
        plug_in(gpu, tmp_path, monkeypatch.setattr, **double)
        opened = new_driver()
        monkeypatch.setattr(probe, "open_driver", lambda name, index: opened)
        return probe.probe(edition, DRIVER, 0), opened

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
    assert (outcome.status, outcome.cuda_graph, outcome.noisy) == ("passed", HAS_GRAPHS, False)
    assert gpu.call_ms > 4 * SCALE_MS and outcome.latency == pytest.approx(SCALE_MS, 1e-3)
    assert outcome.gb_per_s == pytest.approx((2 * 24 + 2) * 4 / SCALE_MS / 1e6, 1e-3) and outcome.tflops is None
    assert outcome.kernels[0]["inputs"] == ["fp32"]
    assert not any("Memcpy" in each for each in gpu.calls[gpu.calls.index("cuLaunchKernel") :])
    assert (gpu.leaks, gpu.violations) == (0, 0)


def test_without_a_graph_the_blocker_keeps_the_host_out(run_on_double, gpu):
    outcome = run_on_double(**SCALE, double={"hides_sizes": True})
    assert (outcome.cuda_graph, outcome.latency) == (False, pytest.approx(SCALE_MS, 1e-3))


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


@pytest.mark.parametrize(("arch", "target"), [(75, "SM75"), (89, "SM89"), (90, None)])
def test_engines_are_built_for_the_gpu_that_is_there(run_on_double, gpu, arch, target):
    gpu.arch = arch
    assert run_on_double(**SCALE).status == "passed"
    assert gpu.targets == [target, target]


def test_an_old_driver_is_named_with_the_package_to_take(probed, gpu, monkeypatch):
    new_driver()  # cuda-bindings looks its functions up once
    gpu.cuda = 12040
    found, _ = probed(needs_cuda_13=True)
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
        probed("tensorrt", needs_cuda_13=True)


def test_the_probe_tries_timing(probed, gpu, monkeypatch):
    monkeypatch.setattr(probe, "distributions", lambda name: [])  # or an old driver would be blamed
    gpu.failing = "cuEventElapsedTime"
    assert "cuEventElapsedTime" in probed()[0].obstacle


@pytest.mark.skipif("STANDIN_DRIVER" in os.environ, reason="this is that process")
@pytest.mark.parametrize(("name", "cuda"), [("pycuda", "13000"), ("cuda-bindings", "12040")])
def test_all_of_this_holds_for_another_driver(name, cuda, python, tmp_path):
    variables = environment_with_pycuda(tmp_path) if name == "pycuda" else {}
    done = python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, STANDIN_DRIVER=name, STANDIN_CUDA=cuda, **variables
    )
    assert done.returncode == 0 and " passed, 2 skipped" in done.stdout, done.stdout


def test_an_output_on_the_host_outlasts_the_next_point(run_on_double):
    assert run_on_double("Shape", dynamic=True).status == "passed"


def test_whichever_call_fails_the_case_says_so_and_no_capture_stays_open(run_on_double, gpu):
    run_on_double(**SCALE)
    names, statuses = set(gpu.calls) - {"cuInit", "cuDriverGetVersion"}, {}
    assert {"cuMemAlloc", "cuMemcpyDtoHAsync", "cuEventRecord", "standin_kernel"} < names
    for name in sorted(names):
        Gpu.__init__(gpu)
        gpu.failing = name
        try:
            outcome = run_on_double(**SCALE)
        except UnavailableError:
            statuses[name] = "no GPU"
            continue
        statuses[name] = outcome.status
        assert not gpu.violations and (not gpu.leaks or name in ("cuMemFree", "cuGraphDestroy")), name
    # Timing can do without a graph or the kernel that waits, and the engine has run by the time that it is freed.
    dispensable = {"cuModuleLoadData", "cuModuleGetFunction", "cuStreamEndCapture", "cuMemFree"}
    assert {name for name, status in statuses.items() if status not in ("no GPU", "run_failed")} == dispensable & names


@pytest.mark.parametrize("removed", ["synchronize", "free", "upload"])
def test_the_stand_in_notices_a_step_that_a_driver_leaves_out(run_on_double, gpu, monkeypatch, removed):
    monkeypatch.setattr(type(new_driver()), removed, lambda *_: None)
    outcome = run_on_double(**SCALE)
    assert gpu.leaks if removed == "free" else outcome.status in ("run_failed", "mismatch")


def test_the_stand_in_refuses_freed_and_foreign_memory(gpu):
    opened, data = new_driver(), np.ones(8, np.uint8)
    with pytest.raises(CudaError):
        opened.upload(data.ctypes.data, data)
    opened.upload(address := opened.allocate(8), data)
    opened.free(address)
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        opened.synchronize()


def test_a_capture_ends_whatever_happens_within(gpu):
    opened = new_driver()
    if HAS_GRAPHS:
        with pytest.raises(CudaError, match="CAPTURE_UNSUPPORTED"):
            opened.capture(opened.synchronize)
    assert opened.capture(lambda: False) is None and not gpu.leaks
    opened.synchronize()


def test_workers_spread_over_the_visible_gpus(gpu):
    buses = [new_driver(index).device.bus for index in range(3)]
    assert buses == ["double:0", "double:1", "double:0"]
    assert new_driver().device == Device("Double", "sm89", "double:0", f"{gpu.cuda // 1000}.{gpu.cuda % 100 // 10}", 2)


@pytest.fixture
def measure(gpu, monkeypatch):
    """On the double's clock, so that no test waits."""
    clock = SimpleNamespace(monotonic=lambda: gpu.host_ms / 1000, perf_counter=time.perf_counter)
    monkeypatch.setattr(timing, "time", clock)
    opened = new_driver()

    def run(lengths, budget=1.0):
        began, lengths = gpu.host_ms, itertools.cycle(lengths)
        measured = timing.measure(
            opened, lambda count: (lambda: gpu.queue(opened.stream, count * next(lengths)), True), budget
        )
        return measured, (gpu.host_ms - began) / 1000

    return run


def test_the_warm_up_is_long_only_after_idling(measure, gpu):
    cold, warm = measure([1.0])[1], measure([1.0])[1]
    gpu.host_ms += 1000
    assert cold - warm == pytest.approx(0.18, abs=0.03) and measure([1.0])[1] == pytest.approx(cold, abs=0.03)


def test_measuring_ends_when_the_median_is_stable_or_the_budget_is_spent(measure):
    rare_outliers, seconds = measure([1.0] * 9 + [3.0], budget=5)
    assert (rare_outliers.median_ms, rare_outliers.noisy) == (pytest.approx(1), False) and seconds < 0.5
    for budget in (0.3, 0.9):
        unsteady, seconds = measure([1.0, 2.0, 3.0, 4.0], budget)
        assert unsteady.noisy and budget < seconds < budget + 0.15
