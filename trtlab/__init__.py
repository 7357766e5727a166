"""Find out what TensorRT does with an operator."""

import importlib
from typing import TYPE_CHECKING, Any

from trtlab.errors import TrtlabError, UnavailableError, UsageError
from trtlab.version import __version__

if TYPE_CHECKING:
    from trtlab.api import atlas, check, conformance, default_grid, load, scan, scan_model
    from trtlab.run import Result, Run
    from trtlab.widgets import Lab

__all__ = [
    "Lab",
    "Result",
    "Run",
    "TrtlabError",
    "UnavailableError",
    "UsageError",
    "__version__",
    "atlas",
    "check",
    "conformance",
    "default_grid",
    "load",
    "scan",
    "scan_model",
]
_HOMES = {"Lab": "widgets", "Result": "run", "Run": "run"}


def __getattr__(name: str) -> Any:
    # Importing on first use keeps `import trtlab` quick, and Jupyter out of scripts.
    if name not in __all__:
        raise AttributeError(f"module 'trtlab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trtlab.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
