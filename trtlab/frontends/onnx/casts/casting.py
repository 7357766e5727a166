"""Writing a model in which chosen nodes compute in 16 bits."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trtlab.core.dtypes import DType
from trtlab.frontends.onnx.graph import attributes_of, bodies, sources_of
from trtlab.frontends.onnx.tidying import free_name, names_in, replace_nodes

_TYPE_NAMES: dict[int, str] = {TensorProto.FLOAT16: "tensor(float16)", TensorProto.BFLOAT16: "tensor(bfloat16)"}
_WORDS: dict[int, str] = {TensorProto.FLOAT: "fp32", TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}
# Their types follow from attributes, or must match scales that calibration chose.
_LEFT_ALONE = frozenset({"CastLike", "DequantizeLinear", "QuantizeLinear", "Multinomial", "Bernoulli", "EyeLike"})
_LEFT_ALONE |= {"RandomNormalLike", "RandomUniformLike", "SequenceConstruct", "SequenceInsert", "SplitToSequence"}
TAKE_ANY_TYPE = frozenset({"Cast", "Shape", "Size"})


@dataclass(frozen=True)
class Slots:
    """The inputs and outputs of a node that change their type with it."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def constants_as_weights(graph: onnx.GraphProto) -> None:
    """For float ones, so that each reader can have them in its own type."""
    kept = []
    for node in graph.node:
        value = helper.get_attribute_value(node.attribute[0]) if node.op_type == "Constant" else None
        if isinstance(value, TensorProto) and value.data_type == TensorProto.FLOAT:
            graph.initializer.append(value)
            graph.initializer[-1].name = node.output[0]
        elif value is not None and node.attribute[0].name.startswith("value_float"):
            graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), node.output[0]))
        else:
            kept.append(node)
    replace_nodes(graph, kept)


@cache
def _parameters(op_type: str, opset: int, half: int) -> tuple[list[str | None], list[str | None]]:
    """The type parameter of each input and output, or None where that can't be the 16-bit type."""
    schema = onnx.defs.get_schema(op_type, opset)
    able = {
        constraint.type_param_str
        for constraint in schema.type_constraints
        if _TYPE_NAMES[half] in constraint.allowed_type_strs
    }
    inputs, outputs = (
        [formal.type_str if formal.type_str in able else None for formal in formals]
        for formals in (schema.inputs, schema.outputs)
    )
    return inputs, outputs


def slots_of(node: onnx.NodeProto, floats: Collection[str], opset: int, half: int) -> Slots | None:
    """None for a node that can't compute in the 16-bit type. `floats` are the fp32 tensors."""
    if node.domain or node.op_type in _LEFT_ALONE or any(bodies(node)) or not onnx.defs.has(node.op_type, opset):
        return None
    formal_inputs, formal_outputs = _parameters(node.op_type, opset, half)
    if node.op_type in TAKE_ANY_TYPE:
        return Slots((), (0,)) if node.output[0] in floats and formal_outputs[0] else None
    # The last one may be variadic.
    reads = {
        slot: formal_inputs[min(slot, len(formal_inputs) - 1)] for slot, name in enumerate(node.input) if name in floats
    }
    gives = {
        slot: formal_outputs[min(slot, len(formal_outputs) - 1)]
        for slot, name in enumerate(node.output)
        if name in floats
    }
    narrowed = set(reads.values()) - {None}
    if not narrowed or next(iter(reads.values())) is None:
        return None
    return Slots(*(tuple(slot for slot, parameter in side.items() if parameter in narrowed) for side in (reads, gives)))


class Caster:
    """For a tidied fp32 model. `edges` has the type that each float input and output is to have."""

    def __init__(self, model: onnx.ModelProto, half: DType, edges: dict[str, int], floats: Collection[str]) -> None:
        self._model, self._edges, self._floats = model, edges, floats
        self._half = helper.np_dtype_to_tensor_dtype(half)
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._names = names_in(model)
        self._in_bodies = {name for node in model.graph.node if any(bodies(node)) for name in sources_of(node)}
        self._narrowed: dict[str, TensorProto] = {}

    def cast(self, narrow: dict[str, Slots]) -> onnx.ModelProto:
        """Tensors keep their names, but for those that others need under that name in another type."""
        source = self._model
        model = helper.make_model(onnx.GraphProto(name=source.graph.name), opset_imports=source.opset_import)
        for field in ("ir_version", "producer_name", "producer_version", "domain", "model_version", "doc_string"):
            setattr(model, field, getattr(source, field))
        model.metadata_props.extend(source.metadata_props)
        self._graph, self._taken = model.graph, set(self._names)
        self._forms: dict[str, dict[int, str]] = {}  # a tensor's names by type; the first is the one computed
        for value in (value for value in source.graph.input if value.name not in self._weights):
            self._graph.input.append(value)
            if code := self._edges.get(value.name):
                self._graph.input[-1].type.tensor_type.elem_type = code
                self._forms[value.name] = {code: value.name}
        for node in source.graph.node:
            self._add(node, narrow.get(node.name, Slots((), ())))
        for value in source.graph.output:
            self._graph.output.append(value)
            if code := self._edges.get(value.name):
                self._graph.output[-1].type.tensor_type.elem_type = code
            if value.name in self._weights:
                self._as(value.name, self._weights[value.name].data_type)
        return model

    def _add(self, original: onnx.NodeProto, slots: Slots) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        for slot, name in enumerate(original.input):
            wanted = self._half if slot in slots.inputs else TensorProto.FLOAT
            node.input[slot] = self._as(name, None if node.op_type in TAKE_ANY_TYPE else wanted)
        outer = {name: self._as(name, TensorProto.FLOAT) for name in sources_of(original) if any(bodies(original))}
        for inner in (inner for body in bodies(node) for inner in body.node):
            inner.input[:] = [outer.get(name, name) for name in inner.input]
        if node.op_type == "Cast" and slots.outputs:
            next(attribute for attribute in node.attribute if attribute.name == "to").i = self._half
        if self._is_needless(original):
            self._forms[original.output[0]] = self._forms[original.input[0]]
            return
        renamed = []
        for slot, name in enumerate(original.output):
            code = self._half if slot in slots.outputs else TensorProto.FLOAT
            if name in self._floats:
                if self._needed_as(name) not in (None, code):
                    node.output[slot] = free_name(f"{name}/{_WORDS[code]}", self._taken)
                    renamed.append(name)
                self._forms[name] = {code: node.output[slot]}
        self._graph.node.append(node)
        for name in renamed:
            self._convert(name, self._needed_as(name) or TensorProto.FLOAT, name)

    def _is_needless(self, node: onnx.NodeProto) -> bool:
        """A cast from fp32 to fp32, as widening leaves them."""
        if node.op_type != "Cast" or attributes_of(node)["to"] != TensorProto.FLOAT:
            return False
        return (
            node.input[0] in self._floats and node.input[0] not in self._weights and not self._needed_as(node.output[0])
        )

    def _needed_as(self, name: str) -> int | None:
        return self._edges.get(name) or (TensorProto.FLOAT if name in self._in_bodies else None)

    def _as(self, name: str, code: int | None) -> str:
        """The name of a float tensor in a type, or with None in any. Other tensors have just one."""
        if name in self._weights:
            return self._weight(name, code)
        if name not in self._forms:
            return name
        forms = self._forms[name]
        if code is None:
            return next(iter(forms.values()))
        return forms.get(code) or self._convert(name, code, free_name(f"{name}/{_WORDS[code]}", self._taken))

    def _convert(self, name: str, code: int, output: str) -> str:
        forms, node_name = self._forms[name], free_name(f"{name}/to_{_WORDS[code]}", self._taken)
        self._graph.node.append(helper.make_node("Cast", [next(iter(forms.values()))], [output], node_name, to=code))
        forms[code] = output
        return output

    def _weight(self, name: str, code: int | None) -> str:
        tensor, forms = self._weights[name], self._forms.setdefault(name, {})
        is_narrowed = code == self._half and tensor.data_type == TensorProto.FLOAT
        code = self._half if is_narrowed else tensor.data_type
        if code not in forms:
            if is_narrowed and name not in self._narrowed:
                values = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(self._half))
                self._narrowed[name] = numpy_helper.from_array(values)
            self._graph.initializer.append(self._narrowed[name] if is_narrowed else tensor)
            forms[code] = free_name(f"{name}/{_WORDS[code]}", self._taken) if is_narrowed else name
            self._graph.initializer[-1].name = forms[code]
        return forms[code]
