"""What every piece of the lab's state has: typed fields, and what it last had to say."""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from trtlab.core.errors import UsageError, words_for

_SERIALS = itertools.count()
_WITH_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+")


@dataclass(frozen=True)
class Message:
    text: str
    kind: str = ""  # or "warning" or "error"
    code: str = ""  # to copy
    answers: dict[str, Callable[[], None]] = field(default_factory=dict)  # with these, it is a question


def unquoted(text: str) -> str:
    """Paths are often pasted with their quotes."""
    return text.strip().strip("\"'\u201c\u201d\u2018\u2019").strip()


class Part:
    """A message answers one action, and goes with the next. A problem is about a field's text, and stays with that."""

    def __init__(self, **fields: Any) -> None:
        self.serial = next(_SERIALS)
        self.fields = fields  # as typed; whatever uses one reads it anew
        self.message: Message | None = None
        self.problems: dict[str, str] = {}  # by field: why its text was refused

    def set(self, name: str, value: Any) -> None:
        self.fields[name] = value
        if not str(value).strip():
            self.problems.pop(name, None)

    @contextmanager
    def taking(self, name: str, text: str) -> Iterator[None]:
        """Around the use of a text that is entered. If it is refused, it stays in its field with the reason."""
        self.fields[name] = text
        try:
            yield
        except UsageError as refusal:
            self.problems[name] = str(refusal)
        else:
            self.problems.pop(name, None)

    def say(self, text: str, kind: str = "", code: str = "") -> None:
        self.message = Message(text, kind, code)

    def answer(self, action: Callable[[], None]) -> None:
        action()

    @contextmanager
    def acting(self) -> Iterator[None]:
        """An error would otherwise vanish into Jupyter's log."""
        self.message = None
        try:
            yield
        except Exception as error:
            self.say(words_for(error), "error")

    def text(self, name: str, what: str) -> str:
        """A field that must be filled in."""
        text = unquoted(self.fields[name])
        if not text:
            raise UsageError(f"give {what} first")
        return text

    def integer(self, name: str, what: str) -> int:
        text = self.fields[name].strip()
        try:
            return int(text.replace(",", "") if _WITH_THOUSANDS.fullmatch(text) else text)
        except ValueError:
            raise UsageError(f"{what} must be one whole number, not {self.fields[name]!r}") from None


class Memo:
    """Keeps the last value, for as long as what it was derived from stays equal."""

    def __init__(self) -> None:
        self._held: tuple[object, Any] | None = None

    def get(self, key: object, derive: Callable[[], Any]) -> Any:
        if self._held is None or self._held[0] != key:
            self._held = (key, derive())
        return self._held[1]
