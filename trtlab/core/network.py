"""A network as plain data. Its layers say what TensorRT was told to compute, and nothing of the op."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from trtlab.core.dtypes import Array, DType, Shape, is_float
from trtlab.core.facts import Facts
from trtlab.core.findings import Finding
from trtlab.core.verdict import Verdict

UNREAD = "unread"  # in a layer's params: the settings that are not at their defaults, and that nothing evaluates
_SHOWN_VALUES = 12
_PLUMBING = ("CONSTANT", "SHAPE", "SHUFFLE", "SQUEEZE", "UNSQUEEZE", "CAST", "IDENTITY")


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: DType
    shape: Shape | None  # -1 is a dynamic size; None is a shape that TensorRT could not infer

    def __str__(self) -> str:
        return f"{self.dtype.name}{'[?]' if self.shape is None else list(self.shape)}"


@dataclass(frozen=True, eq=False)
class Layer:
    """`inputs` and `outputs` index the network's tensors. Enums in `params` go by member name."""

    type: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    params: dict[str, Any]
    origin: str | None = None  # the source node that it was made for, where the converter tells
    compute: Callable[..., list[Array]] | None = None  # for one that is not TensorRT's, from its inputs to its outputs


@dataclass(frozen=True)
class Network:
    tensors: list[TensorInfo]
    layers: list[Layer]
    inputs: list[int]
    outputs: list[int]
    formats: tuple[int, ...] = ()  # of the inputs and outputs, where any is not the plain one

    @property
    def output_infos(self) -> list[TensorInfo]:
        return [self.tensors[index] for index in self.outputs]

    @property
    def lacks_shapes(self) -> bool:
        return any(info.shape is None for info in self.output_infos)

    @cached_property
    def digest(self) -> str:
        """Equal for networks with the same layers, settings and weights, whatever their names."""
        hasher = hashlib.blake2b(digest_size=8)
        hasher.update(repr([self.inputs, self.outputs, [(info.dtype, info.shape) for info in self.tensors]]).encode())
        hasher.update(repr(self.formats).encode() if self.formats else b"")
        for layer in self.layers:
            hasher.update(repr((layer.type, layer.inputs, layer.outputs)).encode())
            for value in layer.params.values():
                is_array = isinstance(value, np.ndarray)
                hasher.update(np.ascontiguousarray(value).view(np.uint8).data if is_array else repr(value).encode())
        return hasher.hexdigest()

    def describe(self, most: int) -> list[dict[str, Any]]:
        """The first layers for people, as JSON data."""

        def tensor(index: int | None) -> str:
            if index is None:
                return "none"
            return f"{self.tensors[index].name if index in self.inputs else f't{index}'}: {self.tensors[index]}"

        has_several_origins = len({layer.origin for layer in self.layers} - {None}) > 1
        return [
            {
                "type": layer.type,
                "inputs": [tensor(index) for index in layer.inputs],
                "outputs": [tensor(index) for index in layer.outputs],
                "params": {name: _brief(value) for name, value in layer.params.items() if value is not None},
                **({"origin": layer.origin} if has_several_origins else {}),
            }
            for layer in self.layers[:most]
        ]


Parts = dict[str, tuple[Any, Network]]
"""For each prefix of names, a `Joinable`'s source and the network that it gave alone."""


@dataclass(frozen=True, eq=False)
class Joinable:
    """How to make a network again beside others, in one definition."""

    join: Callable[[Any, Parts], Any]  # takes the TensorRT, and gives the definition or None
    kind: Hashable  # equal for the sources that `join` can take together
    source: Any


@dataclass(frozen=True, eq=False)
class EnginePart:
    """One engine within a network that a framework has split. The numbers are places in that whole network."""

    conversion: "Conversion"
    layers: range
    inputs: list[int]
    outputs: list[int]


@dataclass(frozen=True, eq=False)
class Partition:
    """How a framework shared a program out between TensorRT and itself."""

    engines: int
    converted: frozenset[str]  # the nodes of which TensorRT computes something
    findings: tuple[Finding, ...]  # warnings, such as for each node that stayed
    fallback: Verdict | None  # what takes the place of an op's pass
    names: dict[int, str]  # the program's own, for the network's tensors


@dataclass(frozen=True, eq=False)
class Conversion:
    """What a converter made of a program."""

    builder: Any
    definition: Any  # TensorRT's INetworkDefinition
    network: Network
    warnings: str  # what TensorRT complained of, although it went on
    evidence: dict[str, Any] = field(default_factory=dict)  # the converter's own account, as JSON data
    notes: Facts = ()
    keeps: Any = None  # whatever holds the definition's weights
    joinable: Joinable | None = None
    configure: Callable[[], Any] | None = None  # gives the converter's own builder config, to start from
    parts: tuple[EnginePart, ...] = ()  # where there is no one definition, and the network joins those of these
    partition: Partition | None = None

    @property
    def lacks_shapes(self) -> bool:
        """Whether its network does, or that of one of its engines."""
        return self.network.lacks_shapes or any(part.conversion.network.lacks_shapes for part in self.parts)


def is_side_by_side(whole: Network, parts: Sequence[Network]) -> bool:
    """Whether `whole` has the layers of `parts` in turn, and each part's read only that part's tensors."""
    layers, inputs = iter(whole.layers), iter(whole.inputs)
    for part in parts:
        places = dict(zip(part.inputs, inputs, strict=False))
        for own, layer in zip(part.layers, layers, strict=False):
            if _settings(own) != _settings(layer):
                return False
            for alone, beside in zip(own.inputs + own.outputs, layer.inputs + layer.outputs, strict=True):
                if alone is None or beside is None:
                    continue
                if places.setdefault(alone, beside) != beside or str(part.tensors[alone]) != str(whole.tensors[beside]):
                    return False
    return len(whole.layers) == sum(len(part.layers) for part in parts)


def _settings(layer: Layer) -> list[Any]:
    values = [value.tobytes() if isinstance(value, np.ndarray) else repr(value) for value in layer.params.values()]
    return [layer.type, [index is None for index in layer.inputs], len(layer.outputs), values]


def kinds_digest(layers: Iterable[tuple[str, dict[str, Any]]]) -> str:
    """A digest from each layer's type and settings: equal where the same kinds of layers do the computing."""
    kinds = {
        (kind, str(params.get("op", params.get("type"))), str(params.get("padding_mode")).startswith("SAME"))
        for kind, params in layers
        if kind not in _PLUMBING
    }
    return hashlib.blake2b(repr(sorted(kinds)).encode(), digest_size=4).hexdigest()


def _brief(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.7g}")
    if not isinstance(value, np.ndarray):
        return value
    if value.size > _SHOWN_VALUES:
        return f"{value.size} {value.dtype.name} values"
    return [_brief(float(item)) if is_float(value.dtype) else int(item) for item in value.flat]
