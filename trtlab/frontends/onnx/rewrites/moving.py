"""Rules for operators that move or resample values."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from trtlab.core.dtypes import INT64, Array, is_float
from trtlab.frontends.onnx.rewrites.site import TO_THE_END, RewriteRule, Site, Unfixable

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
}


def _trilu(site: Site) -> str | None:
    return None if "upper" in site.attrs else site.again(*site.original.input, upper=1)


def _by_channel(site: Site) -> str | None:
    if site.attrs.get("mode") != "CRD":
        return None
    places, channels = site.attrs["blocksize"] ** 2, site.size(site.x, 1)
    order = np.arange(places * channels).reshape(places, channels).T.ravel()
    return site.node("Gather", site.again(site.x, mode=None), site.constant(order), axis=1)


def _crop_then_wrap(site: Site) -> str | None:
    pads = site.value(site.input(1))
    if site.attrs.get("mode") != "wrap" or pads is None or pads.min(initial=0) >= 0:
        return None
    count, cropped = len(pads) // 2, site.x
    for place, axis in enumerate(site.needed_value(site.input(3)) if site.input(3) else range(count)):
        cropped = site.slice(cropped, axis, max(-pads[place], 0), min(pads[count + place], 0) or TO_THE_END)
    return site.again(cropped, site.constant(pads.clip(min=0)), *site.original.input[2:])


def _sequence_first(site: Site) -> list[str] | None:
    if not site.attrs.get("layout"):
        return None
    inputs = [
        site.node("Transpose", name, perm=[1, 0, 2]) if name and slot in (0, 5, 6) else name  # X and the states
        for slot, name in enumerate(site.original.input)
    ]
    outputs = site.several(site.op, inputs, len(site.original.output), **site.attrs | {"layout": None})
    return [site.node("Transpose", name, perm=[1, 0, 2] if slot else [2, 0, 1, 3]) for slot, name in enumerate(outputs)]


def _tap_weights(site: Site, distances: Array) -> Array:
    if site.attrs["mode"] == "linear":
        return 1 - distances
    a = site.attrs.get("cubic_coeff_a", -0.75)
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distances), a * np.polyval([1, -5, 8, -4], distances)
    return np.where(distances <= 1, near, far)


def _resampled(site: Site, data: str, axis: int, count: int, scale: float) -> str:
    length, mode = site.size(site.x, axis), site.attrs.get("mode", "nearest")
    positions = (np.arange(count, dtype=np.float32) + 0.5) / np.float32(scale)
    if mode == "nearest":
        nearest = _ROUNDINGS[site.attrs.get("nearest_mode", "round_prefer_floor")](positions)
        return site.node("Gather", data, site.constant(nearest.clip(0, length - 1)), axis=axis)
    reach = 1 if mode == "linear" else 2
    taps = np.floor(positions) + np.arange(1 - reach, 1 + reach)[:, None]
    weights = _tap_weights(site, np.abs(taps - positions))
    if site.attrs.get("exclude_outside"):
        weights *= (taps >= 0) & (taps < length)
        weights /= weights.sum(0)
    along = [-1] + [1] * (site.rank(site.x) - 1 - axis)
    terms = [
        site.node(
            "Mul",
            site.node("Gather", data, site.constant(places.clip(0, length - 1)), axis=axis),
            site.constant(factors.reshape(along), site.wide),
        )
        for places, factors in zip(taps, weights, strict=True)
    ]
    return reduce(lambda first, second: site.node("Add", first, second), terms)


def _resize(site: Site) -> str | None:
    if site.attrs.get("coordinate_transformation_mode") != "tf_half_pixel_for_nn":
        return None
    y, has_sizes = site.widened(site.x), bool(site.input(3)) and site.dims(site.input(3)) != (0,)
    if site.attrs.get("mode", "nearest") != "nearest" and not is_float(site.dtype(site.x)):
        raise Unfixable("it must interpolate floats")
    if site.attrs.get("antialias") or site.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unfixable("it must neither filter nor keep the aspect ratio")
    axes = [axis % site.rank(site.x) for axis in site.attrs.get("axes", range(site.rank(site.x)))]
    for axis, wanted in zip(axes, site.needed_value(site.input(3 if has_sizes else 2)), strict=True):
        scale = wanted / site.size(site.x, axis) if has_sizes else wanted
        if scale != 1:
            count = wanted if has_sizes else math.floor(np.float32(site.size(site.x, axis)) * scale)
            y = _resampled(site, y, axis, count, scale)
    return site.narrowed(y)


def _from_the_start(site: Site) -> str | None:
    """The parser wraps no index of a Gather or GatherND."""
    data, indices = site.original.input
    rank = site.rank(data)
    if site.op == "Gather":
        axes = [site.attrs.get("axis", 0) % rank]
    else:
        first = site.attrs.get("batch_dims", 0)
        axes = list(range(first, first + site.size(indices, -1)))
    if all((site.dims(data) or ())[axis] is not None for axis in axes):
        return None
    lengths = site.node("Gather", site.node("Shape", data), site.constant(axes[0] if site.op == "Gather" else axes))
    wide = site.cast(indices, INT64)
    negative = site.node("Less", wide, site.constant(0))
    return site.again(data, site.node("Where", negative, site.node("Add", wide, lengths), wide))


def _constants_from_the_start(site: Site) -> str | None:
    indices = site.value(site.input(1))
    is_needed = indices is not None and (indices < 0).any() and site.dims(site.x) is not None
    return _from_the_start(site) if is_needed else None


_WRAPPED = "added the length of the axis to each"

RULES = [
    RewriteRule(("gather-negative",), _WRAPPED, _constants_from_the_start),
    RewriteRule(("gather-negative",), _WRAPPED, _from_the_start, is_last_resort=True),
    RewriteRule(("trilu-default",), "spelt out upper=1", _trilu),
    RewriteRule(("space-to-depth-mode",), "reordered the channels afterwards", _by_channel),
    RewriteRule(("pad-wrap",), "cropped first", _crop_then_wrap),
    RewriteRule(("rnn-layout", "lstm-layout"), "put it between transposes", _sequence_first),
    RewriteRule(("resize-tf-half-pixel",), "gathered and weighted the neighbours in separate nodes", _resize),
]
