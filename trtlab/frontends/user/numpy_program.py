"""The program of an op whose reference is a user's NumPy function."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from trtlab.core.case import Case
from trtlab.core.dtypes import BFLOAT16, FLOAT16, QUANTIZED, Array, DType, Feed, is_float, widen
from trtlab.core.endings import require
from trtlab.core.program import ErrorModel, Input, NoReference, Output, Program, Reference
from trtlab.core.values import Config
from trtlab.space.layout import draw, lay_out
from trtlab.space.op import Op


class FunctionReference(Reference):
    def __init__(self, function: Callable[..., Any], constants: dict[str, Array], attrs: Config) -> None:
        self._function, self._constants, self._attrs = function, constants, attrs

    def _call(self, feed: Feed, convert: Callable[[Array], Array]) -> list[Array]:
        inputs = {name: convert(array).copy() for name, array in (feed | self._constants).items()}
        try:
            with np.errstate(all="ignore"):
                returned = self._function(inputs, copy.deepcopy(self._attrs))
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise NoReference(f"the op's reference raised {type(error).__name__}: {error}") from None
        outputs = list(returned) if isinstance(returned, list | tuple) else [returned]
        if not outputs or not all(map(_holds_real_numbers, outputs)):
            raise NoReference("the op's reference must return a NumPy array of real numbers, or a list of them")
        return [np.array(output) for output in outputs]  # copies, since the function may use an array again

    def run(self, feed: Feed) -> list[Array]:
        return self._call(feed, widen)

    def run_in_float64(self, feed: Feed) -> list[Array] | None:
        with suppress(NoReference):
            return self._call(feed, lambda array: array.astype(np.float64) if is_float(array.dtype) else array)
        return None


def _holds_real_numbers(output: Any) -> bool:
    return isinstance(output, np.ndarray | np.generic) and (output.dtype.kind in "biu" or is_float(output.dtype))


def numpy_program(op: Op, case: Case, function: Callable[..., Any]) -> Program:
    """Raises InvalidCase."""
    precision, attrs = case.settings.precision, op.attrs(case.config)
    require(precision not in QUANTIZED, "int8 and fp8 need an op with an ONNX lowering")
    layout = lay_out(op, case, lambda operands, shapes: None)
    data = draw(op, case, layout)
    feed = next(iter(data.feeds.values()))
    require(feed, "an op needs an input that is not a constant")
    reference = FunctionReference(function, data.constants, attrs)
    try:
        examples = case.expected or reference.run(feed)
    except NoReference:
        examples = []
    input_type = next(iter(feed.values())).dtype
    precision = {FLOAT16: "fp16", BFLOAT16: "bf16"}.get(input_type, "tf32" if precision == "tf32" else "fp32")
    # The function may do anything, so it is taken to add up its largest input, and to have jumps.
    floats = ErrorModel(precision, terms=max(2, *(array.size for array in feed.values())), may_jump=True)
    outputs = [_output(example.dtype, input_type, floats, is_given=bool(case.expected)) for example in examples]
    inputs = [Input(name, array.dtype, layout.dims(name)) for name, array in feed.items()]
    return Program(None, inputs, outputs, data.feeds, reference, data.profile, data.constants, attrs, notes=data.notes)


def _output(returned: DType, input_type: DType, floats: ErrorModel, is_given: bool) -> Output:
    """NumPy's choice of width says nothing of the op's, so only a float result of a float input has a set type."""
    if is_float(returned):
        return Output(input_type if is_float(input_type) else None, floats)
    return Output(None, floats if is_given and is_float(input_type) else ErrorModel("exact"))
