"""Work on a whole model, which a worker does as one call."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx

from trtlab.trt.bench import Bench


@dataclass(frozen=True)
class Errand:
    """What the worker lends to such a function."""

    tell: Callable[[str], None]  # words that follow "while". The timeout counts from the last change in them.
    bench: Callable[[], Bench]  # loads TensorRT


@contextmanager
def shelved(model: onnx.ModelProto) -> Iterator[Path]:
    """A file for workers to read, as sending a model would copy it several times."""
    with tempfile.TemporaryDirectory(prefix="trtlab-model-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        yield path


def unshelved(path: Path) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(path.read_bytes())
