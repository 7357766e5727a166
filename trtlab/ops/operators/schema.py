"""An Op for any ONNX operator, made from its schema and, if there is one, its declaration."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnx.defs import OpSchema

from trtlab.dtypes import FLOAT32, DType, is_float
from trtlab.errors import InvalidCase, first_line, require
from trtlab.ops import params as kinds
from trtlab.ops.data import Tensor
from trtlab.ops.graph import Graph
from trtlab.ops.lowering import element_type
from trtlab.ops.op import Op
from trtlab.ops.operators.declaration import Declaration, fixed
from trtlab.ops.operators.domains import domain_for
from trtlab.ops.operators.words import choices_of
from trtlab.ops.params import Config, Kind, Param
from trtlab.ops.settings import DEFAULT_OPSET, RESERVED_NAMES, SETTINGS

OLDEST_OPSET = 7
_OPTIONAL, _VARIADIC = OpSchema.FormalParameterOption.Optional, OpSchema.FormalParameterOption.Variadic
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_TYPE_STRINGS = {"float32": "tensor(float)", "float64": "tensor(double)"}
_MAX_VARIADIC = 1000


def _type_code(value: Any) -> int:
    return value if isinstance(value, int) else helper.np_dtype_to_tensor_dtype(np.dtype(value))


def _element_type(value: Any) -> Any:
    try:
        helper.tensor_dtype_to_np_dtype(_type_code(value))
    except KeyError:
        raise TypeError from None
    return value


def _graph_text(value: Any) -> str:
    text = onnx.printer.to_text(value) if isinstance(value, onnx.GraphProto) else kinds.TEXT.convert(value)
    try:
        onnx.parser.parse_graph(text)
    except onnx.parser.ParseError:
        raise TypeError from None
    return text


_ELEMENT_TYPE = Kind("an ONNX type code or a NumPy type name", _element_type)
_KINDS: dict[int, Kind] = {
    AttributeProto.INT: kinds.INT,
    AttributeProto.INTS: kinds.INTS,
    AttributeProto.FLOAT: kinds.FLOAT,
    AttributeProto.FLOATS: kinds.FLOATS,
    AttributeProto.STRING: kinds.TEXT,
    AttributeProto.STRINGS: kinds.TEXTS,
    AttributeProto.TENSOR: kinds.NUMBERS,
    AttributeProto.GRAPH: Kind("a GraphProto, or a graph in ONNX's text syntax", _graph_text),
}
_OTHER_INPUTS = Param(
    kinds.TEXT, choices=("constant", "runtime"), role="setting", doc="How inputs after the first are fed."
)
_OTHER_SHAPES = Param(kinds.SHAPES, role="size", doc='Shapes of inputs after the first, as {"W": [8, 4, 3, 3]}.')


@cache
def versions() -> dict[str, list[OpSchema]]:
    """Every schema of every standard operator, oldest first."""
    found: dict[str, list[OpSchema]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda each: each.since_version):
        if schema.domain == "":
            found.setdefault(schema.name, []).append(schema)
    return found


def param_name(name: str) -> str:
    return f"{name}_" if name in RESERVED_NAMES else name


@cache
def _schema_at(name: str, opset: int) -> OpSchema:
    require(onnx.defs.has(name, opset), f"opset {opset} has no {name}")
    schema = onnx.defs.get_schema(name, opset)
    require(not schema.deprecated, f"{name} is deprecated at opset {opset}")
    return schema


def _default_opset(history: list[OpSchema]) -> int:
    if history[-1].deprecated:
        return history[-1].since_version - 1
    return max(DEFAULT_OPSET, history[0].since_version)


def _sentence(text: str | None) -> str:
    return " ".join((text or "").split()).split(". ")[0][:140]


def _kind_code(attribute: Any) -> int:
    return int(attribute.type)


def _schema_default(attribute: Any) -> Any:
    if attribute.default_value.type == AttributeProto.UNDEFINED:
        return None
    value = helper.get_attribute_value(attribute.default_value)
    if isinstance(value, list):
        return [each.decode() if isinstance(each, bytes) else each for each in value]
    return value.decode() if isinstance(value, bytes) else value


def _params(history: list[OpSchema], declaration: Declaration | None, opset: int) -> dict[str, Param]:
    """Attributes of every opset, inputs that take values, then sizes and settings."""
    name, current = history[0].name, _schema_at(history[0].name, opset)
    in_use = [each for each in history if each.since_version > OLDEST_OPSET]
    in_use = history[max(len(history) - len(in_use) - 1, 0) :]
    params, required = {}, set()
    for schema in in_use:
        for key, attribute in sorted(schema.attributes.items()):
            kind = _ELEMENT_TYPE if key in _TYPE_ATTRIBUTES else _KINDS.get(_kind_code(attribute))
            default = _schema_default(attribute)
            doc = _sentence(attribute.description) + ("" if default is None else f" (ONNX's default: {default})")
            if kind:
                params[param_name(key)] = Param(kind, choices=choices_of(name, key), optional=True, doc=doc)
    required |= {param_name(key) for key, attribute in current.attributes.items() if attribute.required}
    for index, formal in enumerate(current.inputs):
        key = param_name(formal.name.lower())
        if (
            key in declaration.axes or (key == "indices" and index)
            if declaration
            else index > 0 and formal.option != _VARIADIC
        ):
            params[key] = Param(kinds.NUMBERS, role="input", optional=True, doc=_sentence(formal.description))
            required |= set() if formal.option == _OPTIONAL else {key}
    declaration = declaration or Declaration()
    params["input_shape"] = kinds.size(*declaration.shapes)
    if any(formal.option == _VARIADIC for formal in current.inputs) and not declaration.counts_inputs:
        params["num_inputs"] = kinds.size(2)
    if current.max_output > 1:
        params["outputs"] = Param(kinds.SIZE, role="size", doc="How many outputs the node has.")
    params |= {key: kinds.size(*values) for key, values in declaration.sizes.items()}
    params |= {"other_shapes": _OTHER_SHAPES, "other_inputs": _OTHER_INPUTS} if current.max_input > 1 else {}
    params |= SETTINGS | {"opset": replace(SETTINGS["opset"], default=opset)}
    for key, values in declaration.axes.items():
        if key == "opset":
            values = [each for each in values if each <= onnx.defs.onnx_opset_version()]
        param = params[key].over(values)
        is_pinned = len(values) == 1 or key in required or key == "num_inputs"
        default = param.values[0] if is_pinned else param.default
        params[key] = replace(param, default=default, values=param.values if len(values) > 1 else ())
    return params


@cache
def _allowed_types(name: str, opset: int) -> list[tuple[frozenset[str], bool]]:
    """For each input: the types that it takes, and whether it has the op's main type."""
    schema = _schema_at(name, opset)
    by_variable = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    allowed = [frozenset(by_variable.get(formal.type_str, [formal.type_str])) for formal in schema.inputs]
    main = next((f.type_str for f, types in zip(schema.inputs, allowed, strict=True) if len(types) > 1), None)
    return [(types, f.type_str == main) for f, types in zip(schema.inputs, allowed, strict=True)]


def _input_dtype(config: Config, allowed: frozenset[str], is_main: bool, tensor: Tensor) -> DType:
    own = element_type(config)
    takes_floats = "tensor(float)" in allowed
    if is_main and (takes_floats or config["input_dtype"]):
        return own
    preferred = [own.name] if is_float(own) else []
    if tensor.value is not None and not is_float(tensor.value.dtype) and "tensor(int64)" in allowed:
        preferred = []
    for name in [
        *preferred,
        "float32" if preferred else "int64",
        "int64",
        "float32",
        "int32",
        "uint8",
        "bool",
    ]:
        if _TYPE_STRINGS.get(name, f"tensor({name})") in allowed:
            return np.dtype(name)
    raise InvalidCase("an input is no numeric tensor, and TensorRT has no other kind")


def _tensors(name: str, declaration: Declaration, config: Config) -> dict[str, Tensor]:
    schema, declared = _schema_at(name, config["opset"]), declaration.tensors(config)
    allowed, shape = _allowed_types(name, config["opset"]), tuple(config["input_shape"])
    tensors: dict[str, Tensor] = {}
    other_shapes = dict(config.get("other_shapes") or {})
    for index, formal in enumerate(schema.inputs):
        keys = [formal.name]
        if declaration.counts_inputs:
            keys = list(declared)
        elif formal.option == _VARIADIC:
            require(config["num_inputs"] <= _MAX_VARIADIC, f"num_inputs is limited to {_MAX_VARIADIC}")
            keys = [f"x{position}" for position in range(config["num_inputs"])]
        for key in keys:
            value = config.get(param_name(key.lower())) if key.lower() not in schema.attributes else None
            tensor = Tensor(shape) if formal.option != _OPTIONAL else None
            tensor = declared.get(key, tensor) if value is None else fixed(value)
            if key.lower() in declaration.axes:  # the declaration may know its shape or type better
                tensor = declared.get(key, tensor)
            if key in other_shapes:
                tensor = replace(tensor or Tensor((), constant=True), shape=other_shapes.pop(key), value=None)
            if tensor is None:
                continue
            feeding = config.get("other_inputs") if tensors else None
            data = next(iter(tensors.values()), tensor).shape
            tensors[key] = replace(
                tensor,
                constant=tensor.constant if feeding is None else feeding == "constant",
                domain=tensor.domain or domain_for(name, index, config, data),
                dtype=tensor.dtype or _input_dtype(config, *allowed[index], tensor),
            )
    require(
        not other_shapes,
        f"{name} has no input {', '.join(other_shapes)}; its inputs are {', '.join(tensors)}",
    )
    return tensors


def _attribute(graph: Graph, key: str, value: Any, kind: int) -> AttributeProto:
    if key in _TYPE_ATTRIBUTES:
        value = _type_code(value)
    elif kind == AttributeProto.TENSOR:
        array = np.atleast_1d(value)
        dtype = graph.dtype if is_float(graph.dtype) else FLOAT32
        value = numpy_helper.from_array(array.astype(dtype) if is_float(array.dtype) else array)
    elif kind == AttributeProto.GRAPH:
        value = onnx.parser.parse_graph(value)
    elif kind == AttributeProto.FLOATS:
        value = [float(each) for each in np.atleast_1d(value)]
    elif kind == AttributeProto.FLOAT:
        value = float(np.asarray(value).item())
    try:
        return helper.make_attribute(key, value, attr_type=kind)
    except (TypeError, ValueError) as error:
        raise InvalidCase(f"{key}: {first_line(error)}") from None


def _lower(name: str, own_params: tuple[str, ...], graph: Graph, config: Config) -> list[str]:
    schema = _schema_at(name, graph.opset)
    attributes, formals = schema.attributes, schema.inputs
    known = {param_name(key) for key in attributes} | {param_name(formal.name.lower()) for formal in formals}
    for key in own_params:
        require(config[key] is None or key in known, f"{name} has no {key} at opset {graph.opset}")
    named = {formal.name for formal in formals if formal.option != _VARIADIC}
    inputs = [formal.name if formal.name in graph.dims else "" for formal in formals if formal.name in named]
    rest = [key for key in graph.dims if key not in named]
    require(not rest or len(named) < len(formals), f"{name} has no input {', '.join(rest)} at opset {graph.opset}")
    inputs += rest
    while inputs and not inputs[-1]:
        inputs.pop()
    require(len(inputs) >= schema.min_input, f"{name} needs at least {schema.min_input} inputs")
    count = _output_count(schema, config)
    outputs = ["y"] if count == 1 and "y" not in graph.dims else [f"y{index}" for index in range(count)]
    node = helper.make_node(name, inputs, outputs, name=name)
    for key, attribute in attributes.items():
        value = config.get(param_name(key))
        require(value is not None or not attribute.required, f"{name} needs the attribute {key}")
        if value is not None:
            node.attribute.append(_attribute(graph, key, value, _kind_code(attribute)))
    graph.nodes.append(node)
    return outputs


def _output_count(schema: OpSchema, config: Config) -> int:
    count = config.get("outputs") or config.get("num_outputs") or np.size(config.get("split") or [])
    count = count or max(schema.min_output, 1)
    most = min(schema.max_output, _MAX_VARIADIC)
    require(schema.min_output <= count <= most, f"{schema.name} has from {schema.min_output} to {most} outputs")
    return int(count)


def _attrs(name: str, config: Config) -> Config:
    attributes = _schema_at(name, config["opset"]).attributes
    values = {key: config.get(param_name(key)) for key in attributes}
    return {key: _schema_default(attributes[key]) if value is None else value for key, value in values.items()}


def make_op(name: str, family: str, declaration: Declaration | None) -> Op:
    history = versions()[name]
    opset = _default_opset(history)
    params = _params(history, declaration, opset)
    declaration = declaration or Declaration()
    formals = [formal for schema in history for formal in schema.inputs if formal.option != _VARIADIC]
    aliases = {formal.name.lower(): formal.name for formal in formals}
    if inputs := _schema_at(name, opset).inputs:
        aliases.setdefault("x", "x0" if inputs[0].option == _VARIADIC else inputs[0].name)
    if len(inputs) > 1 and inputs[1].option != _VARIADIC:
        aliases.setdefault("y", inputs[1].name)
    own = tuple(key for key, param in params.items() if param.role in ("attribute", "input"))
    return Op(
        name,
        _sentence(history[-1].doc),
        params,
        partial(_lower, name, own),
        partial(_tensors, name, declaration),
        declaration.rule,
        family,
        min_opset=max(history[0].since_version, OLDEST_OPSET),
        fill_attrs=partial(_attrs, name),
        sizes_from=declaration.sizes_from,
        aliases=aliases,
        batch_may_shrink=declaration.batch_may_shrink,
    )
