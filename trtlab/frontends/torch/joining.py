"""A compiled module as one network: the layers of each engine, and between them a layer for each op left in PyTorch."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx.node import map_aggregate, map_arg
from torch.utils import _pytree

from trtlab.core.dtypes import INT64, Array
from trtlab.core.errors import first_line
from trtlab.core.network import Conversion, EnginePart, Layer, Network, TensorInfo
from trtlab.frontends.torch.partition import is_a_write_back
from trtlab.frontends.torch.parts import Part, origin_of
from trtlab.frontends.torch.tensors import HALVES, eagerly, in_fp32, inner_dtype, shared_array, to_array, to_tensor
from trtlab.trt.network.semantics.base import LayerError

Origin = Callable[[Any], str | None]
"""Names the node that a layer was made for."""


@dataclass(frozen=True)
class _Slot:
    """A tensor of the joined network."""

    index: int
    is_number: bool = False


class Joiner:
    """`convert` reads one part's own network."""

    def __init__(self, inputs: list[TensorInfo], convert: Callable[[Part], Conversion], origin: Origin) -> None:
        self._convert, self._origin, self._inputs = convert, origin, list(range(len(inputs)))
        self._tensors, self._layers = list(inputs), list[Layer]()
        self.parts: list[EnginePart] = []
        self.places: dict[Any, int] = {}  # for each node that gives a tensor, its index, in the order of the graph

    def network(self, compiled: Any) -> Network:
        results = _pytree.tree_leaves(self._walk(compiled, [_Slot(index) for index in self._inputs]))
        # From 2.14 on, the graph may end with new values of buffers, which its caller does not get.
        results = results[: len(results) - len(compiled.meta.get("_copyback_mutation_buffers", ()))]
        outputs: list[int] = []
        for result in (result for result in results if isinstance(result, _Slot) or torch.is_tensor(result)):
            info = self._tensors[result.index] if isinstance(result, _Slot) else _info_of("constant", result)
            sources, compute = ([result], np.asarray) if isinstance(result, _Slot) else ([], partial(to_array, result))
            outputs.append(self._hand_over(sources, replace(info, name=f"output{len(outputs)}"), compute))
        return Network(self._tensors, self._layers, self._inputs, outputs)

    def _add_tensor(self, info: TensorInfo) -> int:
        self._tensors.append(info)
        return len(self._tensors) - 1

    def _hand_over(self, sources: list[_Slot], info: TensorInfo, compute: Callable[..., Array]) -> int:
        index, inputs = self._add_tensor(info), tuple(source.index for source in sources)
        self._layers.append(Layer("HANDOVER", inputs, (index,), {}, compute=lambda *arrays: [compute(*arrays)]))
        return index

    def _walk(self, module: Any, arguments: list[Any]) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=False))
        for node in module.graph.nodes:
            if node.op == "placeholder":
                continue
            args, kwargs = map_arg((node.args, node.kwargs), values.get)
            if node.op == "output":
                return args[0]
            values[node] = self._value(module, node, args, kwargs)
            if isinstance(values[node], _Slot) and origin_of(node) and node.op == "call_function":
                self.places.setdefault(node, values[node].index)
        return None

    def _value(self, module: Any, node: Any, args: Any, kwargs: Any) -> Any:
        if node.op == "get_attr":
            return operator.attrgetter(node.target)(module)
        if node.op == "call_module":
            child = module.get_submodule(node.target)
            if isinstance(child, Part):
                return self._add_engine(child, list(args))
            return self._walk(child, list(args)) if isinstance(child, torch.fx.GraphModule) else None  # or its guards
        if node.target is operator.getitem:
            return args[0] if isinstance(args[0], _Slot) else args[0][args[1]]  # an engine's only output is no tuple
        return args[1] if is_a_write_back(node) else self._add_op(node, args, kwargs)

    def _add_engine(self, part: Part, arguments: list[Any]) -> Any:
        conversion = self._convert(part)
        network, places = conversion.network, dict[int, int]()
        for index, argument in zip(network.inputs, arguments, strict=True):
            info = replace(network.tensors[index], name=f"engine {len(self.parts)}/{network.tensors[index].name}")
            if isinstance(argument, _Slot):
                places[index] = self._hand_over([argument], info, partial(_fitted, info, argument.is_number))
            else:
                places[index] = self._hand_over([], info, partial(_fitted, info, False, to_array(argument)))
        for index, info in enumerate(network.tensors):
            if index not in places:
                places[index] = self._add_tensor(replace(info, name=f"engine {len(self.parts)}/{info.name}"))
        first = len(self._layers)
        for layer in network.layers:
            inputs = tuple(None if index is None else places[index] for index in layer.inputs)
            owners = {
                key: f"{len(self.parts)}/{layer.params[key]}"
                for key in ("loop", "conditional")
                if layer.params.get(key)
            }
            self._layers.append(
                replace(
                    layer,
                    inputs=inputs,
                    outputs=tuple(map(places.__getitem__, layer.outputs)),
                    params=layer.params | owners,
                )
            )
        edges = ([places[index] for index in own] for own in (network.inputs, network.outputs))
        self.parts.append(EnginePart(conversion, range(first, len(self._layers)), *edges))
        self.places |= {node: places[index] for node, index in places_in(part, network).items()}
        by_name = {info.name: places[index] for index, info in enumerate(network.tensors)}
        returned = part.lowered.output_node().args[0]
        nodes = returned if isinstance(returned, list | tuple) else [returned]
        slots = [
            _Slot(by_name[result.name], _is_number(node.meta.get("val")))
            for node, result in zip(nodes, part.results, strict=False)
        ]
        return slots if isinstance(returned, list | tuple) and len(slots) > 1 else slots[0]

    def _add_op(self, node: Any, args: Any, kwargs: Any) -> Any:
        slots: list[_Slot] = []
        map_aggregate((args, kwargs), lambda value: slots.append(value) if isinstance(value, _Slot) else None)
        example = node.meta.get("val")
        examples = list(example) if isinstance(example, list | tuple) else [example]
        made = [
            None if own is None else _Slot(self._add_tensor(_info_of(node.name, own)), _is_number(own))
            for own in examples
        ]
        outputs = tuple(slot.index for slot in made if slot)
        if outputs:
            compute = partial(_computed, node, (args, kwargs), slots, [slot is not None for slot in made])
            inputs = tuple(slot.index for slot in slots)
            self._layers.append(
                Layer("PYTORCH", inputs, outputs, {"op": str(node.target)}, self._origin(node), compute)
            )
        return made if isinstance(example, list | tuple) else made[0]


def places_in(part: Part, network: Network) -> dict[Any, int]:
    """For each op of a part that gives a tensor, its index in the part's network."""
    indices = {info.name: index for index, info in enumerate(network.tensors)}
    made = ((node, getattr(result, "name", None)) for node, result in part.made.items() if node.op == "call_function")
    return {node: indices[name] for node, name in made if name in indices}


def _is_number(example: Any) -> bool:
    return isinstance(example, int | float | torch.SymInt | torch.SymFloat | torch.SymBool)


def _info_of(name: str, example: Any) -> TensorInfo:
    if _is_number(example):
        return TensorInfo(f"PyTorch/{name}", INT64, ())
    shape = tuple(size if isinstance(size, int) else -1 for size in example.shape)
    return TensorInfo(f"PyTorch/{name}", inner_dtype(example.dtype), shape)


def _fitted(info: TensorInfo, is_number: bool, array: Array) -> Array:
    """An engine takes a size as a tensor. Raises LayerError for a tensor that its runtime would refuse."""
    shape = info.shape or ()
    array = array.reshape(shape) if is_number else array
    if array.ndim != len(shape) or any(size not in (-1, given) for size, given in zip(shape, array.shape, strict=True)):
        raise LayerError(f"an engine takes {info}, and gets the shape {list(array.shape)}")
    return array.astype(info.dtype, copy=False)


def _called(node: Any, args: Any, kwargs: Any) -> Any:
    """A GPU has 16-bit kernels that the CPU lacks. Those are computed in fp32, and rounded."""
    try:
        return node.target(*args, **kwargs)
    except RuntimeError:
        halves = [leaf.dtype for leaf in _pytree.tree_leaves((args, kwargs)) if getattr(leaf, "dtype", None) in HALVES]
        if not halves:
            raise
    args, kwargs = _pytree.tree_map_only(torch.Tensor, in_fp32, (args, kwargs))
    result = node.target(*args, **kwargs)
    return _pytree.tree_map_only(
        torch.Tensor, lambda own: own.to(halves[0]) if own.is_floating_point() else own, result
    )


def _computed(node: Any, arguments: Any, slots: list[_Slot], wanted: list[bool], *arrays: Array) -> list[Array]:
    values = {
        slot: array.item() if slot.is_number else to_tensor(array) for slot, array in zip(slots, arrays, strict=True)
    }
    args, kwargs = map_aggregate(arguments, lambda value: values[value] if isinstance(value, _Slot) else value)
    try:
        with eagerly(is_plain=getattr(node.target, "namespace", "") == "aten"):
            result = _called(node, args, kwargs)
    except Exception as error:
        raise LayerError(f"{node.target} raises {type(error).__name__} in PyTorch: {first_line(error)}") from None
    results = result if isinstance(result, list | tuple) else [result]
    if len(results) != len(wanted):
        raise LayerError(f"{node.target} gives {len(results)} tensors, and was compiled for {len(wanted)}")
    return [
        np.array(shared_array(own) if torch.is_tensor(own) else own)
        for own, is_wanted in zip(results, wanted, strict=True)
        if is_wanted
    ]
