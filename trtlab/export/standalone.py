"""Tests for an upstream bug report: one file a case, needing only numpy, onnx, onnxruntime and TensorRT."""

import io
from collections.abc import Collection, Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import onnx

from trtlab.core.dtypes import FLOAT32
from trtlab.core.errors import UsageError
from trtlab.core.files import Files
from trtlab.export.inline import array_source, model_source
from trtlab.export.literals import Code, docstring, source
from trtlab.export.preamble import SAME_NAME_HOOK
from trtlab.export.pytest_files import module_names, observation
from trtlab.export.repro import Repro
from trtlab.frontends.onnx.error_models import has_products
from trtlab.frontends.onnx.graph import runtime_inputs
from trtlab.frontends.onnx.twin import HALVES, twin_of
from trtlab.judge.tolerance import BASE
from trtlab.trt.edition import MODULES

_LOOSENESS = 2  # the file has no room for the rule on sums, so its tolerance is a plain, wider one


def render_standalone(repros: Sequence[Repro], taken: Collection[str] = ()) -> Files:
    names = module_names([[repro] for repro in repros], "_standalone", taken)
    return {f"{name}.py": _module(repro) for name, repro in zip(names, repros, strict=True)}


def _plain_pytorch(repro: Repro) -> str:
    if repro.has_registrations or repro.options.scripts:
        raise UsageError("a standalone test has Torch-TensorRT's own converters only, and this scan had yours")
    if "repro.py" not in repro.outcome.attachments.files:
        raise UsageError("this function has no trace that can be printed, as it has control flow or can't be exported")
    needs = "Needs torch, torch-tensorrt and a GPU. Run it with pytest or python."
    return f"{docstring([*observation([repro]), needs])}\n\n{repro.outcome.attachments.files['repro.py'].decode()}"


def _module(repro: Repro) -> str:
    outcome, config = repro.outcome, repro.outcome.config
    if config["converter"] == "torch_tensorrt":
        return _plain_pytorch(repro)
    if config["converter"] != "onnx":
        raise UsageError("a standalone test goes through NVIDIA's ONNX parser; this case has another converter")
    if "model.onnx" not in outcome.attachments.files:
        raise UsageError(f"this case has no ONNX model for a standalone test: {outcome.message}")
    model = onnx.ModelProto.FromString(outcome.attachments.files["model.onnx"])
    del model.graph.value_info[:]
    arrays = [np.load(io.BytesIO(data)) for name, data in outcome.attachments.files.items() if name.endswith(".npy")]
    is_half = any(value.type.tensor_type.elem_type in HALVES for value in (*model.graph.input, *model.graph.output))
    quantized = {"int8": 1 / 100, "fp8": 1 / 8}.get(config["precision"])
    is_rtx = outcome.environment.edition == "rtx"
    # TensorRT-RTX multiplies fp32 as TF32, whatever its flag says.
    base = max(BASE.get(config["precision"], 0), BASE["tf32"] if is_rtx and has_products(model.graph) else 0)
    values: dict[str, Any] = {
        "MODEL": model_source(model),
        "REFERENCE_MODEL": model_source(twin_of(model, FLOAT32)) if is_half else Code("MODEL"),
        "INPUTS": {
            value.name: array_source(array) for value, array in zip(runtime_inputs(model.graph), arrays, strict=True)
        },
        "TOLERANCE": (quantized or base * _LOOSENESS) * repro.options.tolerance,
        "TF32": config["precision"] == "tf32",
        "ARCH": config["arch"] if is_rtx else None,
        "BUILDER": config.get("builder") or {},
        "TENSORRT": MODULES[outcome.environment.edition],
    }
    data = "\n".join(source(value, f"{name} = ") for name, value in values.items())
    needs = "Needs numpy, onnx, onnxruntime and TensorRT. Run it with pytest or python."
    imports, body = (files("trtlab.export") / "templates/standalone.py.txt").read_text().split("# DATA\n")
    used = [name for name in ("base64", "io") if f"{name}." in data]
    lines = sorted([f"import {name}" for name in ("ctypes", "importlib", "sys", "unittest", *used)])
    return "\n".join(
        [
            docstring([*observation([repro]), needs]),
            "",
            *lines,
            "",
            imports + data + "\n" + body.replace("# HOOK\n", SAME_NAME_HOOK),
        ]
    )
