"""What is installed of PyTorch and Torch-TensorRT, found out without importing either."""

import hashlib
import importlib.util
import re
from importlib import metadata
from pathlib import Path

from trtlab.core.errors import UnavailableError
from trtlab.core.facts import Fact, fact

TESTED_RELEASES = ("2.13", "2.14")
HOW_TO_INSTALL = 'run make lab-torch in a trtlab checkout, or pip install ".[torch]" in an environment of its own'


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, ("torch", "torch_tensorrt")))


def require_torch() -> None:
    if not is_installed():
        raise UnavailableError(f"PyTorch functions need the extra trtlab[torch]: {HOW_TO_INSTALL}")


def folder() -> Path:
    """Torch-TensorRT's, which may be a checkout on the import path."""
    require_torch()
    spec = importlib.util.find_spec("torch_tensorrt")
    assert spec and spec.origin
    return Path(spec.origin).parent


def uses_rtx() -> bool:
    return any(metadata.distributions(name="torch-tensorrt-rtx"))


def release() -> str:
    file = folder() / "_version.py"
    found = re.search(r"^__version__ = ['\"](.*?)['\"]", file.read_text(), re.M) if file.is_file() else None
    return found[1] if found else "unknown"


def versions() -> dict[str, str]:
    if not is_installed():
        return {}
    found = {
        package.name: package.version
        for name in ("torch", "onnxscript")
        for package in metadata.distributions(name=name)
    }
    return found | {"torch-tensorrt": release()}


def untested_warning() -> Fact | None:
    if ".".join(release().split(".")[:2]) in TESTED_RELEASES:
        return None
    return fact("untested_release", tested=TESTED_RELEASES, release=release())


def stamp() -> str:
    """Changes with any edit to Torch-TensorRT's Python files."""
    files = ((str(path), path.stat()) for path in sorted(folder().rglob("*.py")))
    listed = [(name, status.st_mtime_ns, status.st_size) for name, status in files]
    return hashlib.blake2b(repr(listed).encode(), digest_size=8).hexdigest()
