"""The operands of an ONNX operator's case."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from onnx.defs import OpSchema

from trtlab.core.dtypes import DType, is_float
from trtlab.core.endings import InvalidCase, require
from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.declaration import Declaration, Operands, fixed
from trtlab.frontends.onnx.operators.domains import domain_for
from trtlab.frontends.onnx.operators.schema import MAX_VARIADIC, is_optional, is_variadic, param_name, schema_at
from trtlab.space.data import Operand
from trtlab.space.layout import element_type

_TYPE_STRINGS = {"float32": "tensor(float)", "float64": "tensor(double)"}
_FALLBACK_TYPES = ("int64", "float32", "int32", "uint8", "bool")


@dataclass(frozen=True)
class _Types:
    """What one input of a schema accepts."""

    allowed: frozenset[str]
    is_main: bool  # it has the type variable that `input_dtype` and `precision` set

    def takes(self, dtype_name: str) -> bool:
        return _TYPE_STRINGS.get(dtype_name, f"tensor({dtype_name})") in self.allowed


def operands_of(name: str, declaration: Declaration, config: Config) -> dict[str, Operand]:
    schema, declared = schema_at(name, config["opset"]), declaration.operands(config)
    other_shapes = config.get("other_shapes") or {}
    operands: dict[str, Operand] = {}
    for index, (formal, types) in enumerate(zip(schema.inputs, _input_types(name, config["opset"]), strict=True)):
        for key in list(declared) if declaration.counts_inputs else _names_for(formal, config):
            operand = _chosen(key, formal, schema, declaration, declared, config)
            if key in other_shapes:
                operand = replace(operand or Operand((), constant=True), shape=other_shapes[key], value=None)
            if operand is None:
                continue
            first = next(iter(operands.values()), operand)
            feeding = config.get("other_inputs") if operands else None
            operands[key] = replace(
                operand,
                constant=operand.constant if feeding is None else feeding == "constant",
                domain=operand.domain or domain_for(name, index, config, first.shape),
                dtype=operand.dtype or _dtype(config, types, operand),
            )
    strays = [key for key in other_shapes if key not in operands]
    require(not strays, f"{name} has no input {', '.join(strays)}; its inputs are {', '.join(operands)}")
    return operands


def _names_for(formal: Any, config: Config) -> list[str]:
    if not is_variadic(formal):
        return [formal.name]
    require(config["num_inputs"] <= MAX_VARIADIC, f"num_inputs is limited to {MAX_VARIADIC}")
    return [f"x{position}" for position in range(config["num_inputs"])]


def _chosen(
    key: str, formal: Any, schema: OpSchema, declaration: Declaration, declared: Operands, config: Config
) -> Operand | None:
    """An input from its keyword, or else from the declaration, or else, if it is required, like the main input."""
    value = None if key.lower() in schema.attributes else config.get(param_name(key.lower()))
    # A declaration that scans an input has read its keyword, and knows its shape and type better.
    if key in declared and (value is None or key.lower() in declaration.axes):
        return declared[key]
    if value is not None:
        return fixed(value)
    return None if is_optional(formal) else Operand(config["input_shape"])


@cache
def _input_types(name: str, opset: int) -> list[_Types]:
    schema = schema_at(name, opset)
    by_variable = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    variables = [formal.type_str for formal in schema.inputs]
    main = next((variable for variable in variables if len(by_variable.get(variable, ())) > 1), None)
    return [_Types(frozenset(by_variable.get(variable, [variable])), variable == main) for variable in variables]


def _dtype(config: Config, types: _Types, operand: Operand) -> DType:
    case_type = element_type(config)
    if types.is_main and (types.takes("float32") or config["input_dtype"]):
        return case_type
    holds_integers = operand.value is not None and not is_float(operand.value.dtype) and types.takes("int64")
    floats = (case_type.name, "float32") if is_float(case_type) and not holds_integers else ()
    for candidate in (*floats, *_FALLBACK_TYPES):
        if types.takes(candidate):
            return np.dtype(candidate)
    raise InvalidCase("an input is no numeric tensor, and TensorRT has no other kind")
