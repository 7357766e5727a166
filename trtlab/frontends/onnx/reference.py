"""What an ONNX program should compute: ONNX Runtime's answer, with ONNX's own evaluator as the stand-in."""

import re
import statistics
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime

from trtlab.core.dtypes import Array, Feed, is_float, widen
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import UsageError, first_line
from trtlab.core.facts import Fact, fact
from trtlab.core.program import Deviation, NoReference, Reference
from trtlab.frontends.onnx import deviations
from trtlab.frontends.onnx.custom.references import evaluator_ops, reference_of
from trtlab.frontends.onnx.graph import all_nodes
from trtlab.frontends.onnx.tidying import copy_of
from trtlab.frontends.onnx.twin import twin_of
from trtlab.frontends.onnx.weights import array_of, embed, embedded, mapped_weights

RANDOM = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
)
_ORT_NOISE = re.compile(
    r"^.*Status Message: |^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ .*?(\) const |\) |\] )"
)
_FATAL_ONLY = 4
_BASELINE_SECONDS = 0.02
_BASELINE_RUNS = 5


class _Refused(Exception):
    """One implementation can't run a model. Neither library's exceptions share a base."""


def _session(model: onnx.ModelProto, optimise: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    if not optimise:
        options.enable_cpu_mem_arena = False  # an arena keeps the most that it ever needed
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    arrays: dict[str, Array] = {}
    if mapped_weights(model):
        model = copy_of(model)
        arrays = {tensor.name: array_of(tensor) for tensor in mapped_weights(model)}
        arrays = {name: array for name, array in arrays.items() if array.dtype.kind != "V"}  # its bindings lack those
        embed(tensor for tensor in mapped_weights(model) if tensor.name not in arrays)
        options.add_external_initializers(
            list(arrays), list(map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays.values()))
        )
    serialized = model.SerializeToString()
    session = onnxruntime.InferenceSession(serialized, options, ["CPUExecutionProvider"], enable_fallback=False)
    session.mapped_weights = arrays  # it does not hold on to them itself
    return session


class _OnnxEvaluator:
    """ONNX's own, with the interface of a session."""

    def __init__(self, model: onnx.ModelProto) -> None:
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        if blind_spot := deviations.evaluator_blind_spot(model):
            raise _Refused(blind_spot)
        self._evaluator = ReferenceEvaluator(embedded(model), new_ops=evaluator_ops(model))

    def run(self, names: None, feed: Feed) -> Any:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return self._evaluator.run(names, {name: array.copy() for name, array in feed.items()})  # it writes to some


class _Runner:
    """ONNX Runtime or ONNX's evaluator on one model, set up at the first run."""

    def __init__(self, make: Any, model: onnx.ModelProto, gives_sequences: bool = False) -> None:
        self._make, self._model, self._gives_sequences = make, model, gives_sequences
        self._runner: Any = None

    def run(self, feed: Feed) -> list[Array]:
        """Raises _Refused."""
        try:
            self._runner = self._runner or self._make(self._model)
            outputs = self._runner.run(None, feed)
        except (MemoryError, UsageError):
            raise
        except Exception as error:
            raise _Refused(first_line(error)) from None
        allowed = (np.ndarray, np.generic, list) if self._gives_sequences else (np.ndarray, np.generic)
        if not all(isinstance(output, allowed) for output in outputs):
            raise _Refused("an output is not a tensor")
        outputs = [np.asarray(output) if isinstance(output, np.generic) else output for output in outputs]
        if isinstance(self._runner, onnxruntime.InferenceSession):
            return list(map(_in_its_type, outputs, self._runner.get_outputs()))
        return outputs


def _in_its_type(output: Any, declared: Any) -> Any:
    """ONNX Runtime gives fp8 as bytes."""
    if not declared.type.startswith("tensor(float8"):
        return output
    code = onnx.TensorProto.DataType.Value(declared.type.removeprefix("tensor(").removesuffix(")").upper())
    return output.view(onnx.helper.tensor_dtype_to_np_dtype(code))


def _widened(feed: Feed) -> Feed:
    return {name: widen(array) if isinstance(array, np.ndarray) else array for name, array in feed.items()}


class OnnxReference(Reference):
    def __init__(self, model: onnx.ModelProto, keeps_casts: bool = True, gives_sequences: bool = False) -> None:
        self._model = model
        self._twin = twin_of(model, np.dtype(np.float32), keeps_casts)
        self._runtime = _Runner(_session, self._twin, gives_sequences)
        self._stand_in = _Runner(_OnnxEvaluator, self._twin, gives_sequences)
        self._has_references = any(map(reference_of, all_nodes(model.graph)))
        # ONNX Runtime's; once there is one, the stand-in answers.
        self._refusal = "it lacks a custom operator" if self._has_references else ""

    def onnx_runtimes_outputs(self, feed: Feed) -> list[Array] | None:
        with suppress(_Refused):
            return self._runtime.run(_widened(feed))
        return None

    def run(self, feed: Feed) -> list[Array]:
        if not self._refusal:
            try:
                return self._runtime.run(_widened(feed))
            except _Refused as refusal:
                self._refusal = str(refusal)
        try:
            return self._stand_in.run(_widened(feed))
        except _Refused as refusal:
            if self.objection:
                raise InvalidCase(self.objection) from None
            raise NoReference(
                f"neither ONNX Runtime ({_ORT_NOISE.sub('', self._refusal)}) "
                f"nor ONNX's evaluator ({refusal}) can run the program"
            ) from None

    @cached_property
    def _float64_runners(self) -> list[_Runner]:
        twin = twin_of(self._model, np.dtype(np.float64))
        return [_Runner(_session, twin), _Runner(_OnnxEvaluator, twin)]

    def run_in_float64(self, feed: Feed) -> list[Array] | None:
        wide = {
            name: array.astype(np.float64) if array.dtype == np.float32 else array
            for name, array in _widened(feed).items()
        }
        for runner in () if self._has_references else self._float64_runners:  # those compute in fp32
            with suppress(_Refused):
                return runner.run(wide)
        return None

    def deviations(self, feed: Feed) -> Iterator[Deviation]:
        reach = deviations.of_onnx_runtime(self._model, feed)
        has_non_finite = any(is_float(array.dtype) and not np.isfinite(array).all() for array in feed.values())
        on_non_finite = deviations.on_non_finite_inputs(self._model) if has_non_finite else None
        if not reach and not on_non_finite:
            return
        second: list[Array] = []
        if reach and (explicit := deviations.with_explicit_padding(self._twin, feed)):
            with suppress(_Refused):
                second = _Runner(_session, explicit).run(_widened(feed))
        with suppress(_Refused):
            second = second or self._stand_in.run(_widened(feed))
        if reach:
            yield from deviations.settled(reach, self._model, self.run(feed), second)
        elif on_non_finite:
            yield from deviations.settled_where_non_finite(on_non_finite, self.run(feed), second)

    def cpu_time_ms(self, feed: Feed) -> float | None:
        """ONNX Runtime's median time for the fp32 twin, on one thread and with its optimisations."""
        if self._refusal:
            return None
        session, feed = _session(self._twin, optimise=True), _widened(feed)
        session.run(None, feed)
        times: list[float] = []
        while len(times) < _BASELINE_RUNS or sum(times) < _BASELINE_SECONDS:
            began = time.perf_counter()
            session.run(None, feed)
            times.append(time.perf_counter() - began)
        return statistics.median(times) * 1000

    @property
    def objection(self) -> str | None:
        """Set where ONNX Runtime finds the program wrong, as opposed to lacking a kernel for it."""
        lacks_kernel = any(word in self._refusal.lower() for word in ("support", "implement"))
        if "while running" not in self._refusal or lacks_kernel:
            return None
        return f"ONNX Runtime refuses these inputs: {_ORT_NOISE.sub('', self._refusal)}"

    @property
    def obstacle(self) -> str | None:
        is_random = any(node.op_type in RANDOM for node in all_nodes(self._model.graph))
        return "the program draws random numbers" if is_random else None

    def doubt(self, feed: Feed) -> str | None:
        return self.objection and f"{self.objection}, and ONNX's evaluator differs from TensorRT"

    @property
    def notes(self) -> list[Fact]:
        return [fact("evaluator_stands_in")] if self._refusal and not self._has_references else []
