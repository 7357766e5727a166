"""PyTorch's functions by name."""

from collections.abc import Callable
from typing import Any

import torch

# Where a name is in several of these, models mean the first.
_HOMES = {
    "F": torch.nn.functional,
    "torch": torch,
    "torch.Tensor": torch.Tensor,
}
_ATEN = ("slice", "index")  # what square brackets become


def find_function(name: str) -> tuple[str, Callable[..., Any]] | None:
    """How a script spells it, and the function. The name may have a module, as in `linalg.vector_norm`."""
    if name in _ATEN:
        return f"torch.ops.aten.{name}.Tensor", getattr(torch.ops.aten, name).Tensor
    for prefix, found in _HOMES.items():
        for part in name.split("."):
            found = getattr(found, part, None) if not part.startswith("_") else None
        if callable(found) and not isinstance(found, type) and _is_pytorchs(found):
            return f"{prefix}.{name}", found
    return None


def _is_pytorchs(function: Any) -> bool:
    """Its modules also hold what they import."""
    return (getattr(function, "__module__", None) or "torch").startswith("torch")
