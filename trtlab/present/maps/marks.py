"""How statuses and causes look. Each has a symbol of its own, so none depends on colour.

Whatever passes is light and whatever is silently wrong is dark, so the two also differ in grey.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from trtlab.analysis.causes import Cause
from trtlab.core.outcome import Outcome

_HATCHED = True


@dataclass(frozen=True)
class Mark:
    symbol: str
    colour: str
    is_hatched: bool = False  # no value was compared


# Worst first. Capitals are kept for causes.
MARKS = {
    "crashed": Mark("!!", "#3d2b3f", _HATCHED),
    "timeout": Mark("t", "#6d597a", _HATCHED),
    "mismatch": Mark("≠", "#b8390e"),
    "wrong_shape": Mark("s", "#5e3c99"),
    "run_failed": Mark("!", "#7c4a21", _HATCHED),
    "build_failed": Mark("b", "#e0a030", _HATCHED),
    "rejected": Mark("r", "#aab0b8", _HATCHED),
    "known": Mark("k", "#d8c3a5", _HATCHED),
    "unchecked": Mark("?", "#cfc8e8", _HATCHED),
    "fallback": Mark("f", "#f0dfae", _HATCHED),
    "disputed": Mark("≈", "#b5d5ea"),
    "affected": Mark("↓", "#f3d9c8"),  # a model's node whose values are off through no fault of its own
    "passed": Mark("✓", "#dcede4"),
    "invalid": Mark("\N{EN DASH}", "#ececec"),
    # The kinds of change between two runs.
    "newly failing": Mark("!", "#b8390e"),
    "slower": Mark("▲", "#e0a030"),
    "error up": Mark("↑", "#f5d98b"),
    "status changed": Mark("~", "#cfc8e8"),
    "fixed": Mark("✓", "#1f6fb2"),
    "faster": Mark("▼", "#a6cee9"),
    "error down": Mark("↓", "#bfe3d6"),
    "only in old": Mark("\N{MINUS SIGN}", "#e0e0e0"),
    "only in new": Mark("+", "#e0e0e0"),
    "still failing": Mark("≠", "#d8c3a5", _HATCHED),
    "unchanged": Mark("=", "#f3f3f3"),
    "no pair": Mark("·", "#f3f3f3"),
}
RANKS = {name: rank for rank, name in enumerate(MARKS)}

# Neighbours differ in lightness, and along the blue-yellow axis that most colour-blind readers keep.
_SILENT = ("#b8390e", "#0b6fb0", "#e69f00", "#4b2a85", "#cc79a7", "#00694d", "#56b4e9", "#222222")
_LOUD = ("#aab0b8", "#c9b58f", "#737b86", "#94825f")


def worst_first(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return sorted(outcomes, key=lambda outcome: (RANKS[outcome.shown_status], -(outcome.error or 0), outcome.id))


def mark_among_ops(cause: Cause) -> Mark:
    """There are more causes than colours, so each takes its status's."""
    return replace(MARKS["known" if cause.known else cause.status], symbol=cause.letter)


def mark_of(cause: Cause) -> Mark:
    """Refusals are muted, so that they don't drown the silent faults."""
    if cause.known:
        return Mark(cause.letter, MARKS["known"].colour, _HATCHED)
    if cause.is_silent:
        return Mark(cause.letter, _SILENT[cause.place % len(_SILENT)])
    return Mark(cause.letter, _LOUD[cause.place % len(_LOUD)], _HATCHED)


def ink_on(colour: str) -> str:
    """Black or white, whichever reads better on a colour."""
    red, green, blue = (int(colour[at : at + 2], 16) for at in (1, 3, 5))
    return "#111111" if 0.299 * red + 0.587 * green + 0.114 * blue > 135 else "#ffffff"
