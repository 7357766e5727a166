"""What rules can speak of besides a case's parameters: its rank and sizes, and facts about its sliding window."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trtlab.core.values import Config
from trtlab.space.layout import element_type

_KERNELS = ("kernel_shape", "kernel_size", "ksize")
_PADDING = ("pads", "paddings", "auto_pad", "padding_algorithm")
_WINDOW = ("input_shape", "data_format", *_KERNELS, "strides", "dilations", *_PADDING)


@dataclass(frozen=True)
class Quantity:
    reads: tuple[str, ...]  # the parameters that it may depend on
    compute: Callable[[Config], Any]  # raises KeyError for a case that it says nothing about
    if_true: str = ""  # a fact has words for both of its values
    if_false: str = ""


@dataclass(frozen=True)
class _Span:
    """One spatial axis of a sliding window."""

    size: int
    extent: int
    stride: int
    before: int
    after: int

    @property
    def room(self) -> int:
        return self.size + self.before + self.after - self.extent


def _sizes(config: Config) -> list[int]:
    _kernel_name(config)  # only an op with a window has spatial sizes
    shape = config["input_shape"]
    return shape[1:-1] if config.get("data_format") == "NHWC" else shape[2:]


def _kernel_name(config: Config) -> str:
    for name in _KERNELS:
        if name in config:
            return name
    raise KeyError


def _kernel(config: Config) -> list[int]:
    return config[_kernel_name(config)] or [3] * len(_sizes(config))  # trtlab draws such weights for a convolution


def _strides(config: Config) -> list[int]:
    return config["strides"] or [1] * len(_sizes(config))


def _is_same(config: Config) -> bool:
    return str(config.get("auto_pad") or config.get("padding_algorithm")).startswith("SAME")


def _pads(config: Config) -> list[tuple[int, int]]:
    """The padding before and after, for each axis that is padded by hand."""
    if "pads" in config:
        pads = config["pads"] or []
        return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=False))
    pads = config["paddings"]
    if config.get("padding_algorithm", "EXPLICIT") != "EXPLICIT":
        return []
    if len(pads) == 2 and "strides" in config:  # Paddle's [height, width]
        return [(pad, pad) for pad in pads]
    return list(zip(pads[0::2], pads[1::2], strict=False))


def _axes(config: Config) -> list[_Span]:
    sizes = _sizes(config)
    dilations, pads = config.get("dilations") or [1] * len(sizes), _pads(config) or [(0, 0)] * len(sizes)
    parts = zip(sizes, _kernel(config), dilations, _strides(config), pads, strict=False)
    return [_Span(size, dilation * (window - 1) + 1, stride, *pad) for size, window, dilation, stride, pad in parts]


def _sliding(config: Config) -> list[_Span]:
    if "output_padding" in config:  # a transposed convolution
        raise KeyError
    return [] if _is_same(config) else _axes(config)


def _overhangs(config: Config) -> bool:
    return any(axis.room % axis.stride for axis in _sliding(config))


def _starts_in_padding(config: Config) -> bool:
    return any(-(-axis.room // axis.stride) * axis.stride >= axis.size + axis.before for axis in _sliding(config))


def _crop_is_odd(config: Config) -> bool:
    """Whether a transposed convolution must cut more from one end of its full output than from the other."""
    axes = _axes(config)
    wanted = config["output_shape"] or ([axis.size * axis.stride for axis in axes] if _is_same(config) else [])
    extras = config["output_padding"] or [0] * len(axes)
    parts = zip(axes, extras, wanted, strict=False)
    return any((axis.stride * (axis.size - 1) + axis.extent + extra - size) % 2 for axis, extra, size in parts)


def _axis_is_last(config: Config) -> bool | None:
    return None if config["axis"] is None else config["axis"] in (-1, len(config["input_shape"]) - 1)


QUANTITIES = {
    "rank": Quantity(("input_shape",), lambda config: len(config["input_shape"])),
    "element_type": Quantity(("precision", "input_dtype"), lambda config: element_type(config).name),
    "size": Quantity(("input_shape", "data_format"), _sizes),
    "stride": Quantity(("strides",), lambda config: config["strides"] or [1]),
    "kernel": Quantity(_KERNELS, _kernel),
    "_last_axis": Quantity(("axis", "input_shape"), _axis_is_last, "axis is the last", "axis is not the last"),
    "_asymmetric": Quantity(
        _PADDING,
        lambda config: any(before != after for before, after in _pads(config)),
        "padding is asymmetric",
        "padding is symmetric",
    ),
    "_overhangs": Quantity(_WINDOW, _overhangs, "the last window is partial", "the windows fit exactly"),
    "_in_padding": Quantity(
        _WINDOW, _starts_in_padding, "the last window starts past the input", "the last window starts in the input"
    ),
    "_odd_crop": Quantity(
        (*_WINDOW, "output_shape", "output_padding"), _crop_is_odd, "the crop is odd", "the crop is even"
    ),
}
MISSING: Any = object()


def value_in(config: Config, name: str) -> Any:
    """A parameter or else a quantity; MISSING where the case has neither."""
    if name in config:
        return config[name]
    if name not in QUANTITIES:
        return MISSING
    try:
        return QUANTITIES[name].compute(config)
    except (KeyError, TypeError, ZeroDivisionError):  # a user's op may give these names other meanings
        return MISSING


def parameters_behind(name: str, config: Config) -> list[str]:
    if name in config or name not in QUANTITIES:
        return [name]
    return [parameter for parameter in QUANTITIES[name].reads if parameter in config]
