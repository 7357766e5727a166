"""PyTorch's functions, and users' own, as ops."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trtlab.core.dtypes import PRECISIONS
from trtlab.core.values import Config, plain
from trtlab.frontends.torch.functions.declaration import FunctionGrid
from trtlab.space.data import Operand
from trtlab.space.op import Op, setting
from trtlab.space.params import SHAPE, SHAPES, SIZE, TEXT, Param, ValueType, size
from trtlab.space.settings import DYNAMIC_VALUES, SETTINGS, USUAL_SHAPE

CONVERTERS = ("torch_tensorrt", "onnx")


def _argument(value: Any) -> Any:
    if isinstance(value, list):
        return [_argument(item) for item in value]
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError


def _option(value: Any) -> Any:
    """Ops and types go by name, and a set is a sorted list."""
    if isinstance(value, list | set | frozenset):
        items = list(map(_option, value))
        return items if isinstance(value, list) else sorted(items)
    return f"torch.ops.{value}" if type(value).__name__ == "OpOverload" else _argument(value)


def _options(value: Any) -> Config:
    if not isinstance(value, dict):
        raise TypeError
    return {str(name): _option(item) for name, item in value.items()}


_ARGUMENT = Param(ValueType("a number, a string, a dtype, or a list of those", _argument), optional=True)
COMPILE_OPTIONS = Param(
    ValueType('a dict such as {"use_fp32_acc": True}', _options),
    role="setting",
    doc="Keywords of torch_tensorrt.dynamo.compile.",
)
_SETTINGS = {
    "precision": replace(SETTINGS["precision"], choices=tuple(PRECISIONS)),
    "converter": replace(SETTINGS["converter"], default=CONVERTERS[0], choices=CONVERTERS),
    "opset": Param(SIZE, role="setting", doc="For the converter onnx; unset leaves it to the exporter."),
    "compile_options": COMPILE_OPTIONS,
}
_OWN_SHAPES = {
    "input_shape": Param(SHAPE, role="size", doc=f"Of each tensor that is not given; unset is {USUAL_SHAPE}."),
    "other_shapes": Param(SHAPES, role="size", doc="Of the tensors that differ from input_shape, by name."),
}
NO_ARGUMENTS = frozenset({*SETTINGS, *_SETTINGS, *_OWN_SHAPES, "opinfo"})


def _op(name: str, summary: str, params: dict[str, Param], family: str = "torch", **fields: Any) -> Op:
    return Op(
        name,
        summary,
        params | _SETTINGS,
        lambda builder, config: None,
        family=family,
        any_attribute=_ARGUMENT,
        omitted=("quantization", "quantized_inputs"),
        aliases={"input": "x"},
        **fields,
    )


def _attribute(values: Sequence[Any]) -> Param:
    listed = plain(values)
    return replace(_ARGUMENT, default=listed[0], values=tuple(listed) if len(listed) > 1 else ())


def declared_op(name: str, family: str, declaration: FunctionGrid) -> Op:
    params = {key: _attribute(values) for key, values in declaration.arguments.items()}
    params["input_shape"] = size(*declaration.shapes) if any(declaration.shapes) else _OWN_SHAPES["input_shape"]
    params |= {key: size(*values) for key, values in declaration.sizes.items()}
    for key, values in (("input_dtype", declaration.dtypes), ("distribution", declaration.distributions)):
        params[key] = setting(key, *values) if len(values) > 1 else replace(SETTINGS[key], default=values[0])
    if declaration.dtypes[0] == "float32":  # which is what unset means, and leaves a given tensor its type
        params["input_dtype"] = replace(params["input_dtype"], default=None)

    params["dynamic"] = setting("dynamic", *DYNAMIC_VALUES)

    def operands(config: Config) -> dict[str, Operand]:
        return {"x": Operand(config["input_shape"], domain=declaration.domain), **declaration.others(config)}

    def idle(config: Config) -> list[str]:
        is_scalar = config.get("other", config.get("exponent")) is not None
        has_floats = config["input_dtype"] in (None, "float32") or name.startswith("torch.embedding")
        names = [] if has_floats else ["precision"]
        return [*names, "other_dtype"] if is_scalar else names

    return _op(name, f"PyTorch's {name.removeprefix('torch.')}", params, family, operands=operands, idle=idle)


def sampled_op(name: str, samples: Sequence[str]) -> Op:
    """A function with no grid of its own. `samples` describe the calls that PyTorch's own tests make of it."""
    opinfo = Param(TEXT, values=tuple(samples), role="size", doc="One of PyTorch's own sample calls.")
    summary = f"PyTorch's {name.partition('.')[2]}, on the samples of its OpInfo"
    return _op(name, summary, {"opinfo": opinfo, **_OWN_SHAPES}, whole_calls="opinfo")


def function_op(name: str) -> Op:
    """A user's function or module. Only a worker looks at it, so the op is the same for all."""
    return _op(name, "Your own function or module", _OWN_SHAPES)
