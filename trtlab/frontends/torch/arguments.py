"""From a case to the call that it stands for."""

import inspect
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from trtlab.core.case import Case
from trtlab.core.dtypes import FLOAT32, PRECISIONS, Array, DType, is_float
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import UsageError, unknown
from trtlab.core.values import Config
from trtlab.frontends.torch import opinfo
from trtlab.frontends.torch.calls import Tensor, TorchCall
from trtlab.frontends.torch.functions import DECLARED
from trtlab.frontends.torch.lookup import find_function
from trtlab.frontends.torch.ops import NO_ARGUMENTS
from trtlab.space.data import Operand
from trtlab.space.op import Op
from trtlab.space.settings import RESERVED_NAMES, USUAL_SHAPE

_BY_POSITION = ("x", "y", "z")
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def as_argument(name: str, value: Any) -> Any:
    """A config holds lists for tuples, and names for dtypes."""
    if isinstance(value, list):
        return tuple(as_argument(name, item) for item in value)
    if isinstance(value, str) and (value.startswith("torch.") or name.endswith(("dtype", "precision_type"))):
        dtype = getattr(torch, value.removeprefix("torch."), None)
        return dtype if isinstance(dtype, torch.dtype) else value
    return value


def arguments_of(op: Op, config: Config) -> Config:
    """An argument with one of trtlab's own names has a trailing underscore in a config."""
    return {
        name[:-1] if name[:-1] in RESERVED_NAMES and name.endswith("_") else name: as_argument(name, value)
        for name, value in config.items()
        if name not in NO_ARGUMENTS and op.param(name).role == "attribute"
    }


def _kept_type(case: Case, array: Array) -> DType:
    """A given tensor keeps its type, unless it is a float and `precision` is set."""
    if not is_float(array.dtype):
        return array.dtype
    first, is_half = case.tensors.get("x"), array.dtype.itemsize == 2
    is_widened = first is not None and first.dtype.itemsize == 2 and case.config["input_dtype"] is None
    if case.settings.precision in ("fp16", "bf16"):
        return PRECISIONS[case.settings.precision]
    return array.dtype if is_half and not is_widened else FLOAT32


def _with_given(case: Case, operands: dict[str, Operand]) -> dict[str, Operand]:
    """The type of `x` is in the config, where it can be an axis."""
    given = {
        name: replace(
            operands.get(name, Operand(())),
            shape=array.shape,
            value=array,
            dtype=None if name == "x" else _kept_type(case, array),
        )
        for name, array in case.tensors.items()
    }
    return operands | given


def _drawn(case: Case, names: list[str]) -> dict[str, Operand]:
    shapes: dict[str, Any] = case.config["other_shapes"] or {}
    usual: list[int] = USUAL_SHAPE if case.config["input_shape"] is None else case.config["input_shape"]
    for name in shapes.keys() - set(names):
        raise unknown("tensor", name, names)
    return {name: Operand(tuple(shapes.get(name, usual))) for name in names}


def named_call(op: Op, case: Case) -> TorchCall:
    """The call of one of PyTorch's own functions. Raises InvalidCase."""
    kind, _, name = op.name.partition(".")
    found = find_function(name)
    if found is None:
        raise UsageError(f"this PyTorch has no function {name}")
    arguments = {key: value for key, value in arguments_of(op, case.config).items() if value is not None}
    if kind == "torch" and name in DECLARED:
        declared = op.operands(case.config)
        second = next((key for key in declared if key != "x"), "y")
        case = replace(case, tensors={second if key == "y" else key: array for key, array in case.tensors.items()})
        operands = _with_given(case, declared)
        placed = DECLARED[name][1].arrange({key: Tensor(key) for key in operands}, arguments)
        return TorchCall(found[1], found[0], operands, *placed)
    if sample := case.config["opinfo"]:
        if sample not in opinfo.samples(name):
            raise InvalidCase(f"PyTorch {torch.__version__} has no such sample of {name}")
        return opinfo.samples(name)[sample]
    names = list(dict.fromkeys(["x", *case.tensors, *(case.config["other_shapes"] or ())]))
    keywords = {key: Tensor(key) for key in names if key not in _BY_POSITION} | arguments
    placed_tensors = tuple(Tensor(key) for key in _BY_POSITION if key in names)
    return TorchCall(found[1], found[0], _with_given(case, _drawn(case, names)), placed_tensors, keywords)


def own_call(op: Op, case: Case, function: Callable[..., Any]) -> TorchCall:
    """A parameter that has neither a value nor a default is a tensor. `x` also names the first. Raises UsageError."""
    arguments = arguments_of(op, case.config)
    try:
        parameters = inspect.signature(
            function.forward if isinstance(function, torch.nn.Module) else function
        ).parameters
    except ValueError:  # a builtin
        parameters = inspect.signature(lambda *tensors, **keywords: None).parameters
    named = {name: parameter for name, parameter in parameters.items() if parameter.kind not in _VARIADIC}
    kinds = {parameter.kind for parameter in parameters.values()}
    wanted = dict.fromkeys([*case.tensors, *(case.config["other_shapes"] or ())])
    first = next((name for name in named if name not in arguments), None)
    spelt = {first: "x"} if "x" not in named and first not in wanted and (first == "input" or "x" in wanted) else {}
    for name in arguments.keys() - named.keys() if inspect.Parameter.VAR_KEYWORD not in kinds else ():
        raise unknown(f"parameter of {op.name}", name, named)
    tensors = {
        name: Tensor(spelt.get(name, name))
        for name, parameter in named.items()
        if name not in arguments and (spelt.get(name, name) in wanted or parameter.default is parameter.empty)
    }
    rest = [name for name in wanted if Tensor(name) not in tensors.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        rest = rest or ([] if tensors else ["x"])
    elif rest:
        raise unknown(f"tensor of {op.name}", rest[0], [name for name in named if name not in arguments])
    given = tensors | arguments
    leading = list(itertools.takewhile(lambda name: name in given and _takes_a_position(named[name]), named))
    operands = _with_given(case, _drawn(case, [*(tensor.name for tensor in tensors.values()), *rest]))
    return TorchCall(function, None, operands, (*map(given.pop, leading), *map(Tensor, rest)), given)


def _takes_a_position(parameter: inspect.Parameter) -> bool:
    return parameter.kind is not inspect.Parameter.KEYWORD_ONLY
