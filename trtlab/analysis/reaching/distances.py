"""What came of a condition that a probe saw, and how far it was from going the other way."""

import math
import operator
from collections.abc import Callable
from typing import Any

from trtlab.core.reach import Sighting

ORDERINGS = ("Lt", "LtE", "Gt", "GtE")
_UNLIKE, _NOT_FINITE = 1e6, 1e5
_RESULTS: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("Eq", "Is"), operator.eq),
    **dict.fromkeys(("NotEq", "IsNot"), operator.ne),
    **dict(zip(ORDERINGS, (operator.lt, operator.le, operator.gt, operator.ge), strict=True)),
    "In": lambda item, items: item in items,
    "NotIn": lambda item, items: item not in items,
    "Mod": operator.mod,
    "Truth": lambda value, _: value,
}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def result_of(sighting: Sighting) -> bool | None:
    """None where the plain operands don't tell."""
    try:
        if _is_for_each(sighting):
            return all(_RESULTS[sighting.operator](item, sighting.right) for item in _items(sighting.left))
        return bool(_RESULTS[sighting.operator](sighting.left, sighting.right))
    except (TypeError, ValueError, ZeroDivisionError):
        return None


def _is_for_each(sighting: Sighting) -> bool:
    """An array is compared with a number value by value. It is taken to matter whether all of them agree."""
    return isinstance(sighting.left, list) and isinstance(sighting.right, int | float)


def _items(value: Any) -> list[Any]:
    return [item for member in value for item in _items(member)] if isinstance(value, list) else [value]


def distance_of(sighting: Sighting) -> float:
    left, right = sighting.left, sighting.right
    if _is_for_each(sighting):
        return max((_between(item, right) for item in _items(left)), default=0.0)
    if sighting.operator in ("In", "NotIn") and isinstance(right, list):
        return min((_between(left, item) for item in right), default=1.0)
    if sighting.operator == "Mod" and is_number(left) and is_number(right) and right:
        return min(abs(left % right), abs(-left % right))
    return _between(left, 0 if sighting.operator == "Truth" else right)


def gap_of(sighting: Sighting) -> float | None:
    """How far the operands are apart, with a sign where they are numbers. None where that does not shrink steadily."""
    left, right = sighting.left, sighting.right
    if sighting.operator not in (*ORDERINGS, "Eq", "NotEq"):
        return None
    if is_number(left) and is_number(right):
        return left - right
    return distance_of(sighting) if isinstance(left, list) else None


def _between(left: Any, right: Any) -> float:
    if is_number(left) and is_number(right):
        return abs(left - right)
    if isinstance(left, list) and isinstance(right, list):
        return sum(map(_between, left, right)) + 100 * abs(len(left) - len(right))
    # Any number is nearer to a number, even an infinite one, than no value at all is.
    if (type(left) in (int, float)) != (type(right) in (int, float)):
        return _UNLIKE
    if is_number(left) != is_number(right) and float in (type(left), type(right)):
        return _NOT_FINITE
    return float(left != right)
