"""What one case ran of a converter that is written in Python, and how a case may be asked to run it."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

Arc = tuple[int, int]
"""From one line to the next, as in coverage.py. A negative number is the entry or exit of the function at that line."""


@dataclass(frozen=True)
class Source:
    """One file or notebook cell, as it was when its code ran."""

    file: str
    text: str = field(repr=False)
    name: str  # short, and without the user's folders
    is_users: bool = True  # False for a framework's own converters

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode(errors="surrogatepass")).hexdigest()[:32]


@dataclass(frozen=True)
class Visit:
    source: Source
    arcs: frozenset[Arc]
    named: frozenset[int] = frozenset()  # the first lines of functions that the converter refers to, called or not


@dataclass(frozen=True)
class Reach:
    visits: tuple[Visit, ...]
    sourceless: str = ""  # the name of a converter whose source is not at hand


@dataclass(frozen=True)
class Mutation:
    """A small change to a converter, by its place among all that `reach.mutations` finds in a source."""

    file: str
    digest: str
    number: int


@dataclass(frozen=True)
class Sighting:
    """What one comparison, remainder or test of truth in a converter was given, as plain data."""

    site: tuple[str, int, int, int]  # the file, line and column, and the place within a chain of comparisons
    operator: str  # the name of its class in `ast`, or Truth
    left: Any
    right: Any
