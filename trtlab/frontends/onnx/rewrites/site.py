"""What a rule sees of a node, and how it builds the replacement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, Array, Dims, DType
from trtlab.core.errors import TrtlabError
from trtlab.faults.table import all_faults
from trtlab.frontends.onnx.graph import attributes_of, dims_of
from trtlab.frontends.onnx.tidying import free_name
from trtlab.frontends.onnx.weights import array_of

TO_THE_END = 2**31 - 1
_NARROW = (FLOAT16, BFLOAT16, np.dtype(np.int8), np.dtype(np.uint8))  # TensorRT computes nothing in 8-bit integers


class Unfixable(TrtlabError):
    """A rule is for this node, but can't do it. The message says what it needs."""


@dataclass(frozen=True)
class RewriteRule:
    cures: tuple[str, ...]  # names in the table of known faults
    change: str
    rewrite: Callable[["Site"], str | Sequence[str] | None]  # gives the new outputs; None leaves the node alone
    is_last_resort: bool = False  # for a node that TensorRT has refused, since it may well take another like it
    only: tuple[str, ...] = ()  # its operators, where those are fewer than the faults have

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset(self.only or (op for name in self.cures for op in all_faults()[name].ops))

    def fault_at(self, site: "Site") -> str:
        """What TensorRT does with this node."""
        faults = [fault for name in self.cures if site.op in (fault := all_faults()[name]).ops]
        config = site.attrs | {"precision": "fp32"}
        config |= {"input_shape": list(dims)} if (dims := site.dims(site.x)) is not None else {}
        config |= {"input_dtype": site.dtype(site.x).name} if site.type_of(site.x).tensor_type.elem_type else {}
        return ", and ".join(fault.reason for fault in [fault for fault in faults if fault.holds_for(config)] or faults)


@dataclass(frozen=True)
class VisibleValues:
    """What is known of the values that a graph can read."""

    values: dict[str, onnx.ValueInfoProto]
    constants: dict[str, onnx.TensorProto]
    producers: dict[str, onnx.NodeProto]
    read: set[str]
    names: set[str]  # all that are taken, in any graph
    opset: int


class Site:
    """One node. Tensors go by name; `x` is the first input."""

    def __init__(self, node: onnx.NodeProto, inferred: onnx.NodeProto, scope: VisibleValues) -> None:
        """`inferred` is the same node, with the types and shapes within its branches filled in."""
        self.original, self.inferred, self._scope = node, inferred, scope
        self.op, self.attrs, self.opset = node.op_type, attributes_of(node), scope.opset
        self.x = self.input(0)
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, onnx.TensorProto] = {}

    def input(self, slot: int) -> str:
        """Empty for an optional one that is left out."""
        return self.original.input[slot] if slot < len(self.original.input) else ""

    def is_read(self, slot: int) -> bool:
        return slot < len(self.original.output) and self.original.output[slot] in self._scope.read

    def producer(self, name: str) -> onnx.NodeProto | None:
        return self._scope.producers.get(name)

    def value(self, name: str) -> Array | None:
        """The array of a constant."""
        tensor = self._scope.constants.get(name)
        return None if tensor is None else array_of(tensor)

    def needed_value(self, name: str) -> Array:
        if (value := self.value(name)) is None:
            raise Unfixable(f"{name} must be a constant")
        return value

    def dims(self, name: str) -> Dims | None:
        return dims_of(self._scope.values[name]) if name in self._scope.values else None

    def rank(self, name: str) -> int:
        if (dims := self.dims(name)) is None:
            raise Unfixable(f"the rank of {name} must be known")
        return len(dims)

    def size(self, name: str, axis: int) -> int:
        axis %= self.rank(name)
        if (size := (self.dims(name) or ())[axis]) is None:
            raise Unfixable(f"axis {axis} of {name} must have a fixed size")
        return size

    def type_of(self, name: str) -> onnx.TypeProto:
        if (tensor := self.initializers.get(name)) is not None:
            return helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        return self._scope.values[name].type if name in self._scope.values else onnx.TypeProto()

    def dtype(self, name: str) -> DType:
        if not (code := self.type_of(name).tensor_type.elem_type):
            raise Unfixable(f"the type of {name} must be known")
        return helper.tensor_dtype_to_np_dtype(code)

    def is_of(self, *dtypes: DType) -> bool:
        """Whether `x` is known to have one of these types."""
        return bool(self.type_of(self.x).tensor_type.elem_type) and self.dtype(self.x) in dtypes

    @property
    def wide(self) -> DType:
        """The type to compute in, so that more steps add no 16-bit rounding."""
        return FLOAT32 if self.is_of(*_NARROW) else self.dtype(self.x)

    def new_name(self, word: str) -> str:
        return free_name(f"{self.original.name}/{word}", self._scope.names)

    def several(self, op_type: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        if not onnx.defs.has(op_type, self.opset):
            raise Unfixable(f"the model's opset must have {op_type}")
        name = self.new_name(op_type)
        outputs = [self.new_name(f"{op_type}_output") for _ in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.several(op_type, inputs, 1, **attributes)[0]

    def again(self, *inputs: str, **changes: Any) -> str:
        """The node's operator with its attributes, but for the changes. None leaves one out."""
        return self.node(self.op, *inputs, **self.attrs | changes)

    def constant(self, value: Any, dtype: DType = INT64) -> str:
        name = self.new_name("constant")
        self.initializers[name] = numpy_helper.from_array(np.asarray(value).astype(dtype), name)
        return name

    def cast(self, name: str, dtype: DType) -> str:
        if (value := self.value(name)) is not None:  # many layers take only weights
            return name if value.dtype == dtype else self.constant(value, dtype)
        return self.node("Cast", name, to=helper.np_dtype_to_tensor_dtype(dtype))

    def widened(self, name: str) -> str:
        return self.cast(name, FLOAT32) if name and self.is_of(*_NARROW) else name

    def narrowed(self, name: str) -> str:
        return self.cast(name, self.dtype(self.x)) if self.is_of(*_NARROW) else name

    def with_axes(self, op_type: str, data: str, axes: Sequence[int]) -> str:
        """Adds a node for an operator whose `axes` is an attribute in old opsets and an input in new ones."""
        if "axes" in onnx.defs.get_schema(op_type, self.opset).attributes:
            return self.node(op_type, data, axes=list(axes))
        return self.node(op_type, data, self.constant(axes))

    def slice(self, data: str, axis: int, start: int, end: int, step: int = 1) -> str:
        if self.opset < 10:
            raise Unfixable("the model's opset must be 10 or later")
        return self.node("Slice", data, *(self.constant([setting]) for setting in (start, end, axis, step)))

    def pad(self, data: str, before: Sequence[int], after: Sequence[int], value: float = 0.0) -> str:
        """Along the spatial axes of a tensor of the `wide` type."""
        pads = [0, 0, *before, 0, 0, *after]
        if not any(pads):
            return data
        if self.opset < 11:
            return self.node("Pad", data, pads=pads, value=value)
        return self.node("Pad", data, self.constant(pads), self.constant(value, self.wide))
