"""The one table of what TensorRT's own messages mean."""

import re
from collections.abc import Container

from trtlab.core.facts import Fact, fact

# The first pattern that matches decides. Each stands with the operator that it is about, if any, and a remedy's code.
_KNOWN_MESSAGES = (
    (r"reshap|same shape|dimensions", "If", "unequal_branches"),
    (r"FP32 GEMM is not supported", None, "only_16_bit_products"),
    (r"initializer|must be a (build.time )?constant", None, "make_constant"),
    (r"is a shape tensor and must have type", None, "unbounded_size"),
    (r"unsupported (input )?type|data type|types? (are|is) not|Only (FLOAT|float)", None, "cast_inputs"),
)
_WORD = re.compile(r"[^\s,;()\[\]{}'\"]+")
_NAME = re.compile(r"[^\s,;()\[\]{}'\"]*[\d/_][^\s,;()\[\]{}'\"]*")  # a plain word may be a name by chance


def remedy_for(message: str, op: str) -> Fact | None:
    """What helps where TensorRT refuses a node of this operator in these words."""
    for pattern, about, code in _KNOWN_MESSAGES:
        if about in (None, op) and re.search(pattern, message, re.IGNORECASE):
            return fact(code)
    return None


def names_in_message(message: str) -> list[str]:
    """The words that may name the node or tensor at fault."""
    if "..." in message:  # a fused range of nodes, written first...last, of which any may be at fault
        return []
    names = (word.rstrip(".:") for word in _NAME.findall(message))
    return [name for name in names if not name.isdigit()]


def without_names(message: str, names: Container[str]) -> str:
    """A message as it would read for any other node or tensor."""
    return _WORD.sub(lambda word: "#" if word[0].rstrip(".:") in names else word[0], message)


def words_in(message: str) -> list[str]:
    return [word.rstrip(".:") for word in _WORD.findall(message)]
