"""NVIDIA's ONNX parser as a converter."""

import re
from dataclasses import replace
from typing import Any

import onnx

from trtlab.core.dtypes import Array, to_bytes
from trtlab.core.endings import Rejected
from trtlab.core.facts import Facts, fact, quoted
from trtlab.core.network import Conversion
from trtlab.core.program import Program
from trtlab.frontends.onnx.graph import custom_ops
from trtlab.frontends.onnx.joining import joinable
from trtlab.frontends.onnx.rewrites import rewrite
from trtlab.frontends.onnx.tidying import tidied
from trtlab.frontends.onnx.weights import array_of, embedded, mapped_weights
from trtlab.trt.convert import conversion_of
from trtlab.trt.edition import TensorRT, clean_message, joined

# A failed check comes as its C++ condition, then the words meant for people.
_CONDITION = re.compile(r'^Assertion failed: .*?: (?=[\w-]+ )|^.* && "(?=.*"$)|"$')
_ORIGIN = re.compile(r"\[ONNX Layer: (.*?)\](?=$|\x1f)", re.DOTALL)
_MAX_NAMED = 5
_DOCUMENTED_OPSETS = range(9, 25)  # as of TensorRT 11.2


def parse(tensorrt: TensorRT, program: Program) -> Conversion:
    """Raises Rejected."""
    definition = tensorrt.new_network()
    parser = tensorrt.trt.OnnxParser(definition, tensorrt.logger)
    is_parsed, mapped = parse_into(parser, program.source)
    if not is_parsed:
        logged = tensorrt.take_errors()
        reasons = _reasons(parser)
        message = _message(reasons, program) or logged or "the parser gave no reason"
        if custom := [op for op in custom_ops(program.source) if not parser.supports_operator(op.rpartition(".")[2])]:
            message = f"{', '.join(custom)} is not a standard ONNX operator and needs a TensorRT plugin ({message})"
        refusal = Rejected(message)
        refusal.by_node = {node: joined(own) for node, own in reasons.items() if node}
        refusal.notes = opset_notes(program.source)
        raise refusal
    _restore_input_names(definition, program)
    conversion = conversion_of(tensorrt, definition, _origin, mapped)
    return replace(conversion, notes=opset_notes(program.source), keeps=mapped, joinable=joinable(program.source))


def parse_into(parser: Any, model: onnx.ModelProto) -> tuple[bool, list[Array]]:
    """Whether the parser takes the model, and the bytes of its mapped weights, which must outlive the definition."""
    if not mapped_weights(model) or not hasattr(parser, "load_initializer"):  # that came with TensorRT 10.13
        return parser.parse(embedded(model).SerializeToString()), []
    mapped = {tensor.name: to_bytes(array_of(tensor)) for tensor in mapped_weights(model)}
    is_loaded = parser.load_model_proto(model.SerializeToString()) and all(
        parser.load_initializer(name, data.ctypes.data, data.size) for name, data in mapped.items()
    )
    return is_loaded and parser.parse_model_proto(), list(mapped.values())


def parse_fixed(tensorrt: TensorRT, program: Program) -> Conversion:
    """Parses the program after the rewrites of `trtlab fix`. Raises Rejected."""
    model = tidied(program.source)
    done = rewrite(model, is_refused=lambda node: True)
    notes = (
        *map(quoted, done.changes),
        *(fact("rewrite_needs", node=node, need=need) for node, need in done.needs.items()),
    )
    conversion = parse(tensorrt, replace(program, source=model))
    return replace(conversion, notes=notes + conversion.notes)


def has_importer(tensorrt: TensorRT, op: str) -> bool:
    return tensorrt.trt.OnnxParser(tensorrt.new_network(), tensorrt.logger).supports_operator(op)


def opset_notes(model: onnx.ModelProto) -> Facts:
    """The parser takes any opset without a word."""
    first, last = _DOCUMENTED_OPSETS[0], _DOCUMENTED_OPSETS[-1]
    return tuple(
        fact("undocumented_opset", opset=opset.version, first=first, last=last)
        for opset in model.opset_import
        if opset.domain in ("", "ai.onnx") and opset.version not in _DOCUMENTED_OPSETS
    )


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


def _message(reasons: dict[str, list[str]], program: Program) -> str:
    if not (program.model_rules and program.model_rules.is_whole and len(program.source.graph.node) > 1):
        return joined([reason for own in reasons.values() for reason in own])
    named = [joined(own) if joined(own).startswith(node) else f"{node}: {joined(own)}" for node, own in reasons.items()]
    if len(named) > _MAX_NAMED:
        named[_MAX_NAMED:] = [f"and {len(named) - _MAX_NAMED} more"]
    return "; ".join(named)


def _reasons(parser: Any) -> dict[str, list[str]]:
    """The parser's complaints by the name of the node, which is empty where it tells none."""
    by_node: dict[str, list[str]] = {}
    for index in range(parser.num_errors):
        error = parser.get_error(index)
        reasons = by_node.setdefault(error.node_name(), [])
        if error.desc().strip() == "false" or "Plugin not found" in error.desc():  # how it says "unknown"
            reasons.append(f"TensorRT has no importer or plugin for {error.node_operator()}")
            continue
        lines = error.desc().splitlines()
        # "Invalid Node" is followed by the layer API's own complaint.
        lines = lines[1:] if len(lines) > 1 and lines[0].startswith("Invalid Node") else lines
        reasons += [_CONDITION.sub("", clean_message(line)).replace('" "', "") for line in lines]
    return by_node
