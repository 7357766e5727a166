"""A call of a PyTorch function as data, which can be both made and printed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trtlab.space.data import Operand


@dataclass(frozen=True)
class Tensor:
    """Stands for an operand among a call's arguments."""

    name: str

    def __repr__(self) -> str:
        return self.name


def filled(value: Any, tensors: Mapping[str, Any]) -> Any:
    if isinstance(value, Tensor):
        return tensors[value.name]
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(filled(item, tensors) for item in value)
    if isinstance(value, dict):
        return {key: filled(item, tensors) for key, item in value.items()}
    return value


@dataclass(frozen=True, eq=False)
class TorchCall:
    function: Callable[..., Any]
    spelling: str | None  # of a function of PyTorch's own, as a script would write it
    operands: dict[str, Operand]
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)

    def __call__(self, tensors: Mapping[str, Any], function: Callable[..., Any] | None = None) -> Any:
        function = self.function if function is None else function
        return function(*filled(self.arguments, tensors), **filled(self.keywords, tensors))

    def __str__(self) -> str:
        keywords = (f"{name}={value!r}" for name, value in self.keywords.items())
        return f"{self.spelling}({', '.join([*map(repr, self.arguments), *keywords])})"
