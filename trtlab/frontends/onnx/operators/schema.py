"""Reading ONNX's schemas."""

from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper
from onnx.defs import OpSchema

from trtlab.core.endings import require
from trtlab.space.settings import RESERVED_NAMES

OLDEST_OPSET = 7
MAX_VARIADIC = 1000
# Attributes that hold an element type. ONNX has them as integers, and users may give NumPy's names.
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


@cache
def versions() -> dict[str, list[OpSchema]]:
    """Every schema of every standard operator, oldest first."""
    found: dict[str, list[OpSchema]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if schema.domain == "":
            found.setdefault(schema.name, []).append(schema)
    return found


@cache
def schema_at(name: str, opset: int) -> OpSchema:
    """Raises InvalidCase."""
    require(onnx.defs.has(name, opset), f"opset {opset} has no {name}")
    schema = onnx.defs.get_schema(name, opset)
    require(not schema.deprecated, f"{name} is deprecated at opset {opset}")
    return schema


def param_name(name: str) -> str:
    """The parameter that stands for an attribute, or for an input by its lower-case name."""
    return f"{name}_" if name in RESERVED_NAMES else name


def is_optional(formal: Any) -> bool:
    return formal.option == OpSchema.FormalParameterOption.Optional


def is_variadic(formal: Any) -> bool:
    return formal.option == OpSchema.FormalParameterOption.Variadic


def type_code(value: int | str) -> int:
    return value if isinstance(value, int) else helper.np_dtype_to_tensor_dtype(np.dtype(value))


def type_of(attribute: Any) -> int:
    return int(attribute.type)


def default_of(attribute: Any) -> Any:
    if attribute.default_value.type == AttributeProto.UNDEFINED:
        return None
    value = helper.get_attribute_value(attribute.default_value)
    if isinstance(value, list):
        return [item.decode() if isinstance(item, bytes) else item for item in value]
    return value.decode() if isinstance(value, bytes) else value


def first_sentence(text: str | None) -> str:
    return " ".join((text or "").split()).split(". ")[0][:140]
