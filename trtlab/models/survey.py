"""One pass over a model at each point, for the facts that lifting, cutting and casting need."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx

from trtlab.core.dtypes import Array, Dims, DType, Shape, is_float, widen
from trtlab.core.errors import InvalidCase, TrtlabError
from trtlab.models.errand import Errand
from trtlab.models.node_runner import NodeRunner, Value
from trtlab.models.points import Point
from trtlab.models.stepping import Step, Stepper

_MAX_KEPT = 64  # values of a tensor that may be a shape
# From minus infinity these give what they would from a huge negative number.
_ABSORB_A_MASK = frozenset(
    {"ArgMax", "Attention", "Clip", "Equal", "Exp", "Greater", "Less", "Max", "MaxPool", "ReduceMax", "Relu", "Shape"}
    | {"Gather", "Sigmoid", "Slice", "Softmax", "Tanh", "TopK", "Where"}
)


@dataclass
class Seen:
    """A tensor. The dicts go by the position of the point."""

    dtype: DType
    shapes: dict[int, Shape] = field(default_factory=dict)
    values: dict[int, Array] = field(default_factory=dict)  # if it is small
    peak: float = 0.0  # its largest finite magnitude
    least_peak: float = np.inf  # the smallest such of any point, zero apart
    has_nan: bool = False
    is_finite: bool = True

    @property
    def dims(self) -> Dims | None:
        """With None for a size that differs between the points; None if even the rank does."""
        if len(set(map(len, self.shapes.values()))) > 1:
            return None
        return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*self.shapes.values(), strict=True))

    def named_dims(self, symbols: Mapping[tuple[int, ...], str]) -> list[int | str]:
        """Sizes that are equal at every point share a name: the one in `symbols`, or else one made of the sizes."""
        return [
            sizes[0] if len(set(sizes)) == 1 else symbols.get(sizes) or "size_" + "_".join(map(str, sizes))
            for sizes in zip(*self.shapes.values(), strict=True)
        ]

    @property
    def is_steady(self) -> bool:
        """Whether it has one shape and, as far as they are kept, the same values at all points."""
        values = {array.tobytes() for array in self.values.values()}
        return len(set(self.shapes.values())) == 1 and len(values) <= 1


@dataclass
class Survey:
    tensors: dict[str, Seen] = field(default_factory=dict)
    failures: list[dict[str, TrtlabError]] = field(default_factory=list)  # at each point, by node
    overflows: dict[str, int] = field(default_factory=dict)  # the first point at which a node does
    harmful: set[str] = field(default_factory=set)  # those of the nodes whose infinity is no mere mask

    def objections(self, place: int) -> dict[str, TrtlabError]:
        """By node, where the model is wrong at a point, as opposed to lacking a reference."""
        return {node: error for node, error in self.failures[place].items() if isinstance(error, InvalidCase)}

    @property
    def best(self) -> int:
        """The place of the first point at which the fewest nodes fail."""
        return min(range(len(self.failures)), key=lambda place: len(self.failures[place]))


def survey(errand: Errand, model: onnx.ModelProto, points: list[Point], runner: NodeRunner) -> Survey:
    found, count = Survey(), len(model.graph.node)
    for place, point in enumerate(points):
        stepper = Stepper(model.graph, runner, point.feed, point.sizes)
        infinite: dict[str, set[str]] = {}  # for each tensor, the nodes whose overflow it holds
        for name, array in point.feed.items():
            _note(found, place, name, array)
        for number, step in enumerate(stepper.steps(), 1):
            errand.tell(f"running the model at {point}: node {number:,} of {count:,}")
            for name, value in step.computed.values.items():
                _note(found, place, name, value)
            _follow_overflow(found, place, step, infinite)
        for output in model.graph.output:
            found.harmful |= infinite.get(output.name, set())
        found.failures.append(stepper.failures)
    return found


def _note(found: Survey, place: int, name: str, value: Value) -> None:
    if isinstance(value, list):
        return
    seen = found.tensors.setdefault(name, Seen(value.dtype))
    seen.shapes[place] = value.shape
    if value.size <= _MAX_KEPT:
        seen.values[place] = value
    if not is_float(value.dtype) or value.dtype.itemsize == 1:
        return
    if not np.isfinite(value).all():
        seen.is_finite, seen.has_nan = False, seen.has_nan or bool(np.isnan(value).any())
    if peak := peak_of(value):
        seen.peak, seen.least_peak = max(seen.peak, peak), min(seen.least_peak, peak)


def peak_of(array: Array) -> float:
    """The largest finite magnitude."""
    array = widen(array)
    peak = max(array.max(initial=0), -array.min(initial=0))
    return float(peak if np.isfinite(peak) else np.abs(array[np.isfinite(array)]).max(initial=0))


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
