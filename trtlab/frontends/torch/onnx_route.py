"""`torch.onnx.export` and then NVIDIA's parser, as a converter."""

import logging
import traceback
import warnings
from dataclasses import replace

import onnx
import torch

from trtlab.core.endings import Rejected
from trtlab.core.errors import first_line
from trtlab.core.network import Conversion
from trtlab.core.program import Program
from trtlab.frontends.onnx.parser import parse
from trtlab.trt.edition import TensorRT


def as_onnx(program: Program) -> Program:
    """The program with an ONNX model as its source. Raises Rejected."""
    source, names = program.source, list(program.main_feed)
    exported = source.exported
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            made = torch.onnx.export(exported, input_names=names, opset_version=source.config["opset"], verbose=False)
        model: onnx.ModelProto = made.model_proto
    except MemoryError:
        raise
    except Exception as error:
        reason: BaseException = error
        while reason.__cause__:  # the outer ones only name the exporter's step
            reason = reason.__cause__
        trace = "".join(traceback.format_exception(reason, limit=-8))
        raise Rejected(f"torch.onnx.export fails: {first_line(reason)}", trace) from None
    return replace(program, source=model)


def convert(tensorrt: TensorRT, program: Program) -> Conversion:
    """Raises Rejected."""
    exported = as_onnx(program)
    evidence = {"onnx_ops": [node.op_type for node in exported.source.graph.node]}
    try:
        return replace(parse(tensorrt, exported), evidence=evidence)
    except Rejected as refusal:
        raise Rejected(str(refusal), evidence=evidence) from None
