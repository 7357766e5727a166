"""Which nodes of a model need no case of their own, since their tensors were right within the whole."""

from trtlab.core.dtypes import is_float
from trtlab.core.graph import NodeGraph
from trtlab.core.model import Survey
from trtlab.judge.models.tracing import Trace

_MARGIN = 8  # a node alone may be off by about this much less than a whole model


def vouched_nodes(graph: NodeGraph, survey: Survey, traces: list[Trace], limits: dict[str, float]) -> set[str]:
    """All of a model in which every tensor is within the outputs' limit. Otherwise those that were seen to be right.

    Where an output fails, small errors may have added up to that, so the limit is a node's own.
    """
    if any(trace.misshapen for trace in traces):  # a scalar or an empty tensor may have gone wrong unseen
        return set()
    fails = any(trace.failing(limits) for trace in traces)
    limit = min(limits.values()) / _MARGIN if fails else max(limits.values())
    integers = {name for name, seen in survey.tensors.items() if not is_float(seen.dtype)}
    off: set[str] = set()
    for trace in traces:
        off.update(name for name, drift in trace.tensors.items() if drift.exceeds(0 if name in integers else limit))
    if not off and not fails:
        return set(graph.named)
    right = {name for trace in traces for name in trace.tensors} - off
    return {node.name for node in graph.nodes if right.issuperset(node.outputs)}
