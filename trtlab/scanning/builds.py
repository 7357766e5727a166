"""Building each distinct network once in a scan, whichever worker meets it first."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from trtlab.engine.build import Built
from trtlab.layers.network import Network
from trtlab.ops.case import Program
from trtlab.ops.params import Config

# Layers of which the reader sees every setting. Only networks of these can be known to be identical.
_FULLY_READ = {
    *("ACTIVATION", "CAST", "CONCATENATION", "CONSTANT", "CONVOLUTION", "DECONVOLUTION", "ELEMENTWISE", "GATHER"),
    *("IDENTITY", "MATRIX_MULTIPLY", "POOLING", "REDUCE", "SCALE", "SELECT", "SHAPE", "SHUFFLE", "SLICE", "SOFTMAX"),
    *("SQUEEZE", "UNARY", "UNSQUEEZE"),
}


def build_key(network: Network, program: Program, config: Config, context: object) -> str | None:
    """Equal for builds that must give the same engine; None where that can't be known."""
    if any(layer.type not in _FULLY_READ for layer in network.layers):
        return None
    names = [network.tensors[index].name for index in (*network.inputs, *network.outputs)]
    # A small integer input may be a shape, whose value goes into the profile.
    fed = [
        (value.shape, value.dtype.kind == "i" and value.size <= 8 and value.tolist())
        for value in program.main_feed.values()
    ]
    settings = [config["precision"] == "tf32", config["arch"], config["builder"]]
    return hashlib.sha256(repr([network.digest, names, fed, program.profile, settings, context]).encode()).hexdigest()


def build_once(folder: Path, key: str, build: Callable[[], Built], keep_plan: bool) -> Built:
    """The build recorded under `key`, marked as reused, or else a new one. Raises BuildFailed."""
    record, plan = folder / f"{key}.json", folder / f"{key}.plan"
    with FileLock(folder / f"{key}.lock").acquire(poll_interval=0.005):
        if record.exists():
            return Built(
                **json.loads(record.read_text()) | {"reused": True},
                plan=plan.read_bytes() if keep_plan else b"",
            )
        built = build()
        # A full disk only costs the reuse.
        with suppress(OSError):
            if keep_plan:
                plan.write_bytes(built.plan)
            draft = record.with_suffix(".draft")
            draft.write_text(json.dumps({"seconds": built.seconds, "size": built.size, "kernels": built.kernels}))
            draft.rename(record)
        return built
