"""A call and its data as a program."""

import copy
import operator
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from trtlab.core.case import Case, names_a_function
from trtlab.core.dtypes import Array, Dims, Feed, is_float
from trtlab.core.endings import InvalidCase, Rejected, require
from trtlab.core.errors import UsageError, first_line
from trtlab.core.facts import Fact, fact
from trtlab.core.program import ErrorModel, Input, Output, Program
from trtlab.core.values import Config
from trtlab.frontends.torch.arguments import arguments_of
from trtlab.frontends.torch.calls import TorchCall
from trtlab.frontends.torch.error_models import error_model
from trtlab.frontends.torch.models.record import Record
from trtlab.frontends.torch.models.recording import record_of, with_whole_stacks
from trtlab.frontends.torch.models.running import TAG
from trtlab.frontends.torch.reference import EagerReference, refusal
from trtlab.frontends.torch.tensors import at_precision, numpy_dtype, outputs_of, to_tensor, torch_dtype
from trtlab.space.data import Operand
from trtlab.space.layout import Layout, draw, element_type, lay_out, values_of
from trtlab.space.op import Op, Shapes
from trtlab.space.settings import USUAL_SHAPE


class CallModule(torch.nn.Module):
    """Takes the runtime inputs in order, holds the constant ones, and returns a flat tuple."""

    def __init__(self, call: TorchCall, names: list[str], constants: dict[str, Array], precision: str) -> None:
        super().__init__()
        self._call, self._names, self._constants = call, names, list(constants)
        self.function: Any = call.function
        self.is_named = bool(call.spelling)  # one of PyTorch's own functions
        self.written: list[str] = []  # the inputs and buffers whose new values it also returns
        if isinstance(call.function, torch.nn.Module):
            self.function = at_precision(copy.deepcopy(call.function), precision)
        for name, array in constants.items():
            self.register_buffer(name, to_tensor(array))
        self.eval()

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        tensors = dict(zip(self._names, inputs, strict=True)) | {name: getattr(self, name) for name in self._constants}
        outputs = outputs_of(self._call(tensors, self.function))
        state = tensors | dict(self.named_buffers()) if self.written else {}
        return (*outputs, *(state[name].clone() for name in self.written))


@dataclass(frozen=True, eq=False)
class TorchSource:
    call: TorchCall
    config: Config
    example: tuple[Any, ...]  # the inputs that it was traced with
    traced: Any  # the ExportedProgram, or the exception that torch.export raised
    given_record: Record | None = None  # that it was exported from
    is_whole: bool = False  # a model, and no single op or function

    @cached_property
    def record(self) -> Any:
        """The program as a `Record`, whose steps the nodes' tags name. None if it can't be one."""
        if self.given_record or isinstance(self.traced, Exception):
            return self.given_record
        with suppress(InvalidCase):
            record = record_of(self.traced)
            steps = [replace(step, module=(step.module or "").partition(".")[2] or None) for step in record.steps]
            return replace(
                record,
                steps=steps,
                written={name: own.removeprefix("function.") for name, own in record.written.items()},
            )
        return None

    @property
    def exported(self) -> Any:
        """Raises Rejected."""
        if isinstance(self.traced, Exception):
            raise Rejected(f"torch.export can't trace it: {type(self.traced).__name__}: {first_line(self.traced)}")
        return self.traced


def _layout(
    op: Op, case: Case, call: TorchCall, check: Callable[[dict[str, Operand], Shapes], Any]
) -> tuple[Op, Layout]:
    """The call's operands hold the given tensors already."""
    first = next(iter(call.operands), "x")
    call_op = replace(
        op, operands=lambda config: dict(call.operands), aliases={} if "x" in call.operands else {"x": first}
    )
    return call_op, lay_out(call_op, replace(case, tensors={}), check)


def shapes_on_meta(op: Op, case: Case, call: TorchCall) -> list[Dims | None]:
    """Tensors with no data can't crash this process. They let some invalid calls through, for a worker to find."""

    def shapes(operands: dict[str, Operand], sizes: Shapes) -> list[Dims | None]:
        tensors = {
            name: torch.empty(sizes[name], dtype=torch_dtype(operand.dtype or element_type(case.config)), device="meta")
            for name, operand in operands.items()
        }
        try:
            with warnings.catch_warnings(action="ignore"):
                return [tuple(tensor.shape) for tensor in outputs_of(call(tensors))]
        except InvalidCase:
            raise
        except Exception as error:
            if isinstance(error, TypeError) and "unexpected keyword" in str(error):
                raise UsageError(first_line(error)) from None
            if isinstance(error, NotImplementedError) or "meta" in str(error).lower():  # it depends on the data
                return [None]
            raise refusal(error) from None

    layout = _layout(op, case, call, shapes)[1]
    return shapes(layout.operands, next(iter(layout.points.values())))


def torch_program(op: Op, case: Case, call: TorchCall) -> Program:
    """Raises InvalidCase."""
    config, precision = case.config, case.settings.precision

    def check(operands: dict[str, Operand], sizes: Shapes) -> None:
        feed = {
            name: values_of(name, replace(operand, shape=sizes[name]), config) for name, operand in operands.items()
        }
        EagerReference(CallModule(call, list(feed), {}, precision), feed)

    call_op, layout = _layout(op, case, call, check)
    data = draw(
        call_op,
        replace(case, tensors={name: array for name, array in case.tensors.items() if name in layout.operands}),
        layout,
    )
    feed = next(iter(data.feeds.values()))
    require(feed, "a function needs a tensor among its arguments")
    model = CallModule(call, list(feed), data.constants, precision)
    reference = EagerReference(model, feed)
    model.written = sorted(reference.written)
    # Export takes a size of 0 or 1 for a constant, so it sees the largest shapes.
    example = tuple(map(to_tensor, data.feeds.get("max", feed).values()))
    source = TorchSource(call, config, example, _export(model, example, feed, data.profile))
    inputs = [Input(name, array.dtype, layout.dims(name)) for name, array in feed.items()]
    outputs = declared_outputs(source, precision == "tf32")
    attrs = {name: config[name] for name in config if name in arguments_of(op, config)}
    notes = (*data.notes, *_assumed_shapes(case, call))
    if names_a_function(case.op) and reference.strays_in_own_types:
        notes += (fact("held_to_own_types"),)
    return Program(source, inputs, outputs, data.feeds, reference, data.profile, data.constants, attrs, notes=notes)


def _assumed_shapes(case: Case, call: TorchCall) -> Iterator[Fact]:
    if names_a_function(case.op) and case.config["input_shape"] is None:
        told = {*case.tensors, *(case.config["other_shapes"] or ())}
        if names := [name for name in call.operands if name not in told]:
            yield fact("shape_assumed", names=names, shape=USUAL_SHAPE)


def dynamic_ranges(feed: Feed, profile: dict[str, Any]) -> list[dict[int, tuple[int, int]]]:
    """For each input, the least and greatest size of its dynamic dimensions."""
    ends = [zip(profile[name][0], profile[name][2], strict=True) if name in profile else () for name in feed]
    return [{axis: (low, high) for axis, (low, high) in enumerate(by_axis) if low != high} for by_axis in ends]


def _export(model: CallModule, example: tuple[Any, ...], feed: Feed, profile: dict[str, Any]) -> Any:
    dims = tuple(
        {axis: torch.export.Dim.DYNAMIC(min=low, max=high) for axis, (low, high) in ranges.items()}
        for ranges in dynamic_ranges(feed, profile)
    )
    try:
        with (
            torch.no_grad(),
            warnings.catch_warnings(action="ignore"),
            nullcontext() if model.is_named else with_whole_stacks(),
        ):
            traced = torch.export.export(model, example, dynamic_shapes=(dims,) if profile else None)
    except MemoryError:
        raise
    except Exception as error:
        return error
    for node in (node for node in traced.graph.nodes if node.op == "call_function"):
        node.meta["custom"] = {TAG: (node.args[0] if node.target is operator.getitem else node).name}
    return traced


def declared_outputs(source: TorchSource, allows_tf32: bool) -> list[Output]:
    if isinstance(source.traced, Exception):
        return []
    specs, nodes = source.traced.graph_signature.output_specs, source.traced.graph.output_node().args[0]
    outputs = []
    for node in (node for spec, node in zip(specs, nodes, strict=True) if spec.kind.name == "USER_OUTPUT"):
        dtype = numpy_dtype(node.meta["val"].dtype)
        outputs.append(Output(dtype, error_model(node, allows_tf32) if is_float(dtype) else ErrorModel("exact")))
    return outputs
