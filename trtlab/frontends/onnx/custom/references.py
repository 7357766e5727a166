"""Finding and calling the function that says what a custom node computes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.dtypes import FLOAT32, Array, DType, is_float, widen
from trtlab.core.program import NoReference
from trtlab.frontends.onnx.custom import nvidia_plugins, nvidia_quantizing
from trtlab.frontends.onnx.graph import all_nodes, attributes_of, dims_of, has_dims, is_custom

Function = Callable[..., Any]
"""Takes a node's inputs as arrays, then its attributes by name, and gives an array or several."""

# These tell TensorRT which plugin to take, and say nothing of its maths.
_FOR_THE_REGISTRY = ("plugin_version", "plugin_namespace")
_users: dict[str, Function] = {}


def install(references: Mapping[str, Function]) -> None:
    """Takes in the user's references, by operator, in place of any earlier ones."""
    _users.clear()
    _users.update(references)


def users_reference(domain: str, op: str) -> Function | None:
    return next((_users[name] for name in spellings(domain, op) if name in _users), None)


def spellings(domain: str, op: str) -> list[str]:
    """The ways in which a user may name an operator, the most exact first."""
    return [f"{domain}::{op}", f"{domain}.{op}", op] if domain else [op]


def is_plugin(node: onnx.NodeProto) -> bool:
    """Whether it has a reference, and TensorRT would need a plugin for it."""
    is_known = node.op_type in nvidia_plugins.REFERENCES or users_reference(node.domain, node.op_type) is not None
    return is_custom(node) and is_known and not is_nvidias_quantizing(node)


def is_nvidias_quantizing(node: onnx.NodeProto) -> bool:
    return node.op_type in nvidia_quantizing.REFERENCES and (node.domain == "trt" or node.op_type.startswith("TRT_"))


def reference_of(node: onnx.NodeProto) -> Function | None:
    if is_nvidias_quantizing(node):
        return nvidia_quantizing.REFERENCES[node.op_type]
    if is_plugin(node):
        return users_reference(node.domain, node.op_type) or nvidia_plugins.REFERENCES[node.op_type]
    return None


def outputs_of(node: onnx.NodeProto, inputs: Sequence[Array | None]) -> list[Array]:
    """What a node's reference gives, with floats in fp32 unless they are quantised. Raises NoReference."""
    function, title = reference_of(node), f"the reference for {node.op_type}"
    assert function
    arrays = [None if array is None else widen(array).copy() for array in inputs]  # it may write to them
    attributes = {
        attribute.name: _plain(helper.get_attribute_value(attribute))
        for attribute in node.attribute
        if attribute.name not in _FOR_THE_REGISTRY
    }
    try:
        with np.errstate(all="ignore"):
            returned = function(*arrays, **attributes)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise NoReference(f"{title} raised {type(error).__name__}: {error}") from None
    outputs = list(returned) if isinstance(returned, list | tuple) else [returned]
    if not all(isinstance(output, np.ndarray | np.generic) and output.dtype.kind in "biufV" for output in outputs):
        raise NoReference(f"{title} must return a NumPy array of real numbers, or a tuple of them")
    if len(outputs) < len(node.output):
        raise NoReference(f"{title} gave {len(outputs)} of the node's {len(node.output)} outputs")
    return [
        np.array(output, FLOAT32 if is_float(output.dtype) and output.dtype.itemsize > 1 else None)
        for output in outputs[: len(node.output)]
    ]


def output_type(
    node: onnx.NodeProto, inputs: Sequence[Array | None], output: Array, declared: onnx.ValueInfoProto | None
) -> DType:
    """The one that the file declares or else, for a float, that of the node's first float input. Raises NoReference."""
    if is_nvidias_quantizing(node):  # ModelOpt declares fp8 as bytes
        code = attributes_of(node).get("output_dtype") if output.dtype == FLOAT32 else None
    else:
        code = declared and declared.type.tensor_type.elem_type
        if declared and (dims := dims_of(declared)) and not has_dims(output, dims):
            shapes = f"the shape {list(output.shape)}, where the file declares {list(dims)}"
            raise NoReference(f"the reference for {node.op_type} gave {declared.name} {shapes}")
    if code:
        return helper.tensor_dtype_to_np_dtype(code)
    floats = [array.dtype for array in inputs if array is not None and is_float(array.dtype) and array.itemsize > 1]
    return floats[0] if floats and output.dtype == FLOAT32 else output.dtype


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, onnx.TensorProto):
        return widen(numpy_helper.to_array(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def evaluator_ops(model: onnx.ModelProto) -> list[type]:
    """The model's custom operators that have a reference, as ONNX's evaluator takes them."""
    from onnx.reference.op_run import OpRun  # slow to import, and seldom needed

    def run(self: Any, *inputs: Array | None, **attributes: Any) -> tuple[Array, ...]:
        return tuple(outputs_of(self.onnx_node, inputs))

    kinds = {(node.domain, node.op_type) for node in all_nodes(model.graph) if reference_of(node)}
    return [type(op, (OpRun,), {"op_domain": domain, "op_schema": None, "_run": run}) for domain, op in kinds]
