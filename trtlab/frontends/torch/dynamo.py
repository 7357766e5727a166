"""Torch-TensorRT as a converter: its own compile pipeline, stopped where each part would become an engine."""

import importlib
import inspect
import logging
import operator
import traceback
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from trtlab.core.case import name_of
from trtlab.core.endings import FellBack, Rejected
from trtlab.core.errors import TrtlabError, UnavailableError, first_line, unknown
from trtlab.core.network import Conversion
from trtlab.core.program import Program
from trtlab.frontends.torch import install, stand_ins
from trtlab.frontends.torch.arguments import as_argument
from trtlab.frontends.torch.own_code import is_built_in, place_of
from trtlab.reach.recording import converter_call
from trtlab.reach.sources import Library
from trtlab.trt.convert import conversion_of
from trtlab.trt.edition import TensorRT, joined

_NOISE = "Failed attempt to rename"
_HOOKS = {
    "dynamo._compiler": ("convert_module",),
    "dynamo.conversion._conversion": ("infer_module_output_dtypes",),
    "dynamo.conversion._TRTInterpreter": ("TRTInterpreter",),
    "dynamo.conversion._ConverterRegistry": ("DYNAMO_CONVERTERS", "DYNAMO_ATEN_CONVERTERS"),
}
Step = dict[str, Any]
"""An ATen op after lowering, and what became of it."""


def _broken(what: str) -> UnavailableError:
    return UnavailableError(
        f"trtlab can't get at the networks of Torch-TensorRT {install.release()}: {what}. "
        f"It is tested with {' and '.join(install.TESTED_RELEASES)}."
    )


@cache
def hooks() -> Any:
    """The internals of Torch-TensorRT that trtlab relies on. Raises UnavailableError."""
    package = stand_ins.import_torch_tensorrt()
    found = {"compile": package.dynamo.compile, "is_rtx": getattr(package.ENABLED_FEATURES, "tensorrt_rtx", False)}
    for path, names in _HOOKS.items():
        for name in names:
            try:
                found[name] = getattr(importlib.import_module(f"torch_tensorrt.{path}"), name)
            except (ImportError, AttributeError):
                raise _broken(f"it has no {path}.{name}") from None
    if not hasattr(found["TRTInterpreter"], "_construct_trt_network_def"):
        raise _broken("its TRTInterpreter has no _construct_trt_network_def")
    logging.getLogger("torch_tensorrt").setLevel(logging.ERROR)
    return SimpleNamespace(**found)


class _HookError(Exception):
    pass


class _Part(torch.nn.Module):
    """Takes the place of an engine. It keeps the interpreter, which holds the weights."""

    def __init__(self, module: Any, inputs: Any, settings: Any, steps: list[Step]) -> None:
        super().__init__()
        self._steps = steps
        self.origins: list[str | None] = []  # for each layer
        try:
            dtypes = hooks().infer_module_output_dtypes(module, truncate_double=settings.truncate_double)
            interpreter = hooks().TRTInterpreter(module, inputs, output_dtypes=dtypes, compilation_settings=settings)
            self.definition, self.builder = interpreter.ctx.net, interpreter.builder
        except (AttributeError, TypeError) as error:
            if (
                "keyword argument" in str(error)
                or "positional argument" in str(error)
                or isinstance(error, AttributeError)
            ):
                raise _HookError(first_line(error)) from error
            raise
        self._kept, self._run_node = [interpreter], interpreter.run_node
        interpreter.run_node = self._watch
        interpreter._construct_trt_network_def()

    def _watch(self, node: Any) -> Any:
        is_op = node.op == "call_function" and node.target is not operator.getitem
        step = _step(node) if is_op else {}
        if is_op:
            self._steps.append(step)
        try:
            with _recording_converter_of(node) if is_op else nullcontext():
                result = self._run_node(node)
        finally:
            new = range(len(self.origins), self.definition.num_layers)
            self.origins += [node.name if is_op else None] * len(new)
            step["layers"] = [self.definition.get_layer(index).type.name for index in new]
        if node.op == "output":
            self.results = result
        return result

    def set_output_tensors_as_unowned(self, enabled: bool) -> None:
        """Torch-TensorRT calls this on an engine."""


def _recording_converter_of(node: Any) -> AbstractContextManager[Any]:
    """The interpreter asks the registry for a node's converter, and within this gets one whose lines are recorded."""
    registry = hooks().DYNAMO_CONVERTERS
    if not (chosen := registry.get(node)):
        return nullcontext()
    converter, *details = chosen

    def recorded(*arguments: Any) -> Any:
        with converter_call(converter, _library()):
            return converter(*arguments)

    return mock.patch.object(registry, "get", lambda node: (recorded, *details))


@cache
def _library() -> Library:
    package = install.folder().resolve()
    return Library(str(package), str(package / "dynamo" / "conversion"))


def _step(node: Any) -> Step:
    step: Step = {"node": node.name, "op": str(node.target)}
    if chosen := hooks().DYNAMO_CONVERTERS.get(node):
        function = chosen[0]
        step |= {
            "converter": name_of(function),
            "place": place_of(function),
            "is_users": not is_built_in(function),
        }
    return step


def _why_left(node: Any) -> str:
    candidates = hooks().DYNAMO_ATEN_CONVERTERS.get(node.target)
    if not candidates:
        return "it has no converter"
    settings = hooks().DYNAMO_CONVERTERS.compilation_settings
    if hooks().DYNAMO_CONVERTERS.get(node):
        return "the partitioner left it out"
    if any(candidate.capability_validator(node, settings) for candidate in candidates):
        return "its converter takes no dynamic shapes"
    return f"its validator declined, at {place_of(candidates[0].capability_validator)}"


def _left_in_pytorch(module: Any) -> Iterator[Any]:
    for node in module.graph.nodes:
        if node.op == "call_module" and isinstance(child := module.get_submodule(node.target), torch.fx.GraphModule):
            yield from _left_in_pytorch(child)
        elif node.op == "call_function" and node.target is not operator.getitem:
            yield node


@cache
def _forward_errors(tensorrt: TensorRT) -> None:
    """The interpreter's builder tells Torch-TensorRT's logger, and trtlab looks for reasons in its own."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if _NOISE not in record.getMessage():
                tensorrt.logger.log(tensorrt.trt.ILogger.Severity.ERROR, record.getMessage())

    logging.getLogger("torch_tensorrt [TensorRT Conversion Context]").addHandler(Forward(logging.ERROR))


def _without_noise(complaints: str) -> str:
    return joined([part for part in complaints.split("; ") if _NOISE not in part])


def _compile(program: Program, steps: list[Step]) -> Any:
    source = program.source
    options = {name: as_argument(name, value) for name, value in (source.config["compile_options"] or {}).items()}
    for name in options.keys() - inspect.signature(hooks().compile).parameters.keys():
        raise unknown("compile option", name, inspect.signature(hooks().compile).parameters)

    def convert_module(module: Any, inputs: Any, settings: Any, **_: Any) -> _Part:
        return _Part(module, inputs, settings, steps)

    with (
        stand_ins.for_compiling(),
        mock.patch("torch_tensorrt.dynamo._compiler.convert_module", convert_module),
        warnings.catch_warnings(action="ignore"),
    ):
        return hooks().compile(source.exported, arg_inputs=list(source.example), **{"min_block_size": 1} | options)


def _is_the_hooks_fault(error: BaseException) -> bool:
    """Torch-TensorRT expects more of an engine, or of the machine, than what stands in for them."""
    text = str(error)
    return isinstance(error, _HookError) or any(
        words in text for words in ("'_Part' object", "convert_module()", "not compiled with CUDA", "NVIDIA driver")
    )


def convert(tensorrt: TensorRT, program: Program) -> Conversion:
    """Raises Rejected, FellBack or UnavailableError."""
    if hooks().is_rtx != (tensorrt.edition == "rtx"):
        raise UnavailableError(f"this Torch-TensorRT is for the edition {'rtx' if hooks().is_rtx else 'tensorrt'}")
    steps: list[Step] = []
    evidence = {"aten_ops": steps}
    _forward_errors(tensorrt)
    try:
        compiled = _compile(program, steps)
    except (MemoryError, TrtlabError):
        raise
    except (Exception, SystemExit) as error:
        if _is_the_hooks_fault(error):
            raise _broken(first_line(error)) from error
        said = _without_noise(tensorrt.take_errors())
        message = f"{type(error).__name__}: {first_line(error)}"
        trace = "".join(traceback.format_exception(error, limit=-8))
        raise Rejected(f"{said}; {message}" if said else message, trace, evidence) from None
    part = _the_one_part(compiled, steps, evidence)
    _connect(compiled, part, program)
    conversion = conversion_of(tensorrt, part.definition)
    origins = [*part.origins, *[None] * len(conversion.network.layers)]
    layers = [replace(layer, origin=origin) for layer, origin in zip(conversion.network.layers, origins, strict=False)]
    return Conversion(
        part.builder,
        part.definition,
        replace(conversion.network, layers=layers),
        _without_noise(conversion.warnings),
        evidence,
        keeps=part,
    )


def _the_one_part(compiled: Any, steps: list[Step], evidence: dict[str, Any]) -> _Part:
    if left := list(_left_in_pytorch(compiled)):
        stayed = [{"node": node.name, "op": str(node.target), "stayed": _why_left(node)} for node in left]
        steps += stayed
        # Bookkeeping around an op stays with it, and is no news.
        telling = [step for step in stayed if "assert" not in step["op"] and "built-in" not in step["op"]] or stayed
        reasons = dict.fromkeys(f"{step['op']} stayed in PyTorch: {step['stayed']}" for step in telling)
        raise FellBack("; ".join(reasons), evidence=evidence)
    parts = [child for child in compiled.modules() if isinstance(child, _Part)]
    if len(parts) != 1:
        raise FellBack("after lowering, no op was left for TensorRT", evidence=evidence)
    return parts[0]


def _connect(compiled: Any, part: _Part, program: Program) -> None:
    """Give the network the program's inputs by name, and its outputs in order."""
    definition, graph = part.definition, compiled.graph
    placeholders = [node for node in graph.nodes if node.op == "placeholder"]
    names = dict(zip(placeholders, program.main_feed, strict=False))
    (call,) = (node for node in graph.nodes if node.op == "call_module" and compiled.get_submodule(node.target) is part)
    if any(argument not in names for argument in call.args):
        raise FellBack("PyTorch holds a tensor that the engine takes as an input")
    for index, argument in enumerate(call.args):
        definition.get_input(index).name = names[argument]
    wanted = []
    for node in torch.utils._pytree.tree_leaves(graph.output_node().args):
        if node in call.args:  # an input that is returned as it is
            wanted.append(definition.add_identity(definition.get_input(call.args.index(node))).get_output(0))
        elif node is call or (getattr(node, "target", None) is operator.getitem and node.args[0] is call):
            wanted.append(part.results[0 if node is call else node.args[1]])
        else:
            raise FellBack("an output is a constant or an input, which PyTorch returns by itself")
    marked = [definition.get_output(index) for index in range(definition.num_outputs)]
    if len(marked) == len(wanted) and all(map(operator.is_, marked, wanted)):
        return
    for tensor in marked:
        definition.unmark_output(tensor)
    for tensor in wanted:
        definition.mark_output(definition.add_identity(tensor).get_output(0) if tensor.is_network_output else tensor)
