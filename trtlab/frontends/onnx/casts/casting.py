"""Writing a model in which chosen nodes compute in 16 bits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto, helper, numpy_helper

from trtlab.core.dtypes import DType
from trtlab.frontends.onnx.custom.nvidia_quantizing import DEQUANTIZERS, QUANTIZERS
from trtlab.frontends.onnx.graph import attributes_of, bodies, forget_inner_types
from trtlab.frontends.onnx.opsets import HALF_SCALES_OPSET
from trtlab.frontends.onnx.tidying import free_name, names_in, replace_nodes
from trtlab.frontends.onnx.weights import array_of, cast_location

_TYPE_NAMES: dict[int, str] = {TensorProto.FLOAT16: "tensor(float16)", TensorProto.BFLOAT16: "tensor(bfloat16)"}
_FLOAT = ir.DataType.FLOAT
_WORDS: dict[int | None, str] = {TensorProto.FLOAT: "fp32", TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}
# Their types follow from attributes.
_LEFT_ALONE = frozenset({"CastLike", "Multinomial", "Bernoulli", "EyeLike"})
_LEFT_ALONE |= {"RandomNormalLike", "RandomUniformLike", "SequenceConstruct", "SequenceInsert", "SplitToSequence"}
TAKE_ANY_TYPE = frozenset({"Cast", "Shape", "Size"})


@dataclass(frozen=True)
class Slots:
    """The inputs and outputs of a node that change their type with it."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def constants_as_weights(graph: onnx.GraphProto) -> None:
    """Turns float Constant nodes into weights, so that each reader can have them in its own type."""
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
    if node.op_type in QUANTIZERS | DEQUANTIZERS:
        return _slots_in_a_pair(node, floats, opset)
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


def _slots_in_a_pair(node: onnx.NodeProto, floats: Collection[str], opset: int) -> Slots | None:
    """Its scale decides its type, unless an attribute does or the scale follows from the data."""
    is_too_old = opset < HALF_SCALES_OPSET and not node.op_type.startswith("TRT_")
    if is_too_old or len(node.output) > 1 or node.input[1] not in floats:
        return None
    stated = attributes_of(node)
    if node.op_type in QUANTIZERS:
        return Slots((0, 1), ()) if node.input[0] in floats and not stated.get("precision") else None
    return None if stated.get("output_dtype") else Slots((1,), (0,))


class Caster:
    """Writes cast copies of a tidied fp32 model. `edges` has the type that each float input and output is to have.

    `custom_types` has, by node, the type that each input and then each output of a custom node had at first.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        half: DType,
        edges: dict[str, int],
        floats: Collection[str],
        custom_types: Mapping[str, Sequence[DType]],
    ) -> None:
        self._custom_types = {name: list(map(ir.DataType.from_numpy, own)) for name, own in custom_types.items()}
        self._scales = {
            node.input[1] for node in model.graph.node if node.op_type in QUANTIZERS | DEQUANTIZERS and node.input[1:]
        }
        self._model, self._floats, self._half = model, floats, ir.DataType.from_numpy(half)
        self._edges = {name: ir.DataType(code) for name, code in edges.items()}
        self._names = names_in(model)

    def cast(self, narrow: dict[str, Slots]) -> onnx.ModelProto:
        """Tensors keep their names, but for an output of the model that is computed in another type than it has."""
        model = ir.from_proto(self._model)
        self._graph = graph = model.graph
        self._taken = set(self._names)
        self._forms: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}
        weights = list(graph.initializers.values())
        for value in [*graph.inputs]:
            if value.is_initializer():
                graph.inputs.remove(value)
            elif value.name in self._edges:
                value.dtype = self._edges[value.name]
        for node in list(graph):
            self._retype(node, narrow.get(node.name or "", Slots((), ())))
        for position, value in enumerate(graph.outputs):
            if value.name in self._edges and value.dtype != self._edges[value.name]:
                graph.outputs[position] = output = self._as(value, self._edges[value.name])
                name, value.name = value.name, self._named(value, value.dtype)
                output.name, output.shape = name, value.shape
        for weight in (weight for weight in weights if not weight.uses() and not weight.is_graph_output()):
            del graph.initializers[weight.name or ""]
        graph.sort()
        cast = ir.to_proto(model)
        forget_inner_types(cast.graph)
        return cast

    def _retype(self, node: ir.Node, slots: Slots) -> None:
        others = self._custom_types.get(node.name or "") or [_FLOAT] * (len(node.inputs) + len(node.outputs))
        for slot, value in enumerate(node.inputs):
            if value is not None and value.name in self._floats and node.op_type not in TAKE_ANY_TYPE:
                node.replace_input_with(slot, self._as(value, self._half if slot in slots.inputs else others[slot]))
        inner_graphs = (
            attribute.as_graph() for attribute in node.attributes.values() if attribute.type == ir.AttributeType.GRAPH
        )
        for inner in (inner for body in inner_graphs for inner in body.all_nodes()):  # they are not cast
            for slot, value in enumerate(inner.inputs):
                if value is not None and value.graph is self._graph and value.name in self._floats:
                    inner.replace_input_with(slot, self._as(value, _FLOAT))
        for slot, value in enumerate(node.outputs):
            if value.name in self._floats:
                value.dtype = self._half if slot in slots.outputs else others[len(node.inputs) + slot]
        if node.op_type == "Cast" and node.outputs[0].name in self._floats:
            self._retarget(node)

    def _retarget(self, cast: ir.Node) -> None:
        """A cast between floats, as widening leaves them, goes: each reader gets its own type anyway."""
        (source,), (result,) = cast.inputs, cast.outputs
        assert source is not None and result.dtype
        if source.name in self._floats and not source.is_initializer() and not result.is_graph_output():
            result.replace_all_uses_with(source)
            self._graph.remove(cast, safe=True)
        else:
            cast.attributes["to"] = ir.AttrInt64("to", result.dtype)

    def _named(self, value: ir.Value, dtype: ir.DataType | None) -> str:
        return free_name(f"{value.name}/{_WORDS[dtype]}", self._taken)

    def _as(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        """A float tensor in a type. A weight is stored so, and any other is cast once for all its readers."""
        if value.dtype == dtype:
            return value
        if (value, dtype) not in self._forms:
            form = self._forms[value, dtype] = ir.val(self._named(value, dtype), dtype)
            if value.const_value is not None:
                form.const_value = self._weight_as(value, dtype, form.name or "")
                self._graph.register_initializer(form)
            else:
                name = free_name(f"{value.name}/to_{_WORDS[dtype]}", self._taken)
                self._graph.append(ir.node("Cast", [value], {"to": int(dtype)}, outputs=[form], name=name))
        return self._forms[value, dtype]

    def _weight_as(self, value: ir.Value, dtype: ir.DataType, name: str) -> ir.TensorProtocol:
        stored = value.const_value
        assert stored is not None
        if isinstance(stored, ir.ExternalTensor) and value.name not in self._scales:
            location, length = cast_location(str(stored.location), stored.dtype), int(stored.size * dtype.itemsize)
            return ir.ExternalTensor(location, stored.offset, length, dtype, shape=stored.shape, name=name)
        values = array_of(ir.to_proto(stored)) if isinstance(stored, ir.ExternalTensor) else stored.numpy()
        if value.name in self._scales:  # TensorRT refuses one that has become zero
            values = np.maximum(values, float(ml_dtypes.finfo(dtype.numpy()).smallest_subnormal))
        return ir.tensor(np.asarray(values).astype(dtype.numpy()), name=name)
