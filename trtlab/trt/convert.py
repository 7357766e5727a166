"""Filling a network through a converter function, and reading back what any converter made."""

import copy
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.core.endings import Rejected
from trtlab.core.network import Conversion, Joinable, Parts, is_side_by_side
from trtlab.core.program import Program
from trtlab.core.values import Config
from trtlab.reach.recording import converter_call
from trtlab.trt.edition import TensorRT, tensorrt_dtype
from trtlab.trt.net import Net, release_weights
from trtlab.trt.network.reader import OriginReader, read_network

ConverterFunction = Callable[[Any, dict[str, Any], Config], Any]
"""Takes the network definition, the inputs by name and the attributes, and returns the output tensors."""


def conversion_of(
    tensorrt: TensorRT, definition: Any, origin: OriginReader | None = None, lasting: Sequence[Array] = ()
) -> Conversion:
    warnings = tensorrt.take_errors()
    network = read_network(tensorrt.trt, definition, origin, lasting)
    # Reading an invalid network's shapes makes TensorRT say what is wrong with it.
    while_reading = tensorrt.take_errors()
    return Conversion(
        tensorrt.builder, definition, network, warnings or (while_reading if network.lacks_shapes else "")
    )


def convert_with(function: ConverterFunction, tensorrt: TensorRT, program: Program) -> Conversion:
    """Through a user's function, whose exception is its refusal. Raises Rejected."""
    definition = _new_definition(tensorrt)
    inputs = _add_inputs(tensorrt, definition, program)
    attrs = _attrs(program)
    try:
        with converter_call(function):
            returned = function(definition, inputs, attrs)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        own_frames = error.__traceback__.tb_next if error.__traceback__ else None
        trace = "".join(map(_without_arguments, traceback.format_exception(type(error), error, own_frames)))
        message, logged = _without_arguments(f"{type(error).__name__}: {error}"), tensorrt.take_errors()
        raise Rejected(message + (f" (TensorRT: {logged})" if logged else ""), trace) from None
    return _finish(tensorrt, definition, returned, program, function)


def _without_arguments(message: str) -> str:
    """The bindings print all that a refused call was given, which may be the user's weights."""
    return message.partition("\nInvoked with:")[0]


def convert_natively(function: ConverterFunction, tensorrt: TensorRT, program: Program) -> Conversion:
    """Through one of trtlab's functions, whose exception is trtlab's bug unless TensorRT refused a layer."""
    definition = _new_definition(tensorrt)
    inputs = _add_inputs(tensorrt, definition, program)
    try:
        returned = function(definition, inputs, _attrs(program))
    except Exception:
        if logged := tensorrt.take_errors():
            raise Rejected(logged) from None
        raise
    return _finish(tensorrt, definition, returned, program, function)


def _join(tensorrt: TensorRT, parts: Parts) -> Any:
    """Calls each function again. One may reach into what the definition already holds, so the layers are compared."""
    definition = _new_definition(tensorrt)
    for prefix, ((function, program), _) in parts.items():
        first_input, first_layer = definition.num_inputs, definition.num_layers
        inputs = _add_inputs(tensorrt, definition, program)
        _mark_outputs(tensorrt, definition, function(definition, inputs, _attrs(program)), program)
        layers = list(map(definition.get_layer, range(first_layer, definition.num_layers)))
        outputs = [layer.get_output(index) for layer in layers for index in range(layer.num_outputs)]
        for named in (*map(definition.get_input, range(first_input, definition.num_inputs)), *layers, *outputs):
            named.name = prefix + named.name
    joined = read_network(tensorrt.trt, definition)
    return definition if is_side_by_side(joined, [network for _, network in parts.values()]) else None


class _Inputs(dict[str, Any]):
    """Inputs by name. ONNX spells them X, data or input; any case, or "x" for the first, finds them too."""

    def __missing__(self, name: str) -> Any:
        spellings = {"x": next(iter(self), "")} | {key.lower(): key for key in self}
        if spellings.get(name.lower()) not in self:
            raise KeyError(f"no input {name!r} among {list(self)}")
        return self[spellings[name.lower()]]


def _attrs(program: Program) -> Config:
    quantization = program.quantization
    extras = {"precision": quantization.precision, "scales": quantization.scales} if quantization else {}
    return copy.deepcopy(program.attrs | extras)


def _new_definition(tensorrt: TensorRT) -> Any:
    release_weights()
    return tensorrt.new_network()


def _add_inputs(tensorrt: TensorRT, definition: Any, program: Program) -> _Inputs:
    inputs, quantization = _Inputs(), program.quantization
    for declared in program.inputs:
        shape = [-1 if size is None else size for size in declared.dims]
        tensor = definition.add_input(declared.name, tensorrt_dtype(tensorrt.trt, declared.dtype), shape)
        if tensor is None:
            raise Rejected(f"TensorRT takes no such input as {declared.name}: {tensorrt.take_errors()}")
        if quantization and declared.name in quantization.scales:
            tensor = Net(definition).dequantized(tensor, quantization.scales[declared.name], quantization.precision)
        inputs[declared.name] = tensor
    inputs.update({name: array.copy() for name, array in program.constants.items()})
    return inputs


def _finish(
    tensorrt: TensorRT, definition: Any, returned: Any, program: Program, function: ConverterFunction
) -> Conversion:
    _mark_outputs(tensorrt, definition, returned, program)
    return replace(conversion_of(tensorrt, definition), joinable=Joinable(_join, None, (function, program)))


def _mark_outputs(tensorrt: TensorRT, definition: Any, returned: Any, program: Program) -> None:
    outputs = list(returned) if isinstance(returned, list | tuple) else [returned]
    if not outputs or not all(isinstance(output, tensorrt.trt.ITensor) for output in outputs):
        hint = "; return layer.get_output(0)" if isinstance(returned, tensorrt.trt.ILayer) else ""
        raise Rejected(f"a converter must return an ITensor or a list of them, not {type(returned).__name__}{hint}")
    errors = dict(enumerate(output.error for output in program.outputs))
    for index, tensor in enumerate(outputs):
        if index in errors and errors[index].step:
            tensor = Net(definition).dequantized(tensor, np.asarray(errors[index].step), errors[index].precision)
        if tensor.is_network_input or tensor.is_network_output:
            tensor = definition.add_identity(tensor).get_output(0)
        tensor.name = f"output_{index}"
        definition.mark_output(tensor)
