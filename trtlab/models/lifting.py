"""The nodes of a model, each lifted into a model of its own."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.dtypes import Array, is_float
from trtlab.core.errors import TrtlabError, UsageError
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import IR_VERSION, attributes_of, dims_of, sources_of
from trtlab.frontends.onnx.inference import opset_of
from trtlab.frontends.onnx.model import Inputs
from trtlab.frontends.onnx.reference import compute

# Constants up to this size are settings (axes, bounds, exponents), so their values tell nodes apart.
_MAX_SETTING_SIZE = 16
# These give a value that is fixed once shapes are, whatever data comes in.
_SHAPE_ONLY = ("Shape", "Size")


@dataclass
class Lifted:
    cases: list[Case] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def lift_nodes(model: onnx.ModelProto, settings: Config, tensors: dict[str, Array]) -> Lifted:
    """A case for each distinct node, on the values that reach it when the model runs.

    Going node by node keeps few values alive, and an operator that
    nothing can run holds up only what comes after it.
    """
    return _Lifter(model, settings, tensors).lift()


class _Lifter:
    def __init__(self, model: onnx.ModelProto, settings: Config, tensors: dict[str, Array]) -> None:
        self._model = onnx.inliner.inline_local_functions(model) if model.functions else model
        self._settings = settings
        self._inputs = Inputs(self._model, settings, tensors)
        self._values = dict(self._inputs.feed)
        self._result = Lifted(notes=self._inputs.notes)
        graph = self._model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._constants = set(self._weights)
        self._declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        self._uses = Counter(name for node in graph.node for name in sources_of(node))
        self._needed = {*self._uses, *(value.name for value in graph.output)}
        self._by_signature: dict[str, Case] = {}

    def lift(self) -> Lifted:
        for position, node in enumerate(self._model.graph.node):
            name, sources = node.name or f"{node.op_type}_{position}", sources_of(node)
            values = {source: value for source in sources if (value := self._value(source)) is not None}
            if len(values) < len(sources):
                self._result.skipped.append(name)
            else:
                self._visit(name, node, values)
            self._uses.subtract(sources)
            for source in sources:
                if not self._uses[source]:
                    self._values.pop(source, None)
        self._result.cases = list(self._by_signature.values())
        return self._result

    def _value(self, name: str) -> Array | None:
        if name not in self._weights:
            return self._values.get(name)
        try:
            return numpy_helper.to_array(self._weights[name])
        except (ValueError, TypeError, KeyError) as error:
            raise UsageError(f"the weight {name} is corrupt: {error}") from None

    def _visit(self, name: str, node: onnx.NodeProto, values: dict[str, Array]) -> None:
        feed = {source: value for source, value in values.items() if source not in self._constants}
        lifted = self._lifted(node, values, feed)
        outputs = [value.name for value in lifted.graph.output]
        try:
            self._values.update(zip(outputs, compute(lifted, feed), strict=True))
        except TrtlabError:
            self._make_up(name, outputs)
        if (not feed and "Random" not in node.op_type) or node.op_type in _SHAPE_ONLY:
            self._constants.update(outputs)
        if node.op_type == "Constant":  # it is checked as part of each node that reads it
            return
        inputs = [self._summary(source, values) for source in node.input]
        attributes = sorted(each.SerializeToString() for each in node.attribute)
        signature = repr([node.domain, node.op_type, attributes, inputs, [each in outputs for each in node.output]])
        if signature not in self._by_signature:
            about = {
                "node": name,
                "nodes": [],
                "attributes": attributes_of(node),
                "inputs": inputs,
                "opset": opset_of(lifted) or None,
            }
            config = self._settings | {"dims": None} | about | {"outputs": len(outputs)}
            self._by_signature[signature] = Case(
                Subject(Kind.NODE, node.op_type, lifted.SerializeToString()), config, feed
            )
        self._by_signature[signature].config["nodes"].append(name)

    def _summary(self, name: str, values: dict[str, Array]) -> Config | None:
        if not name:
            return None
        value, constant = values[name], name in self._constants
        summary = {"shape": list(value.shape), "dtype": value.dtype.name, "constant": constant}
        is_setting = constant and value.size <= _MAX_SETTING_SIZE and value.dtype.kind not in "OUc"
        if is_setting and (value.ndim <= 1 or not is_float(value.dtype)):
            summary["value"] = value.astype(np.float64 if value.dtype.kind == "V" else value.dtype).tolist()
        return summary

    def _lifted(self, node: onnx.NodeProto, values: dict[str, Array], feed: dict[str, Array]) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feed.items()
        ]
        weights = [numpy_helper.from_array(value, name) for name, value in values.items() if name not in feed]
        # An output that nothing reads is no output of the engine either.
        used = [name for name in node.output if name in self._needed] or node.output[:1]
        outputs = [helper.make_empty_tensor_value_info(name) for name in used]
        graph = helper.make_graph([node], node.op_type, inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=IR_VERSION)

    def _make_up(self, node: str, outputs: list[str]) -> None:
        """Past a node that nothing can run, go on with drawn values where the file gives their shape."""
        for name in outputs:
            declared = self._declared.get(name)
            if declared and declared.type.tensor_type.elem_type and dims_of(declared) is not None:
                self._values[name] = self._inputs.draw(declared)
                self._result.notes.append(f"No reference runs {node}, so the nodes after it get drawn values.")
