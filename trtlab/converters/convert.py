"""Filling a network from a program, through the ONNX parser or a converter function."""

import copy
import re
import traceback
from typing import Any

import numpy as np
import onnx

from trtlab.converters.native.net import Net, release_weights
from trtlab.dtypes import Array
from trtlab.edition import TensorRT, clean_message, joined, tensorrt_dtype
from trtlab.errors import TrtlabError
from trtlab.ops.case import ConverterFunction, Program
from trtlab.ops.graph import custom_ops
from trtlab.ops.lowering import dims_of

# A failed check comes as its C++ condition, then the words meant for people.
_CONDITION = re.compile(r'^Assertion failed: .*?: (?=[\w-]+ )|^.* && "(?=.*"$)|"$')


class Rejected(TrtlabError):
    """The converter refused a program."""

    def __init__(self, message: str, user_traceback: str = "") -> None:
        super().__init__(message)
        self.user_traceback = user_traceback


def parse(tensorrt: TensorRT, program: Program) -> Any:
    """The network that NVIDIA's ONNX parser makes."""
    network = tensorrt.new_network()
    parser = tensorrt.trt.OnnxParser(network, tensorrt.logger)
    if not parser.parse(program.model.SerializeToString()):
        logged = tensorrt.take_errors()
        message = _parser_message(parser) or logged or "the parser gave no reason"
        if custom := custom_ops(program.model):
            message = f"{', '.join(custom)} is not a standard ONNX operator and needs a TensorRT plugin ({message})"
        raise Rejected(message)
    return network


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


def call(tensorrt: TensorRT, program: Program, function: ConverterFunction) -> Any:
    """The network that a converter function makes."""
    release_weights()
    network = tensorrt.new_network()
    try:
        inputs = _Inputs(_add_inputs(tensorrt, network, program) | _copies(program.constants))
        returned = function(network, inputs, copy.deepcopy(program.attrs))
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        own_frames = error.__traceback__.tb_next if error.__traceback__ else None
        trace = "".join(traceback.format_exception(type(error), error, own_frames))
        logged = tensorrt.take_errors()
        message = f"{type(error).__name__}: {error}" + (f" (TensorRT: {logged})" if logged else "")
        raise Rejected(message, trace) from None
    _mark_outputs(tensorrt, network, returned, program)
    return network


class _Inputs(dict[str, Any]):
    """Inputs by name. ONNX spells them X, data or input; any case, or "x" for the first, finds them too."""

    def __missing__(self, name: str) -> Any:
        spellings = {"x": next(iter(self), "")} | {key.lower(): key for key in self}
        if spellings.get(name.lower()) not in self:
            raise KeyError(f"no input {name!r} among {list(self)}")
        return self[spellings[name.lower()]]


def _copies(constants: dict[str, Array]) -> dict[str, Array]:
    return {name: value.copy() for name, value in constants.items()}


def _add_inputs(tensorrt: TensorRT, network: Any, program: Program) -> dict[str, Any]:
    inputs = {}
    for value in program.model.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        shape = [-1 if size is None else size for size in dims_of(value) or ()]
        inputs[value.name] = network.add_input(value.name, tensorrt_dtype(tensorrt.trt, dtype), shape)
        if (scale := program.attrs.get("scales", {}).get(value.name) if program.output_steps else None) is not None:
            inputs[value.name] = Net(network).dequantized(inputs[value.name], scale, program.attrs["precision"])
    return inputs


def _mark_outputs(tensorrt: TensorRT, network: Any, returned: Any, program: Program) -> None:
    outputs = list(returned) if isinstance(returned, list | tuple) else [returned]
    if not outputs or not all(isinstance(each, tensorrt.trt.ITensor) for each in outputs):
        hint = "; return layer.get_output(0)" if isinstance(returned, tensorrt.trt.ILayer) else ""
        raise Rejected(f"a converter must return an ITensor or a list of them, not {type(returned).__name__}{hint}")
    for index, tensor in enumerate(outputs):
        if step := dict(enumerate(program.output_steps)).get(index):
            tensor = Net(network).dequantized(tensor, np.asarray(step), program.attrs["precision"])
        if tensor.is_network_input or tensor.is_network_output:
            tensor = network.add_identity(tensor).get_output(0)
        tensor.name = f"output_{index}"
        network.mark_output(tensor)
