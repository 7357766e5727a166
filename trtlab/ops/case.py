"""A case, and the program that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import onnx

from trtlab.dtypes import Array, Shape
from trtlab.ops.params import Config


@dataclass(frozen=True, eq=False)
class Case:
    """One op with one value for every parameter, or one ONNX model with its settings."""

    op: str
    config: Config
    tensors: dict[str, Array] = field(default_factory=dict)  # given by the user, not drawn
    model: bytes | None = None  # a serialized model that takes the place of the op's lowering
    expected: list[Array] | None = None  # known outputs that take the place of the reference

    @property
    def is_model(self) -> bool:
        """Told by a setting that only models have, since a run may not have kept `model`."""
        return "freeze" in self.config


@dataclass(frozen=True, eq=False)
class Program:
    """An ONNX model and the inputs to try it on."""

    model: onnx.ModelProto  # with the types and shapes that ONNX infers
    feeds: dict[str, dict[str, Array]]  # runtime inputs at each point of the profile, the main one first
    profile: dict[str, tuple[Shape, Shape, Shape]]  # min, opt and max of each dynamic input
    constants: dict[str, Array] = field(default_factory=dict)
    attrs: Config = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    reference: Callable[..., Any] | None = None  # a user's NumPy function, for a model that has only inputs
    output_steps: list[float | None] = field(default_factory=list)  # the scale of each quantised output

    @property
    def main_feed(self) -> dict[str, Array]:
        return next(iter(self.feeds.values()))


ConverterFunction = Callable[[Any, dict[str, Any], Config], Any]
