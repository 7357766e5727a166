"""An exported program as plain data.

A `.pt2` file may hold pickles, and opening a run must execute nothing that it holds. So a model's case has this form:
JSON that names ATen ops, and raw tensors. It needs no PyTorch to be read, cut or shared.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from trtlab.core.dtypes import BFLOAT16, Array, DType
from trtlab.core.endings import InvalidCase
from trtlab.core.graph import WHOLE

MAGIC, SUFFIX = b"trtlab ATen graph 1\n", ".aten"
HALF_NAMES = ("float16", "bfloat16")
_ALIGNMENT = 64


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str
    dims: list[int | str] | None  # a dynamic size has a name; None for a Python number, such as a size

    @property
    def numpy_dtype(self) -> DType:
        return dtype_named(self.dtype)

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
    def is_a_real_tensor(self) -> bool:
        """Only those can enter or leave a network."""
        return self.dims is not None and not self.is_complex


@dataclass(frozen=True)
class Step:
    """One call. Among its arguments, a dict of one item is a `ref` to a value, a `torch` constant or a `graph`."""

    name: str
    target: str  # such as aten.add.Tensor
    args: list[Any]
    kwargs: dict[str, Any]
    outputs: list[Value | None]  # None for one that nothing reads
    is_tuple: bool = False
    module: str | None = None
    source: str | None = None
    effect: str = ""  # "view" if it gives a view of its first argument, "write" if it writes to that
    is_replaced: bool = False  # computed by trtlab's own decomposition
    draws: bool = False  # random numbers

    @property
    def function(self) -> str:
        """The op's own name, such as `add` for aten.add_.Tensor."""
        return self.target.split(".")[1].rstrip("_").lstrip("_")

    @property
    def op(self) -> str:
        return f"torch.{self.function}" if self.target.startswith("aten.") else self.target.removesuffix(".default")

    @cached_property
    def reads(self) -> list[str]:
        return list(refs_in([self.args, list(self.kwargs.values())]))

    @property
    def gives(self) -> list[Value]:
        return list(filter(None, self.outputs))

    def with_names(self, names: Mapping[str, str]) -> "Step":
        """With other names for some of the values that it reads or gives."""
        outputs = [value and replace(value, name=names.get(value.name, value.name)) for value in self.outputs]
        return replace(self, outputs=outputs).with_arguments(
            lambda argument: ref(names[argument["ref"]]) if argument.get("ref") in names else argument
        )

    def with_arguments(self, change: Callable[[dict[str, Any]], Any]) -> "Step":
        """With each of the dicts among its arguments changed."""
        kwargs = {name: mapped(value, change) for name, value in self.kwargs.items()}
        return replace(self, args=mapped(self.args, change), kwargs=kwargs)


@dataclass(frozen=True, eq=False)
class Record:
    inputs: list[Value]
    steps: list[Step]
    outputs: list[str]
    weights: dict[str, Array] = field(default_factory=dict)
    ranges: dict[str, list[int]] = field(default_factory=dict)  # the min, opt and max of each input's named size
    written: dict[str, str] = field(default_factory=dict)  # for each output that is a buffer's new value, the buffer
    call: dict[str, Any] = field(default_factory=dict)  # how the user's model takes and nests its tensors
    is_node: bool = False  # cut out of a larger model, to be judged as an op is
    is_part: bool = False  # a few steps cut out of a larger model, to be audited by themselves

    @cached_property
    def values(self) -> dict[str, Value]:
        weights = [Value(name, array.dtype.name, list(array.shape)) for name, array in self.weights.items()]
        given = (value for step in self.steps for value in step.gives)
        return {value.name: value for value in (*self.inputs, *weights, *given)}

    @property
    def has_halves(self) -> bool:
        return any(value.dtype in HALF_NAMES for value in self.values.values())

    @cached_property
    def roots(self) -> dict[str, str]:
        """For each value, the one whose memory it may share."""
        roots = {name: name for name in self.values}
        for step in (step for step in self.steps if step.effect and step.reads):
            roots |= dict.fromkeys((value.name for value in step.gives), roots[step.reads[0]])
        return roots

    def whole_after(self, step: Step) -> Value | None:
        """For a write to a view: the tensor that it is a view of, under the name for its new values."""
        if step.effect != "write" or not step.gives or (root := self.roots[step.reads[0]]) == step.reads[0]:
            return None
        return replace(self.values[root], name=step.gives[0].name + WHOLE)

    @cached_property
    def overwritten(self) -> set[str]:
        """The values whose memory some step writes to."""
        roots = {self.roots[step.reads[0]] for step in self.steps if step.effect == "write"}
        return {name for name, root in self.roots.items() if root in roots}


def ref(name: str) -> dict[str, str]:
    return {"ref": name}


def refs_in(argument: Any) -> Iterator[str]:
    if isinstance(argument, list):
        for item in argument:
            yield from refs_in(item)
    elif isinstance(argument, dict) and "ref" in argument:
        yield argument["ref"]


def mapped(argument: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    if isinstance(argument, list):
        return [mapped(item, change) for item in argument]
    return change(argument) if isinstance(argument, dict) else argument


def copy_step(source: Value, name: str) -> Step:
    return Step(f"{name}/copy", "aten.clone.default", [ref(source.name)], {}, [replace(source, name=name)])


def dtype_named(name: str) -> DType:
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


def graph_data(record: Record) -> dict[str, Any]:
    """All but the weights."""
    plain = {name: getattr(record, name) for name in ("outputs", "ranges", "written", "call", "is_node", "is_part")}
    return plain | {"inputs": list(map(asdict, record.inputs)), "steps": list(map(asdict, record.steps))}


def from_graph_data(data: dict[str, Any], weights: dict[str, Array] | None = None) -> Record:
    steps = [
        Step(**step | {"outputs": [value and Value(**value) for value in step["outputs"]]}) for step in data["steps"]
    ]
    inputs = [Value(**value) for value in data["inputs"]]
    fields: dict[str, Any] = {**data, "inputs": inputs, "steps": steps, "weights": weights or {}}
    return Record(**fields)


def to_bytes(record: Record) -> bytes:
    layout = {name: [array.dtype.name, array.shape] for name, array in record.weights.items()}
    head = MAGIC + json.dumps([graph_data(record), layout]).encode() + b"\n"
    pieces: list[Any] = [
        head,
        *(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for array in record.weights.values()),
    ]
    return b"".join(part for piece in pieces for part in (piece, bytes(-len(piece) % _ALIGNMENT)))


def from_bytes(data: bytes) -> Record:
    """The weights are views of the bytes. Raises InvalidCase."""
    try:
        end = data.index(b"\n", len(MAGIC)) + 1
        graph, layout = json.loads(data[len(MAGIC) : end])
        weights = {}
        for name, (dtype, shape) in layout.items():
            start = end + -end % _ALIGNMENT
            weights[name] = np.frombuffer(data, dtype_named(dtype), math.prod(shape), start).reshape(shape)
            end = start + weights[name].nbytes
        return from_graph_data(graph, weights)
    except (ValueError, TypeError, KeyError):
        raise InvalidCase("the ATen graph is damaged") from None
