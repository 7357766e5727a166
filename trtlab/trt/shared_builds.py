"""Building each distinct network once in a scan, whichever worker meets it first."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from trtlab.core.case import Settings
from trtlab.core.network import Network
from trtlab.core.program import Program
from trtlab.trt.build import Engine

# Layers of which the reader sees every setting. Only networks of these can be known to be identical.
_FULLY_READ = {
    *("ACTIVATION", "CAST", "CONCATENATION", "CONSTANT", "CONVOLUTION", "DECONVOLUTION", "ELEMENTWISE", "GATHER"),
    *("IDENTITY", "MATRIX_MULTIPLY", "POOLING", "REDUCE", "SCALE", "SELECT", "SHAPE", "SHUFFLE", "SLICE", "SOFTMAX"),
    *("SQUEEZE", "UNARY", "UNSQUEEZE"),
}


def is_fully_read(network: Network) -> bool:
    return all(layer.type in _FULLY_READ for layer in network.layers)


def build_key(network: Network, program: Program, settings: Settings, context: object) -> str | None:
    """Equal for builds that must give the same engine; None where that can't be known."""
    if not is_fully_read(network):
        return None
    names = [network.tensors[index].name for index in (*network.inputs, *network.outputs)]
    # A small integer input may be a shape, whose value goes into the profile.
    fed = [
        (value.shape, value.dtype.kind == "i" and value.size <= 8 and value.tolist())
        for value in program.main_feed.values()
    ]
    target = [settings.precision == "tf32", settings.arch, settings.builder]
    return hashlib.sha256(repr([network.digest, names, fed, program.profile, target, context]).encode()).hexdigest()


def build_once(folder: Path, key: str, build: Callable[[], Engine], keep_plan: bool) -> Engine:
    """The build recorded under `key`, marked as reused, or else a new one. Raises BuildFailed."""
    record, plan = folder / f"{key}.json", folder / f"{key}.plan"
    with FileLock(folder / f"{key}.lock").acquire(poll_interval=0.005):
        if record.exists():
            return Engine(
                **json.loads(record.read_text()) | {"reused": True},
                plan=plan.read_bytes() if keep_plan else b"",
            )
        engine = build()
        # A full disk only costs the reuse.
        with suppress(OSError):
            if keep_plan:
                plan.write_bytes(engine.plan)
            draft = record.with_suffix(".draft")
            draft.write_text(json.dumps({"seconds": engine.seconds, "size": engine.size, "kernels": engine.kernels}))
            draft.rename(record)
        return engine
