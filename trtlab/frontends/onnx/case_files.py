"""A program as files that trtexec and Polygraphy read."""

import base64
import io
import json
import re
import shlex

import numpy as np

from trtlab.core.dtypes import Array, Feed, portable, to_bytes
from trtlab.core.program import Program


def _npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, portable(array))
    return buffer.getvalue()


def _stems(feed: Feed) -> dict[str, str]:
    return {name: f"input_{index}_{re.sub(r'[^A-Za-z0-9]', '_', name)[:40]}" for index, name in enumerate(feed)}


def input_files(program: Program) -> dict[str, bytes]:
    feed = program.main_feed
    files: dict[str, bytes] = {}
    for name, stem in _stems(feed).items():
        files |= {f"{stem}.bin": to_bytes(feed[name]).tobytes(), f"{stem}.npy": _npy(feed[name])}
    encoded = {
        name: {"array": base64.b64encode(_npy(value)).decode(), "polygraphy_class": "ndarray"}
        for name, value in feed.items()
    }
    return files | {"inputs.json": json.dumps([encoded]).encode()}


def model_files(program: Program) -> dict[str, bytes]:
    stems = _stems(program.main_feed)
    trtexec = ["trtexec", "--onnx=model.onnx", "--stronglyTyped", "--noTF32"]
    trtexec += ["--loadInputs=" + ",".join(f"'{name}':{stem}.bin" for name, stem in stems.items())] if stems else []
    for point, flag in enumerate(("min", "opt", "max") if program.profile else ()):
        shapes = (f"'{name}':{'x'.join(map(str, each[point]))}" for name, each in program.profile.items())
        trtexec.append(f"--{flag}Shapes={','.join(shapes)}")
    commands = [shlex.join(trtexec), "polygraphy run model.onnx --trt --onnxrt --load-inputs inputs.json"]
    return {"model.onnx": program.source.SerializeToString(), "commands.txt": "\n".join([*commands, ""]).encode()}
