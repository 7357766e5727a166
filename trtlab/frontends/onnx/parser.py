"""NVIDIA's ONNX parser as a converter."""

import re
from typing import Any

from trtlab.core.errors import Rejected
from trtlab.core.network import Conversion
from trtlab.core.program import Program
from trtlab.frontends.onnx.graph import custom_ops
from trtlab.trt.convert import conversion_of
from trtlab.trt.edition import TensorRT, clean_message, joined

# A failed check comes as its C++ condition, then the words meant for people.
_CONDITION = re.compile(r'^Assertion failed: .*?: (?=[\w-]+ )|^.* && "(?=.*"$)|"$')
_ORIGIN = re.compile(r"\[ONNX Layer: (.*?)\](?=$|\x1f)", re.DOTALL)


def parse(tensorrt: TensorRT, program: Program) -> Conversion:
    """Raises Rejected."""
    definition = tensorrt.new_network()
    parser = tensorrt.trt.OnnxParser(definition, tensorrt.logger)
    if not parser.parse(program.source.SerializeToString()):
        logged = tensorrt.take_errors()
        message = _parser_message(parser) or logged or "the parser gave no reason"
        if custom := custom_ops(program.source):
            message = f"{', '.join(custom)} is not a standard ONNX operator and needs a TensorRT plugin ({message})"
        raise Rejected(message)
    _restore_input_names(definition, program)
    return conversion_of(tensorrt, definition, _origin)


def _origin(metadata: str) -> str | None:
    found = _ORIGIN.search(metadata)
    return found[1] if found else None


def _restore_input_names(definition: Any, program: Program) -> None:
    """Where an input is also an output, the parser gives the output its name and calls the input `__name`."""
    inputs = {tensor.name: tensor for tensor in map(definition.get_input, range(definition.num_inputs))}
    for output in map(definition.get_output, range(definition.num_outputs)):
        name = output.name
        if name in program.main_feed and name not in inputs and f"__{name}" in inputs:
            output.name = f"{name}/output"
            inputs[f"__{name}"].name = name


def _parser_message(parser: Any) -> str:
    reasons = []
    for index in range(parser.num_errors):
        error = parser.get_error(index)
        if error.desc().strip() == "false" or "Plugin not found" in error.desc():  # how it says "unknown"
            reasons.append(f"TensorRT has no importer or plugin for {error.node_operator()}")
            continue
        lines = error.desc().splitlines()
        # "Invalid Node" is followed by the layer API's own complaint.
        lines = lines[1:] if len(lines) > 1 and lines[0].startswith("Invalid Node") else lines
        reasons += [_CONDITION.sub("", clean_message(line)).replace('" "', "") for line in lines]
    return joined(reasons)
