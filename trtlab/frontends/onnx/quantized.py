"""A float program rewritten with Q/DQ pairs, the way that TensorRT takes int8 and fp8."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.dtypes import FLOAT32, QUANTIZED, Array, DType, Feed
from trtlab.core.endings import InvalidCase, require
from trtlab.core.program import ErrorModel, NoReference, Program, Quantization
from trtlab.core.values import Config
from trtlab.frontends.onnx.inference import infer
from trtlab.frontends.onnx.program import onnx_program
from trtlab.frontends.onnx.reference import OnnxReference
from trtlab.frontends.onnx.tidying import copy_of
from trtlab.space.layout import Data

Scales = dict[str, Array]

_HIGHEST = {"int8": 127.0, "fp8": 448.0}
_FIRST_OPSET = {"int8": 13, "fp8": 19}
# An output's range reaches this far past the right values. Otherwise one too large would saturate to a right one.
_OUTPUT_HEADROOM = 1.25


def _scale(arrays: list[Array], precision: str, axis: int | None = None) -> Array:
    """Maps the largest finite magnitude to the type's highest value."""
    others = None if axis is None else tuple(other for other in range(arrays[0].ndim) if other != axis)
    peak = np.max([np.abs(np.where(np.isfinite(array), array, 0)).max(others, initial=0) for array in arrays], axis=0)
    return np.asarray(np.where(peak > 0, peak, 1) / _HIGHEST[precision], np.float32)


def _steps(values: Array, scale: Array, precision: str) -> Array:
    steps = (values / scale).clip(-_HIGHEST[precision], _HIGHEST[precision])
    return np.asarray(np.rint(steps) if precision == "int8" else steps).astype(QUANTIZED[precision])


def channel_axis(node: onnx.NodeProto, rank: int) -> int | None:
    """The axis of a node's second input that runs over output channels, if the node is a product."""
    transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
    return {"Conv": 0, "ConvTranspose": 1, "MatMul": rank - 1, "Gemm": 0 if transposed else 1}.get(node.op_type)


class _Rewriter:
    def __init__(self, model: onnx.ModelProto, dtype: DType) -> None:
        self.model = copy_of(model)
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
            node.input[:] = [f"{name}/rounded" if source == name else source for source in node.input]
        quantize, dequantize = self._nodes(name, name, f"{name}/rounded", scale, axis)
        if arrives_quantized:
            dequantize.input[0] = name
            declared = next(value for value in self._graph.input if value.name == name)
            declared.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(self._dtype)
        self._graph.node.insert(0, dequantize)
        if not arrives_quantized:
            self._graph.node.insert(0, quantize)

    def after(self, position: int, scale: Array) -> None:
        output = self._graph.output[position]
        self._graph.node.extend(self._nodes(output.name, output.name, f"{output.name}/rounded", scale, None))
        output.name += "/rounded"


def quantize(program: Program, config: Config) -> Program:
    """Quantise float inputs, product weights and float outputs, with scales from their data. Raises InvalidCase."""
    precision = config["precision"]
    require(config["opset"] >= _FIRST_OPSET[precision], f"{precision} needs opset {_FIRST_OPSET[precision]}")
    rewriter = _Rewriter(program.source, QUANTIZED[precision])
    feeds, scales = _quantize_inputs(rewriter, program, config)
    constants, weight_scales = _quantize_weights(rewriter, program, config)
    steps = _quantize_outputs(rewriter, feeds, precision)
    data = Data(constants, feeds, program.profile, program.notes)
    quantized = onnx_program(infer(rewriter.model), "fp32", data, program.attrs)
    outputs = [
        replace(output, error=ErrorModel(precision, step=steps[position])) if position in steps else output
        for position, output in enumerate(quantized.outputs)
    ]
    return replace(quantized, outputs=outputs, quantization=Quantization(precision, scales | weight_scales))


def _can_be_quantized(array: Array) -> bool:
    return array.dtype == FLOAT32 and array.ndim > 0  # TensorRT's quantize layer takes no scalar


def _quantize_inputs(rewriter: _Rewriter, program: Program, config: Config) -> tuple[dict[str, Feed], Scales]:
    precision, arrive_quantized = config["precision"], config["quantized_inputs"]
    feeds, scales = {point: dict(feed) for point, feed in program.feeds.items()}, {}
    for name in [name for name, array in program.main_feed.items() if _can_be_quantized(array)]:
        scales[name] = _scale([feed[name] for feed in feeds.values()], precision)
        rewriter.before(name, scales[name], None, arrive_quantized)
        if arrive_quantized:
            for feed in feeds.values():
                feed[name] = _steps(feed[name], scales[name], precision)
    require(scales, f"{precision} needs a float32 input that is not a scalar")
    return feeds, scales


def _quantize_weights(rewriter: _Rewriter, program: Program, config: Config) -> tuple[dict[str, Array], Scales]:
    """The constants come back as quantising leaves them, which is how a converter function gets them."""
    precision, constants, scales = config["precision"], dict(program.constants), {}
    for node in program.source.graph.node:
        name = node.input[1] if len(node.input) > 1 else ""
        if name not in constants or (channels := channel_axis(node, constants[name].ndim)) is None:
            continue
        axis = channels if config["quantization"] == "per_channel" else None
        scales[name] = _scale([constants[name]], precision, axis)
        rewriter.before(name, scales[name], axis)
        spread = scales[name].reshape([-1 if other == axis else 1 for other in range(constants[name].ndim)])
        constants[name] = _steps(constants[name], spread, precision).astype(np.float32) * spread
    return constants, scales


def _quantize_outputs(rewriter: _Rewriter, feeds: dict[str, Feed], precision: str) -> dict[int, float]:
    """The scale of each output that is quantised, by its position."""
    reference = OnnxReference(rewriter.model)
    try:
        at_each_point = [reference.run(feed) for feed in feeds.values()]
    except NoReference as error:
        raise InvalidCase(f"no scales can be taken from the data: {error}") from None
    steps = {}
    for position, arrays in enumerate(zip(*at_each_point, strict=True)):
        if _can_be_quantized(arrays[0]):
            scale = np.asarray(_scale(list(arrays), precision) * _OUTPUT_HEADROOM, np.float32)
            rewriter.after(position, scale)
            steps[position] = float(scale)
    return steps
