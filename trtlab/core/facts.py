"""Facts are data, and sentences are views of them. Code decides by a fact's code and fields, never by its words."""

import math
import string
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from trtlab.core.values import counted, encodable, percent, plain
from trtlab.core.wording import SENTENCES


@dataclass(frozen=True, slots=True)
class Fact:
    """One thing that was observed. Run files hold its code and the names of its fields, so neither may be renamed."""

    code: str
    fields: dict[str, Any]  # JSON data

    def __hash__(self) -> int:
        return hash(self.code)

    def __str__(self) -> str:
        return encodable(_FORMATTER.vformat(SENTENCES[self.code], (), self.fields))


Facts = tuple[Fact, ...]


def fact(code: str, /, **fields: Any) -> Fact:
    assert code in SENTENCES, code
    return Fact(code, plain(fields))


def quoted(text: object) -> Fact:
    """Words that are passed on as they came: from TensorRT, from another library, or from an op's own rule."""
    return fact("quoted", text=str(text))


def find(facts: Iterable[Fact], *codes: str) -> Fact | None:
    """The first of the facts that has one of these codes."""
    return next((found for found in facts if found.code in codes), None)


def quotation(facts: Iterable[Fact]) -> str:
    """The quoted words among some facts."""
    found = find(facts, "quoted")
    return found.fields["text"] if found else ""


def sentence(facts: Iterable[Fact]) -> str:
    """Several facts as one sentence. The wording of each brings the punctuation that joins it to the others."""
    return "".join(map(str, facts))


class _Formatter(string.Formatter):
    """Adds the format specs that the sentences use."""

    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.split(" ", 1):
            case ["percent"]:
                return percent(value) if math.isfinite(value) else "infinity"
            case ["counted", noun]:
                return counted(value, noun)
            case ["listed"]:
                return ", ".join(map(str, value))
            case ["place"]:  # an index, with None for a whole axis
                return f"[{', '.join(':' if at is None else str(at) for at in value)}]"
            case ["sizes"]:
                return ", ".join(f"{symbol}={size}" for symbol, size in value.items())
            case ["output"]:  # a position, or None for the only one
                return "the output" if value is None else f"output {value}"
        return format(value, format_spec)


_FORMATTER = _Formatter()
