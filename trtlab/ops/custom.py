"""Ops that users declare."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtlab.errors import InvalidCase, TrtlabError, UsageError
from trtlab.ops.data import Tensor
from trtlab.ops.op import Op, Shapes
from trtlab.ops.params import Config, Param, axis, size
from trtlab.ops.settings import RESERVED_NAMES

_DEFAULT_SHAPES = [(2, 3, 4), (7,), (2, 3, 4, 5)]


@dataclass(frozen=True)
class Definition:
    """The arguments of `define_op`, kept so that workers and exported tests can declare the op again."""

    name: str
    axes: dict[str, list[Any]]
    inputs: Sequence[str] | Callable[[Config], Mapping[str, Sequence[int]]] = ("x",)
    constants: Sequence[str] = ()
    valid: Callable[[Shapes, Config], str | bool | None] | None = None
    lower: Callable[..., Any] | None = None
    reference: Callable[..., Any] | None = None

    def op(self) -> Op:
        """Raises UsageError."""
        if (self.lower is None) == (self.reference is None):
            raise UsageError("an op needs either lower (to ONNX) or reference (in NumPy)")
        params = {name: _param(name, values) for name, values in ({"input_shape": _DEFAULT_SHAPES} | self.axes).items()}
        lower = self.lower
        return Op(
            self.name,
            "Declared with define_op",
            params,
            (lambda graph, config: _users(lower, graph, self._attrs(config))) if lower else lambda graph, config: [],
            self._tensors,
            self._rule,
            family="custom",
            reference=self.reference,
            definition=self,
        )

    def _attrs(self, config: Config) -> Config:
        return {name: config[name] for name in self.axes if name != "input_shape"}

    def _tensors(self, config: Config) -> dict[str, Tensor]:
        if callable(self.inputs):
            shapes = _users(self.inputs, self._attrs(config) | {"input_shape": tuple(config["input_shape"])})
        else:
            shapes = dict.fromkeys(self.inputs, config["input_shape"])
        return {name: Tensor(tuple(shape), name in self.constants) for name, shape in shapes.items()}

    def _rule(self, config: Config, shapes: Shapes) -> None:
        answer = _users(self.valid, shapes, self._attrs(config)) if self.valid else None
        if answer is not None and (isinstance(answer, str) or not answer):
            raise InvalidCase(answer or f"the validity rule of {self.name} refuses it")


def _users(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except TrtlabError:
        raise
    except Exception as error:
        raise UsageError(f"{function.__name__} raised {type(error).__name__}: {error}") from error


def _param(name: str, values: Any) -> Param:
    if not name.isidentifier() or (name in RESERVED_NAMES and name != "input_shape"):
        raise UsageError(f"{name!r} can't name an attribute; where trtlab uses the name itself, add an underscore")
    if not isinstance(values, list) or all(each is None for each in values):
        raise UsageError(f"the axis {name} must be a list of values, the default first")
    return size(*values) if name == "input_shape" else axis(*values)
