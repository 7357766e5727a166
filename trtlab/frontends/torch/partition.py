"""What stayed in PyTorch, why, and what would join the engines."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from trtlab.core.facts import Fact, fact
from trtlab.core.findings import Finding, FindingKind
from trtlab.frontends.torch.hooks import hooks
from trtlab.frontends.torch.own_code import place_of_code
from trtlab.frontends.torch.parts import is_an_op, origin_of

_REMEDIES = {
    "no_converter": "write_a_converter",
    "validator_declined": "other_arguments",
    "static_only": "make_static",
    "kept_out": "stop_keeping_out",
    "small_block": "smaller_blocks",
}


def left_in_pytorch(module: Any) -> Iterator[Any]:
    """A copy into a buffer at the very end computes nothing, and splits no engine."""
    for node in module.graph.nodes:
        if node.op == "call_module" and isinstance(child := module.get_submodule(node.target), torch.fx.GraphModule):
            yield from left_in_pytorch(child)
        elif is_an_op(node) and not is_a_write_back(node):
            yield node


def is_a_write_back(node: Any) -> bool:
    return node.target is torch.ops.aten.copy_.default


def is_bookkeeping(node: Any) -> bool:
    """A check, or arithmetic on sizes. It stays with an op, and is no news."""
    return not any(map(torch.is_tensor, torch.utils._pytree.tree_leaves(node.meta.get("val"))))


def why_left(node: Any) -> Fact:
    registry, candidates = hooks().DYNAMO_CONVERTERS, hooks().DYNAMO_ATEN_CONVERTERS.get(node.target)
    settings = registry.compilation_settings
    if {f"torch.ops.{node.target}", node.target} & set(settings.torch_executed_ops):
        return fact("kept_out")
    if registry.get(node):
        return fact("small_block", size=settings.min_block_size)
    if not candidates:
        return fact("no_converter")
    refusals = [_refusal(candidate.capability_validator, node, settings) for candidate in candidates]
    # The converters for special cases come first, and decline all others.
    return fact("validator_declined", place=refusals[-1]) if all(refusals) else fact("static_only")


def _refusal(validator: Any, node: Any, settings: Any) -> str | None:
    """Which validator says no. One may be made of others, and then the last of those to say no has decided."""
    declining: list[FrameType] = []

    def watch(frame: FrameType, event: str, returned: Any) -> None:
        takes_the_node = event == "return" and any(value is node for value in frame.f_locals.values())
        if takes_the_node and returned is False and not frame.f_code.co_name.startswith(("<", "__")):
            declining.append(frame)

    before = sys.getprofile()
    sys.setprofile(watch)
    try:
        if validator(node, settings):
            return None
    finally:
        sys.setprofile(before)
    code = declining[-1].f_code if declining else getattr(validator, "__code__", None)
    return f"{code.co_name} at {place_of_code(code)}" if code else repr(validator)


def findings_of(left: dict[Any, Fact]) -> Iterator[Finding]:
    """A warning for each step of which something stayed. What only stayed beside such an op comes last."""
    for node, why in sorted(left.items(), key=lambda item: item[1].code == "small_block"):
        if not is_bookkeeping(node):
            facts = (fact("stayed", op=str(node.target)), why)
            yield Finding(FindingKind.FALLBACK, origin_of(node), facts, remedies=(fact(_REMEDIES[why.code]),))
