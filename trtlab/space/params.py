"""Parameters: the attributes, sizes and settings of an op, and the values that each accepts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from trtlab.core.errors import UsageError, unknown
from trtlab.core.values import plain

Role = Literal["attribute", "input", "size", "setting"]


@dataclass(frozen=True)
class ValueType:
    """A type of value. `convert` gives its JSON form, or raises TypeError."""

    expected: str
    convert: Callable[[Any], Any]


def _integer(value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int):
        raise TypeError
    return int(value)


def _number(value: Any) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError
    return float(value)


def _boolean(value: Any) -> bool:
    if not isinstance(value, int) or value not in (0, 1):
        raise TypeError
    return bool(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _size(value: Any) -> int:
    if _integer(value) < 0:
        raise TypeError
    return _integer(value)


def _count(value: Any) -> int:
    if _integer(value) < 1:
        raise TypeError
    return _integer(value)


def _numbers(value: Any) -> Any:
    if np.asarray(value).dtype.kind not in "biuf":
        raise TypeError
    return value


def _list_of(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def convert_all(value: Any) -> list[Any]:
        if not isinstance(value, list):
            raise TypeError
        return [convert(item) for item in value]

    return convert_all


def _dict_of(convert: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    def convert_all(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise TypeError
        return {_text(key): convert(item) for key, item in value.items()}

    return convert_all


INT = ValueType("an integer", _integer)
SIZE = ValueType("an integer from 0 up", _size)
COUNT = ValueType("an integer from 1 up", _count)
FLAG = ValueType("0 or 1", lambda value: int(_boolean(_integer(value))))
FLOAT = ValueType("a number", _number)
BOOL = ValueType("True or False", _boolean)
TEXT = ValueType("a string", _text)
INTS = ValueType("a list of integers", _list_of(_integer))
FLOATS = ValueType("a list of numbers", _list_of(_number))
TEXTS = ValueType("a list of strings", _list_of(_text))
SHAPE = ValueType("a list of sizes from 0 up", _list_of(_size))
NUMBERS = ValueType("a number or a rectangular list of numbers", _numbers)
SHAPES = ValueType("a dict from names to shapes", _dict_of(SHAPE.convert))
SIZES = ValueType("a dict from names to sizes", _dict_of(_size))
LIST_TYPES = (INTS, FLOATS, TEXTS, SHAPE)


@dataclass(frozen=True)
class Param:
    """One parameter. With `values` it is an axis of the op's default grid."""

    value_type: ValueType
    default: Any = None
    values: tuple[Any, ...] = ()
    choices: tuple[str, ...] = ()
    role: Role = "attribute"
    optional: bool = False  # None is accepted, and means "left out"
    doc: str = ""

    def parse(self, name: str, value: Any) -> Any:
        """The canonical form of a user's value."""
        value = plain(value)
        if value is None and (self.optional or self.default is None):
            return None
        if self.choices:
            for choice in self.choices:
                if isinstance(value, str) and value.lower() == choice.lower():
                    return choice
            raise unknown(name, value, self.choices)
        try:
            return self.value_type.convert(value)
        except UsageError:
            raise
        except (TypeError, ValueError):
            raise UsageError(f"{name} must be {self.value_type.expected}, not {value!r:.80}") from None

    def over(self, values: Sequence[Any]) -> "Param":
        """The same parameter as an axis."""
        return replace(self, values=tuple(self.parse("a declared value", value) for value in values))


def axis(*values: Any, role: Role = "attribute", doc: str = "") -> Param:
    """Declare a parameter by the values worth scanning. The first is the default.

    Its type is that of the values, and strings are the only choices.
    """
    listed = plain(values)
    given = [value for value in listed if value is not None]
    choices = tuple(dict.fromkeys(value for value in given if isinstance(value, str)))
    param = Param(_type_of(given, role), listed[0], (), choices, role, None in listed, doc)
    return param.over(listed if len(listed) > 1 else ())


def size(*values: Any, doc: str = "") -> Param:
    """Declare a parameter that shapes the op's tensors and is no attribute."""
    return axis(*values, role="size", doc=doc)


def _type_of(values: list[Any], role: Role) -> ValueType:
    is_list = isinstance(values[0], list)
    items = [item for value in values for item in value] if is_list else values
    if any(isinstance(item, str) for item in items):
        return TEXTS if is_list else TEXT
    if any(isinstance(item, float) for item in items):
        return FLOATS if is_list else FLOAT
    if is_list:
        return SHAPE if role == "size" else INTS
    if isinstance(items[0], bool):
        return BOOL
    return SIZE if role == "size" else INT
