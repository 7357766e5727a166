"""Real quantised models: is a planted bad scale named first, and what do `fix` and a cast keep in int8?

It takes the folder that benchmarks/quantised_models.py wrote, and then `planted` or `fixed` to take one table alone.
"""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorrt_rtx as trt
from onnx import numpy_helper

import trtlab

PRODUCTS = ("Conv", "Gemm", "MatMul")
TOO_SMALL = 30


class LayerLog(trt.ILogger):
    text = ""

    def log(self, severity, message):
        if message.startswith("Layers:"):
            self.text = message


def int8_in_the_build_log(model, feed):
    """The nodes in the product kernels that read int8, from a build that owes nothing to trtlab."""
    logger = LayerLog()
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(model.SerializeToString())
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    for name, array in feed.items():
        profile.set_shape(
            name, [size // 2 if not axis else size for axis, size in enumerate(array.shape)], array.shape, array.shape
        )
    config.add_optimization_profile(profile)
    assert builder.build_serialized_network(network, config)
    reads_int8 = re.compile(r"LayerType: (?!kgen)\w+, Inputs: \[ \{[^}]*Datatype: Int8")
    lines = filter(reads_int8.search, logger.text.split("\n"))
    named = {name for line in lines for name in re.findall(r"\[ONNX Layer: (.*?)\]", line)}
    return {node.name for node in model.graph.node if node.op_type in PRODUCTS and node.name in named}


def int8_in_the_audit(audit):
    nodes = audit.nodes
    return set(nodes[nodes.op.isin(PRODUCTS) & (nodes.ran_as == "int8")].node)


def with_a_bad_scale(model):
    """In the middle one of the pairs of activations."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    pairs = [node for node in model.graph.node if node.op_type == "QuantizeLinear" and node.input[0] not in weights]
    pair = pairs[len(pairs) // 2]
    readers = [node for node in model.graph.node if node.input[:1] == pair.output[:1]]
    scale = np.asarray(numpy_helper.to_array(weights[pair.input[1]]) / np.float32(TOO_SMALL))
    model.graph.initializer.append(numpy_helper.from_array(scale, "bad_scale"))
    for node in (pair, *readers):
        node.input[1] = "bad_scale"
    return pair.name


def planted(folder):
    print("| model | pairs | rank of the bad pair | its cost | the next | products in int8 | as the build log says |")
    for name in ("resnet18", "minilm"):
        for tool in ("ort-symmetric", "modelopt"):
            model, feed = onnx.load(folder / f"{name}.{tool}.onnx"), dict(np.load(folder / f"{name}.seen.npz"))
            pair = with_a_bad_scale(model)
            audit = trtlab.audit(model, tensors=feed, progress=False)
            costs = audit.nodes.set_index("node").cost.dropna().sort_values(ascending=False)
            found = int8_in_the_audit(audit)
            figures = (
                f"{costs.index.get_loc(pair) + 1} | {costs[pair]:.0%} | {costs.drop(pair).max():.0%} | {len(found)}"
            )
            print(
                f"| {name}, {tool} | {len(costs)} | {figures} | {found == int8_in_the_build_log(model, feed)} |",
                flush=True,
            )


def error_on_others(folder, name, model):
    options, feed = onnxruntime.SessionOptions(), dict(np.load(folder / f"{name}.other.npz"))
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected, actual = (
        onnxruntime.InferenceSession(source, options).run(None, feed)[0]
        for source in (folder / f"{name}.onnx", model.SerializeToString())
    )
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def fixed(folder):
    print("| model | fix | audit | products in int8 | error before | after |")
    against = {name: {"against": folder / f"{name}.onnx"} for name in ("resnet18", "minilm")}
    for name, tool, keywords in [
        ("resnet18", "ort-default", against["resnet18"]),
        ("resnet18", "ort-default", {}),
        ("resnet18", "ort-default", against["resnet18"] | {"max_error": 0.1}),
        ("resnet18", "modelopt", {"precision": "fp16", "max_error": 0.1}),
        ("minilm", "modelopt", {}),
    ]:
        source, feed = folder / f"{name}.{tool}.onnx", dict(np.load(folder / f"{name}.seen.npz"))
        fix = trtlab.fix(source, tensors=feed, progress=False, **keywords)
        kept = f"{len(int8_in_the_audit(fix.audit))} of {fix.audit.nodes.op.isin(PRODUCTS).sum()}"
        errors = (f"{error_on_others(folder, name, model):.1%}" for model in (onnx.load(source), fix.model))
        print(f"| {name}, {tool} | {', '.join(keywords)} | {fix.status} | {kept} | {' | '.join(errors)} |", flush=True)


if __name__ == "__main__":
    for table in (planted, fixed):
        if table.__name__ in sys.argv[2:] or not sys.argv[2:]:
            table(Path(sys.argv[1]))
