"""From outputs to a status."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from trtlab.dtypes import FLOAT32, Array, DType, is_float
from trtlab.judge.compare import Comparison, compare
from trtlab.judge.reference import Feed, NoReference, reference_for
from trtlab.judge.tolerance import Tolerance, ToleranceRule
from trtlab.layers.network import TensorInfo
from trtlab.ops.case import Program
from trtlab.ops.lowering import dims_of

_PRECEDENCE = ("wrong_shape", "mismatch", "disputed", "unchecked", "passed")


@dataclass(frozen=True)
class Verdict:
    status: str
    message: str = ""
    comparisons: tuple[Comparison, ...] = ()
    point: str = ""
    shapes: list[Any] | None = None  # of outputs whose values are unknown
    is_final: bool = False  # unchecked, and an engine's values would not settle it either

    @property
    def worst(self) -> Comparison | None:
        return max(self.comparisons, key=lambda each: each.ratio, default=None)


def _fits(shape: Any, known: Any) -> bool:
    """Whether `shape` agrees with one in which -1 or None stands for any size."""
    return len(shape) == len(known) and all(b in (-1, None, a) for a, b in zip(shape, known, strict=True))


class Judge:
    """Knows what one program should give at each point of its profile. Raises InvalidCase."""

    def __init__(self, program: Program, rule: ToleranceRule, limit: float, known: list[Array] | None = None) -> None:
        self._program, self._rule, self._limit = program, rule, limit
        self.reference = reference_for(program)
        self.notes: list[str] = []
        self.expected: dict[str, list[Array]] = {}
        self._tolerances: dict[str, list[Tolerance]] = {}
        self._obstacle = "the program draws random numbers" if self.reference.is_random else ""
        self._is_known = known is not None
        try:
            self.expected = {point: known or self.reference.run(feed) for point, feed in program.feeds.items()}
        except NoReference as error:
            self._obstacle = str(error)
        if self.reference.ort_refusal and self.expected:
            self.notes.append("ONNX Runtime can't run this program, so ONNX's reference evaluator stands in.")
        if np.dtype(np.float64) in self._dtypes():
            self.notes.append("TensorRT narrows float64 to fp32, which is accepted.")

    def _dtypes(self) -> list[DType | None]:
        if self._program.reference:  # NumPy's own float type says nothing of the op's
            own = next(iter(self._program.main_feed.values())).dtype
            return [
                own if is_float(each.dtype) and is_float(own) else None
                for each in next(iter(self.expected.values()), [])
            ]
        types = [output.type.tensor_type.elem_type for output in self._program.model.graph.output]
        return [np.dtype(onnx.helper.tensor_dtype_to_np_dtype(each)) if each else None for each in types]

    def verdict(self, infos: list[TensorInfo], outputs: dict[str, list[Array] | Verdict]) -> Verdict:
        """`infos` is what TensorRT infers. `outputs` has, for each point, arrays or the reason for none."""
        verdicts = []
        for point, actual in outputs.items():
            verdict = self._at(point, infos, actual)
            message = verdict.message
            if message and len(outputs) > 1:
                shapes = ", ".join(str(list(each.shape)) for each in self._program.feeds[point].values())
                message = f"at the {point} shape {shapes}: {message}"
            verdicts.append(replace(verdict, message=message, point=point))
        first = min(verdicts, key=lambda each: _PRECEDENCE.index(each.status))
        peers = [each for each in verdicts if each.status == first.status]
        chosen = max(peers, key=lambda each: each.worst.ratio if each.worst else 0)
        comparisons = tuple(each for verdict in peers for each in verdict.comparisons)
        return replace(chosen, comparisons=comparisons)

    def _at(self, point: str, infos: list[TensorInfo], actual: list[Array] | Verdict) -> Verdict:
        feed, expected = self._program.feeds[point], self.expected.get(point)
        if wrong := self._wrong_types(infos):
            return Verdict("wrong_shape", wrong)
        if expected is None:
            return Verdict("unchecked", self._obstacle)
        shapes = [each.shape for each in (infos if isinstance(actual, Verdict) else actual)]
        shapes = (actual.shapes if isinstance(actual, Verdict) else None) or shapes
        for index, (shape, wanted) in enumerate(zip(shapes, expected, strict=True)):
            if not _fits(wanted.shape, shape):
                message = f"{self._output(index)} has shape {list(shape or ())}, expected {list(wanted.shape)}"
                if self._inference_agrees(shapes):
                    return Verdict("disputed", f"{message}; ONNX's shape inference agrees with TensorRT")
                return self._appeal(Verdict("wrong_shape", message), feed, actual, shapes)
        if isinstance(actual, Verdict):
            return actual
        if self._obstacle:
            return Verdict("unchecked", self._obstacle)
        if point not in self._tolerances:
            self._tolerances[point] = self._tolerances_for(expected, actual, feed)
        comparisons = tuple(map(compare, expected, actual, self._tolerances[point]))
        for index, comparison in enumerate(comparisons):
            if comparison.ratio > self._limit:
                prefix = f"output {index}: " if len(comparisons) > 1 else ""
                failure = Verdict("mismatch", prefix + comparison.describe(self._limit), comparisons)
                return self._appeal(failure, feed, actual, shapes)
        return Verdict("passed", "", comparisons)

    def _tolerances_for(self, expected: list[Array], actual: list[Array], feed: Feed) -> list[Tolerance]:
        return self._rule.tolerances(expected, [each.dtype for each in actual], feed, self.reference.run)

    def _output(self, index: int) -> str:
        return f"output {index}" if len(self._dtypes()) > 1 else "the output"

    def _wrong_types(self, infos: list[TensorInfo]) -> str | None:
        dtypes = self._dtypes()
        if dtypes and len(infos) != len(dtypes):
            return f"the network has {len(infos)} outputs, expected {len(dtypes)}"
        for index, (info, dtype) in enumerate(zip(infos, dtypes, strict=False)):
            if dtype is not None and info.dtype != (FLOAT32 if dtype == np.float64 else dtype):
                return f"{self._output(index)} has type {info.dtype.name}, expected {dtype.name}"
        return None

    def _inference_agrees(self, shapes: list[Any]) -> bool:
        """Whether inference sides with TensorRT on a size that the reference has otherwise."""
        inferred = [dims_of(output) for output in self._program.model.graph.output]
        if self._is_known or not inferred or None in inferred or not all(map(_fits, shapes, inferred)):
            return False
        return any(not all(map(_fits, (a.shape for a in each), inferred)) for each in self.expected.values())

    def _appeal(self, failure: Verdict, feed: Feed, actual: list[Array] | Verdict, shapes: list[Any]) -> Verdict:
        if self.reference.objection and not self._is_known:
            return Verdict("unchecked", f"{self.reference.objection}, and ONNX's evaluator differs from TensorRT")
        second = None if self._is_known else self.reference.second_opinion(feed)
        if second is None or not all(_fits(each.shape, shape) for each, shape in zip(second, shapes, strict=True)):
            return failure
        if not isinstance(actual, Verdict):
            comparisons = map(compare, second, actual, self._tolerances_for(second, actual, feed))
            if any(each.ratio > self._limit for each in comparisons):
                return failure
        message = f"{failure.message}; ONNX's reference evaluator agrees with TensorRT, not with ONNX Runtime"
        return Verdict("disputed", message, failure.comparisons)
