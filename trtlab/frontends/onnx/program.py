"""An ONNX model and its data as a program."""

import onnx

from trtlab.core.dtypes import DType
from trtlab.core.program import Input, Output, Program
from trtlab.core.values import Config
from trtlab.frontends.onnx.error_models import error_models
from trtlab.frontends.onnx.graph import dims_of, runtime_inputs
from trtlab.frontends.onnx.reference import OnnxReference
from trtlab.space.layout import Data


def onnx_program(model: onnx.ModelProto, precision: str, data: Data, attrs: Config) -> Program:
    """`model` has the types and shapes that ONNX infers."""
    feed = next(iter(data.feeds.values()))
    inputs = [Input(value.name, feed[value.name].dtype, dims_of(value) or ()) for value in runtime_inputs(model.graph)]
    outputs = list(map(Output, map(_dtype, model.graph.output), error_models(model.graph, precision == "tf32")))
    reference = OnnxReference(model)
    return Program(model, inputs, outputs, data.feeds, reference, data.profile, data.constants, attrs, notes=data.notes)


def _dtype(value: onnx.ValueInfoProto) -> DType | None:
    code = value.type.tensor_type.elem_type
    return onnx.helper.tensor_dtype_to_np_dtype(code) if code else None
