"""Rules for pools and ConvTranspose."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from onnx import numpy_helper

from trtlab.core.dtypes import BFLOAT16, is_float
from trtlab.frontends.onnx.rewrites.site import TO_THE_END, RewriteRule, Site, Unfixable


@dataclass(frozen=True)
class _Window:
    """Along one spatial axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int
    overhang: int  # the further padding with which rounding down gives the windows of ceil_mode


def _windows(site: Site) -> list[_Window]:
    kernel, auto_pad = site.attrs["kernel_shape"], site.attrs.get("auto_pad", "")
    count = len(kernel)
    pads = site.attrs.get("pads", [0] * 2 * count)
    windows = []
    for axis, size in enumerate(kernel):
        stride, dilation = (site.attrs.get(name, [1] * count)[axis] for name in ("strides", "dilations"))
        extent, before, after, overhang = (size - 1) * dilation + 1, pads[axis], pads[count + axis], 0
        if auto_pad.startswith("SAME"):
            rest = (site.size(site.x, 2 + axis) - 1) % stride + 1 if stride > 1 else 1
            before, after = _halves(max(extent - rest, 0), auto_pad)
        elif site.attrs.get("ceil_mode"):
            overhang = min(stride - 1, extent - 1 - after)  # so that no window starts in the padding
        windows.append(_Window(size, stride, dilation, before, after, overhang))
    return windows


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _is_dilated(site: Site) -> bool:
    return any(dilation > 1 for dilation in site.attrs.get("dilations", ()))


def _padded(site: Site, data: str, windows: list[_Window], value: float, beyond: float) -> str:
    before, after = [window.before for window in windows], [window.after for window in windows]
    overhang = [window.overhang for window in windows]
    if value == beyond:
        return site.pad(data, before, np.add(after, overhang).tolist(), value)
    return site.pad(site.pad(data, before, after, value), [0] * len(windows), overhang, beyond)


def _slide(site: Site, padded: str, windows: list[_Window], op: str) -> str:
    """Combine each window's values with `op`, one axis after the other."""
    for axis, window in enumerate(windows, 2):
        offsets = range(0, window.size * window.dilation, window.dilation)
        taps = [site.slice(padded, axis, at, at - offsets[-1] or TO_THE_END, window.stride) for at in offsets]
        padded = reduce(lambda first, second: site.node(op, first, second), taps)
    return padded


def _without_indices(site: Site) -> str | None:
    if len(site.original.output) < 2:
        return None
    if site.is_read(1):
        raise Unfixable("nothing may read its indices")
    return site.again(site.x)


def _dilated_pool(site: Site) -> str | None:
    if not _is_dilated(site) or site.is_read(1):
        return None
    windows, x = _windows(site), site.widened(site.x)
    if site.op == "MaxPool":
        lowest = -math.inf if is_float(site.dtype(site.x)) else float(np.iinfo(site.dtype(site.x)).min)
        return site.narrowed(_slide(site, _padded(site, x, windows, lowest, lowest), windows, "Max"))
    one = numpy_helper.from_array(np.ones(1, site.wide))
    ones = site.node("ConstantOfShape", site.node("Shape", x), value=one)
    counted = _padded(site, ones, windows, float(site.attrs.get("count_include_pad", 0)), 0.0)
    sums = _slide(site, _padded(site, x, windows, 0.0, 0.0), windows, "Add")
    return site.narrowed(site.node("Div", sums, _slide(site, counted, windows, "Add")))


def _may_start_in_padding(site: Site, axis: int, window: _Window) -> bool:
    length = (site.dims(site.x) or [None] * (axis + 1))[axis]
    if length is None:
        return window.overhang < window.stride - 1
    last = math.ceil((length + window.before + window.after - window.size) / window.stride)
    return last * window.stride >= length + window.before


def _ceil_pool(site: Site) -> str | None:
    if not site.attrs.get("ceil_mode") or site.attrs.get("auto_pad", "").startswith("SAME") or site.is_read(1):
        return None
    windows = _windows(site)
    if not any(_may_start_in_padding(site, axis, window) for axis, window in enumerate(windows, 2)):
        return None
    before, after = [window.before for window in windows], [window.after for window in windows]
    overhang, plain = [window.overhang for window in windows], {"ceil_mode": None, "auto_pad": None}
    if not site.attrs.get("count_include_pad"):
        return site.again(site.x, pads=before + np.add(after, overhang).tolist(), **plain)
    padded = site.pad(site.widened(site.x), before, after)  # the overhang must not count
    return site.narrowed(site.again(padded, pads=[0] * len(windows) + overhang, count_include_pad=None, **plain))


def _lp_pool(site: Site) -> str | None:
    p, is_global = site.attrs.get("p", 2), site.op == "GlobalLpPool"
    is_plain = is_global or not (site.attrs.get("ceil_mode") or _is_dilated(site) or site.rank(site.x) == 3)
    if p == 2 and is_plain and not site.is_of(BFLOAT16):
        return None
    powers = site.node("Pow", site.node("Abs", site.widened(site.x)), site.constant(p, site.wide))
    if is_global:
        sums = site.with_axes("ReduceSum", powers, range(2, site.rank(site.x)))
    else:
        sums = _slide(site, _padded(site, powers, _windows(site), 0.0, 0.0), _windows(site), "Add")
    return site.narrowed(site.node("Pow", sums, site.constant(1 / p, site.wide)))


def _explicit_crop(site: Site) -> str | None:
    auto_pad, wanted = site.attrs.get("auto_pad", "NOTSET"), site.attrs.get("output_shape")
    is_at_risk = any(site.attrs.get("output_padding", ())) or _is_strided_and_dilated(site)
    if not wanted and (auto_pad == "NOTSET" or not is_at_risk):
        return None
    count = site.rank(site.input(1)) - 2
    extras, crops = site.attrs.get("output_padding", [0] * count).copy(), []
    for axis in range(count):
        stride, dilation = (site.attrs.get(name, [1] * count)[axis] for name in ("strides", "dilations"))
        total = extras[axis] + (site.size(site.input(1), 2 + axis) - 1) * dilation + 1 - stride
        if wanted:
            total += stride * site.size(site.x, 2 + axis) - wanted[axis - count]
            extras[axis] -= min(total, 0)
        crops.append(_halves(max(total, 0), auto_pad) if wanted or auto_pad != "VALID" else (0, 0))
    pads = [before for before, _ in crops] + [after for _, after in crops]
    return site.again(*site.original.input, pads=pads, output_padding=extras, auto_pad=None, output_shape=None)


def _is_strided_and_dilated(site: Site) -> bool:
    return _is_dilated(site) and max(site.attrs.get("strides", [1])) > 1


def _spread_input(site: Site) -> str | None:
    """Spreading the kernel would do as well, but its zeros would turn an infinite input into NaN."""
    if (
        not _is_strided_and_dilated(site)
        or site.attrs.get("auto_pad", "NOTSET") != "NOTSET"
        or "output_shape" in site.attrs
    ):
        return None
    strides, channels = site.attrs["strides"], site.size(site.input(1), 0)
    extras = site.attrs.get("output_padding", [0] * len(strides))
    within = [min(extra, stride - 1) for extra, stride in zip(extras, strides, strict=True)]
    ones = site.constant(np.ones([channels, 1] + [1] * len(strides)), site.dtype(site.x))
    spread = site.node("ConvTranspose", site.x, ones, group=channels, strides=strides, output_padding=within)
    beyond = np.subtract(extras, within).tolist()
    return site.again(spread, *site.original.input[1:], strides=None, output_padding=beyond if any(beyond) else None)


def _in_fp32(site: Site) -> str | None:
    return site.narrowed(site.again(*map(site.widened, site.original.input))) if site.is_of(BFLOAT16) else None


_PLAIN_POOLS = ("MaxPool", "AveragePool")
RULES = [
    RewriteRule(("pool-indices",), "left out the indices, which nothing reads", _without_indices),
    RewriteRule(("pool-dilations",), "combined shifted slices", _dilated_pool, only=_PLAIN_POOLS),
    RewriteRule(("pool-last-window",), "replaced ceil_mode by padding", _ceil_pool, only=_PLAIN_POOLS),
    RewriteRule(
        ("lp-pool-partial", "lp-pool-odd", "lp-pool-forms", "pool-dilations"),
        "summed the powers in separate nodes",
        _lp_pool,
        only=("LpPool", "GlobalLpPool"),
    ),
    RewriteRule(
        ("deconv-crop", "deconv-valid", "deconv-two-sizes", "deconv-same"), "spelt out the pads", _explicit_crop
    ),
    RewriteRule(("deconv-strided-dilated",), "spread the input out with zeros", _spread_input),
    RewriteRule(("deconv-bf16",), "computed it in fp32", _in_fp32),
]
