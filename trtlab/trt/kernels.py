"""The kernels of an engine: from its inspector with a GPU, from the detailed build log without."""

import json
import re
from dataclasses import replace
from typing import Any

from trtlab.core.dtypes import QUANTIZED
from trtlab.core.outcome import Build, Kernel

_MAX_KEPT = 50
_SOURCE = re.compile(r"<(\w+) (\d+)>")
PRODUCTS = {"CONVOLUTION", "DECONVOLUTION", "MATRIX_MULTIPLY", "EINSUM"}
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
        "inputs": [_dtype(text) for text in inputs],
        "outputs": [_dtype(text) for text in outputs],
        "layers": [kind for kind, _ in _SOURCE.findall(metadata)],
        "places": [int(place) for _, place in _SOURCE.findall(metadata)],
    }


def from_log(message: str | None) -> list[Kernel] | None:
    """Reads the kernels from the build log's message that starts with "Layers:"."""
    if message is None:
        return None
    kernels = []
    for line in message.split("\n"):
        if head := re.match(r"Name: (.*?), LayerType: (\w+)", line):
            sections = dict(re.findall(r"\b(Inputs|Outputs): \[(\s*\{.*?\})?\]", line))
            inputs, outputs = (
                re.findall(r"Datatype: ([^,}]+)", sections.get(section, "")) for section in ("Inputs", "Outputs")
            )
            kernels.append(_kernel(head[1], head[2], inputs, outputs, line.partition("Metadata:")[2]))
    return kernels or None


def from_inspector(information: str) -> list[Kernel] | None:
    """Reads the kernels from the inspector's JSON. Its keys differ between versions, so each is optional."""

    def dtypes(tensors: list[dict[str, Any]]) -> list[str]:
        return [tensor.get("Datatype") or tensor.get("Format/Datatype", "") for tensor in tensors]

    layers = [layer for layer in json.loads(information or "{}").get("Layers", []) if isinstance(layer, dict)]
    return [
        _kernel(
            layer.get("Name", ""),
            layer.get("LayerType", ""),
            dtypes(layer.get("Inputs", [])),
            dtypes(layer.get("Outputs", [])),
            layer.get("Metadata", ""),
        )
        for layer in layers
    ] or None


def launches(kernels: list[Kernel]) -> list[Kernel]:
    """The kernels, without the entries that run nothing on the GPU."""
    return [
        kernel
        for kernel in kernels
        if kernel["type"].lower() not in ("noop", "shape_call", "signal", "wait", "constant")
    ]


def with_kernels(build: Build, listed: list[Kernel] | None, precision: str) -> Build:
    """`build`, saying what an engine's list of kernels tells."""
    if listed is None:
        return build
    launched = launches(listed)
    quantized = ran_quantized(launched, precision) if precision in QUANTIZED else None
    kept = tuple({key: value for key, value in kernel.items() if key != "places"} for kernel in launched[:_MAX_KEPT])
    return replace(build, kernels=kept, kernel_count=len(launched), ran_quantized=quantized)


def ran_quantized(kernels: list[Kernel], dtype: str) -> bool:
    """Whether the kernels that do the op's work, its products if it has any, read `dtype`."""
    working = [kernel for kernel in kernels if PRODUCTS.intersection(kernel["layers"])]
    # A generated kernel that only finishes a product's bias or scale names that product too.
    working = [kernel for kernel in working if kernel["type"] != "kgen"] or working
    working = working or [kernel for kernel in kernels if set(kernel["layers"]) - _PLUMBING]
    return bool(working) and all(dtype in kernel["inputs"] for kernel in working)
