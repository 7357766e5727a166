"""The settings that every op has beside its own attributes."""

from typing import Any

from trtlab.core.dtypes import PRECISIONS, QUANTIZED
from trtlab.core.errors import UsageError, unknown
from trtlab.space.data import DISTRIBUTIONS
from trtlab.space.params import BOOL, SHAPE, SIZE, TEXT, TEXTS, Param, ValueType

DEFAULT_OPSET = 22
ALL_AXES = "all"  # as a value of `dynamic`
DYNAMIC_VALUES = (False, True, ALL_AXES)
USUAL_SHAPE = [2, 3, 4]  # of the inputs of a user's function, where none is given
BUILT_IN_CONVERTERS = ("onnx", "native", "fixed", "torch_tensorrt")
ARCHS = ("sm75", "sm80", "sm86", "sm89", "sm90", "sm100", "sm120", "sm121")
INPUT_DTYPES = ("float32", "float16", "bfloat16", "float64", "int8", "uint8", "int32", "int64", "bool")


def _dynamic(value: Any) -> Any:
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and value.lower() == ALL_AXES:
        return ALL_AXES
    if not isinstance(value, dict) or not value:
        raise TypeError
    profiles = {}
    for name, shapes in value.items():
        low, best, high = (SHAPE.convert(shape) for shape in shapes)
        if not all(a <= b <= c for a, b, c in zip(low, best, high, strict=True)):
            raise TypeError
        profiles[str(name)] = [low, best, high]
    return profiles


DYNAMIC = ValueType('False, True, "all" or {"x": (min, opt, max)} with shapes of one rank, min <= opt <= max', _dynamic)


def _builder(value: Any) -> dict[str, Any]:
    types = {"optimization_level": SIZE, "workspace": SIZE, "flags": TEXTS, "decomposable": BOOL}
    if not isinstance(value, dict):
        raise TypeError
    for name in value.keys() - types.keys():
        raise unknown("builder setting", name, types)
    if isinstance(value.get("flags"), str):
        value = value | {"flags": [value["flags"]]}
    settings = {name: value_type.convert(value[name]) for name, value_type in types.items() if name in value}
    if settings.get("optimization_level", 0) > 5:
        raise UsageError("optimization_level must be from 0 to 5")
    return settings | ({"flags": sorted(flag.upper() for flag in settings["flags"])} if "flags" in settings else {})


BUILDER = ValueType('a dict such as {"optimization_level": 3, "workspace": 2**30, "flags": ["STRICT_NANS"]}', _builder)


def _setting(value_type: ValueType, default: Any, doc: str, choices: tuple[str, ...] = ()) -> Param:
    return Param(value_type, default, choices=choices, role="setting", doc=doc)


SETTINGS = {
    "input_dtype": _setting(TEXT, None, "Element type; floats follow precision.", INPUT_DTYPES),
    "precision": _setting(TEXT, "fp32", "Type of the float tensors; fp32 has TF32 off.", (*PRECISIONS, *QUANTIZED)),
    "converter": _setting(TEXT, "onnx", "What fills the TensorRT network.", BUILT_IN_CONVERTERS[:3]),
    "dynamic": _setting(
        DYNAMIC, False, "Check one engine at three shapes. True varies the batch, and all varies all it can."
    ),
    "opset": _setting(SIZE, DEFAULT_OPSET, "ONNX opset of the program."),
    "arch": _setting(TEXT, None, "GPU architecture to build for.", ARCHS),
    "distribution": _setting(TEXT, "signed", "How input values are drawn.", tuple(DISTRIBUTIONS)),
    "quantization": _setting(TEXT, "per_tensor", "Scales of int8 and fp8 weights.", ("per_tensor", "per_channel")),
    "quantized_inputs": _setting(BOOL, False, "At int8 and fp8, the engine's inputs are quantised already."),
    "builder": _setting(BUILDER, None, "Builder settings: optimization_level, workspace (bytes) and flags."),
    "data_seed": _setting(SIZE, 0, "Seed of inputs and weights."),
}

# An op's own parameter of one of these names gets a trailing underscore.
RESERVED_NAMES = frozenset(
    {*SETTINGS, "input_shape", "tensors", "depth", "edition", "driver", "rtol", "atol", "timeout"}
    | {"grid", "sample", "sample_seed", "path", "workers", "progress", "baseline", "tolerance", "expected"}
    | {"plugins", "known", "client", "timing_budget", "screen"}
)
