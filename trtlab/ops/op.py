"""What an op declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from trtlab.dtypes import Shape
from trtlab.errors import UsageError, require, unknown
from trtlab.ops.data import Tensor
from trtlab.ops.graph import Graph
from trtlab.ops.params import Config, Param
from trtlab.ops.settings import SETTINGS

Shapes = dict[str, Shape]


def only_x(config: Config) -> dict[str, Tensor]:
    return {"x": Tensor(config["input_shape"])}


def checked_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside rank {rank}")
    return axis % rank


def always_valid(config: Config, shapes: Shapes) -> None:
    return None


@dataclass(frozen=True, eq=False)
class Op:
    """An op: its parameters, its tensors, its validity rule and its ONNX lowering.

    `tensors` gives the default shapes, the main input first. Users may replace any of them, so `rule`
    and `lower` read shapes from their arguments and never from the size parameters.
    """

    name: str
    summary: str
    declared: dict[str, Param]
    lower: Callable[[Graph, Config], str | list[str]]
    tensors: Callable[[Config], dict[str, Tensor]] = only_x
    rule: Callable[[Config, Shapes], None] = always_valid
    family: str = "catalog"
    min_opset: int = 13
    # The attributes that a converter sees, where plain defaults don't tell all.
    fill_attrs: Callable[[Config], Config] | None = None
    # Size parameters that follow from the tensors that a user gave.
    sizes_from: Callable[[Shapes], Config] | None = None
    # Other spellings of tensor names, in lower case.
    aliases: dict[str, str] = field(default_factory=dict)
    # Constant indices into the first axis forbid a smaller batch.
    batch_may_shrink: bool = True
    note: Callable[[Config, Shapes], str | None] | None = None
    # The attributes that have no effect in a config. A sample spends fewer cases on varying them.
    idle: Callable[[Config], list[str]] | None = None
    # For a user's op: its NumPy reference if it has no lowering, and how it was declared.
    reference: Callable[..., Any] | None = None
    definition: Any = None

    @cached_property
    def params(self) -> dict[str, Param]:
        return {
            **self.declared,
            **{name: each for name, each in SETTINGS.items() if name not in self.declared},
        }

    @cached_property
    def defaults(self) -> Config:
        return {name: param.default for name, param in self.params.items()}

    @property
    def default_grid(self) -> dict[str, list[Any]]:
        return {name: list(param.values) for name, param in self.params.items() if param.values}

    def param(self, name: str) -> Param:
        if name not in self.params:
            raise unknown(f"{self.name} parameter", name, self.params)
        return self.params[name]

    def parse(self, name: str, value: Any) -> Any:
        parsed = self.param(name).parse(name, value)
        if name == "converter" and parsed == "native" and self.family != "catalog":
            raise UsageError(f"only catalog ops have a native converter; {self.name} takes 'onnx' or a function")
        return parsed

    def check_converter(self, name: str) -> None:
        if self.reference and name == "onnx":
            raise UsageError(f"{self.name} has no ONNX lowering to parse; give a function as converter")

    def attrs(self, config: Mapping[str, Any]) -> Config:
        """The op's attributes, with defaults filled in."""
        attrs = {name: config[name] for name, param in self.params.items() if param.role == "attribute"}
        return self.fill_attrs({**config}) if self.fill_attrs else attrs

    def tensor_name(self, name: str) -> str:
        return self.aliases.get(name.lower(), name)


def setting(name: str, *values: Any) -> Param:
    """One of the common settings as an axis of an op's default grid."""
    return replace(SETTINGS[name].over(values), default=values[0])
