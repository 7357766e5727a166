"""Reading an INetworkDefinition into plain data."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trtlab.core.dtypes import TENSORRT_DTYPES, Array
from trtlab.core.network import UNREAD, Layer, Network, TensorInfo
from trtlab.trt.network.weights import copy_weights

_WINDOW = "stride_nd pre_padding post_padding padding_mode"
_CONVOLUTION = f"kernel_size_nd num_output_maps num_groups dilation_nd {_WINDOW} kernel bias"

# A layer's class is assigned unchecked, and a wrong one segfaults: each type gets exactly its own.
_CLASSES = {
    "ACTIVATION": ("IActivationLayer", "type alpha beta"),
    "ASSERTION": ("IAssertionLayer", "message"),
    "ATTENTION_INPUT": ("IAttentionInputLayer", "attention"),
    "ATTENTION_OUTPUT": ("IAttentionOutputLayer", "attention"),
    "CONCATENATION": ("IConcatenationLayer", "axis"),
    "CONDITION": ("IConditionLayer", "conditional"),
    "CONDITIONAL_INPUT": ("IIfConditionalInputLayer", "conditional"),
    "CONDITIONAL_OUTPUT": ("IIfConditionalOutputLayer", "conditional"),
    "CONSTANT": ("IConstantLayer", "shape weights"),
    "CONVOLUTION": ("IConvolutionLayer", _CONVOLUTION),
    "CUMULATIVE": ("ICumulativeLayer", "op exclusive reverse"),
    "DECONVOLUTION": ("IDeconvolutionLayer", _CONVOLUTION),
    "DEQUANTIZE": ("IDequantizeLayer", "axis"),
    "DYNAMIC_QUANTIZE": ("IDynamicQuantizeLayer", "axis block_size scale_type"),
    "EINSUM": ("IEinsumLayer", "equation"),
    "ELEMENTWISE": ("IElementWiseLayer", "op"),
    "FILL": ("IFillLayer", "operation shape alpha beta"),
    "GATHER": ("IGatherLayer", "mode axis num_elementwise_dims"),
    "GRID_SAMPLE": ("IGridSampleLayer", "interpolation_mode sample_mode align_corners"),
    "ITERATOR": ("IIteratorLayer", "loop axis reverse"),
    "KV_CACHE_UPDATE": ("IKVCacheUpdateLayer", "cache_mode update_form"),
    "LOOP_OUTPUT": ("ILoopOutputLayer", "loop kind axis"),
    "LRN": ("ILRNLayer", "window_size alpha beta k"),
    "MATRIX_MULTIPLY": ("IMatrixMultiplyLayer", "op0 op1"),
    "NMS": ("INMSLayer", "bounding_box_format topk_box_limit"),
    "NORMALIZATION": ("INormalizationLayer", "axes epsilon num_groups"),
    "ONE_HOT": ("IOneHotLayer", "axis"),
    "PADDING": ("IPaddingLayer", "pre_padding_nd post_padding_nd"),
    "POOLING": (
        "IPoolingLayer",
        f"type window_size_nd {_WINDOW} average_count_excludes_padding blend_factor",
    ),
    "QUANTIZE": ("IQuantizeLayer", "axis"),
    "RECURRENCE": ("IRecurrenceLayer", "loop"),
    "REDUCE": ("IReduceLayer", "op axes keep_dims"),
    "RESIZE": (
        "IResizeLayer",
        "resize_mode shape scales coordinate_transformation nearest_rounding selector_for_single_pixel "
        "cubic_coeff exclude_outside",
    ),
    "REVERSE_SEQUENCE": ("IReverseSequenceLayer", "batch_axis sequence_axis"),
    "ROTARY_EMBEDDING": ("IRotaryEmbeddingLayer", "interleaved rotary_embedding_dim"),
    "SCALE": ("IScaleLayer", "mode channel_axis scale shift power"),
    "SCATTER": ("IScatterLayer", "mode axis"),
    "SHUFFLE": ("IShuffleLayer", "first_transpose reshape_dims second_transpose zero_is_placeholder"),
    "SLICE": ("ISliceLayer", "start shape stride axes mode"),
    "SOFTMAX": ("ISoftMaxLayer", "axes"),
    "TOPK": ("ITopKLayer", "op k axes"),
    "TRIP_LIMIT": ("ITripLimitLayer", "loop kind"),
    "UNARY": ("IUnaryLayer", "op"),
}
# An input in one of these slots overrides the attribute, which then holds a placeholder.
_OVERRIDDEN_BY = {
    "CONVOLUTION": {"kernel": 1, "bias": 2},
    "DECONVOLUTION": {"kernel": 1, "bias": 2},
    "FILL": {"shape": 0, "alpha": 1, "beta": 2},
    "RESIZE": {"shape": 1, "scales": 1},
    "SHUFFLE": {"reshape_dims": 1},
    "SLICE": {"start": 1, "shape": 2, "stride": 3, "axes": 5},
    "TOPK": {"k": 1},
}
# No result that the evaluator gives holds unless these are at their defaults.
_AT_DEFAULT = {"num_ranks": 1}
_BLOCKED = ("QUANTIZE", "DEQUANTIZE", "DYNAMIC_QUANTIZE")
_ATTENTION_SETTINGS = ("norm_op", "query_form", "key_value_form")
_ATTENTION_TENSORS = ("mask", "key_value_lengths", "normalization_quantize_scale")


OriginReader = Callable[[str], str | None]
"""Finds the source node's name in a layer's metadata."""


def read_network(
    trt: Any, definition: Any, origin: OriginReader | None = None, lasting: Sequence[Array] = ()
) -> Network:
    """`lasting` are the bytes of weights that the definition was lent. The network shares those, and copies others."""
    return _Reader(trt, origin, lasting).read(definition)


def _with_helpers_placed(layers: list[Layer]) -> list[Layer]:
    """A converter marks only a node's main layers. A helper belongs to the node that reads it, or else to the next."""
    if all(layer.origin for layer in layers):
        return layers
    readers: dict[int | None, str | None] = {}
    placed: list[Layer] = []
    for layer in reversed(layers):
        following = placed[-1].origin if placed else None
        origin = layer.origin or next(filter(None, map(readers.get, layer.outputs)), following)
        readers |= dict.fromkeys(layer.inputs, origin)
        placed.append(layer if origin == layer.origin else replace(layer, origin=origin))
    return placed[::-1]


def _dims(dims: Any) -> list[int] | None:
    # Unset and invalid dims have a negative length, which len() refuses. Iterating ends in a slow C++ exception.
    rank = -1 if dims is None else dims.__len__()
    return None if rank < 0 else [dims[axis] for axis in range(rank)]


def _block_shape(layer: Any) -> list[int] | None:
    with suppress(RuntimeError):  # how the bindings say that it is unset
        return _dims(getattr(layer, "block_shape", None))
    return None


class _Reader:
    def __init__(self, trt: Any, origin: OriginReader | None, lasting: Sequence[Array]) -> None:
        self._lasting = {(data.ctypes.data, data.size): data for data in lasting}
        self._trt, self._origin = trt, origin
        self._tensors: list[TensorInfo] = []
        # The bindings return one wrapper per tensor for as long as it is held.
        self._held: dict[int, tuple[int, Any]] = {}

    def read(self, definition: Any) -> Network:
        inputs = [self._index(definition.get_input(i)) for i in range(definition.num_inputs)]
        layers = [self._layer(definition.get_layer(i)) for i in range(definition.num_layers)]
        outputs = [self._index(definition.get_output(i)) for i in range(definition.num_outputs)]
        formats = tuple(tensor.allowed_formats for index, tensor in self._held.values() if index in (*inputs, *outputs))
        is_plain = set(formats) <= {1 << int(self._trt.TensorFormat.LINEAR)}
        return Network(self._tensors, _with_helpers_placed(layers), inputs, outputs, () if is_plain else formats)

    def _index(self, tensor: Any) -> int:
        if id(tensor) not in self._held:
            self._held[id(tensor)] = (len(self._tensors), tensor)
            try:
                shape = _dims(tensor.shape)
            except RuntimeError:  # the network is invalid from here on
                shape = None
            dtype = TENSORRT_DTYPES[tensor.dtype.name]
            self._tensors.append(TensorInfo(tensor.name, dtype, None if shape is None else tuple(shape)))
        return self._held[id(tensor)][0]

    def _layer(self, layer: Any) -> Layer:
        kind = self._trt.ILayer.type.__get__(layer).name
        tensors = [layer.get_input(i) for i in range(layer.num_inputs)]
        params = {}
        if kind in _CLASSES:
            class_name, names = _CLASSES[kind]
            layer.__class__ = getattr(self._trt, class_name)
            for name in names.split():
                slot = _OVERRIDDEN_BY.get(kind, {}).get(name, len(tensors))
                overridden = slot < len(tensors) and tensors[slot] is not None
                params[name] = None if overridden else self._plain(getattr(layer, name, None))
        if kind == "ATTENTION_OUTPUT":
            tensors, settings = self._attention(layer.attention)
            params |= settings
        # These are left out where they are unset, so that a network's digest is that of earlier releases.
        if kind in _BLOCKED and (block_shape := _block_shape(layer)):
            params["block_shape"] = block_shape
        owner = layer.attention if kind == "ATTENTION_OUTPUT" else layer
        if unread := [name for name, usual in _AT_DEFAULT.items() if self._plain(getattr(owner, name, usual)) != usual]:
            params[UNREAD] = unread
        inputs = tuple(None if tensor is None else self._index(tensor) for tensor in tensors)
        outputs = tuple(self._index(layer.get_output(i)) for i in range(layer.num_outputs))
        if kind == "SHUFFLE":
            self._trim_permutations(params, inputs[0] or 0, outputs[0])
        return Layer(kind, inputs, outputs, params, self._origin(layer.metadata) if self._origin else None)

    def _attention(self, attention: Any) -> tuple[list[Any], dict[str, Any]]:
        """An attention is two boundary layers and an owner. Its output layer gets to stand for all three."""
        tensors = [attention.get_input(i) for i in range(3)]
        tensors += [getattr(attention, name, None) for name in _ATTENTION_TENSORS]
        settings = {name: self._plain(getattr(attention, name, None)) for name in _ATTENTION_SETTINGS}
        if hasattr(attention, "causal_kind"):
            return tensors, settings | {"causal_kind": attention.causal_kind.name}
        return tensors, settings | {"causal_kind": "UPPER_LEFT" if attention.causal else "NONE"}

    def _trim_permutations(self, params: dict[str, Any], source: int, result: int) -> None:
        # A permutation always has 8 entries, and those past the rank can be garbage.
        for name, tensor in (("first_transpose", source), ("second_transpose", result)):
            params[name] = params[name][: len(self._tensors[tensor].shape or ())]

    def _plain(self, value: Any) -> Any:
        trt = self._trt
        if value is None or isinstance(value, int | float | str | list):
            return value
        if isinstance(value, trt.Dims):
            return _dims(value)
        if isinstance(value, trt.Permutation):
            return [value[i] for i in range(len(value))]
        if isinstance(value, trt.Weights) or hasattr(value, "__array_interface__"):
            return copy_weights(trt, value, self._lasting)
        return value.name  # an enum's member, or the loop, conditional or attention that owns the layer
