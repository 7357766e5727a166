"""The parameters of an ONNX operator: attributes, inputs that take values, sizes and settings, in that order."""

from dataclasses import replace
from typing import Any

import onnx
from onnx import AttributeProto, helper
from onnx.defs import OpSchema

from trtlab.frontends.onnx.operators.declaration import Declaration
from trtlab.frontends.onnx.operators.schema import (
    OLDEST_OPSET,
    TYPE_ATTRIBUTES,
    default_of,
    first_sentence,
    is_optional,
    is_variadic,
    param_name,
    schema_at,
    type_code,
    type_of,
    versions,
)
from trtlab.frontends.onnx.operators.words import choices_of
from trtlab.space import params as types
from trtlab.space.params import Param, ValueType, size
from trtlab.space.settings import DYNAMIC_VALUES, SETTINGS


def _element_type(value: Any) -> Any:
    try:
        helper.tensor_dtype_to_np_dtype(type_code(value))
    except KeyError:
        raise TypeError from None
    return value


def _graph_text(value: Any) -> str:
    text = onnx.printer.to_text(value) if isinstance(value, onnx.GraphProto) else types.TEXT.convert(value)
    try:
        onnx.parser.parse_graph(text)
    except onnx.parser.ParseError:
        raise TypeError from None
    return text


_ELEMENT_TYPE = ValueType("an ONNX type code or a NumPy type name", _element_type)
_VALUE_TYPES: dict[int, ValueType] = {
    AttributeProto.INT: types.INT,
    AttributeProto.INTS: types.INTS,
    AttributeProto.FLOAT: types.FLOAT,
    AttributeProto.FLOATS: types.FLOATS,
    AttributeProto.STRING: types.TEXT,
    AttributeProto.STRINGS: types.TEXTS,
    AttributeProto.TENSOR: types.NUMBERS,
    AttributeProto.GRAPH: ValueType("a GraphProto, or a graph in ONNX's text syntax", _graph_text),
}
_FOR_FURTHER_INPUTS = {
    "other_shapes": Param(types.SHAPES, role="size", doc='Shapes of inputs after the first, as {"W": [8, 4, 3, 3]}.'),
    "other_inputs": Param(
        types.TEXT, choices=("constant", "runtime"), role="setting", doc="How inputs after the first are fed."
    ),
}
# ONNX has no type for these, and each runtime reads another value in its own way.
_FLAGS = frozenset(
    """align_corners allowzero antialias ceil_mode center_point_box count_include_pad detect_negative detect_positive
    exclude_outside exclusive fmod input_forget interleaved inverse is_causal keepdims largest layout new_axis
    noop_with_empty_axes onesided periodic reverse saturate select_last_index sorted storage_order upper""".split()  # noqa: SIM905
)


def params_of(name: str, declaration: Declaration | None, opset: int) -> dict[str, Param]:
    """`opset` is the default one."""
    schema = schema_at(name, opset)
    valued_inputs = _valued_inputs(schema, declaration)
    is_declared, declaration = declaration is not None, declaration or Declaration()
    params = _attributes(name)
    for key, formal in valued_inputs.items():
        params[key] = Param(types.NUMBERS, role="input", optional=True, doc=first_sentence(formal.description))
    params |= _sizes(schema, declaration)
    if schema.max_input > 1:
        params |= _FOR_FURTHER_INPUTS
    params |= SETTINGS | {"opset": replace(SETTINGS["opset"], default=opset)}

    if is_declared and schema.max_input:
        params["dynamic"] = params["dynamic"].over(DYNAMIC_VALUES)

    required = {param_name(key) for key, attribute in schema.attributes.items() if attribute.required}
    required |= {key for key, formal in valued_inputs.items() if not is_optional(formal)} | {"num_inputs"}
    for key, values in declaration.axes.items():
        if key == "opset":
            values = [version for version in values if version <= onnx.defs.onnx_opset_version()]
        params[key] = _as_axis(params[key], values, key in required)
    return params


def _attributes(name: str) -> dict[str, Param]:
    """The operator's attributes of every version that an opset from the oldest on can select."""
    history = versions()[name]
    oldest = [schema for schema in history if schema.since_version <= OLDEST_OPSET][-1:]
    params = {}
    for schema in oldest + [schema for schema in history if schema.since_version > OLDEST_OPSET]:
        for key, attribute in sorted(schema.attributes.items()):
            value_type = _ELEMENT_TYPE if key in TYPE_ATTRIBUTES else _VALUE_TYPES.get(type_of(attribute))
            if value_type is None:
                continue
            if value_type is types.INT and key in _FLAGS:
                value_type = types.FLAG
            doc = first_sentence(attribute.description)
            if (default := default_of(attribute)) is not None:
                doc += f" (ONNX's default: {default})"
            params[param_name(key)] = Param(value_type, choices=choices_of(name, key), optional=True, doc=doc)
    return params


def _valued_inputs(schema: OpSchema, declaration: Declaration | None) -> dict[str, Any]:
    """The inputs that a keyword can give a value: those that the declaration scans, or with none, all but the first."""
    chosen = {}
    for index, formal in enumerate(schema.inputs):
        key = param_name(formal.name.lower())
        if declaration:
            takes_a_value = key in declaration.axes or (key == "indices" and index > 0)
        else:
            takes_a_value = index > 0 and not is_variadic(formal)
        if takes_a_value:
            chosen[key] = formal
    return chosen


def _sizes(schema: OpSchema, declaration: Declaration) -> dict[str, Param]:
    params = {"input_shape": size(*declaration.shapes)}
    if any(map(is_variadic, schema.inputs)) and not declaration.counts_inputs:
        params["num_inputs"] = size(2)
    if schema.max_output > 1:
        params["outputs"] = Param(types.COUNT, role="size", doc="How many outputs the node has.")
    return params | {key: own if isinstance(own, Param) else size(*own) for key, own in declaration.sizes.items()}


def _as_axis(param: Param, values: list[Any], is_required: bool) -> Param:
    """A lone value only sets the default. So does the first value of what can't be left out."""
    param = param.over(values)
    if len(values) == 1:
        return replace(param, default=param.values[0], values=())
    return replace(param, default=param.values[0]) if is_required else param
