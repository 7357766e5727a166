"""Tests for an upstream bug report: one file a case, needing only numpy, onnx, onnxruntime and TensorRT."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from trtlab.core.dtypes import FLOAT32
from trtlab.core.errors import UsageError
from trtlab.core.literals import SAME_NAME_HOOK, Call, Code, array_source, bytes_source, source
from trtlab.core.outcome import Outcome
from trtlab.core.status import Reason, Status
from trtlab.frontends.onnx.error_models import has_products
from trtlab.frontends.onnx.graph import runtime_inputs
from trtlab.frontends.onnx.twin import HALVES, twin_of
from trtlab.frontends.protocol import Standalone
from trtlab.judge.tolerance import BASE
from trtlab.trt.edition import MODULES

_MAX_TEXT = 20_000
_LOOSENESS = 2  # the file has no room for the rule on sums, so its tolerance is a plain, wider one


def standalone_test(outcome: Outcome, tolerance: float) -> Standalone:
    """`outcome` has the case's files. Raises UsageError."""
    config = outcome.config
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
        "TOLERANCE": (quantized or base * _LOOSENESS) * tolerance,
        "TF32": config["precision"] == "tf32",
        "ARCH": config["arch"] if is_rtx else None,
        "BUILDER": config.get("builder") or {},
        "TENSORRT": MODULES[outcome.environment.edition],
    }
    data = "\n".join(source(value, f"{name} = ") for name, value in values.items())
    imports, body = Path(__file__).with_suffix(".py.txt").read_text().split("# DATA\n")
    used = [name for name in ("base64", "io") if f"{name}." in data]
    lines = sorted([f"import {name}" for name in ("ctypes", "importlib", "sys", "unittest", *used)])
    code = "\n".join([*lines, "", imports + data + "\n" + body.replace("# HOOK\n", SAME_NAME_HOOK)])
    return Standalone("numpy, onnx, onnxruntime and TensorRT", code, _sure_to_fail(outcome))


def _sure_to_fail(outcome: Outcome) -> str:
    """The file tries one shape, so it may miss the fault of a case that has several."""
    if outcome.config.get("dynamic") or outcome.case.is_model:
        return ""
    if outcome.verdict.reason is Reason.OUTPUT_SHAPE:
        return "test_output_shapes_and_types"
    shown_by = {Status.REJECTED: "test_builds", Status.BUILD_FAILED: "test_builds", Status.MISMATCH: "test_values"}
    return shown_by.get(outcome.verdict.status, "")


def model_source(model: onnx.ModelProto) -> Call:
    """Code that gives the model. It is readable text where ONNX's text syntax gives the model back exactly."""
    text = onnx.printer.to_text(model)
    try:
        exact = len(text) < _MAX_TEXT and onnx.printer.to_text(onnx.parser.parse_model(text)) == text
    except onnx.parser.ParseError:
        exact = False
    if exact:
        return Call("onnx.parser.parse_model", (text,))
    return Call("onnx.load_from_string", (bytes_source(model.SerializeToString()),))
