"""One pass over a model at each point, for the facts that lifting, cutting and casting need."""

import numpy as np
import onnx

from trtlab.core.dtypes import is_float
from trtlab.core.model import Point, Survey
from trtlab.frontends.onnx.models.node_runner import NodeRunner
from trtlab.frontends.onnx.models.stepping import Step, Stepper
from trtlab.frontends.protocol import Tell

# From minus infinity these give what they would from a huge negative number.
_ABSORB_A_MASK = frozenset(
    {"ArgMax", "Attention", "Clip", "Equal", "Exp", "Greater", "Less", "Max", "MaxPool", "ReduceMax", "Relu", "Shape"}
    | {"Gather", "Sigmoid", "Slice", "Softmax", "Tanh", "TopK", "Where"}
)


def survey(tell: Tell, model: onnx.ModelProto, points: list[Point], runner: NodeRunner) -> Survey:
    found, count = Survey(), len(model.graph.node)
    for place, point in enumerate(points):
        stepper = Stepper(model.graph, runner, point.feed, point.sizes)
        infinite: dict[str, set[str]] = {}  # for each tensor, the nodes whose overflow it holds
        for name, array in point.feed.items():
            found.note(place, name, array)
        for number, step in enumerate(stepper.steps(), 1):
            tell(f"running the model at {point}: node {number:,} of {count:,}")
            for name, value in step.computed.values.items():
                if not isinstance(value, list):
                    found.note(place, name, value)
            _follow_overflow(found, place, step, infinite)
        for output in model.graph.output:
            found.harmful |= infinite.get(output.name, set())
        found.failures.append(stepper.failures)
    return found


def _follow_overflow(found: Survey, place: int, step: Step, infinite: dict[str, set[str]]) -> None:
    node, computed = step.node, step.computed
    inherited = set().union(*(infinite.get(name, set()) for name in step.sources or ()))
    if computed.overflows:
        found.overflows.setdefault(node.name, place)
        inherited.add(node.name)
    for name, value in computed.values.items():
        if not inherited:
            return
        if isinstance(value, list) or not is_float(value.dtype) or np.isfinite(value).all():
            if node.op_type not in _ABSORB_A_MASK:
                found.harmful |= inherited
        elif (np.isnan(value) | (value == np.inf)).any():
            found.harmful |= inherited
        else:
            infinite[name] = inherited
