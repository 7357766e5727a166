"""Finding the front end of an op or a case."""

from trtlab.core.case import Case
from trtlab.core.environment import Environment
from trtlab.core.errors import InvalidCase, UsageError, unknown
from trtlab.frontends.onnx.front_end import OnnxFrontEnd
from trtlab.frontends.paddle.front_end import PaddleFrontEnd
from trtlab.frontends.protocol import FrontEnd
from trtlab.frontends.torch.front_end import TorchFrontEnd, is_torch_op
from trtlab.frontends.torch.own_code import OwnCode
from trtlab.frontends.user.front_end import UserFrontEnd
from trtlab.frontends.user.op import UserOp
from trtlab.space.op import Op

_USERS, _ONNX, _TORCH = UserFrontEnd(), OnnxFrontEnd(), TorchFrontEnd()
_BUILT_IN: tuple[FrontEnd, ...] = (PaddleFrontEnd(), _ONNX, _TORCH)
_FRONT_ENDS: tuple[FrontEnd, ...] = (_USERS, *_BUILT_IN)


def define(user_op: UserOp | OwnCode) -> None:
    """Register a user's op, or their part in the PyTorch cases that follow. Defining it again replaces it."""
    if isinstance(user_op, OwnCode):
        return _TORCH.define(user_op)
    name = user_op.name
    if not isinstance(name, str) or not name.isidentifier():
        raise UsageError(f"an op's name must be like a Python name, not {name!r}")
    if any(front_end.op(name) for front_end in _BUILT_IN):
        raise UsageError(f"{name} is one of trtlab's own ops; choose another name")
    return _USERS.define(user_op)


def user_op_named(name: str) -> UserOp | None:
    return _USERS.declared.get(name)


def op_names(with_grid: bool = False) -> list[str]:
    """Users' ops, the catalog, ONNX's operators, then PyTorch's functions: all, or those that have a default grid."""
    return [name for front_end in _FRONT_ENDS for name in front_end.op_names(with_grid)]


def find_op(name: str) -> Op | None:
    return next(filter(None, (front_end.op(name) for front_end in _FRONT_ENDS)), None)


def get_op(name: str) -> Op:
    if op := find_op(name):
        return op
    raise unknown("op", name, op_names())


def _owner(op: str) -> FrontEnd:
    get_op(op)
    return next(front_end for front_end in _FRONT_ENDS if front_end.op(op))


def front_end_of(case: Case) -> FrontEnd:
    return _owner(case.op) if case.is_op else _ONNX


def converter_names(op: str) -> list[str]:
    return list(_owner(op).converters(op))


def check_converter(op: str, name: str) -> None:
    """Raises UsageError unless the op has a built-in converter of this name."""
    names = converter_names(op)
    if not names:
        raise UsageError(f"{op} has no ONNX lowering to parse; give a function as converter")
    if name not in names:
        takes = " or ".join([*map(repr, names), "a function"])
        owners = {"native": "catalog ops", "fixed": "ops with an ONNX program"}.get(name, "PyTorch functions")
        raise UsageError(f"only {owners} have a {name} converter; {op} takes {takes}")


def tools_title(environment: Environment, op: str) -> str:
    """The TensorRT that a case of this op meets, and what else converts it."""
    release = environment.packages.get("torch-tensorrt")
    return f"{environment.title} with Torch-TensorRT {release}" if release and is_torch_op(op) else environment.title


def is_valid(case: Case) -> bool:
    try:
        front_end_of(case).output_shapes(case)
    except InvalidCase:
        return False
    return True
