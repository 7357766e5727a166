"""From an op's case to its ONNX program."""

from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from trtlab.core.case import Case
from trtlab.core.dtypes import QUANTIZED, Array
from trtlab.core.endings import require
from trtlab.core.program import Program
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import IR_VERSION, Graph, dims_of
from trtlab.frontends.onnx.inference import infer
from trtlab.frontends.onnx.program import onnx_program
from trtlab.frontends.onnx.quantized import quantize
from trtlab.space.data import Operand
from trtlab.space.layout import Layout, check_size, draw, element_type, lay_out, values_of
from trtlab.space.op import Op, Shapes

# Constants up to this size may be shapes or indices, whose values shape inference needs.
_SMALL_CONSTANT = 64


@dataclass(frozen=True)
class Outline:
    """A valid case before its data are drawn. In `model`, large constants still stand as inputs."""

    layout: Layout
    model: onnx.ModelProto


def outline(op: Op, case: Case) -> Outline:
    """Raises InvalidCase."""
    config, newest = case.config, onnx.defs.onnx_opset_version()
    require(op.min_opset <= config["opset"] <= newest, f"{op.name} needs an opset from {op.min_opset} to {newest}")

    def check_shapes(operands: dict[str, Operand], shapes: Shapes) -> None:
        infer(_model(op, config, Layout(operands, {"opt": shapes})))

    layout = lay_out(op, case, check_shapes)
    model = infer(_model(op, config, layout))
    for output in model.graph.output:
        require(all(dim.dim_value >= 0 for dim in output.type.tensor_type.shape.dim), "an output's size is negative")
        check_size("the output", dims_of(output))
    return Outline(layout, model)


def lower(op: Op, case: Case) -> Program:
    """Raises InvalidCase."""
    outlined = outline(op, case)
    data = draw(op, case, outlined.layout)
    _fill_constants(outlined.model.graph, data.constants)
    program = onnx_program(outlined.model, case.settings.precision, data, op.attrs(case.config))
    return quantize(program, case.config) if case.settings.precision in QUANTIZED else program


def _fill_constants(graph: onnx.GraphProto, constants: dict[str, Array]) -> None:
    for stand_in in [value for value in graph.input if value.name in constants]:
        graph.initializer.append(numpy_helper.from_array(constants[stand_in.name], stand_in.name))
        graph.value_info.append(stand_in)
        graph.input.remove(stand_in)


def _model(op: Op, config: Config, layout: Layout) -> onnx.ModelProto:
    graph = Graph({name: layout.dims(name) for name in layout.operands}, element_type(config), config["opset"])
    returned = op.lower(graph, config)
    inputs = []
    for name, operand in layout.operands.items():
        if operand.constant and operand.value is not None and operand.value.size <= _SMALL_CONSTANT:
            graph.initializers.append(numpy_helper.from_array(values_of(name, operand, config), name))
        else:
            inputs.append(_graph_input(graph, name, operand))
    outputs = []
    for name in [returned] if isinstance(returned, str) else returned:
        produced = graph.node("Identity", name) if name in layout.operands else name
        outputs.append(helper.make_empty_tensor_value_info(produced))
    body = helper.make_graph(graph.nodes, op.name, inputs, outputs, graph.initializers)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", graph.opset)], ir_version=IR_VERSION)


def _graph_input(graph: Graph, name: str, operand: Operand) -> onnx.ValueInfoProto:
    shape = [f"{name}_{axis}" if size is None else size for axis, size in enumerate(graph.dims[name])]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(operand.dtype or graph.dtype), shape)
