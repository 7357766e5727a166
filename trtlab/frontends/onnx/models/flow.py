"""What a sorted graph's structure tells of its tensors, without running it."""

import re
from pathlib import PureWindowsPath

import onnx

from trtlab.core.graph import Node, NodeGraph, Role
from trtlab.frontends.onnx.custom.nvidia_plugins import SELECTING
from trtlab.frontends.onnx.custom.nvidia_quantizing import QUANTIZERS
from trtlab.frontends.onnx.custom.references import is_plugin
from trtlab.frontends.onnx.graph import bodies, runtime_inputs, sources_of
from trtlab.frontends.onnx.reference import RANDOM

# These give a value that is fixed once shapes are, whatever data comes in.
SHAPE_ONLY = frozenset({"Shape", "Size"})
MOVES = frozenset(
    {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze"}
)
WINDOWED = frozenset({"AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool", "Resize", "SpaceToDepth", "STFT"})
_CARRY_A_SUM = frozenset({"Cast", "Clip", "Dropout", "Identity", "Relu", "Reshape", "Transpose"})
_MAGNIFY_A_ZERO = frozenset({"Div", "Log", "Pow", "Reciprocal", "Sqrt"})

# The inputs whose values decide the size of an output.
_SIZING_SLOTS = {
    **dict.fromkeys(("ConstantOfShape", "NonZero", "Unique"), (0,)),
    **dict.fromkeys(("Compress", "Expand", "OneHot", "Pad", "Reshape", "Split", "Tile", "TopK"), (1,)),
    "NonMaxSuppression": (0, 1, 2, 3, 4),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
}


def _role_of(node: onnx.NodeProto) -> Role:
    op = node.op_type
    if is_plugin(node):
        return Role.SELECTING_PLUGIN if op in SELECTING else Role.PLUGIN
    roles = {Role.MOVES: MOVES, Role.MAGNIFIES: _MAGNIFY_A_ZERO, Role.MEASURES: SHAPE_ONLY, Role.DRAWS: RANDOM}
    roles[Role.QUANTIZES] = QUANTIZERS
    usual = Role.CONSTANT if op == "Constant" else Role.COMPUTES
    return next((role for role, ops in roles.items() if op in ops), usual)


def _node_of(node: onnx.NodeProto) -> Node:
    slots = _SIZING_SLOTS.get(node.op_type, ())
    return Node(
        node.name,
        node.op_type,
        _role_of(node),
        tuple(node.input),
        tuple(filter(None, node.output)),
        tuple(sources_of(node)),
        frozenset(name for slot, name in enumerate(node.input) if name and slot in slots),
        tuple(_node_of(inner) for body in bodies(node) for inner in body.node),
        *_place_of(node),
    )


def _place_of(node: onnx.NodeProto) -> tuple[str | None, str | None]:
    """The module and the line, as far as PyTorch's exporters tell them in a node's metadata or its name."""
    metadata = {entry.key: entry.value for entry in node.metadata_props}
    scopes = re.findall(r"'([^']*)'", metadata.get("pkg.torch.onnx.name_scopes", ""))[:-1]
    folders = node.name.split("/")[1:-1] if node.name.startswith("/") else []
    frames = re.findall(r'File "(.*?)", line (\d+)', metadata.get("pkg.torch.onnx.stack_trace", ""))
    lines = [f"{PureWindowsPath(file).name}:{line}" for file, line in frames if not re.search(r"[/\\]torch[/\\]", file)]
    return (scopes[-1] if scopes else ".".join(folders)) or None, lines[-1] if lines else None


def node_graph(graph: onnx.GraphProto) -> NodeGraph:
    """The nodes and edges of a sorted graph."""
    inputs, outputs = ([value.name for value in values] for values in (runtime_inputs(graph), graph.output))
    return NodeGraph(list(map(_node_of, graph.node)), inputs, outputs)


def squares(graph: NodeGraph) -> set[str]:
    """The tensors that are a square, or a sum of squares, as in a normalisation."""
    seeds = [node.outputs[0] for node in graph.nodes if node.op in ("Pow", "ReduceSumSquare")]
    seeds += [node.outputs[0] for node in graph.nodes if node.op == "Mul" and len(set(node.inputs)) == 1]
    sums = graph.downstream(seeds, lambda node: node.op in MOVES | {"Cast", "ReduceMean", "ReduceSum"})
    return sums | {node.outputs[0] for node in graph.nodes if node.op in ("Add", "Max") and sums & {*node.inputs}}


def streams(graph: NodeGraph) -> list[set[str]]:
    """The running sums of a model, such as its residual stream. Each holds the sums, and not what is added to them."""
    sums = {node.outputs[0] for node in graph.nodes if node.op == "Add" and graph.data.issuperset(node.inputs)}
    found: dict[str, set[str]] = {}
    for node in graph.nodes:
        earlier = [found[name] for name in node.inputs if name in found]
        if sums.intersection(node.outputs) or (earlier and node.op in _CARRY_A_SUM):
            stream = set(node.outputs[:1]).union(*earlier)
            found |= dict.fromkeys(stream, stream)
    return list({id(stream): stream for stream in found.values()}.values())
