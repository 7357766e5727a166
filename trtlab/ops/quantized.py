"""A float program rewritten with Q/DQ pairs, the way that TensorRT takes int8 and fp8."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.dtypes import FLOAT32, QUANTIZED, Array, DType
from trtlab.errors import require
from trtlab.ops.case import Program
from trtlab.ops.lowering import infer
from trtlab.ops.params import Config

_HIGHEST = {"int8": 127.0, "fp8": 448.0}
_FIRST_OPSET = {"int8": 13, "fp8": 19}


def _scale(arrays: list[Array], precision: str, axis: int | None = None) -> Array:
    """Maps the largest finite magnitude to the type's highest value."""
    others = None if axis is None else tuple(each for each in range(arrays[0].ndim) if each != axis)
    peak = np.max([np.abs(np.where(np.isfinite(each), each, 0)).max(others, initial=0) for each in arrays], axis=0)
    return np.asarray(np.where(peak > 0, peak / _HIGHEST[precision], 1), np.float32)


def _steps(values: Array, scale: Array, precision: str) -> Array:
    steps = (values / scale).clip(-_HIGHEST[precision], _HIGHEST[precision])
    return np.asarray(np.rint(steps) if precision == "int8" else steps).astype(QUANTIZED[precision])


def _channel_axis(node: onnx.NodeProto, rank: int) -> int | None:
    """The axis of a node's second input that runs over output channels, if the node is a product."""
    transposed = any(each.name == "transB" and each.i for each in node.attribute)
    return {"Conv": 0, "ConvTranspose": 1, "MatMul": rank - 1, "Gemm": 0 if transposed else 1}.get(node.op_type)


class _Rewriter:
    def __init__(self, model: onnx.ModelProto, dtype: DType) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(model)
        self._graph, self._dtype = self.model.graph, dtype

    def _nodes(self, name: str, source: str, result: str, scale: Array, axis: int | None) -> list[onnx.NodeProto]:
        settings = [f"{name}/scale", f"{name}/zero"]
        self._graph.initializer.extend(
            map(numpy_helper.from_array, (scale, np.zeros(scale.shape, self._dtype)), settings)
        )
        along = {} if axis is None else {"axis": axis}
        return [
            helper.make_node("QuantizeLinear", [source, *settings], [f"{name}/steps"], **along),  # type: ignore[arg-type]
            helper.make_node("DequantizeLinear", [f"{name}/steps", *settings], [result], **along),  # type: ignore[arg-type]
        ]

    def before(self, name: str, scale: Array, axis: int | None, arrives_quantized: bool = False) -> None:
        for node in self._graph.node:
            node.input[:] = [f"{name}/rounded" if each == name else each for each in node.input]
        quantize, dequantize = self._nodes(name, name, f"{name}/rounded", scale, axis)
        if arrives_quantized:
            dequantize.input[0] = name
            declared = next(each for each in self._graph.input if each.name == name)
            declared.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(self._dtype)
        self._graph.node.insert(0, dequantize)
        if not arrives_quantized:
            self._graph.node.insert(0, quantize)

    def after(self, position: int, scale: Array) -> None:
        output = self._graph.output[position]
        self._graph.node.extend(self._nodes(output.name, output.name, f"{output.name}/rounded", scale, None))
        output.name += "/rounded"


def quantize(program: Program, config: Config, float_outputs: list[list[Array]]) -> Program:
    """Quantise float inputs, product weights and float outputs, with scales from their data.

    `float_outputs` has the float program's outputs at each point of the profile. Raises InvalidCase.
    """
    precision = config["precision"]
    require(config["opset"] >= _FIRST_OPSET[precision], f"{precision} needs opset {_FIRST_OPSET[precision]}")
    rewriter, scales = _Rewriter(program.model, QUANTIZED[precision]), {}
    feeds, constants = {point: dict(feed) for point, feed in program.feeds.items()}, dict(program.constants)
    for name in [name for name, value in program.main_feed.items() if value.dtype == FLOAT32]:
        scales[name] = _scale([feed[name] for feed in feeds.values()], precision)
        rewriter.before(name, scales[name], None, config["quantized_inputs"])
        for feed in feeds.values() if config["quantized_inputs"] else ():
            feed[name] = _steps(feed[name], scales[name], precision)
    require(scales, f"{precision} needs a float32 input")
    for node in program.model.graph.node:
        name = node.input[1] if len(node.input) > 1 else ""
        if name in constants and (axis := _channel_axis(node, constants[name].ndim)) is not None:
            axis = axis if config["quantization"] == "per_channel" else None
            scales[name] = _scale([constants[name]], precision, axis)
            rewriter.before(name, scales[name], axis)
            # A converter function gets the weights as quantising leaves them.
            spread = scales[name].reshape([-1 if each == axis else 1 for each in range(constants[name].ndim)])
            constants[name] = _steps(constants[name], spread, precision).astype(np.float32) * spread
    steps: list[float | None] = []
    for position, arrays in enumerate(zip(*float_outputs, strict=True)):
        steps.append(float(_scale(list(arrays), precision)) if arrays[0].dtype == FLOAT32 else None)
        if steps[-1]:
            rewriter.after(position, np.asarray(steps[-1], np.float32))
    attrs = program.attrs | {"precision": precision, "scales": scales}
    return replace(
        program,
        model=infer(rewriter.model),
        feeds=feeds,
        constants=constants,
        attrs=attrs,
        output_steps=steps,
    )
