"""Python source from values. Every value that reaches generated code goes through here."""

import base64
import keyword
import math
import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

from trtlab.core.dtypes import Array, npy_of, portable

WIDTH = 88  # ruff's default
_INDENT = "    "


@dataclass(frozen=True)
class Code:
    """Source that trtlab wrote itself, to stand as it is."""

    text: str


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)


def _atom(value: Any) -> str:
    if isinstance(value, Code):
        return value.text
    if isinstance(value, str):
        text = repr(value)
        return f'"{text[1:-1]}"' if text[0] == "'" and '"' not in value else text
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or isinstance(value, int | float):
        return repr(value).replace("e+", "e")
    raise TypeError(f"no literal for {type(value).__name__}")


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    """A container's opening, its items with what precedes each, and its closing."""
    if isinstance(value, dict):
        return "{", [(f"{_atom(key)}: ", item) for key, item in value.items()], "}"
    if isinstance(value, list | tuple):
        return "[", [("", item) for item in value], "]"
    if isinstance(value, Call):
        named = {key: item for key, item in value.keywords.items() if key.isidentifier() and not keyword.iskeyword(key)}
        rest = {key: item for key, item in value.keywords.items() if key not in named}
        items = [("", item) for item in value.arguments] + [(f"{key}=", item) for key, item in named.items()]
        return f"{value.function}(", items + ([("**", rest)] if rest else []), ")"
    return None


def _flat(value: Any) -> str:
    if (parts := _parts(value)) is None:
        return _atom(value)
    return parts[0] + ", ".join(prefix + _flat(item) for prefix, item in parts[1]) + parts[2]


def source(value: Any, prefix: str = "", depth: int = 0, suffix: str = "") -> str:
    """`prefix`, the value and `suffix`: on one line where they fit, else an item a line as ruff formats it."""
    indent = _INDENT * depth
    line, parts = f"{indent}{prefix}{_flat(value)}{suffix}", _parts(value)
    if len(line) <= WIDTH:
        return line
    if parts and parts[1]:
        items = [source(item, before, depth + 1, ",") for before, item in parts[1]]
        return "\n".join([f"{indent}{prefix}{parts[0]}", *items, f"{indent}{parts[2]}{suffix}"])
    room = WIDTH - len(indent) - len(_INDENT) - 2
    if not isinstance(value, str) or (len(_atom(value)) <= room and not prefix):
        return line
    pieces = [""]
    for character in value:
        if len(_atom(pieces[-1] + character)) > room or pieces[-1].endswith("\n"):
            pieces.append("")
        pieces[-1] += character
    return "\n".join(
        [f"{indent}{prefix}(", *(indent + _INDENT + _atom(piece) for piece in pieces), f"{indent}){suffix}"]
    )


def docstring(paragraphs: list[str]) -> str:
    """A module docstring in which any text stays text."""
    lines = []
    for paragraph in paragraphs:
        printable = "".join(character if character.isprintable() else " " for character in paragraph)
        # Wrapped before escaping, so that no escape is split; narrower where escapes will lengthen it.
        width = WIDTH - 4 if '"""' not in printable and "\\" not in printable else WIDTH // 2 - 2
        wrapped = textwrap.fill(printable, width, break_on_hyphens=False)
        lines.append(wrapped.replace("\\", "\\\\").replace('"""', r"\"\"\""))
    return '"""' + "\n\n".join(lines) + '\n"""'


def identifier(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:60].strip("_") or "case"


SAME_NAME_HOOK = """\
# Lets one pytest run also take a file of this name from another folder.
pytest_plugins = [__name__]


def pytest_collectstart():
    sys.modules.pop(__name__, None)
"""


MAX_INLINE_VALUES = 32


def bytes_source(data: bytes) -> Call:
    return Call("base64.b64decode", (base64.b64encode(data).decode(),))


def is_small(array: Array) -> bool:
    return 0 < array.size <= MAX_INLINE_VALUES


def array_source(array: Array) -> Call:
    if is_small(array):
        return Call("np.array", (portable(array).tolist(), portable(array).dtype.name))
    return Call("np.load", (Call("io.BytesIO", (bytes_source(npy_of(array)),)),))
