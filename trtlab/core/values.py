"""Parameter values as plain data, and as text."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Config = dict[str, Any]
"""A value for each parameter, as JSON data."""


def plain(value: Any) -> Any:
    """Tuples and NumPy values as the lists and numbers that JSON holds."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list | range):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value


def words(text: str) -> frozenset[str]:
    """For a long set of names, such as those of ops."""
    return frozenset(text.split())


def label(value: Any) -> str:
    """A value as people read it on an axis."""
    if value is None:
        return "unset"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(label, value))}]"
    if isinstance(value, dict):
        return ",".join(f"{key}={label(item)}" for key, item in value.items()) or "{}"
    if isinstance(value, float) and math.isfinite(value) and float(f"{value:g}") == value:
        return f"{value:g}"
    return str(value) or '""'


def counted(count: int, noun: str) -> str:
    """A number with its noun, as in "1 case" and "1,200 cases"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[object], most: int) -> str:
    """As in "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def percent(share: float) -> str:
    """A share as a percentage with two digits."""
    return f"{np.format_float_positional(100 * share, precision=2, fractional=False, trim='-')} %"


def encodable(text: str) -> str:
    """Spells out lone surrogates. They come from undecodable bytes, and no file or database takes them."""
    return text.encode(errors="backslashreplace").decode()
