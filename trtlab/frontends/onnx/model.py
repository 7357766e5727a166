"""An ONNX model as one program, to be judged value by value as an op is."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.case import Case, Kind
from trtlab.core.dtypes import Array, Feed, Shape, is_float
from trtlab.core.endings import InvalidCase, TypeConflict, require
from trtlab.core.errors import UsageError, unknown
from trtlab.core.facts import fact
from trtlab.core.program import ModelRules, NoReference, Program
from trtlab.core.values import Config
from trtlab.frontends.onnx.custom.references import output_type, outputs_of, reference_of
from trtlab.frontends.onnx.drawn_inputs import domain_of_input
from trtlab.frontends.onnx.graph import IR_VERSION, dims_of, has_dims, runtime_inputs
from trtlab.frontends.onnx.inference import Unsound, infer, infer_leniently
from trtlab.frontends.onnx.lifted import context_of
from trtlab.frontends.onnx.program import onnx_program
from trtlab.frontends.onnx.reference import OnnxReference
from trtlab.frontends.onnx.tidying import copy_of, inlined, name_nodes, sort_nodes
from trtlab.frontends.onnx.weights import array_of
from trtlab.space.data import Operand, fill
from trtlab.space.given import UnfitValues, check_values, overflow_notes
from trtlab.space.layout import Data, check_size
from trtlab.space.params import BOOL, SIZES, Param
from trtlab.space.settings import SETTINGS

DEFAULT_BATCH = 1
DEFAULT_LENGTH = 32
_DEEP = 20  # nodes

MODEL_SETTINGS = {
    "precision": replace(SETTINGS["precision"], choices=("fp32", "tf32")),
    "converter": replace(SETTINGS["converter"], choices=("onnx", "fixed")),
    **{name: SETTINGS[name] for name in ("arch", "builder", "distribution", "data_seed")},
    "dims": Param(SIZES, role="setting", doc="Sizes of symbolic dimensions."),
    "freeze": Param(BOOL, False, role="setting", doc="Where the parser refuses runtime inputs, make them constants."),
}


def model_config(keywords: Mapping[str, Any]) -> Config:
    for name in keywords.keys() - MODEL_SETTINGS.keys():
        raise unknown("setting for a model", name, MODEL_SETTINGS)
    if str(keywords.get("precision", "fp32")).lower() in set(SETTINGS["precision"].choices) - {"fp32", "tf32"}:
        raise UsageError("a model is judged in the types that it was saved with; precision only turns tf32 on")
    return {name: param.parse(name, keywords.get(name, param.default)) for name, param in MODEL_SETTINGS.items()}


def symbols_of(value: onnx.ValueInfoProto) -> dict[int, str]:
    """The symbolic dimensions of an input, by axis. One without a name is called like `x[0]`."""
    declared = value.type.tensor_type.shape.dim
    return {
        axis: declared[axis].dim_param or f"{value.name}[{axis}]"
        for axis, size in enumerate(dims_of(value) or ())
        if size is None
    }


def check_names(model: onnx.ModelProto, config: Config, tensors: Mapping[str, Array]) -> None:
    """Raises UsageError for a tensor or dimension that the model lacks, or a tensor that does not fit."""
    inputs = {value.name: value for value in runtime_inputs(model.graph)}
    symbols = {symbol for value in inputs.values() for symbol in symbols_of(value).values()}
    for name in (config["dims"] or {}).keys() - symbols:
        raise unknown("symbolic dimension", name, sorted(symbols))
    # One empty input is usual, such as a decoder's cache at the first step.
    zeros = [name for name, size in (config["dims"] or {}).items() if size == 0]
    shapes = (value.type.tensor_type.shape.dim for value in inputs.values())
    if zeros and all(any(dim.dim_param in zeros for dim in shape) for shape in shapes):
        raise UsageError(f"with {zeros[0]}=0 every input is empty, so nothing would be checked")
    for name, array in tensors.items():
        if name not in inputs:
            raise unknown("model input", name, inputs)
        dims = dims_of(inputs[name])
        if dims is not None and not has_dims(array, dims):
            raise UsageError(f"the model's input {name} has shape {dims}, but the given tensor has {array.shape}")
        if code := inputs[name].type.tensor_type.elem_type:
            try:
                check_values(f"the model's input {name}", array, helper.tensor_dtype_to_np_dtype(code))
            except UnfitValues as error:
                raise UsageError(str(error)) from None
    _symbol_sizes(list(inputs.values()), config, tensors)


def _symbol_sizes(inputs: list[onnx.ValueInfoProto], config: Config, tensors: Mapping[str, Array]) -> dict[str, int]:
    sizes = dict(config.get("dims") or {})
    for value in inputs:
        shape = tensors[value.name].shape if value.name in tensors else ()
        for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
            if dim.dim_param and sizes.setdefault(dim.dim_param, size) != size:
                raise UsageError(f"{dim.dim_param} is {sizes[dim.dim_param]} elsewhere but {size} in {value.name}")
    return sizes


class Inputs:
    """Draws values for a model, with one size for each symbolic dimension. Raises InvalidCase."""

    def __init__(self, model: onnx.ModelProto, config: Config, given: Mapping[str, Array]) -> None:
        self._graph, self._config, self._given = model.graph, config, given
        inputs = runtime_inputs(model.graph)
        self._sizes = _symbol_sizes(inputs, config, given)
        self._assumed: dict[str, int] = {}
        self._shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
        self._shapes |= {value.name: self._shape(value) for value in inputs}
        self.feed = {value.name: self._draw(value) for value in inputs}
        self.sizes = {
            symbol: self._shapes[value.name][axis] for value in inputs for axis, symbol in symbols_of(value).items()
        }
        self.notes = [fact("assumed_sizes", sizes=self._assumed)] if self._assumed else []
        self.notes += overflow_notes(given, self.feed)

    def _shape(self, value: onnx.ValueInfoProto) -> Shape:
        require(value.type.tensor_type.elem_type, f"the input {value.name} is not a tensor")
        if value.name in self._given:
            return self._given[value.name].shape
        dims = dims_of(value)
        require(dims is not None, f"the input {value.name} has no shape; give it in tensors")
        shape = [size or 0 for size in dims or ()]
        for axis, symbol in symbols_of(value).items():
            if symbol not in self._sizes:
                self._sizes[symbol] = self._assumed[symbol] = DEFAULT_LENGTH if axis else DEFAULT_BATCH
            shape[axis] = self._sizes[symbol]
        check_size(value.name, tuple(shape))
        return tuple(shape)

    def _draw(self, value: onnx.ValueInfoProto) -> Array:
        name, dtype = value.name, np.dtype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        require(dtype.kind not in "OUc", f"the input {name} is not of a real number type")
        domain = domain_of_input(self._graph, name, dtype, self._shapes)
        operand = Operand(self._shape(value), domain=domain, value=self._given.get(name))
        return fill(name, operand, dtype, self._config["distribution"], self._config["data_seed"])


def model_programs(case: Case) -> Iterator[Program]:
    """The model as it is and, with `freeze`, with more and more of its inputs as constants."""
    model = onnx.ModelProto.FromString(case.subject.model or b"")
    # ONNX Runtime refuses a version number newer than it knows, whatever the content.
    model.ir_version = min(model.ir_version, IR_VERSION)
    forget_shapes(model.graph)
    if case.expected is None:
        name_nodes(model)
        sort_nodes(model.graph)
        drop_repeated_outputs(model.graph)
    inputs = Inputs(inlined(model), case.config, case.tensors)
    names = list(inputs.feed)
    integers = [name for name in names if not is_float(inputs.feed[name].dtype)]
    for frozen in dict.fromkeys(map(tuple, [[], integers, names[1:], names] if case.config["freeze"] else [[]])):
        yield _program(model, case, inputs, frozen)


def forget_shapes(graph: onnx.GraphProto) -> None:
    """What a file says of shapes is often stale. Only what ONNX infers may serve as a second opinion."""
    del graph.value_info[:]
    inputs = {value.name for value in graph.input}
    for output in graph.output:
        require(output.type.WhichOneof("value") in (None, "tensor_type"), f"the output {output.name} is not a tensor")
        if output.type.HasField("tensor_type") and output.name not in inputs:
            output.type.tensor_type.ClearField("shape")


def drop_repeated_outputs(graph: onnx.GraphProto) -> None:
    """An engine's outputs go by name, so one that is listed twice is there once."""
    names = [output.name for output in graph.output]
    for position in reversed(range(len(names))):
        if names.index(names[position]) < position:
            del graph.output[position]


def _program(original: onnx.ModelProto, case: Case, inputs: Inputs, frozen: tuple[str, ...]) -> Program:
    written = copy_of(original) if frozen else original
    graph, context = written.graph, context_of(written)
    for value in [value for value in graph.input if value.name in frozen]:
        graph.input.remove(value)
        graph.initializer.append(numpy_helper.from_array(inputs.feed[value.name], value.name))
    feed = {name: array for name, array in inputs.feed.items() if name not in frozen}
    notes = [*inputs.notes, fact("frozen", tensors=frozen)] if frozen else [*inputs.notes]
    model = inlined(written)
    try:
        model = _inferred_at(model, feed)
    except Unsound as objection:
        if case.expected is None:  # a model whose outputs are given is valid, whatever inference finds
            model = _despite(objection, model, feed)
            notes.append(fact("inference_objects", text=_located(objection, model)))
    _type_custom_outputs(model, feed)
    for output, inferred in zip(graph.output, model.graph.output, strict=True):
        if inferred.type.tensor_type.elem_type:  # the parser needs it, and a lifted node states none
            output.type.tensor_type.elem_type = inferred.type.tensor_type.elem_type
    profile = {name: shapes for name, shapes in context.profile.items() if name in feed}
    program = onnx_program(model, case.settings.precision, Data({}, {"opt": feed}, profile, tuple(notes)), {})
    computing = sum(node.op_type != "Constant" for node in model.graph.node)
    rules = ModelRules(case.subject.kind is Kind.PROGRAM, context.makes_a_mask, computing >= _DEEP)
    # The parser must meet the symbolic sizes, and expands local functions in its own way.
    is_as_written = not written.functions and not any(map(symbols_of, graph.input))
    return replace(program, source=model if is_as_written else written, model_rules=None if case.expected else rules)


def _type_custom_outputs(model: onnx.ModelProto, feed: Feed) -> None:
    """ONNX infers nothing of a custom node that stands alone, but its reference tells."""
    graph = model.graph
    if len(graph.node) != 1 or not reference_of(node := graph.node[0]):
        return
    values = feed | {tensor.name: array_of(tensor) for tensor in graph.initializer}
    inputs = list(map(values.get, node.input))
    with suppress(NoReference):
        arrays = dict(zip(node.output, outputs_of(node, inputs), strict=True))
        for output in (output for output in graph.output if not output.type.tensor_type.elem_type):
            dtype = output_type(node, inputs, arrays[output.name], None)
            output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype)


def _inferred_at(model: onnx.ModelProto, feed: Feed) -> onnx.ModelProto:
    """The model inferred at the feed's sizes, as a tolerance depends on the length of a sum. Raises Unsound."""
    if any(map(symbols_of, model.graph.input)):
        with suppress(Unsound):  # a branch that is not taken need not suit these sizes
            return infer(_sized(model, feed))
    return infer(model)


def _sized(model: onnx.ModelProto, feed: Feed) -> onnx.ModelProto:
    sized = copy_of(model)
    for value in (value for value in sized.graph.input if value.name in feed):
        for axis in symbols_of(value):
            value.type.tensor_type.shape.dim[axis].dim_value = feed[value.name].shape[axis]
    for output in (output for output in sized.graph.output if output.name in feed):
        output.type.tensor_type.ClearField("shape")
    return sized


def _located(objection: Unsound, model: onnx.ModelProto) -> str:
    return f"{objection.node}: {objection}" if objection.node and len(model.graph.node) > 1 else str(objection)


def _despite(objection: Unsound, model: onnx.ModelProto, feed: Feed) -> onnx.ModelProto:
    """ONNX's inference is stricter about shapes than the runtimes are. Raises InvalidCase unless that is all."""
    try:
        partly = infer_leniently(model)
    except Unsound as wrong_type:
        raise TypeConflict(_located(wrong_type, model)) from None
    if objection.is_about_types:
        raise TypeConflict(_located(objection, model))
    outputs = OnnxReference(model).onnx_runtimes_outputs(feed)
    if outputs is None:
        raise InvalidCase(_located(objection, model))
    floats = [array.dtype for array in feed.values() if is_float(array.dtype)]
    for output, array in zip(partly.graph.output, outputs, strict=True):
        if not output.type.tensor_type.elem_type:
            dtype = floats[0] if floats and is_float(array.dtype) else array.dtype  # the reference widens floats
            output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype)
    return partly
