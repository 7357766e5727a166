"""The nodes of a model, each lifted into a model of its own."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.dtypes import TENSORRT_DTYPES, Array, DType, Feed, Shape, is_float
from trtlab.core.facts import Fact, fact
from trtlab.core.graph import NodeGraph
from trtlab.core.model import CORNERS, ModelParts, Point, corner_places
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import IR_VERSION, attributes_of, dims_of
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.lifted import Context, set_context
from trtlab.frontends.onnx.model import MODEL_SETTINGS, model_config
from trtlab.frontends.onnx.models.flow import node_graph
from trtlab.frontends.onnx.models.node_runner import NodeRunner
from trtlab.frontends.onnx.models.stepping import Step, Stepper
from trtlab.frontends.onnx.models.survey import survey
from trtlab.frontends.onnx.weights import mapped_weights, subject_of
from trtlab.frontends.protocol import Tell
from trtlab.space.data import Operand, fill

# Constants up to this size are settings (axes, bounds, exponents), so their values tell nodes apart.
_MAX_SETTING_SIZE = 16
_ONLY_WITHIN = TENSORRT_DTYPES["E8M0"]  # no engine takes or gives such scales


class Lifter:
    """Makes a case of each distinct node, on the values that reach it when the model runs."""

    def __init__(self, model: onnx.ModelProto, flow: NodeGraph, points: list[Point], case: Case, tell: Tell) -> None:
        """Where sizes differ between the points, a lifted node has a symbolic dimension."""
        self._model, self._flow, self._points, self._tell = model, flow, points, tell
        self._is_profile = case.is_model  # all points will be served; otherwise the later ones only show sizes
        self._settings = model_config({name: case.config[name] for name in MODEL_SETTINGS.keys() - {"dims"}})
        self._runner = NodeRunner(model, is_widened=False)
        self._survey = survey(tell, model, points, self._runner)
        self._files = case.subject.weight_files
        self._mapped = {tensor.name: tensor for tensor in mapped_weights(model)}
        self._notes: list[Fact] = []
        self._by_signature: dict[str, Case] = {}

    def lift(self) -> ModelParts:
        graph, skipped = self._model.graph, []
        # A node that overflows gets the values with which it does.
        elsewhere = self._survey.overflows if self._is_profile else {}
        main = self._survey.best if self._is_profile else 0
        for place in dict.fromkeys([main, *elsewhere.values()]):
            point = self._points[place]
            level = _Level(self._flow, set(point.feed), place)
            for number, step in enumerate(Stepper(graph, self._runner, point.feed, point.sizes).steps(), 1):
                self._tell(f"lifting node {number:,} of {len(graph.node):,}")
                if elsewhere.get(step.node.name, main) != place:
                    continue
                if step.sources is None:
                    skipped.append(step.node.name)
                else:
                    self._visit(step, level)
                if step.failure and step.computed.values:
                    self._notes.append(fact("drawn_after", node=step.node.name))
        if skipped:
            self._notes.append(fact("nodes_skipped", count=len(skipped), first=skipped[0]))
        return ModelParts(self._points, self._survey, list(self._by_signature.values()), notes=self._notes)

    def _visit(self, step: Step, level: "_Level") -> None:
        node = step.node
        values = {name: value for name, value in (step.sources or {}).items() if not isinstance(value, list)}
        gives_a_sequence = any(isinstance(value, list) for value in step.computed.values.values())
        if node.op_type == "Constant" or len(values) < len(step.sources or ()):
            return  # a constant is checked with each node that reads it, and no engine takes a sequence
        feed = {name: value for name, value in values.items() if name in level.data}
        if any(
            np.asarray(value).dtype == _ONLY_WITHIN
            for value in (*feed.values(), *step.computed.values.values())
            if not isinstance(value, list)
        ):
            return
        symbols = {name: self._symbols(name, value.shape, level) for name, value in feed.items()}
        # An output that nothing reads is no output of the engine either.
        outputs = [name for name in node.output if name in level.needed] or node.output[:1]
        inputs = [_summary(values[name], name not in feed) if name else None for name in node.input]
        is_mask = bool(step.computed.overflows) and node.name not in self._survey.harmful
        context = Context(self._profile(values, symbols, level), is_mask)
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
            mapped = [self._mapped[name] for name in values if name in self._mapped]
            held = {name: value for name, value in values.items() if all(own.name != name for own in mapped)}
            lifted = model_of([node], held, symbols, dict.fromkeys(outputs), self._model)
            lifted.graph.initializer.extend(mapped)
            set_context(lifted, context)
            about = {
                "node": node.name,
                "nodes": [],
                "attributes": attributes_of(node),
                "inputs": inputs,
                "opset": opset_of(lifted) or None,
            }
            config = self._settings | {"dims": None} | about | {"outputs": len(outputs)}
            self._by_signature[signature] = Case(
                subject_of(lifted, Subject(Kind.NODE, node.op_type, weight_files=self._files)), config, feed
            )
        self._by_signature[signature].config["nodes"].append(node.name)
        if node.op_type in ("If", "Loop", "Scan"):
            self._visit_subgraphs(node, values, level)

    def _visit_subgraphs(self, node: onnx.NodeProto, values: dict[str, Array], outer: "_Level") -> None:
        """The node's own case checks only what these values lead into. What can't run on them is left out."""
        for name, body in ((attribute.name, attribute.g) for attribute in node.attribute if attribute.HasField("g")):
            entering = _first_trip(node, body, values)
            level, missed = _Level(node_graph(body), (outer.data & values.keys()) | entering.keys(), None), []
            for step in Stepper(body, self._runner, values | entering, {}).steps():
                if step.sources is None or step.failure:
                    missed.append(step.node.name)
                else:
                    self._visit(step, level)
            if missed and node.op_type != "If":
                self._notes.append(fact("body_cannot_run", node=node.name, first=missed[0]))
            elif missed and (name == "then_branch") != bool(values[node.input[0]].all()):
                side = name.removesuffix("_branch")
                self._notes.append(fact("branch_cannot_run", branch=side, node=node.name, first=missed[0]))

    def _symbols(self, name: str, shape: Shape, level: "_Level") -> list[int | str]:
        seen = self._survey.tensors.get(name) if level.place is not None else None
        if seen is None or seen.dims is None:
            return list(shape)
        return seen.named_dims({})

    def _profile(
        self, values: dict[str, Array], symbols: dict[str, list[int | str]], level: "_Level"
    ) -> dict[str, tuple[Shape, Shape, Shape]]:
        """Empty where a constant follows from the sizes, since the node then fits just its own."""
        tensors = self._survey.tensors
        constants = [tensors[name] for name in values if name not in symbols and name in tensors]
        if not self._is_profile or level.place is None or not all(seen.is_steady for seen in constants):
            return {}
        corners = corner_places(self._points)
        profile = {}
        for name in (name for name, dims in symbols.items() if any(isinstance(size, str) for size in dims)):
            shapes = tensors[name].shapes
            if not shapes.keys() >= {*corners.values(), level.place}:
                return {}
            low, best, high = (shapes[corners[corner]] for corner in CORNERS)
            here = shapes[level.place]
            if not all(a <= b <= c and a <= d <= c for a, b, c, d in zip(low, best, high, here, strict=True)):
                return {}
            profile[name] = (low, best, high)
        return profile


class _Level:
    """The main graph at the point `place`, or a branch, of which the survey knows nothing."""

    def __init__(self, graph: NodeGraph, inputs: set[str], place: int | None) -> None:
        self.place = place
        self.data = graph.data_of(inputs)
        self.needed = {*graph.readers, *graph.outputs}


def _first_trip(node: onnx.NodeProto, body: onnx.GraphProto, values: dict[str, Array]) -> dict[str, Array]:
    """The inputs of a loop's body. A state that starts out even, as zeros do, is drawn, since it would hide faults."""
    if node.op_type == "If":
        return {}
    if node.op_type == "Loop":
        shapes = [dims_of(value) == (1,) for value in body.input[:2]]
        counters = [
            np.full((1,) if is_vector else (), start) for is_vector, start in zip(shapes, (0, True), strict=False)
        ]
        arrays = [*counters, *(values[name] for name in node.input[2:])]
    else:
        attributes = attributes_of(node)
        arrays, count = [values[name] for name in node.input if name], attributes["num_scan_inputs"]
        for place, axis in enumerate(attributes.get("scan_input_axes", [0] * count), len(arrays) - count):
            items = np.moveaxis(arrays[place], axis, 0)
            arrays[place] = np.asarray(items[0]) if len(items) else np.zeros(items.shape[1:], items.dtype)
    entering = {value.name: array for value, array in zip(body.input, arrays, strict=False)}
    for name, array in entering.items():
        if is_float(array.dtype) and array.size > 1 and (array == array.flat[0]).all():
            entering[name] = fill(name, Operand(array.shape), array.dtype, "signed", 0)
    return entering


def _summary(value: Array, is_constant: bool) -> Config:
    summary = {"shape": list(value.shape), "dtype": value.dtype.name, "constant": is_constant}
    is_setting = is_constant and value.size <= _MAX_SETTING_SIZE and value.dtype.kind not in "OUc"
    if is_setting and (value.ndim <= 1 or not is_float(value.dtype)):
        summary["value"] = value.astype(np.float64 if value.dtype.kind == "V" else value.dtype).tolist()
    return summary


def model_of(
    nodes: list[onnx.NodeProto],
    values: Feed,
    inputs: Mapping[str, Sequence[int | str]],
    outputs: Mapping[str, DType | None],
    whole: onnx.ModelProto,
) -> onnx.ModelProto:
    """Some nodes of `whole` as a model. The values that are not among `inputs`, with their dims, become weights."""
    code_of = helper.np_dtype_to_tensor_dtype
    graph = helper.make_graph(
        nodes,
        nodes[-1].op_type,
        [helper.make_tensor_value_info(name, code_of(values[name].dtype), dims) for name, dims in inputs.items()],
        [
            helper.make_empty_tensor_value_info(name)
            if dtype is None
            else helper.make_tensor_value_info(name, code_of(dtype), None)
            for name, dtype in outputs.items()
        ],
        [numpy_helper.from_array(value, name) for name, value in values.items() if name not in inputs],
    )
    return helper.make_model(graph, opset_imports=whole.opset_import, ir_version=IR_VERSION)


def is_cut_out_node(model: bytes) -> bool:
    """A lifted node is alone in a graph that is named after its operator, and whose outputs state no type."""
    graph = onnx.ModelProto.FromString(model).graph
    is_typed = any(output.type.WhichOneof("value") for output in graph.output)
    return [node.op_type for node in graph.node] == [graph.name] and not is_typed
