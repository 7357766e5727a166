"""What a program should compute: ONNX Runtime's answer, with ONNX's own evaluator as the second opinion."""

import re
import statistics
import time
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime

from trtlab.dtypes import Array
from trtlab.errors import InvalidCase, TrtlabError, first_line
from trtlab.judge.twin import HALVES, fp32_twin, widen
from trtlab.ops.case import Program
from trtlab.ops.graph import all_graphs

Feed = dict[str, Array]

_RANDOM = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
)
_ORT_NOISE = re.compile(
    r"^.*Status Message: |^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ .*?(\) const |\) |\] )"
)
_FATAL_ONLY = 4
_BASELINE_SECONDS = 0.02
_BASELINE_RUNS = 5


class NoReference(TrtlabError):
    """Neither implementation can run a program that may well be valid."""


def ort_session(model: onnx.ModelProto, optimise: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    serialized = model.SerializeToString()
    return onnxruntime.InferenceSession(serialized, options, ["CPUExecutionProvider"], enable_fallback=False)


def _reason(refusal: str) -> str:
    return _ORT_NOISE.sub("", refusal)


def _widened(feed: Feed) -> Feed:
    return {name: widen(value) for name, value in feed.items()}


def compute(model: onnx.ModelProto, feed: Feed) -> list[Array]:
    """A model's outputs in the types that it gives them. Raises InvalidCase or NoReference."""
    if len(model.graph.node) == 1 and (value := _constant_value(model.graph.node[0])) is not None:
        return [value]
    outputs = Reference(model).run(feed)
    types = [each.data_type for each in model.graph.initializer]
    types += [each.type.tensor_type.elem_type for each in model.graph.input]
    types += [each.i for node in model.graph.node for each in node.attribute if each.name in ("to", "dtype")]
    types += [each.t.data_type for node in model.graph.node for each in node.attribute]
    if not set(types) & set(HALVES):
        return outputs
    codes = [each.type.tensor_type.elem_type for each in onnx.shape_inference.infer_shapes(model).graph.output]
    with np.errstate(over="ignore"):
        return [
            a.astype(onnx.helper.tensor_dtype_to_np_dtype(code)) if code else a
            for a, code in zip(outputs, codes, strict=True)
        ]


def _constant_value(node: onnx.NodeProto) -> Array | None:
    is_tensor = node.op_type == "Constant" and node.attribute[0].HasField("t")
    return onnx.numpy_helper.to_array(node.attribute[0].t) if is_tensor else None


def _arrays(outputs: Any) -> list[Array]:
    if not all(isinstance(each, np.ndarray | np.generic) for each in outputs):
        raise TypeError("an output is not a tensor")
    return [np.asarray(each) for each in outputs]


class Reference:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._twin = fp32_twin(model)
        self.ort_refusal: str | None = None  # once set, ONNX's evaluator stands in

    @cached_property
    def _session(self) -> Any:
        return ort_session(self._twin)

    @cached_property
    def _evaluator(self) -> Any:
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        return ReferenceEvaluator(self._twin)

    @property
    def is_random(self) -> bool:
        return any(node.op_type in _RANDOM for graph in all_graphs(self._twin.graph) for node in graph.node)

    @property
    def objection(self) -> str | None:
        """Set where ONNX Runtime finds the program wrong, as opposed to lacking a kernel for it."""
        refusal = self.ort_refusal or ""
        if "while running" not in refusal or any(word in refusal.lower() for word in ("support", "implement")):
            return None
        return f"ONNX Runtime refuses these inputs: {_reason(refusal)}"

    def _evaluate(self, feed: Feed) -> list[Array]:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return _arrays(self._evaluator.run(None, {name: each.copy() for name, each in _widened(feed).items()}))

    def run(self, feed: Feed) -> list[Array]:
        """Raises InvalidCase or NoReference."""
        if self.ort_refusal is None:
            try:
                return _arrays(self._session.run(None, _widened(feed)))
            except MemoryError:
                raise
            except Exception as error:  # ONNX Runtime's exceptions share no base
                self.ort_refusal = first_line(error)
        try:
            return self._evaluate(feed)
        except MemoryError:
            raise
        except Exception as error:
            if self.objection:
                raise InvalidCase(self.objection) from None
            raise NoReference(
                f"neither ONNX Runtime ({_reason(self.ort_refusal)}) "
                f"nor ONNX's evaluator ({first_line(error)}) can run the program"
            ) from None

    def second_opinion(self, feed: Feed) -> list[Array] | None:
        if self.ort_refusal is not None:
            return None
        try:
            return self._evaluate(feed)
        except Exception:  # the failure then stands
            return None

    def cpu_time_ms(self, feed: Feed) -> float | None:
        """ONNX Runtime's median time for the fp32 twin, on one thread and with its optimisations."""
        if self.ort_refusal is not None:
            return None
        session, feed = ort_session(self._twin, optimise=True), _widened(feed)
        session.run(None, feed)
        times: list[float] = []
        while len(times) < _BASELINE_RUNS or sum(times) < _BASELINE_SECONDS:
            began = time.perf_counter()
            session.run(None, feed)
            times.append(time.perf_counter() - began)
        return statistics.median(times) * 1000


class FunctionReference(Reference):
    """A user's NumPy function, for an op that has no lowering."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.model)
        self._program = program

    def run(self, feed: Feed) -> list[Array]:
        assert self._program.reference
        inputs = {name: each.copy() for name, each in _widened(feed | self._program.constants).items()}
        try:
            with np.errstate(all="ignore"):
                returned = self._program.reference(inputs, dict(self._program.attrs))
            return _arrays(returned if isinstance(returned, list | tuple) else [returned])
        except Exception as error:
            raise NoReference(f"the op's reference raised {type(error).__name__}: {error}") from None

    def second_opinion(self, feed: Feed) -> list[Array] | None:
        return None

    def cpu_time_ms(self, feed: Feed) -> float | None:
        return None


def reference_for(program: Program) -> Reference:
    return FunctionReference(program) if program.reference else Reference(program.model)
