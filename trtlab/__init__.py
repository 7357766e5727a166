"""Find out what TensorRT does with an operator."""

import importlib
from typing import TYPE_CHECKING, Any

from trtlab.core.errors import TrtlabError, UnavailableError, UsageError
from trtlab.version import __version__

if TYPE_CHECKING:
    from trtlab.api import (
        Audit,
        Diff,
        Fix,
        Result,
        Run,
        atlas,
        audit,
        bisect,
        check,
        conformance,
        default_grid,
        define_op,
        fix,
        import_torch_tensorrt,
        load,
        scan,
        scan_model,
    )
    from trtlab.widgets import Lab

__all__ = [
    "Audit",
    "Diff",
    "Fix",
    "Lab",
    "Result",
    "Run",
    "TrtlabError",
    "UnavailableError",
    "UsageError",
    "__version__",
    "atlas",
    "audit",
    "bisect",
    "check",
    "conformance",
    "default_grid",
    "define_op",
    "fix",
    "import_torch_tensorrt",
    "load",
    "scan",
    "scan_model",
]


def __getattr__(name: str) -> Any:
    # Importing on first use keeps `import trtlab` quick, and Jupyter out of scripts.
    if name not in __all__:
        raise AttributeError(f"module 'trtlab' has no attribute {name!r}")
    return getattr(importlib.import_module("trtlab.widgets" if name == "Lab" else "trtlab.api"), name)


def __dir__() -> list[str]:
    return __all__
