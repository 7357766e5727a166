"""The error model of each output of an exported program, from the ATen ops that its values pass through."""

import operator
from typing import Any

import torch

from trtlab.core.program import ErrorModel
from trtlab.core.values import words

_FEW_TERMS = words("add sub rsub addcmul addcdiv lerp remainder fmod frac logaddexp tanhshrink softshrink")
_UNIT_SIZED = words(
    "sigmoid tanh erf erfc elu selu celu softplus gelu mish silu hardsigmoid hardswish log_sigmoid log_softmax log "
    "log2 log10 sin cos logsumexp logit lstm gru glu"
)
_PRODUCTS = words("linear matmul mm bmm addmm baddbmm mv dot einsum scaled_dot_product_attention lstm gru cdist")
_CASTS = words("to _to_copy type_as")


def _name(node: Any) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0].rstrip("_")


def _tensors(node: Any) -> list[Any]:
    value = node.meta.get("val")
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, torch.Tensor)]


def _behind(output: Any) -> list[Any]:
    """The calls whose rounding can reach an output. Shapes, indices and masks carry none."""
    nodes: dict[Any, None] = {}
    pending = [output]
    while pending:
        node = pending.pop()
        if (
            node not in nodes
            and node.op == "call_function"
            and any(tensor.is_floating_point() for tensor in _tensors(node))
        ):
            nodes[node] = None
            pending += node.all_input_nodes
    return list(nodes)


def _is_pointwise(node: Any) -> bool:
    is_tagged = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return (
        is_tagged or _name(node) in _CASTS or node.target is operator.getitem or getattr(node.target, "is_view", False)
    )


def _sizes(tensor: Any) -> list[int]:
    return [size if isinstance(size, int) else size.node.hint or 1 for size in tensor.shape]


def _terms(node: Any) -> tuple[int, int]:
    """About how many values one result adds up, and at most how many. Any op that is not pointwise may add."""
    if _name(node) in _FEW_TERMS:
        return 2, 2
    if _is_pointwise(node):
        return 1, 1
    shapes = [_sizes(tensor) for source in node.all_input_nodes for tensor in _tensors(source)]
    most = max((torch.Size(shape).numel() for shape in shapes), default=1)
    results = max((torch.Size(_sizes(tensor)).numel() for tensor in _tensors(node)), default=1)
    return max(2, most // max(results, 1), *(size for shape in shapes for size in shape)), most


def error_model(output: Any, allows_tf32: bool) -> ErrorModel:
    """`output` is a node of the graph, with a float value."""
    nodes = _behind(output)
    names = set(map(_name, nodes))
    # A cast hands on a 16-bit input without rounding it again.
    sources = [source for node in nodes if _name(node) not in _CASTS for source in node.all_input_nodes]
    rounded = {tensor.dtype for node in (output, *nodes, *sources) for tensor in _tensors(node)}
    if torch.bfloat16 in rounded:
        precision = "bf16"
    elif torch.float16 in rounded:
        precision = "fp16"
    else:
        has_products = any(name in _PRODUCTS or name.startswith("conv") for name in names)
        precision = "tf32" if allows_tf32 and has_products else "fp32"
    counts = list(map(_terms, nodes))
    return ErrorModel(
        precision,
        1 + sum(usual - 1 for usual, _ in counts),
        unit_sized=bool(names & _UNIT_SIZED),
        may_jump=True,
        longest_sum=max((most for _, most in counts), default=1),
    )
