"""Rules for sequences whose length and positions are fixed. Once their readers are rewritten, the rest is unused."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

import onnx

from trtlab.frontends.onnx.graph import attributes_of
from trtlab.frontends.onnx.rewrites.site import RewriteRule, Site, Unfixable

_Item = Callable[[], str]
"""Adds the nodes that give one tensor of a sequence."""


def _piece(site: Site, data: str, axis: int, bounds: tuple[int, int], drops_axis: bool) -> str:
    piece = site.slice(data, axis, *bounds)
    return site.with_axes("Squeeze", piece, [axis]) if drops_axis else piece


def _pieces(site: Site, node: onnx.NodeProto) -> list[_Item]:
    data, attributes = node.input[0], attributes_of(node)
    axis, split = attributes.get("axis", 0), site.needed_value(node.input[1]) if any(node.input[1:]) else None
    if split is not None and split.ndim:
        edges = [0, *accumulate(split.tolist())]
    else:
        edges = [*range(0, site.size(data, axis), 1 if split is None else int(split)), site.size(data, axis)]
    drops_axis = split is None and not attributes.get("keepdims", 1)
    return [partial(_piece, site, data, axis, bounds, drops_axis) for bounds in pairwise(edges)]


def _position(site: Site, name: str, count: int) -> int:
    position = int(site.needed_value(name).item())
    if not -count <= position < count:
        raise Unfixable(f"the position {position} must lie within the sequence")
    return position


def _items(site: Site, sequence: str) -> list[_Item]:
    edits = []
    while (node := site.producer(sequence)) and node.op_type in ("SequenceInsert", "SequenceErase", "Identity"):
        edits.append(node)
        sequence = node.input[0]
    if node and node.op_type == "SplitToSequence":
        items = _pieces(site, node)
    elif node and node.op_type in ("SequenceConstruct", "SequenceEmpty"):
        items = [partial(str, name) for name in node.input]
    else:
        raise Unfixable(f"the length of {sequence} must be fixed")
    for edit in reversed(edits):
        if edit.op_type == "SequenceInsert":
            position = site.needed_value(edit.input[2]).item() if any(edit.input[2:]) else len(items)
            items.insert(position, partial(str, edit.input[1]))
        elif edit.op_type == "SequenceErase":
            del items[_position(site, edit.input[1], len(items)) if any(edit.input[1:]) else -1]
    return items


def _at(site: Site) -> str:
    items = _items(site, site.x)
    return items[_position(site, site.input(1), len(items))]()


def _length(site: Site) -> str:
    return site.constant(len(_items(site, site.x)))


def _concatenated(site: Site) -> str:
    axis, tensors = site.attrs["axis"], [item() for item in _items(site, site.x)]
    if site.attrs.get("new_axis"):
        tensors = [site.with_axes("Unsqueeze", tensor, [axis]) for tensor in tensors]
    return site.node("Concat", *tensors, axis=axis)


RULES = [
    RewriteRule(("sequences",), "took the tensor directly", _at, only=("SequenceAt",)),
    RewriteRule(("sequences",), "made the length a constant", _length, only=("SequenceLength",)),
    RewriteRule(("sequences",), "concatenated the tensors directly", _concatenated, only=("ConcatFromSequence",)),
]
