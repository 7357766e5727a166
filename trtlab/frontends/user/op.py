"""An op as a user declares it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtlab.core.endings import InvalidCase
from trtlab.core.errors import TrtlabError, UsageError
from trtlab.core.values import Config
from trtlab.space.data import Operand
from trtlab.space.op import Op, Shapes
from trtlab.space.params import Param, axis, size
from trtlab.space.settings import RESERVED_NAMES

_DEFAULT_SHAPES = [(2, 3, 4), (7,), (2, 3, 4, 5)]


@dataclass(frozen=True)
class UserOp:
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
        return Op(
            self.name,
            "Declared with define_op",
            params,
            self._lower,
            self._operands,
            self._rule,
            family="custom",
        )

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        return {name: value for name, value in vars(self).items() if callable(value)}

    def _lower(self, graph: Any, config: Config) -> list[str]:
        if self.lower is None:
            return []
        returned = _call_users_code(self.lower, graph, self._attrs(config))
        outputs = list(returned) if isinstance(returned, list | tuple) else [returned]
        if not outputs or not all(isinstance(output, str) for output in outputs):
            raise UsageError(f"the lowering of {self.name} must return what graph.node gave, not {returned!r:.60}")
        return outputs

    def _attrs(self, config: Config) -> Config:
        return {name: config[name] for name in self.axes if name != "input_shape"}

    def _operands(self, config: Config) -> dict[str, Operand]:
        if callable(self.inputs):
            shapes = _call_users_code(self.inputs, self._attrs(config) | {"input_shape": tuple(config["input_shape"])})
        else:
            shapes = dict.fromkeys(self.inputs, config["input_shape"])
        return {name: Operand(tuple(shape), name in self.constants) for name, shape in shapes.items()}

    def _rule(self, config: Config, shapes: Shapes) -> None:
        answer = _call_users_code(self.valid, shapes, self._attrs(config)) if self.valid else None
        if answer is not None and (isinstance(answer, str) or not answer):
            raise InvalidCase(answer or f"the validity rule of {self.name} refuses it")


def _call_users_code(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except TrtlabError:
        raise
    except Exception as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise UsageError(f"{name} raised {type(error).__name__}: {error}") from error


def _param(name: str, values: Any) -> Param:
    if not name.isidentifier() or name == "op" or (name in RESERVED_NAMES and name != "input_shape"):
        raise UsageError(f"{name!r} can't name an attribute; where trtlab uses the name itself, add an underscore")
    if not isinstance(values, list) or all(value is None for value in values):
        raise UsageError(f"the axis {name} must be a list of values, the default first")
    if len({isinstance(value, list | tuple) for value in values if value is not None}) > 1:
        raise UsageError(f"the axis {name} mixes lists and single values")
    return size(*values) if name == "input_shape" else axis(*values)
