"""Values as people type them, in a control or on the command line."""

import ast
import re
from typing import Any

from trtlab.core.errors import UsageError
from trtlab.core.limits import MAX_CASES
from trtlab.core.values import plain
from trtlab.space.params import LIST_TYPES, TEXT, Param

_WORDS = {"true": True, "false": False, "unset": None, "none": None, "inf": float("inf"), "nan": float("nan")}
_MAX_POWER = 64


def literal(node: ast.expr, words: tuple[str, ...] = ()) -> Any:
    """A Python literal in which a bare word is a string. Nothing is evaluated. Raises ValueError."""
    if isinstance(node, ast.Name):
        return node.id if node.id in words else _WORDS.get(node.id.lower(), node.id)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Name):
        return -float(node.operand.id)  # -inf
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):  # 2**30
        base, exponent = literal(node.left), literal(node.right)
        if abs(base) > _MAX_POWER or abs(exponent) > _MAX_POWER:
            raise ValueError
        return base**exponent
    if isinstance(node, ast.List | ast.Tuple):
        return [literal(item, words) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {literal(key): literal(item) for key, item in zip(node.keys, node.values, strict=True) if key}
    return plain(ast.literal_eval(node))


def _range(node: ast.expr) -> list[Any] | None:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "range"):
        return None
    bounds = [literal(argument) for argument in node.args]
    if node.keywords:
        if [keyword.arg for keyword in node.keywords] != ["step"] or len(bounds) not in (1, 2):
            raise UsageError("give a range as range(start, stop, step)")
        bounds = [*[0, *bounds][-2:], literal(node.keywords[0].value)]
    values = range(*bounds)
    if len(values) > MAX_CASES:
        raise UsageError(f"that range has more than {MAX_CASES:,} values")
    return list(values)


def typed_values(text: str, param: Param) -> list[Any]:
    """Values separated by commas, such as `fp16, bf16`, `[2,2], [3,3]` or `range(1, 9)`. Raises UsageError."""
    if param.value_type is TEXT and not param.choices and text.strip()[:1] not in "'\"":
        return [text.strip()]  # free text, such as an einsum equation, may hold commas
    try:
        tree = ast.parse(f"[{text.strip()}]", mode="eval").body
        items = tree.elts if isinstance(tree, ast.List) else []
        values = [value for item in items for value in (_range(item) or [literal(item, param.choices)])]
    except UsageError:
        raise
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError):
        values = []
    if not values:
        raise UsageError(
            f"can't read {text.strip()!r:.80}: give {param.value_type.expected}, or several with commas between"
        )
    if param.value_type in LIST_TYPES and not any(isinstance(value, list) or value is None for value in values):
        raise UsageError(f"put a list in brackets, as in [{text.strip():.60}]")
    return values


def typed_ranges(text: str) -> dict[str, list[int]] | None:
    """Reads ranges from `batch=1:16, sequence=8:128:256`."""
    pairs = [part.rpartition("=") for part in text.split(",") if part.strip()]
    ranges = {name.strip(): [size.strip() for size in sizes.split(":")] for name, _, sizes in pairs}
    if not all(name and all(map(str.isdecimal, sizes)) for name, sizes in ranges.items()):
        raise UsageError(f"can't read {text!r:.80}: give sizes as batch=4, or batch=1:16, sequence=8:128:256")
    if len(ranges) < len(pairs):
        raise UsageError(f"{text!r:.80} names a dimension twice")
    return {name: list(map(int, sizes)) for name, sizes in ranges.items()} or None


def typed_sizes(text: str) -> dict[str, int] | None:
    """Reads sizes from `batch=1, sequence=128`."""
    pairs = [part.rpartition("=") for part in text.split(",") if part.strip()]
    if not all(name.strip() and size.strip().isdecimal() for name, _, size in pairs):
        raise UsageError(f"can't read {text!r:.80}: give sizes as batch=1, sequence=128")
    sizes = {name.strip(): int(size) for name, _, size in pairs}
    if len(sizes) < len(pairs):
        raise UsageError(f"{text!r:.80} names a dimension twice")
    return sizes or None


def typed_shapes(words: list[str]) -> dict[str, list[int]]:
    """Reads shapes as trtexec writes them, `x:1x3x8,'a:0':1x2`, or as Polygraphy does, `x:[1,3,8] y:[1,2]`."""
    shapes = {}
    for part in filter(None, (part.strip() for word in words for part in re.split(r",(?![^\[(]*[\])])", word))):
        name, _, shape = part.rpartition(":")
        sizes = [size.strip() for size in re.split("[x,]", shape.strip("[]() ")) if size.strip()]
        if not name or not all(map(str.isdecimal, sizes)):
            raise UsageError(f"can't read {part!r:.80}: give a shape as x:1x3x224x224 or x:[1,3,224,224]")
        shapes[name.strip("'\"")] = list(map(int, sizes))
    return shapes


def typed_profile(low: list[str], best: list[str], high: list[str]) -> dict[str, list[list[int]]]:
    """Each input's least, optimal and greatest shape. One that is left out is the optimal, or else the greatest."""
    given = [typed_shapes(words) for words in (low, best, high)]
    profile = {}
    for name in dict.fromkeys(name for shapes in given for name in shapes):
        usual = next(shapes[name] for shapes in (given[1], given[2], given[0]) if name in shapes)
        profile[name] = [shapes.get(name, usual) for shapes in given]
    return profile
