"""A case: one thing to judge, with a value for each of its parameters."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from trtlab.core.dtypes import Array, Feed
from trtlab.core.values import Config


class Kind(Enum):
    OP = auto()  # an op with a value for each of its parameters
    NODE = auto()  # a small model that stands for one named part of a larger whole
    PROGRAM = auto()  # a model that is judged value by value, as an op is
    MODEL = auto()  # a whole model, judged as it will be served


@dataclass(frozen=True, slots=True)
class WeightFile:
    """A file from which a large model's weights are mapped. The model names it by the digest of its content."""

    digest: str
    path: str
    stamp: tuple[int, int]  # its size and time when it was read


@dataclass(frozen=True, slots=True)
class Subject:
    """What a case is about."""

    kind: Kind
    name: str  # the op, or the model's title
    model: bytes | None = field(default=None, repr=False)  # serialized; a run does not always keep it
    weight_files: tuple[WeightFile, ...] = ()
    mapped_bytes: int = 0  # of the weights that `model` does not hold itself

    @property
    def size(self) -> int:
        return len(self.model or b"") + self.mapped_bytes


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
    input_sets: tuple[Feed, ...] = ()  # a whole model's, in place of `tensors`
    against: Subject | None = None  # the model that gives a whole model's truth

    @property
    def op(self) -> str:
        return self.subject.name

    @property
    def is_op(self) -> bool:
        return self.subject.kind is Kind.OP

    @property
    def is_model(self) -> bool:
        return self.subject.kind is Kind.MODEL

    @property
    def nodes(self) -> list[str]:
        """The names of all the nodes of a model that this case stands for."""
        return self.config.get("nodes", []) if self.subject.kind is Kind.NODE else []

    @property
    def data_bytes(self) -> int:
        """The size of the models and tensors that come with it."""
        arrays = [array for tensors in (self.tensors, *self.input_sets) for array in tensors.values()]
        models = sum(subject.size for subject in (self.subject, self.against) if subject)
        return models + sum(array.nbytes for array in (*arrays, *(self.expected or ())))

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


def name_of(function: Any) -> str:
    """The name of a user's function, module or other callable."""
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def op_name_of(function: Any) -> str:
    """A function under test stands in a case as an op whose name ends in brackets."""
    return f"{name_of(function)}()"


def names_a_function(op: str) -> bool:
    return op.endswith("()")
