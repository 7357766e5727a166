"""Running a model's nodes singly, through the reference."""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper

from trtlab.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, DType, peak_of, widen
from trtlab.core.endings import InvalidCase
from trtlab.core.findings import FP16_MAX
from trtlab.frontends.onnx.custom.references import output_type, outputs_of, reference_of
from trtlab.frontends.onnx.graph import IR_VERSION, bodies
from trtlab.frontends.onnx.reference import RANDOM, OnnxReference
from trtlab.frontends.onnx.tidying import attach_functions, copy_of, inlined
from trtlab.frontends.onnx.weights import array_of

_MOST_SIZES = 16

Value = Array | list[Array]
"""A tensor or a sequence."""
_Outputs = tuple[list[Array], list[DType | None]]
"""A node's outputs with no 16-bit rounding, and the 16-bit type of each that is to be rounded."""


@dataclass(frozen=True)
class Computed:
    values: dict[str, Value]
    overflows: dict[str, Array] = field(default_factory=dict)  # by output: the values that its type can't hold


@dataclass(frozen=True)
class _Prepared:
    reference: OnnxReference
    dtypes: list[DType | None]  # of the outputs, where the reference computes them wider


class NodeRunner:
    """Gives each output in its own type or, if `is_widened`, with no 16-bit rounding at all."""

    def __init__(self, model: onnx.ModelProto, is_widened: bool) -> None:
        self._opsets, self._is_widened = list(model.opset_import), is_widened
        self._prepared: dict[bytes, _Prepared] = {}
        self._forms: dict[Hashable, tuple[bytes, dict[str, str]]] = {}  # what `_alone` gave
        self._folded: dict[Hashable, Computed] = {}
        self._functions = list(model.functions)
        self._declared = {value.name: value for value in (*model.graph.value_info, *model.graph.output)}

    def run(self, node: onnx.NodeProto, sources: dict[str, Value]) -> Computed:
        """Raises InvalidCase or NoReference.

        Most nodes of an exported model only compute shapes, and get the same few integers on each pass. Those run once.
        """
        if not all(map(_is_a_size, sources.values())) or node.op_type in RANDOM or any(bodies(node)):
            return self._computed(node, sources)
        key = (
            node.SerializeToString(),
            *((_type_of(own), np.shape(own), np.asarray(own).tobytes()) for own in sources.values()),
        )
        computed = self._folded.get(key) or self._computed(node, sources)
        if all(map(_is_a_size, computed.values.values())):
            self._folded[key] = computed
        return computed

    def _computed(self, node: onnx.NodeProto, sources: dict[str, Value]) -> Computed:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            return Computed({node.output[0]: self.weight(node.attribute[0].t)})
        outputs, dtypes = self._by_its_reference(node, sources) if reference_of(node) else self._by_onnx(node, sources)
        computed = Computed({})
        for name, wide, dtype in zip(filter(None, node.output), outputs, dtypes, strict=True):
            computed.values[name] = wide
            if dtype is not None and isinstance(wide, list):
                computed.values[name] = [array.astype(dtype) for array in wide]
            elif dtype is not None:
                with np.errstate(over="ignore"):
                    computed.values[name] = narrow = wide.astype(dtype)
                may_overflow = peak_of(wide) > FP16_MAX  # much quicker to tell than which values do
                if may_overflow and (lost := np.isinf(narrow) & np.isfinite(wide)).any():
                    computed.overflows[name] = wide[lost]
        return computed

    def _by_onnx(self, node: onnx.NodeProto, sources: dict[str, Value]) -> _Outputs:
        kind = (node.SerializeToString(), *map(_type_of, sources.values()))
        if kind not in self._forms:
            model, names = self._alone(node, sources)
            self._forms[kind] = (model.SerializeToString(), names)
        key, names = self._forms[kind]
        feed = {new: sources[name] for new, name in names.items()}
        prepared = self._prepared.pop(key, None) or self._prepare(inlined(onnx.ModelProto.FromString(key)))
        outputs = prepared.reference.run(feed)  # type: ignore[arg-type]
        if objection := prepared.reference.objection:
            raise InvalidCase(objection)
        if node.op_type not in RANDOM:  # a session's generator moves on
            self._prepared[key] = prepared
        return outputs, prepared.dtypes

    def _by_its_reference(self, node: onnx.NodeProto, sources: dict[str, Value]) -> _Outputs:
        inputs = [np.asarray(sources[name]) if name else None for name in node.input]
        typed = [
            (array, output_type(node, inputs, array, self._declared.get(name)))
            for name, array in zip(node.output, outputs_of(node, inputs), strict=True)
            if name
        ]
        halves = [dtype if dtype in (FLOAT16, BFLOAT16) else None for _, dtype in typed]
        outputs = [array.astype(FLOAT32 if half else dtype) for (array, dtype), half in zip(typed, halves, strict=True)]
        return outputs, [None] * len(outputs) if self._is_widened else halves

    def weight(self, tensor: onnx.TensorProto) -> Array:
        """Raises InvalidCase."""
        try:
            array = array_of(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise InvalidCase(f"the weight {tensor.name} is corrupt: {error}") from None
        return widen(array) if self._is_widened else array

    def _alone(self, node: onnx.NodeProto, sources: dict[str, Value]) -> tuple[onnx.ModelProto, dict[str, str]]:
        """The node without names, sizes and weights, so that one session serves all nodes of a kind.

        With it comes, for each input, the tensor that it stands for.
        """
        bare = onnx.NodeProto(
            op_type=node.op_type, domain=node.domain, overload=node.overload or None, attribute=node.attribute
        )
        if any(bodies(node)):  # they read outer values by name
            bare.input.extend(node.input)
            bare.output.extend(node.output)
            names = {name: name for name in sources}
        else:
            bare.input.extend(name and f"input{slot}" for slot, name in enumerate(node.input))
            bare.output.extend(name and f"output{slot}" for slot, name in enumerate(node.output))
            names = {new: name for new, name in zip(bare.input, node.input, strict=True) if name}
        if node.op_type in RANDOM and all(attribute.name != "seed" for attribute in node.attribute):
            bare.attribute.append(helper.make_attribute("seed", float(zlib.crc32(node.output[0].encode()) % 2**20)))
        inputs = [_declared(new, sources[name]) for new, name in names.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in bare.output if name]
        graph = helper.make_graph([bare], "node", inputs, outputs)
        model = helper.make_model(graph, opset_imports=self._opsets, ir_version=IR_VERSION)
        attach_functions(model, self._functions)
        return model, names

    def _prepare(self, model: onnx.ModelProto) -> _Prepared:
        reference = OnnxReference(model, keeps_casts=not self._is_widened, gives_sequences=True)
        if self._is_widened:
            return _Prepared(reference, [None] * len(model.graph.output))
        # Where inference can't find a shape, as for a Resize to computed sizes, it gives up on the type too.
        shapeless = copy_of(model)
        for value in (value for value in shapeless.graph.input if value.type.HasField("tensor_type")):
            value.type.tensor_type.ClearField("shape")
        try:
            outputs = onnx.shape_inference.infer_shapes(shapeless).graph.output
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            outputs = model.graph.output
        return _Prepared(reference, [_half_of(output.type) for output in outputs])


def _is_a_size(value: Value) -> bool:
    return not isinstance(value, list) and value.size <= _MOST_SIZES and value.dtype.kind in "ib"


def _type_of(value: Value) -> Hashable:
    return (value[0].dtype if value else None) if isinstance(value, list) else (value.dtype, value.ndim)


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        code = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else FLOAT32)
        return helper.make_tensor_sequence_value_info(name, code, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim)


def _half_of(declared: onnx.TypeProto) -> DType | None:
    code = declared.tensor_type.elem_type or declared.sequence_type.elem_type.tensor_type.elem_type
    halves: dict[int, DType] = {onnx.TensorProto.FLOAT16: FLOAT16, onnx.TensorProto.BFLOAT16: BFLOAT16}
    return halves.get(code)
