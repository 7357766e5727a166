"""The checks, the most important first. Each gives words on what it saw, or raises."""

import importlib.util
import statistics
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.api import calls
from trtlab.api.result import Result
from trtlab.core.environment import Environment
from trtlab.core.errors import TrtlabError
from trtlab.core.options import Options
from trtlab.core.status import SILENT_FAULTS, Stage, Status
from trtlab.execution.scans.request import make_request
from trtlab.execution.scans.scanner import Scanner
from trtlab.execution.workers.machine import call_worker
from trtlab.execution.workers.process import WorkerServices
from trtlab.execution.workers.watching import Watch
from trtlab.frontends.registry import front_end_named
from trtlab.store.run_file import Store
from trtlab.trt.edition import module_of

_KNOWN_LENGTHS_MS = (0.05, 2.0)
_LENGTH_SHARE, _LAUNCH_MS = 0.05, 0.006  # what a known length may be missed by: a share, and a kernel's own start
_SAMPLED_OPS = [
    *front_end_named("paddle").op_names(),
    "AveragePool",
    "ConvTranspose",
    "Gather",
    "LayerNormalization",
    "ReduceMean",
    "Resize",
]
_MODEL = Path(__file__).with_name("block.onnx")  # Softmax(MatMul(a, a)) of a = Tanh(x), for x of shape [batch, 8, 8]


class NotRun(TrtlabError):
    """This machine or this TensorRT lacks what a check needs."""


class CheckFailed(AssertionError):
    pass


@dataclass(frozen=True)
class Check:
    title: str
    run: Callable[[Environment], str]
    needs_a_gpu: bool = True

    def obstacle(self, found: Environment) -> str:
        return found.obstacle if self.needs_a_gpu else ""


def _expect(holds: object, otherwise: object) -> None:
    if not holds:
        raise CheckFailed(str(otherwise))


def _check(found: Environment, op: Any, **keywords: Any) -> Result:
    keywords.setdefault("depth", "run")
    return calls.check(op, edition=found.edition, **keywords)


def _passing(found: Environment, op: Any, **keywords: Any) -> Result:
    result = _check(found, op, **keywords)
    _expect(result.status == Status.PASSED, f"{result} {result.traceback}".strip())
    return result


def _built(found: Environment, op: str, **keywords: Any) -> Result:
    """Checks a case for what not every TensorRT builds on every GPU."""
    result = _check(found, op, **keywords)
    if result.status in (Status.REJECTED, Status.BUILD_FAILED):
        raise NotRun(f"{found.title} does not build {op} so for this GPU: {result.message}")
    _expect(result.status == Status.PASSED, result)
    return result


def _builds(found: Environment) -> str:
    result = _passing(found, "conv2d", precision="fp16", depth="build")
    return f"a convolution built in {result.build_time:.2f} s, and its layers are right"


def _static_shapes(found: Environment) -> str:
    result = _passing(found, "conv2d", precision="fp16")
    _expect(0 < result.latency <= result.latency_p95, f"the latency is {result.latency} ms")
    _expect(result.kernels, "the inspector names no kernel")
    how = "as a CUDA graph" if result.cuda_graph else "without a CUDA graph"
    return f"a convolution took {result.latency * 1000:.1f} us, {how}"


def _dynamic_shapes(found: Environment) -> str:
    for op in ("scale", "conv2d", "concat", "fc"):
        _passing(found, op, dynamic=True, precision="fp16")
    return "four engines are right at three batch sizes each"


def _precision(precision: str, found: Environment) -> str:
    if precision in ("int8", "fp8"):
        result = _built(found, "quantized_add", precision=precision)
        return f"right within a step, {'in' if result.ran_quantized else 'although not in'} {precision} kernels"
    _built(found, "scale", scale=2, precision=precision)
    return f"a product is off by {_built(found, 'fc', precision=precision).error:.2g} of the tolerance"


def _time_known_lengths(services: WorkerServices, lengths: tuple[float, ...]) -> list[float] | None:
    services.enter(Stage.PREPARING)
    return services.host().time_spins(lengths)


def _known_length(found: Environment) -> str:
    times = call_worker(_time_known_lengths, _KNOWN_LENGTHS_MS, Options(edition=found.edition), Watch())
    if times is None:
        raise NotRun("the driver can't compile a kernel, so latencies may include the host's delay")
    pairs = list(zip(_KNOWN_LENGTHS_MS, times, strict=True))
    words = ", and ".join(f"{length * 1000:g} us measured as {time * 1000:.1f}" for length, time in pairs)
    _expect(all(abs(time - length) <= _LENGTH_SHARE * length + _LAUNCH_MS for length, time in pairs), words)
    return words


def _latency_follows_work(found: Environment) -> str:
    small, large, again = (_passing(found, "scale", scale=2, input_shape=[size]) for size in (16, 2**23, 2**23))
    times = [result.latency for result in (large, again)]
    words = (
        f"16 values took {small.latency * 1000:.1f} us, and 8 million {times[0] * 1000:.1f} and {times[1] * 1000:.1f}"
    )
    _expect(min(times) > 2 * small.latency and not large.launch_bound, words)
    _expect(max(times) - min(times) < 0.1 * statistics.fmean(times), f"{words}; is something else using the GPU?")
    return f"{words}, at {large.gb_per_s:.0f} GB/s"


def _shape_tensors(found: Environment) -> str:
    _passing(found, "Reshape", shape=[4, 6], other_inputs="runtime")
    return "a Reshape takes its shape at run time"


def _data_dependent_sizes(found: Environment) -> str:
    for values in ([0.0, 1.0, 2.0], [0.0, 0.0, 0.0]):
        _built(found, "NonZero", tensors={"x": values})
    return "NonZero is right with two results and with none"


def _blame(found: Environment) -> str:
    def negating(network: Any, inputs: dict[str, Any], attrs: dict[str, Any]) -> Any:
        return network.add_unary(inputs["x"], module_of(network).UnaryOperation.NEG).get_output(0)

    result = _check(found, "Relu", converter=negating)
    _expect((result.status, result.blame) == (Status.MISMATCH, "converter"), result)
    return "a wrong converter is found, and blamed"


def _both_drivers(found: Environment) -> str:
    if not importlib.util.find_spec("pycuda"):
        raise NotRun("pycuda is not installed")
    first, second = (_passing(found, "scale", scale=2, driver=driver) for driver in ("cuda-bindings", "pycuda"))
    _expect(np.array_equal(first.outputs[0], second.outputs[0]), "the two drivers give different outputs")
    return f"equal outputs, in {first.latency * 1000:.1f} us and, through pycuda, {second.latency * 1000:.1f}"


def _cancel_and_resume(found: Environment) -> str:
    request = make_request("scale", {"scale": list(range(2, 10))}, {})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:

        def scan(is_cancelled: bool) -> Scanner:
            scanner = Scanner(request, Options(edition=found.edition), workers=1)
            stop = scanner.cancelled if is_cancelled else threading.Event()
            scanner.begin(Store(Path(folder, "run.trtlab"), create=True))
            scanner.run(lambda: stop.set() if scanner.done else None)
            return scanner

        first, second = scan(is_cancelled=True), scan(is_cancelled=False)
    words = f"at depth {second.depth}, stopped after {first.done} of {request.count} cases and reused {second.reused}"
    _expect(0 < second.reused == first.done and second.done == request.count and not second.failed, words)
    return words


def _whole_model(found: Environment) -> str:
    result = calls.audit(_MODEL, dims={"batch": (1, 4)}, edition=found.edition, depth="run", workers=1, progress=False)
    _expect(result.status == "passed", result)
    return f"an engine is within {result.errors['y']:.1g} of the truth at both ends of its profile"


def _evaluator(found: Environment) -> str:
    frame = calls.atlas(_SAMPLED_OPS, sample=3, edition=found.edition, timing_budget=0.01, progress=False).frame
    compared = frame[frame.layers_status.isin([Status.PASSED, *SILENT_FAULTS])]
    differing = compared[(compared.status == Status.PASSED) != (compared.layers_status == Status.PASSED)]
    _expect(len(compared) > len(frame) / 2, f"only {len(compared)} of {len(frame)} cases got as far as an engine")
    _expect(differing.empty, "; ".join(f"{row.op}: {row.status} {row.message}" for row in differing.itertuples()))
    return f"layers and engines agree in all {len(compared)} cases"


CHECKS = {
    "build": Check("converting and building", _builds, needs_a_gpu=False),
    "static": Check("static shapes", _static_shapes),
    "dynamic": Check("dynamic shapes", _dynamic_shapes),
    **{name: Check(name, partial(_precision, name)) for name in ("fp32", "tf32", "fp16", "bf16")},
    "timer": Check("timing a kernel of known length", _known_length),
    "latency": Check("latency follows the work", _latency_follows_work),
    "shape-tensors": Check("shape tensors", _shape_tensors),
    "data-dependent": Check("data-dependent sizes", _data_dependent_sizes),
    "blame": Check("blame", _blame),
    **{name: Check(name, partial(_precision, name)) for name in ("int8", "fp8")},
    "drivers": Check("both drivers", _both_drivers),
    "resume": Check("cancel and resume", _cancel_and_resume, needs_a_gpu=False),
    "audit": Check("auditing a model", _whole_model),
    "evaluator": Check("layers against engines", _evaluator),
}
