"""One case through every stage. This runs in a worker."""

import hashlib
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from trtlab import edition
from trtlab.converters import convert
from trtlab.converters.native import NATIVE
from trtlab.dtypes import QUANTIZED, Array
from trtlab.engine import kernels, timing
from trtlab.engine.build import BuildFailed, Built, build
from trtlab.engine.driver import CudaError, Driver
from trtlab.engine.session import RunFailed, Session
from trtlab.errors import InvalidCase, require
from trtlab.judge import evidence
from trtlab.judge.reference import NoReference, Reference
from trtlab.judge.status import SILENT_FAULTS
from trtlab.judge.tolerance import BASE, ToleranceRule
from trtlab.judge.verdict import Judge, Verdict
from trtlab.layers.evaluator import evaluate
from trtlab.layers.network import Network
from trtlab.layers.reader import read_network
from trtlab.layers.semantics.base import LayerError, Meaningless, Undefined
from trtlab.ops.case import Program
from trtlab.ops.programs import programs_of
from trtlab.ops.quantized import quantize
from trtlab.ops.registry import define
from trtlab.scanning.builds import build_key, build_once
from trtlab.scanning.case_files import case_files
from trtlab.scanning.outcome import Outcome
from trtlab.scanning.task import Task

Outputs = dict[str, list[Array] | Verdict]

_MAX_LAYERS_KEPT = 200
_MAX_KERNELS_KEPT = 50
_TF32_SIZED_ERROR = BASE["tf32"] / BASE["fp32"]
_STATUS_OF: dict[type[Exception], str] = {
    InvalidCase: "invalid",
    convert.Rejected: "rejected",
    BuildFailed: "build_failed",
    RunFailed: "run_failed",
    CudaError: "run_failed",
}


class Pipeline:
    """Fills in an outcome. `driver` is needed only at depth run, and to build with classic TensorRT."""

    def __init__(self, task: Task, outcome: Outcome, driver: Driver | None, enter: Callable[[str], None]) -> None:
        self._task, self._outcome, self._driver, self._enter = task, outcome, driver, enter
        self._config = task.case.config
        self._tensorrt = edition.load(outcome.environment.edition)
        self._network: Network | None = None

    def run(self) -> None:
        outcome = self._outcome
        self._tensorrt.take_errors()
        try:
            self._stages()
        except tuple(_STATUS_OF) as error:
            outcome.status, outcome.message = _STATUS_OF[type(error)], str(error)
            if trace := getattr(error, "user_traceback", ""):
                outcome.evidence["traceback"] = trace
        if self._network and self._keeps_evidence:
            outcome.evidence["layers"] = self._network.describe()[:_MAX_LAYERS_KEPT]

    @property
    def _keeps_evidence(self) -> bool:
        return self._task.keep_arrays or self._outcome.status != "passed"

    def _stages(self) -> None:
        self._enter("making the program")
        if self._task.definition:
            define(self._task.definition.open())
        *attempts, last = programs_of(self._task.case)
        for program in attempts:
            with suppress(convert.Rejected):
                return self._judge(program)
            self._outcome.notes.clear()
        return self._judge(last)

    def _judge(self, program: Program) -> None:
        outcome, options = self._outcome, self._task.options
        self._enter("running the reference")
        if self._config["precision"] in QUANTIZED:
            program = self._quantized(program)
        if self._task.keep_files:
            outcome.files |= case_files(program)
        rule = ToleranceRule(program, self._config["precision"], options.rtol, options.atol)
        judge = Judge(program, rule, options.tolerance, self._task.case.expected)
        outcome.notes += [*program.notes, *judge.notes]
        expected = next(iter(judge.expected.values()), [])
        outcome.expected_digest = _digest(expected)
        outcome.expected = expected if self._task.keep_arrays else []
        if options.baseline and judge.expected:
            outcome.ort_cpu_time = judge.reference.cpu_time_ms(program.main_feed)
        definition, network = self._convert(program)
        plan = None if outcome.depth == "convert" else self._build(definition, network, program)
        self._enter("evaluating the layers")
        infos = [network.tensors[index] for index in network.outputs]
        outputs = _evaluate(network, program)
        verdict = judge.verdict(infos, outputs)
        if outcome.depth == "run" and plan is not None:
            outcome.layers_status, by_layers = verdict.status, verdict
            outputs = self._run_engine(plan, program, [info.name for info in infos])
            self._enter("comparing")
            verdict = judge.verdict(infos, outputs)
            verdict = by_layers if by_layers.is_final and verdict.status in ("mismatch", "disputed") else verdict
        self._record(verdict, judge, outputs)
        if outcome.depth == "run":
            self._place_blame()
        elif verdict.status == "mismatch" and _only_rounding_fails(network, program, judge):
            outcome.message += "; the layers match without their 16-bit rounding, so this is lost accuracy"

    def _quantized(self, program: Program) -> Program:
        require(not program.reference, "int8 and fp8 need an op with an ONNX lowering")
        reference = Reference(program.model)
        try:
            return quantize(program, self._config, [reference.run(feed) for feed in program.feeds.values()])
        except NoReference as error:
            raise InvalidCase(f"no scales can be taken from the data: {error}") from None

    def _convert(self, program: Program) -> tuple[Any, Network]:
        self._enter("converting")
        tensorrt, name = self._tensorrt, self._config["converter"]
        if self._task.converter:
            definition = convert.call(tensorrt, program, self._task.converter.open())
        elif name == "native":
            definition = convert.call(tensorrt, program, NATIVE[self._task.case.op])
        else:
            definition = convert.parse(tensorrt, program)
        complaints = tensorrt.take_errors()
        self._enter("reading the network")
        self._network = network = read_network(tensorrt.trt, definition)
        self._outcome.network_digest = network.digest
        while_reading = tensorrt.take_errors()
        if any(network.tensors[index].shape is None for index in network.outputs):
            raise BuildFailed(complaints or while_reading or "TensorRT can infer no shape for an output")
        if complaints:
            self._outcome.notes.append(f"TensorRT complained during conversion: {complaints}")
        return definition, network

    @contextmanager
    def _gpu(self, stage: str) -> Iterator[None]:
        """Sole use of the GPU among all trtlab processes, so that nothing disturbs a measurement."""
        assert self._driver
        self._enter("waiting for the GPU")
        name = f"trtlab-gpu-{self._driver.device.bus.replace(':', '-').lower()}.lock"
        with FileLock(Path(tempfile.gettempdir(), name), mode=0o666).acquire(poll_interval=0.005):
            self._enter(stage)
            yield

    def _build(self, definition: Any, network: Network, program: Program) -> bytes:
        self._enter("building")

        def build_now() -> Built:
            # Classic TensorRT times kernels on the GPU while it builds.
            with nullcontext() if self._tensorrt.edition == "rtx" else self._gpu("building"):
                return build(self._tensorrt, definition, program, self._config)

        outcome, folder = self._outcome, self._task.builds
        # A user's function can set what the reader does not see, such as a tensor's formats.
        shared = folder and not self._task.converter
        key = shared and build_key(network, program, self._config, (outcome.depth, outcome.environment.gpu))
        built = build_once(folder, key, build_now, outcome.depth == "run") if folder and key else build_now()
        outcome.build_time, outcome.engine_size, outcome.build_reused = (
            built.seconds,
            built.size,
            built.reused,
        )
        self._record_kernels(built.kernels)
        if self._task.keep_files:
            outcome.files["model.engine"] = built.plan
        return built.plan

    def _record_kernels(self, listed: list[kernels.Kernel] | None) -> None:
        if listed is None:
            return
        outcome, precision = self._outcome, self._config["precision"]
        launched = kernels.launches(listed)
        outcome.kernel_count, outcome.kernels = len(launched), launched[:_MAX_KERNELS_KEPT]
        outcome.ran_quantized = kernels.ran_quantized(launched, precision) if precision in QUANTIZED else None

    def _run_engine(self, plan: bytes, program: Program, names: list[str]) -> Outputs:
        assert self._driver
        outcome = self._outcome
        self._enter("loading the engine")
        with Session(self._tensorrt, self._driver, plan) as session, self._gpu("running the engine"):
            outcome.compile_time = session.compile_seconds
            # The main point runs last, so that it is the one timed.
            ran = {point: session.run(feed, names) for point, feed in reversed(program.feeds.items())}
            self._record_kernels(kernels.from_inspector(session.inspect()))
            self._enter("timing")
            launch, outcome.cuda_graph = session.launcher()
            measured = timing.measure(self._driver, launch)
        outcome.latency, outcome.latency_p95 = measured.median_ms, measured.p95_ms
        outcome.latency_spread, outcome.noisy = measured.spread, measured.noisy
        outcome.launch_bound = measured.launch_bound
        return {point: ran[point] for point in program.feeds}

    def _record(self, verdict: Verdict, judge: Judge, outputs: Outputs) -> None:
        outcome = self._outcome
        outcome.status, outcome.message = verdict.status, verdict.message
        if verdict.worst:
            outcome.error = verdict.worst.ratio / self._task.options.tolerance
            outcome.max_abs_error = max(each.max_abs for each in verdict.comparisons)
            outcome.max_rel_error = max(each.max_rel for each in verdict.comparisons)
        arrays = {point: each if isinstance(each, list) else [] for point, each in outputs.items()}
        if self._task.keep_arrays:
            outcome.outputs = next(iter(arrays.values()))
        if self._keeps_evidence and verdict.worst:
            outcome.evidence |= evidence.of_comparison(verdict.worst)
        elif self._keeps_evidence:
            outcome.evidence |= evidence.of_arrays(judge.expected.get(verdict.point, []), arrays[verdict.point])

    def _place_blame(self) -> None:
        outcome = self._outcome
        if outcome.status not in SILENT_FAULTS:
            if outcome.layers_status in SILENT_FAULTS:
                outcome.notes.append("The engine is right although its layers, evaluated in NumPy, are not.")
        elif outcome.layers_status in SILENT_FAULTS:
            outcome.blame = "converter"
            outcome.message += "; the layers are wrong too, so the converter is at fault"
        elif outcome.layers_status == "passed":
            outcome.blame = "builder"
            outcome.message += "; the layers are right, so the builder or a kernel is at fault"
            if self._config["precision"] == "fp32" and (outcome.error or math.inf) < _TF32_SIZED_ERROR:
                outcome.notes.append("The error is as small as TF32's would be, although TF32 is off.")


def _digest(arrays: list[Array]) -> str:
    hasher = hashlib.blake2b(repr([each.shape for each in arrays]).encode(), digest_size=8)
    for array in arrays:
        hasher.update(array.tobytes())
    return hasher.hexdigest()


def _evaluate(network: Network, program: Program, rounding: bool = True) -> Outputs:
    outputs: Outputs = {}
    for point, feed in program.feeds.items():
        try:
            outputs[point] = evaluate(network, feed, rounding)
        except Undefined as reason:
            shapes = [each.shape for each in reason.stand_ins or ()]
            outputs[point] = Verdict("unchecked", str(reason), shapes=shapes, is_final=isinstance(reason, Meaningless))
        except LayerError as error:
            outputs[point] = Verdict("wrong_shape", f"the network can't run on these inputs: {error}")
    return outputs


def _only_rounding_fails(network: Network, program: Program, judge: Judge) -> bool:
    if not any(each.dtype.itemsize == 2 for each in network.tensors):
        return False
    infos = [network.tensors[index] for index in network.outputs]
    return judge.verdict(infos, _evaluate(network, program, rounding=False)).status == "passed"
