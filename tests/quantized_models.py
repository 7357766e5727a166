"""Small quantised models, as ONNX Runtime and ModelOpt write them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, quantize_static

SYMMETRIC = {
    "per_channel": True,
    "op_types_to_quantize": ["Conv", "Gemm"],
    "extra_options": {
        "ActivationSymmetric": True,
        "QuantizeBias": False,
        "AddQDQPairToWeight": True,
        "OpTypesToExcludeOutputQuantization": ["Conv", "Gemm"],
    },
}


def images(seed, count=8):
    return {"x": np.random.default_rng(seed).standard_normal((count, 16, 8, 8)).astype(np.float32)}


def network(layers=4, activation="Relu", outlier_at=None):
    """Convolutions with a residual and a linear head. An outlier is a huge channel that the next layer scales back."""
    rng, nodes, weights, last = np.random.default_rng(0), [], {"low": np.float32(0), "high": np.float32(6)}, "x"
    for layer in range(layers):
        kernel = rng.standard_normal((16, 16, 3, 3)) / (3 if activation == "Clip" and not layer else 9)
        if layer == outlier_at:
            kernel[0] *= 200
        if layer - 1 == outlier_at:
            kernel[:, 0] /= 200
        weights |= {f"w{layer}": kernel, f"b{layer}": rng.standard_normal(16) / 10}
        nodes.append(
            helper.make_node("Conv", [last, f"w{layer}", f"b{layer}"], [f"c{layer}"], f"conv{layer}", pads=[1] * 4)
        )
        last = f"c{layer}"
        if layer == layers - 1:
            nodes.append(helper.make_node("Add", [last, f"a{layer - 1}"], [last := "sum"], "residual"))
        bounds = ["low", "high"] if activation == "Clip" else []
        nodes.append(helper.make_node(activation, [last, *bounds], [last := f"a{layer}"], f"activation{layer}"))
    weights["head"] = rng.standard_normal((32, 1024)) / 32
    nodes.append(helper.make_node("Flatten", [last], ["flat"], "flatten"))
    nodes.append(helper.make_node("Gemm", ["flat", "head"], ["y"], "linear", transB=1))
    read = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [8, 16, 8, 8])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [8, 32])],
        [
            numpy_helper.from_array(np.asarray(values, np.float32), name)
            for name, values in weights.items()
            if name in read
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


class OneBatch(CalibrationDataReader):
    def __init__(self, feed):
        self._feeds = iter([feed])

    def get_next(self):
        return next(self._feeds, None)


def quantized(model, folder, **options):
    onnx.save(model, folder / "float.onnx")
    quantize_static(folder / "float.onnx", folder / "int8.onnx", OneBatch(images(0)), **options)
    return onnx.load(folder / "int8.onnx")


def with_scale_times(model, tensor, factor):
    """A copy in which the pair of a tensor has another scale, and the name of that pair's quantising node."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    node = next(node for node in copy.graph.node if "Quantize" in node.op_type and node.input[0] == tensor)
    scale = next(weight for weight in copy.graph.initializer if weight.name == node.input[1])
    scale.CopyFrom(numpy_helper.from_array(np.asarray(numpy_helper.to_array(scale) * np.float32(factor)), scale.name))
    return copy, node.name


def error_in_onnx_runtime(model, truth, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    actual, expected = (
        onnxruntime.InferenceSession(own.SerializeToString(), options).run(None, feed)[0] for own in (model, truth)
    )
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
