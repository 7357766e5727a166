"""Running a record in eager PyTorch, which is also how it is exported again."""

import inspect
import math
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.fx import traceback as fx_traceback
from torch.utils import _pytree

from trtlab.core.endings import InvalidCase, require
from trtlab.core.values import words
from trtlab.frontends.torch.models.points import shape_at
from trtlab.frontends.torch.models.record import Record, Step, from_graph_data, mapped
from trtlab.frontends.torch.models.replacements import REPLACEMENTS
from trtlab.frontends.torch.tensors import shared_tensor, torch_dtype

TAG = "trtlab_step"  # in a node's custom metadata, which lowering hands on to the nodes that it becomes
_ARITHMETIC = words("add sub mul truediv floordiv mod pow neg pos eq ne lt le gt ge and_ or_ not_ lshift rshift")
_PYTHON: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _ARITHMETIC},
    **{name: getattr(math, name) for name in ("ceil", "floor", "trunc")},
    **{
        name: getattr(torch, name)
        for name in ("sym_float", "sym_int", "sym_ite", "sym_max", "sym_min", "sym_not", "sym_sum")
    },
    "_sym_sqrt": torch._sym_sqrt,
    "round": round,
    "result": lambda tensor: tensor,  # export sees nothing of it
}
_TOUCH_FILES = ("from_file", "save")


def function_of(step: Step) -> Any:
    """A record may come from a run file, so it can name only ops and arithmetic. Raises InvalidCase."""
    home, *path = step.target.split(".")
    if step.is_replaced:
        return REPLACEMENTS[step.function]
    found = _PYTHON.get(path[0]) if home == "python" else torch.ops
    for part in () if home == "python" else (home, *path):
        found = getattr(found, part, None)
    is_op = isinstance(found, torch._ops.OperatorBase) and step.function not in _TOUCH_FILES
    require(is_op or (home == "python" and found), f"there is no op {step.target} here")
    return found


def arguments_of(step: Step, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    def decoded(argument: dict[str, Any]) -> Any:
        if "ref" in argument:
            return values[argument["ref"]]
        if "graph" in argument:
            return RecordModule(from_graph_data(argument["graph"]), is_tagged=False)
        constant = torch.device("cpu") if argument["torch"] == "cpu" else getattr(torch, argument["torch"], None)
        if not isinstance(constant, torch.device | torch.dtype | torch.layout | torch.memory_format):
            raise InvalidCase(f"PyTorch has no constant {argument['torch']}")
        return constant

    return mapped(step.args, decoded), {name: mapped(value, decoded) for name, value in step.kwargs.items()}


def by_name(step: Step, result: Any) -> dict[str, Any]:
    results = result if step.is_tuple else [result]
    return {value.name: own for value, own in zip(step.outputs, results, strict=True) if value}


def weights_of(record: Record) -> dict[str, Any]:
    """Those that get written to are copies."""
    return {
        name: shared_tensor(array.copy() if name in record.overwritten else array)
        for name, array in record.weights.items()
    }


class RecordModule(torch.nn.Module):
    """Takes the inputs in order, and returns a flat tuple."""

    def __init__(self, record: Record, is_tagged: bool = True) -> None:
        super().__init__()
        self._record, self._is_tagged = record, is_tagged
        for place, tensor in enumerate(weights_of(record).values()):
            self.register_buffer(f"weight{place}", tensor)

    def all_values(self, inputs: Sequence[Any]) -> dict[str, Any]:
        record = self._record
        values = {value.name: given for value, given in zip(record.inputs, inputs, strict=True)}
        values |= {name: getattr(self, f"weight{place}") for place, name in enumerate(record.weights)}
        for step in record.steps:
            args, kwargs = arguments_of(step, values)
            with fx_traceback.annotate({TAG: step.name} if self._is_tagged else {}):
                values |= by_name(step, function_of(step)(*args, **kwargs))
        return values

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        values = self.all_values(inputs)
        return tuple(values[name] for name in self._record.outputs)


class _AsTheUserCallsIt(RecordModule):
    def __init__(self, record: Record) -> None:
        super().__init__(record, is_tagged=False)
        self._nesting = _pytree.treespec_loads(record.call["gives"])
        if names := record.call.get("names"):  # export names the inputs after the parameters of `forward`
            named: Any = partial(self.forward)
            parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
            named.__signature__ = inspect.Signature(parameters)
            self.forward = named  # type: ignore[method-assign]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        values = self.all_values([leaf for leaf in _pytree.tree_leaves((args, kwargs)) if torch.is_tensor(leaf)])
        results = mapped(self._record.call["results"], lambda result: values[result["ref"]])
        return _pytree.tree_unflatten(results, self._nesting)


def example_of(record: Record) -> tuple[tuple[Any, ...], Any]:
    """Inputs to export with, and their dynamic sizes. Export takes a size of 0 or 1 for a constant."""
    sizes = {name: best if best > 1 else high for name, (_, best, high) in record.ranges.items()}
    example = tuple(
        torch.zeros(shape_at(value, sizes), dtype=torch_dtype(value.numpy_dtype)) for value in record.inputs
    )
    dims = torch.export.ShapesCollection()
    for value, tensor in zip(record.inputs, example, strict=True):
        spans = {axis: record.ranges[size] for axis, size in enumerate(value.dims or ()) if isinstance(size, str)}
        dims[tensor] = {
            axis: torch.export.Dim.AUTO(min=low, max=high) for axis, (low, _, high) in spans.items() if low < high
        }
    return example, dims if record.ranges else None


def no_stacks() -> AbstractContextManager[Any]:
    """For tracing a record, whose steps know their own sources. To note each node's stack takes a tenth of the time."""
    return mock.patch("torch.fx.config.do_not_emit_stack_traces", True, create=True)


def exported(record: Record) -> tuple[tuple[Any, ...], Any]:
    """The example, and the ExportedProgram or else the exception that export raised."""
    example, dims = example_of(record)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), fx_traceback.preserve_node_meta(), no_stacks():
            program = torch.export.export(RecordModule(record).eval(), example, dynamic_shapes=dims)
    except MemoryError:
        raise
    except Exception as error:
        return example, error
    for node in program.graph.find_nodes(op="placeholder"):  # lowering refuses a weight whose readers have other tags
        node.meta.pop("custom", None)
    return example, program


def as_a_program(record: Record) -> Any:
    """An ExportedProgram for the user, which is called as their own model was."""
    example, dims = example_of(record)
    module, args, kwargs = RecordModule(record, is_tagged=False), example, {}
    if record.call:
        by_input = {value.name: tensor for value, tensor in zip(record.inputs, example, strict=True)}
        leaves = mapped(record.call["arguments"], lambda argument: by_input[argument["ref"]])
        module = _AsTheUserCallsIt(record)
        args, kwargs = _pytree.tree_unflatten(leaves, _pytree.treespec_loads(record.call["takes"]))
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        return torch.export.export(module.eval(), args, kwargs, dynamic_shapes=dims)
