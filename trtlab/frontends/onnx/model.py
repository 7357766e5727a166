"""A whole ONNX model as one program."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.case import Case
from trtlab.core.dtypes import Array, DType, Shape, is_float
from trtlab.core.errors import InvalidCase, UsageError, require, unknown
from trtlab.core.program import Program
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import IR_VERSION, attributes_of, dims_of, runtime_inputs
from trtlab.frontends.onnx.inference import infer
from trtlab.frontends.onnx.operators.domains import domain_for
from trtlab.frontends.onnx.program import onnx_program
from trtlab.space.data import Domain, Operand, fill, indices
from trtlab.space.given import UnfitValues, check_values, overflow_notes
from trtlab.space.layout import Data, check_size
from trtlab.space.params import BOOL, SIZES, Param
from trtlab.space.settings import SETTINGS

DEFAULT_BATCH = 1
DEFAULT_LENGTH = 32

MODEL_SETTINGS = {
    "precision": replace(SETTINGS["precision"], choices=("fp32", "tf32")),
    "converter": replace(SETTINGS["converter"], choices=("onnx",)),
    **{name: SETTINGS[name] for name in ("arch", "builder", "distribution", "data_seed")},
    "dims": Param(SIZES, role="setting", doc="Sizes of symbolic dimensions."),
    "freeze": Param(BOOL, False, role="setting", doc="Where the parser refuses runtime inputs, make them constants."),
}


def model_config(keywords: Mapping[str, Any]) -> Config:
    for name in keywords.keys() - MODEL_SETTINGS.keys():
        raise unknown("setting for a model", name, MODEL_SETTINGS)
    if str(keywords.get("precision", "fp32")).lower() in set(SETTINGS["precision"].choices) - {
        "fp32",
        "tf32",
    }:
        raise UsageError("a model is judged in the types that it was saved with; precision only turns tf32 on")
    return {name: param.parse(name, keywords.get(name, param.default)) for name, param in MODEL_SETTINGS.items()}


def check_names(model: onnx.ModelProto, config: Config, tensors: Mapping[str, Array]) -> None:
    """Raises UsageError for a tensor or dimension that the model lacks, or a tensor that does not fit."""
    inputs = {value.name: value for value in runtime_inputs(model.graph)}
    symbols = {
        dim.dim_param or f"{name}[{axis}]"
        for name, value in inputs.items()
        for axis, (size, dim) in enumerate(zip(dims_of(value) or (), value.type.tensor_type.shape.dim, strict=True))
        if size is None
    }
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
        fits = dims is None or (
            len(dims) == array.ndim and all(a in (None, b) for a, b in zip(dims, array.shape, strict=True))
        )
        if not fits:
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
        self.feed = {value.name: self.draw(value) for value in inputs}
        sizes = ", ".join(f"{symbol}={size}" for symbol, size in self._assumed.items())
        self.notes = [f"Assumed sizes: {sizes}. Set others with dims."] if sizes else []
        self.notes += overflow_notes(given, self.feed)

    def _shape(self, value: onnx.ValueInfoProto) -> Shape:
        require(value.type.tensor_type.elem_type, f"the input {value.name} is not a tensor")
        if value.name in self._given:
            return self._given[value.name].shape
        dims = dims_of(value)
        require(dims is not None, f"the input {value.name} has no shape; give it in tensors")
        shape = []
        for axis, (size, dim) in enumerate(zip(dims or (), value.type.tensor_type.shape.dim, strict=True)):
            symbol = dim.dim_param or f"{value.name}[{axis}]"
            if size is None and symbol not in self._sizes:
                self._sizes[symbol] = self._assumed[symbol] = DEFAULT_LENGTH if axis else DEFAULT_BATCH
            shape.append(self._sizes[symbol] if size is None else size)
        check_size(value.name, tuple(shape))
        return tuple(shape)

    def draw(self, value: onnx.ValueInfoProto) -> Array:
        name, dtype = value.name, np.dtype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        require(dtype.kind not in "OUc", f"the input {name} is not of a real number type")
        domain = _domain(self._graph, name, dtype, self._shapes)
        operand = Operand(self._shape(value), domain=domain, value=self._given.get(name))
        return fill(name, operand, dtype, self._config["distribution"], self._config["data_seed"])


def _domain(graph: onnx.GraphProto, name: str, dtype: DType, shapes: dict[str, Shape]) -> Domain | None:
    """What the first node that is particular about this input accepts."""
    for node in graph.node:
        for index in (index for index, used in enumerate(node.input) if used == name):
            if domain := domain_for(node.op_type, index, attributes_of(node), shapes.get(node.input[0])):
                return domain
    # In a larger model, integers of unknown use are masks, segment ids or indices: 0 and 1 suit them all.
    computing = sum(node.op_type != "Constant" for node in graph.node)
    return indices(0, 2) if computing > 1 and not is_float(dtype) else None


def model_programs(case: Case) -> Iterator[Program]:
    """The model as it is and, with `freeze`, with more and more of its inputs as constants."""
    model = onnx.ModelProto.FromString(case.subject.model or b"")
    # ONNX Runtime refuses a version number newer than it knows, whatever the content.
    model.ir_version = min(model.ir_version, IR_VERSION)
    _forget_shapes(model.graph)
    if case.expected is None:
        _drop_repeated_outputs(model.graph)
    inputs = Inputs(model, case.config, case.tensors)
    names = list(inputs.feed)
    integers = [name for name in names if not is_float(inputs.feed[name].dtype)]
    for frozen in dict.fromkeys(map(tuple, [[], integers, names[1:], names] if case.config["freeze"] else [[]])):
        yield _program(model, case, inputs, frozen)


def _forget_shapes(graph: onnx.GraphProto) -> None:
    """What a file says of shapes is often stale. Only what ONNX infers may serve as a second opinion."""
    del graph.value_info[:]
    inputs = {value.name for value in graph.input}
    for output in graph.output:
        require(output.type.WhichOneof("value") in (None, "tensor_type"), f"the output {output.name} is not a tensor")
        if output.type.HasField("tensor_type") and output.name not in inputs:
            output.type.tensor_type.ClearField("shape")


def _drop_repeated_outputs(graph: onnx.GraphProto) -> None:
    """An engine's outputs go by name, so one that is listed twice is there once."""
    names = [output.name for output in graph.output]
    for position in reversed(range(len(names))):
        if names.index(names[position]) < position:
            del graph.output[position]


def _program(original: onnx.ModelProto, case: Case, inputs: Inputs, frozen: tuple[str, ...]) -> Program:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    for value in [value for value in graph.input if value.name in frozen]:
        graph.input.remove(value)
        graph.initializer.append(numpy_helper.from_array(inputs.feed[value.name], value.name))
    try:
        model = infer(model)
    except InvalidCase:
        if case.expected is None:  # a model whose outputs are given is valid, whatever inference finds
            raise
    notes = (*inputs.notes, f"Frozen to constants: {', '.join(frozen)}.") if frozen else tuple(inputs.notes)
    feed = {name: array for name, array in inputs.feed.items() if name not in frozen}
    return onnx_program(model, case.settings.precision, Data({}, {"opt": feed}, {}, notes), {})
