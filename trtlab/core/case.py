"""A case: one thing to judge, with a value for each of its parameters."""

from dataclasses import dataclass, field
from enum import Enum, auto

from trtlab.core.dtypes import Array
from trtlab.core.values import Config


class Kind(Enum):
    OP = auto()
    MODEL = auto()
    NODE = auto()  # a small model that stands for one named part of a larger whole


@dataclass(frozen=True, slots=True)
class Subject:
    kind: Kind
    name: str  # the op, or the model's title
    model: bytes | None = field(default=None, repr=False)  # serialized; a run keeps it only if the case did not pass


@dataclass(frozen=True, slots=True)
class Settings:
    """The parameters that every case has, whatever its subject."""

    precision: str
    converter: str
    arch: str | None
    builder: Config


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    subject: Subject
    config: Config  # attributes, sizes and settings; for a node, its description in place of the first two
    tensors: dict[str, Array] = field(default_factory=dict)  # given by the user, not drawn
    expected: list[Array] | None = None  # given outputs, which take the place of the reference's

    @property
    def op(self) -> str:
        return self.subject.name

    @property
    def is_op(self) -> bool:
        return self.subject.kind is Kind.OP

    @property
    def node(self) -> str | None:
        return self.config["node"] if self.subject.kind is Kind.NODE else None

    @property
    def node_attributes(self) -> Config | None:
        """Set for a node that was lifted out of a model."""
        return self.config.get("attributes") if self.subject.kind is Kind.NODE else None

    @property
    def settings(self) -> Settings:
        config = self.config
        return Settings(config["precision"], config["converter"], config["arch"], config["builder"] or {})

    @property
    def parameters(self) -> Config:
        """The config, with a node's attributes beside its settings."""
        attributes = self.node_attributes
        return attributes | self.config if attributes else self.config
