"""A model or node for others to see: with drawn values in place of the user's, and without the exporter's remarks."""

from dataclasses import replace

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import numpy_helper

from trtlab.core.case import Case
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import all_graphs, all_nodes
from trtlab.frontends.onnx.lifted import context_of, set_context
from trtlab.space.data import drawn_like

_MAX_SETTING_SIZE = 16
# The inputs at which a few floats say what an operator is to do, and are nothing that was learnt.
_FLOAT_SETTINGS = {
    **dict.fromkeys(("Dropout", "Pow", "Upsample"), (1,)),
    **dict.fromkeys(("Clip", "OneHot", "Resize"), (1, 2)),
    "NonMaxSuppression": (3, 4),
    "Pad": (2,),
    "Range": (0, 1, 2),
}
_TAKE_INTEGER_WEIGHTS = frozenset({"DequantizeLinear", "Gemm", "MatMul", "QLinearConv"})


def _is_a_setting(op: str, slot: int, dtype: str) -> bool:
    """Whether a small constant at this input is part of the model's form, as axes and sizes are."""
    if dtype in ("int32", "int64", "bool"):
        return op not in _TAKE_INTEGER_WEIGHTS
    return slot in _FLOAT_SETTINGS.get(op, ())


def public_config(case: Case) -> Config:
    """A node's description without the values of its weights. Operators beyond ONNX's may hold some as attributes."""
    if case.node_attributes is None:
        return case.config
    inputs = [
        given
        if not given or _is_a_setting(case.op, slot, given["dtype"])
        else {key: given[key] for key in given if key != "value"}
        for slot, given in enumerate(case.config["inputs"])
    ]
    attributes = {name: value for name, value in case.node_attributes.items() if not _is_float_list(value)}
    return case.config | {
        "inputs": inputs,
        "attributes": case.node_attributes if onnx.defs.has(case.op) else attributes,
    }


def _is_float_list(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(item, float) for item in value)


def without_remarks(model: bytes) -> bytes:
    """Exporters write stack traces, with the paths of their files, into doc strings and metadata."""
    proto = onnx.ModelProto.FromString(model)
    context = context_of(proto)
    _clear_remarks(proto)
    set_context(proto, context)
    return proto.SerializeToString()


def _clear_remarks(message: Message) -> None:
    for field in message.DESCRIPTOR.fields:
        if field.name in ("doc_string", "metadata_props", "training_info", "external_data"):
            message.ClearField(field.name)
        elif field.message_type:
            value = getattr(message, field.name)
            members = value if not isinstance(value, Message) else [value] if message.HasField(field.name) else []
            for member in members:
                _clear_remarks(member)


def with_drawn_data(case: Case, scale: float) -> Case | None:
    """The case with other inputs and weights of about the same size, and the float inputs times `scale`.

    None if some of them can't be replaced.
    """
    model = onnx.ModelProto.FromString(without_remarks(case.subject.model or b""))
    if model.functions or any(graph.sparse_initializer for graph in all_graphs(model.graph)):
        return None
    readers: dict[str, list[tuple[str, int]]] = {}
    for node in all_nodes(model.graph):
        for slot, name in enumerate(node.input):
            readers.setdefault(name, []).append((node.op_type, slot))
    for graph in all_graphs(model.graph):
        for tensor in graph.initializer:
            _redraw(tensor, tensor.name, readers)
        for node in graph.node:
            if not all(_redraw_attribute(node, attribute, readers) for attribute in node.attribute):
                return None
    tensors, *sets = (
        {name: drawn_like(name, array, scale) for name, array in feed.items()}
        for feed in (case.tensors, *case.input_sets)
    )
    subject = replace(case.subject, model=model.SerializeToString())
    return replace(case, subject=subject, config=public_config(case), tensors=tensors, input_sets=tuple(sets))


def _redraw_attribute(
    node: onnx.NodeProto, attribute: onnx.AttributeProto, readers: dict[str, list[tuple[str, int]]]
) -> bool:
    """False for one that may hold weights in a form that is not drawn anew."""
    name = node.output[0] if node.output else ""
    if attribute.HasField("t"):
        _redraw(attribute.t, name, readers)
    elif node.op_type == "Constant" and attribute.name.startswith(("value_float", "value_int")):
        values = np.array(
            onnx.helper.get_attribute_value(attribute), np.float32 if "float" in attribute.name else np.int64
        )
        attribute.CopyFrom(onnx.helper.make_attribute("value", numpy_helper.from_array(values)))
        _redraw(attribute.t, name, readers)
    elif attribute.floats and not onnx.defs.has(node.op_type):
        attribute.floats[:] = drawn_like(name + attribute.name, np.array(attribute.floats)).tolist()
    return not (attribute.tensors or attribute.sparse_tensors or attribute.HasField("sparse_tensor"))


def _redraw(tensor: onnx.TensorProto, name: str, readers: dict[str, list[tuple[str, int]]]) -> None:
    values = numpy_helper.to_array(tensor)
    uses = (_is_a_setting(op, slot, values.dtype.name) for op, slot in readers.get(name) or [("", 0)])
    if values.size > _MAX_SETTING_SIZE or not all(uses):
        tensor.CopyFrom(numpy_helper.from_array(drawn_like(name, values), tensor.name))
