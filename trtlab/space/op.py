"""What an op declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.dtypes import Array, Shape
from trtlab.core.endings import require
from trtlab.core.errors import unknown
from trtlab.core.values import Config
from trtlab.space.data import Operand
from trtlab.space.params import Param
from trtlab.space.settings import RESERVED_NAMES, SETTINGS

Shapes = dict[str, Shape]


def only_x(config: Config) -> dict[str, Operand]:
    return {"x": Operand(config["input_shape"])}


def checked_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside rank {rank}")
    return axis % rank


def always_valid(config: Config, shapes: Shapes) -> None:
    return None


@dataclass(frozen=True, eq=False)
class Op:
    """An op: its parameters, its operands, its validity rule and its lowering.

    `lower(builder, config)` writes the op in the terms of its front end, which supplies the builder.
    `operands` gives the default shapes, the main input first. Users may replace any of them, so `rule`
    and `lower` read shapes from their arguments and never from the size parameters.
    """

    name: str
    summary: str
    declared: dict[str, Param]
    lower: Callable[[Any, Config], Any]
    operands: Callable[[Config], dict[str, Operand]] = only_x
    rule: Callable[[Config, Shapes], None] = always_valid
    family: str = "catalog"
    min_opset: int = 13
    # The attributes that a converter sees, where plain defaults don't tell all.
    fill_attrs: Callable[[Config], Config] | None = None
    # Size parameters that follow from the tensors that a user gave.
    sizes_from: Callable[[Shapes], Config] | None = None
    # Other spellings of operand names, in lower case.
    aliases: dict[str, str] = field(default_factory=dict)
    # Constant indices into the first axis forbid a smaller batch.
    batch_may_shrink: bool = True
    # The other inputs fit only in the shapes that `operands` derives, and the front end's own check can't tell.
    sizes_are_tied: bool = False
    note: Callable[[Config, Shapes], str | None] | None = None
    # The attributes that have no effect in a config. A sample spends fewer cases on varying them.
    idle: Callable[[Config], list[str]] | None = None
    # Set for an op that hands any other keyword on to a function.
    any_attribute: Param | None = None
    # Settings that mean nothing to it.
    omitted: tuple[str, ...] = ()
    # An axis whose values are whole calls. Any argument or tensor of the user's takes its place.
    whole_calls: str | None = None

    @cached_property
    def params(self) -> dict[str, Param]:
        return self.declared | {
            name: param for name, param in SETTINGS.items() if name not in (*self.declared, *self.omitted)
        }

    @cached_property
    def defaults(self) -> Config:
        return {name: param.default for name, param in self.params.items()}

    @property
    def default_grid(self) -> dict[str, list[Any]]:
        return {name: list(param.values) for name, param in self.params.items() if param.values}

    def param(self, name: str) -> Param:
        if name in self.params:
            return self.params[name]
        if self.any_attribute and name.isidentifier() and name not in RESERVED_NAMES:
            return self.any_attribute
        raise unknown(f"{self.name} parameter", name, self.params)

    def params_in(self, config: Config) -> dict[str, Param]:
        """The op's parameters, with the further attributes that a case gives."""
        return self.params | {name: self.param(name) for name in config if self.any_attribute}

    def parse(self, name: str, value: Any) -> Any:
        return self.param(name).parse(name, value)

    def case(self, values: Config, tensors: dict[str, Array]) -> Case:
        """A parameter that `values` lacks takes its default."""
        return Case(Subject(Kind.OP, self.name), self.defaults | values, tensors)

    def attrs(self, config: Mapping[str, Any]) -> Config:
        """The op's attributes, with defaults filled in."""
        if self.fill_attrs:
            return self.fill_attrs({**config})
        return {name: config[name] for name, param in self.params.items() if param.role == "attribute"}

    def operand_name(self, spelling: str) -> str:
        return self.aliases.get(spelling.lower(), spelling)


def setting(name: str, *values: Any) -> Param:
    """One of the common settings as an axis of an op's default grid."""
    return replace(SETTINGS[name].over(values), default=values[0])
