"""What a release showed its users, observed through public calls only.

`python tests/released.py FOLDER` records it from whichever trtlab is on the path.
"""

import contextlib
import hashlib
import json
import sqlite3
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import trtlab

MODEL = """<ir_version: 8, opset_import: ["": 17]>
masked (float[batch, 4, 4] x) => (float[batch, 4, 4] y) { [first] a = Relu(x) [mask] b = Trilu(a) y = Neg(b) }"""
QUIETLY = {"progress": False, "workers": 1}  # one worker gives the cases their ids in order
# These differ from one machine or moment to the next.
UNSTEADY_COLUMNS = ["build_time", "engine_size", "build_reused"]


def last_axis_softmax(network, inputs, attrs):
    layer = network.add_softmax(inputs["x"])
    layer.axes = 1 << (len(inputs["x"].shape) - 1)
    return layer.get_output(0)


def scan_all(folder):
    grid = {"output_shape": [None, [8, 8]], "dilations": [None, [2, 2]], "auto_pad": [None, "VALID"]}
    x = np.arange(40, dtype=np.float32).reshape(5, 8)
    runs = {
        "notes": trtlab.scan(
            "ConvTranspose", grid, strides=[2, 2], depth="build", path=folder / "notes.trtlab", **QUIETLY
        ),
        "tensors": trtlab.scan(
            "Trilu", {"upper": [None, 1]}, tensors={"x": x}, depth="convert", path=folder / "tensors.trtlab", **QUIETLY
        ),
        "model": trtlab.scan_model(
            onnx.parser.parse_model(MODEL), dims={"batch": 2}, depth="build", path=folder / "model.trtlab", **QUIETLY
        ),
        "converter": trtlab.scan(
            "softmax",
            {"axis": [-1, 0, 5], "converter": ["onnx", last_axis_softmax]},
            depth="convert",
            path=folder / "converter.trtlab",
            **QUIETLY,
        ),
    }
    for name, run in runs.items():
        run.note(run.failures[0], f"seen in {name}", mark="bug", author="tester")
    return runs


def identities(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return [row[0].hex() for row in db.execute("SELECT identity FROM cases WHERE current ORDER BY id")]


def frame_of(run):
    return json.loads(run.frame.drop(columns=UNSTEADY_COLUMNS).to_json(orient="split", double_precision=15))


def default_samples():
    """For each default grid, a digest of the cases that a sample takes."""
    run = trtlab.atlas(sample=12, dynamic=False, depth="convert", progress=False)
    by_op = {}
    for op, identity in zip(run.frame.op, identities(run.table.store.path), strict=True):
        by_op.setdefault(op, []).append(identity)
    return {op: hashlib.sha256(" ".join(sorted(each)).encode()).hexdigest()[:12] for op, each in sorted(by_op.items())}


def record(folder):
    runs = scan_all(folder)
    for name, run in runs.items():
        run.export_pytest(folder / "exported" / name, per_cause=1)
        with tempfile.TemporaryDirectory() as scratch:
            (folder / f"{name}.csv").write_bytes(run.to_csv(Path(scratch, "run.csv")).read_bytes())
    golden = {
        "identities": {name: identities(run.path) for name, run in runs.items()},
        "frames": {name: frame_of(run) for name, run in runs.items()},
        "known": {name: run.marks_as_known() for name, run in runs.items()},
        "samples": default_samples(),
    }
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in golden.items()]
    (folder / "golden.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
