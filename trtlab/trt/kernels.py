"""The kernels of an engine: from its inspector with a GPU, from the detailed build log without."""

import json
import re
from dataclasses import replace
from typing import Any

from trtlab.core.dtypes import QUANTIZED
from trtlab.core.outcome import Build, Kernel

_MAX_KEPT = 50
_SOURCE = re.compile(r"<(\w+) \d+>")
_PRODUCTS = {"CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY", "EINSUM"}
_PLUMBING = {"QUANTIZE", "DEQUANTIZE", "CONSTANT", "SHUFFLE", "CAST", "IDENTITY"}
_DTYPE = re.compile(r"Float|FP32|Half|FP16|BFloat16|BF16|U?Int\d+|FP8|FP4|Bool", re.IGNORECASE)
_SPELLINGS = {"float": "fp32", "half": "fp16", "bfloat16": "bf16"}


def tag_layers(trt: Any, definition: Any) -> None:
    """Metadata survives fusion, so each kernel will say which layers it came from."""
    for index in range(definition.num_layers):
        layer = definition.get_layer(index)
        layer.metadata = f"<{trt.ILayer.type.__get__(layer).name} {index}>"


def _dtype(text: str) -> str:
    found = _DTYPE.search(text)
    name = found[0].lower() if found else text
    return _SPELLINGS.get(name, name)


def _kernel(name: str, kind: str, inputs: list[str], outputs: list[str], metadata: str) -> Kernel:
    return {
        "name": name,
        "type": kind,
        "inputs": [_dtype(each) for each in inputs],
        "outputs": [_dtype(each) for each in outputs],
        "layers": _SOURCE.findall(metadata),
    }


def from_log(message: str | None) -> list[Kernel] | None:
    """From the build log's message that starts with "Layers:"."""
    if message is None:
        return None
    kernels = []
    for line in message.split("\n"):
        if head := re.match(r"Name: (.*?), LayerType: (\w+)", line):
            sections = dict(re.findall(r"\b(Inputs|Outputs): \[(\s*\{.*?\})?\]", line))
            inputs, outputs = (
                re.findall(r"Datatype: ([^,}]+)", sections.get(each, "")) for each in ("Inputs", "Outputs")
            )
            kernels.append(_kernel(head[1], head[2], inputs, outputs, line.partition("Metadata:")[2]))
    return kernels or None


def from_inspector(information: str) -> list[Kernel] | None:
    """From the inspector's JSON. Its keys differ between versions, so each is optional."""

    def dtypes(tensors: list[dict[str, Any]]) -> list[str]:
        return [each.get("Datatype") or each.get("Format/Datatype", "") for each in tensors]

    layers = [each for each in json.loads(information or "{}").get("Layers", []) if isinstance(each, dict)]
    return [
        _kernel(
            each.get("Name", ""),
            each.get("LayerType", ""),
            dtypes(each.get("Inputs", [])),
            dtypes(each.get("Outputs", [])),
            each.get("Metadata", ""),
        )
        for each in layers
    ] or None


def launches(kernels: list[Kernel]) -> list[Kernel]:
    """Without the entries that run nothing on the GPU."""
    return [
        each for each in kernels if each["type"].lower() not in ("noop", "shape_call", "signal", "wait", "constant")
    ]


def with_kernels(build: Build, listed: list[Kernel] | None, precision: str) -> Build:
    """`build`, saying what an engine's list of kernels tells."""
    if listed is None:
        return build
    launched = launches(listed)
    quantized = ran_quantized(launched, precision) if precision in QUANTIZED else None
    return replace(build, kernels=tuple(launched[:_MAX_KEPT]), kernel_count=len(launched), ran_quantized=quantized)


def ran_quantized(kernels: list[Kernel], dtype: str) -> bool:
    """Whether the kernels that do the op's work, its products if it has any, read `dtype`."""
    working = [each for each in kernels if _PRODUCTS.intersection(each["layers"])]
    # A generated kernel that only finishes a product's bias or scale names that product too.
    working = [each for each in working if each["type"] != "kgen"] or working
    working = working or [each for each in kernels if set(each["layers"]) - _PLUMBING]
    return bool(working) and all(dtype in each["inputs"] for each in working)
