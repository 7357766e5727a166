"""How statuses look. Each has a symbol of its own, so none depends on colour."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mark:
    symbol: str
    colour: str
    hatch: str = ""


# Worst first: a cell takes the first mark that any of its cases has.
MARKS = {
    "crashed": Mark("☠", "#3d2b3f", "xx"),
    "timeout": Mark("∞", "#6d597a", "xx"),
    "mismatch": Mark("≠", "#c2410c"),
    "wrong_shape": Mark("▱", "#9f1853", "//"),
    "run_failed": Mark("‼", "#7c4a21", "//"),
    "build_failed": Mark("✗", "#e69f00", "//"),
    "rejected": Mark("⊘", "#f5d98b", "//"),
    "known": Mark("⚑", "#d8c3a5", ".."),
    "unchecked": Mark("?", "#d9d2ee", ".."),
    "disputed": Mark("≈", "#bfe3d6", ".."),
    "passed": Mark("✓", "#a6cee9"),
    "invalid": Mark("\N{EN DASH}", "#e0e0e0"),
    # The kinds of change between two runs.
    "newly failing": Mark("✗", "#c2410c"),
    "slower": Mark("▲", "#e69f00"),
    "error up": Mark("↑", "#f5d98b"),
    "status changed": Mark("⇄", "#d9d2ee"),
    "fixed": Mark("✓", "#1f6fb2"),
    "faster": Mark("▼", "#a6cee9"),
    "error down": Mark("↓", "#bfe3d6"),
    "only in old": Mark("◁", "#e0e0e0"),
    "only in new": Mark("▷", "#e0e0e0"),
    "still failing": Mark("!", "#d8c3a5", ".."),
    "unchanged": Mark("=", "#f3f3f3"),
    "no pair": Mark("○", "#f3f3f3"),
    "unsampled": Mark("·", "#ffffff"),
}
RANKS = {name: rank for rank, name in enumerate(MARKS)}


def ink_on(colour: str) -> str:
    """Black or white, whichever reads better on a colour."""
    red, green, blue = (int(colour[at : at + 2], 16) for at in (1, 3, 5))
    return "#111111" if 0.299 * red + 0.587 * green + 0.114 * blue > 135 else "#ffffff"
