"""The nodes of a model, each lifted into a model of its own."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.dtypes import Array, Shape, is_float
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import IR_VERSION, attributes_of, sources_of
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.lifted import Context, set_context
from trtlab.models.errand import Errand, unshelved
from trtlab.models.flow import data_of
from trtlab.models.node_runner import NodeRunner
from trtlab.models.points import CORNERS, Point, corner_places
from trtlab.models.stepping import Step, Stepper
from trtlab.models.survey import Survey, survey

# Constants up to this size are settings (axes, bounds, exponents), so their values tell nodes apart.
_MAX_SETTING_SIZE = 16


@dataclass(frozen=True)
class LiftOrder:
    model: Path  # tidied
    settings: Config
    points: list[Point]  # where sizes differ between these, a lifted node has a symbolic dimension
    is_profile: bool = False  # all will be served; otherwise the later ones only tell which sizes vary


@dataclass
class Lifted:
    survey: Survey
    cases: list[Case] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # nodes whose inputs nothing could compute


def lift_nodes(errand: Errand, order: LiftOrder) -> Lifted:
    """A case for each distinct node, on the values that reach it when the model runs."""
    return _Lifter(errand, order).lift()


class _Lifter:
    def __init__(self, errand: Errand, order: LiftOrder) -> None:
        self._errand, self._order = errand, order
        self._model = unshelved(order.model)
        self._runner = NodeRunner(self._model, is_widened=False)
        self._survey = survey(errand, self._model, order.points, self._runner)
        self._result = Lifted(self._survey)
        self._by_signature: dict[str, Case] = {}

    def lift(self) -> Lifted:
        order, graph = self._order, self._model.graph
        # A node that overflows gets the values with which it does.
        elsewhere = self._survey.overflows if order.is_profile else {}
        main = self._survey.best if order.is_profile else 0
        for place in dict.fromkeys([main, *elsewhere.values()]):
            point = order.points[place]
            scope = _Scope(graph, set(point.feed), place)
            for number, step in enumerate(Stepper(graph, self._runner, point.feed, point.sizes).steps(), 1):
                self._errand.tell(f"lifting node {number:,} of {len(graph.node):,}")
                if elsewhere.get(step.node.name, main) != place:
                    continue
                if step.sources is None:
                    self._result.skipped.append(step.node.name)
                else:
                    self._visit(step, scope)
                if step.failure and step.computed.values:
                    self._result.notes.append(
                        f"No reference runs {step.node.name}, so the nodes after it get drawn values."
                    )
        self._result.cases = list(self._by_signature.values())
        return self._result

    def _visit(self, step: Step, scope: "_Scope") -> None:
        node = step.node
        values = {name: value for name, value in (step.sources or {}).items() if not isinstance(value, list)}
        gives_a_sequence = any(isinstance(value, list) for value in step.computed.values.values())
        if node.op_type == "Constant" or len(values) < len(step.sources or ()):
            return  # a constant is checked with each node that reads it, and no engine takes a sequence
        feed = {name: value for name, value in values.items() if name in scope.data}
        symbols = {name: self._symbols(name, value.shape, scope) for name, value in feed.items()}
        # An output that nothing reads is no output of the engine either.
        outputs = [name for name in node.output if name in scope.needed] or node.output[:1]
        inputs = [_summary(values[name], name not in feed) if name else None for name in node.input]
        is_mask = bool(step.computed.overflows) and node.name not in self._survey.harmful
        context = Context(self._profile(values, symbols, scope), is_mask)
        attributes = sorted(attribute.SerializeToString() for attribute in node.attribute)
        is_finite = all(np.isfinite(value).all() for value in feed.values() if is_float(value.dtype))
        signature = repr(
            [
                (node.domain, node.op_type, attributes, inputs, [name in outputs for name in node.output]),
                (list(symbols.values()), list(context.profile.values()), is_mask),
                (bool(step.computed.overflows), is_finite, bool(step.failure), gives_a_sequence),
            ]
        )
        if signature not in self._by_signature:
            lifted = self._lifted(node, values, symbols, outputs)
            set_context(lifted, context)
            about = {
                "node": node.name,
                "nodes": [],
                "attributes": attributes_of(node),
                "inputs": inputs,
                "opset": opset_of(lifted) or None,
            }
            config = self._order.settings | {"dims": None} | about | {"outputs": len(outputs)}
            self._by_signature[signature] = Case(
                Subject(Kind.NODE, node.op_type, lifted.SerializeToString()), config, feed
            )
        self._by_signature[signature].config["nodes"].append(node.name)
        if node.op_type == "If":
            self._visit_branches(node, values, scope)

    def _visit_branches(self, node: onnx.NodeProto, values: dict[str, Array], outer: "_Scope") -> None:
        """The If's own case checks only the one that is taken. What can't run on these values is left out."""
        untaken = "else_branch" if values[node.input[0]].all() else "then_branch"
        for name, branch in ((attribute.name, attribute.g) for attribute in node.attribute):
            scope, missed = _Scope(branch, outer.data & values.keys(), None), []
            for step in Stepper(branch, self._runner, values, {}).steps():
                if step.sources is None or step.failure:
                    missed.append(step.node.name)
                else:
                    self._visit(step, scope)
            if missed and name == untaken:
                self._result.notes.append(
                    f"The {untaken.replace('_', ' ')} of {node.name} is not taken and can't run on these inputs, "
                    f"so it is NOT checked from {missed[0]} on."
                )

    def _symbols(self, name: str, shape: Shape, scope: "_Scope") -> list[int | str]:
        seen = self._survey.tensors.get(name) if scope.place is not None else None
        if seen is None or seen.dims is None:
            return list(shape)
        return seen.named_dims({})

    def _profile(
        self, values: dict[str, Array], symbols: dict[str, list[int | str]], scope: "_Scope"
    ) -> dict[str, tuple[Shape, Shape, Shape]]:
        """Empty where a constant follows from the sizes, since the node then fits just its own."""
        tensors = self._survey.tensors
        constants = [tensors[name] for name in values if name not in symbols and name in tensors]
        if not self._order.is_profile or scope.place is None or not all(seen.is_steady for seen in constants):
            return {}
        corners = corner_places(self._order.points)
        profile = {}
        for name in (name for name, dims in symbols.items() if any(isinstance(size, str) for size in dims)):
            shapes = tensors[name].shapes
            if not shapes.keys() >= {*corners.values(), scope.place}:
                return {}
            low, best, high = (shapes[corners[corner]] for corner in CORNERS)
            here = shapes[scope.place]
            if not all(a <= b <= c and a <= d <= c for a, b, c, d in zip(low, best, high, here, strict=True)):
                return {}
            profile[name] = (low, best, high)
        return profile

    def _lifted(
        self, node: onnx.NodeProto, values: dict[str, Array], symbols: dict[str, list[int | str]], outputs: list[str]
    ) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values[name].dtype), dims)
            for name, dims in symbols.items()
        ]
        weights = [numpy_helper.from_array(value, name) for name, value in values.items() if name not in symbols]
        graph = helper.make_graph(
            [node], node.op_type, inputs, list(map(helper.make_empty_tensor_value_info, outputs)), weights
        )
        return helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=IR_VERSION)


class _Scope:
    """The main graph at the point `place`, or a branch, of which the survey knows nothing."""

    def __init__(self, graph: onnx.GraphProto, inputs: set[str], place: int | None) -> None:
        self.place = place
        self.data = data_of(graph, inputs)
        self.needed = {name for node in graph.node for name in sources_of(node)}
        self.needed.update(value.name for value in graph.output)


def _summary(value: Array, is_constant: bool) -> Config:
    summary = {"shape": list(value.shape), "dtype": value.dtype.name, "constant": is_constant}
    is_setting = is_constant and value.size <= _MAX_SETTING_SIZE and value.dtype.kind not in "OUc"
    if is_setting and (value.ndim <= 1 or not is_float(value.dtype)):
        summary["value"] = value.astype(np.float64 if value.dtype.kind == "V" else value.dtype).tolist()
    return summary
