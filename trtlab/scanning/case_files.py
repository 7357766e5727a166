"""A program as files that trtexec and Polygraphy read."""

import base64
import io
import json
import re
import shlex

import numpy as np

from trtlab.dtypes import Array, portable, to_bytes
from trtlab.ops.case import Program


def _npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, portable(array))
    return buffer.getvalue()


def case_files(program: Program) -> dict[str, bytes]:
    feed = program.main_feed
    stems = {name: f"input_{index}_{re.sub(r'[^A-Za-z0-9]', '_', name)[:40]}" for index, name in enumerate(feed)}
    files = {"model.onnx": program.model.SerializeToString()} if not program.reference else {}
    for name, value in feed.items():
        files |= {f"{stems[name]}.bin": to_bytes(value).tobytes(), f"{stems[name]}.npy": _npy(value)}
    encoded = {
        name: {"array": base64.b64encode(_npy(value)).decode(), "polygraphy_class": "ndarray"}
        for name, value in feed.items()
    }
    files["inputs.json"] = json.dumps([encoded]).encode()
    trtexec = ["trtexec", "--onnx=model.onnx", "--stronglyTyped", "--noTF32"]
    trtexec += ["--loadInputs=" + ",".join(f"'{name}':{stem}.bin" for name, stem in stems.items())] if feed else []
    for point, flag in enumerate(("min", "opt", "max") if program.profile else ()):
        shapes = (f"'{name}':{'x'.join(map(str, each[point]))}" for name, each in program.profile.items())
        trtexec.append(f"--{flag}Shapes={','.join(shapes)}")
    commands = [shlex.join(trtexec), "polygraphy run model.onnx --trt --onnxrt --load-inputs inputs.json"]
    return files | {"commands.txt": "\n".join([*commands, ""]).encode()}
