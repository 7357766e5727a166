"""Layers that interpolate: resize and grid sampling."""

import itertools
from collections.abc import Callable

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.trt.network.semantics.base import Arguments, Meaningless, Undefined, along, computes, require_fit

_ROUNDING: dict[str, Callable[[Array], Array]] = {
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "HALF_UP": lambda at: np.floor(at + 0.5),
    "HALF_DOWN": lambda at: np.ceil(at - 0.5),
}
_GRID_CUBIC_COEFFICIENT = -0.75
_TIE_DIGITS = 5  # a coordinate that is a tie on paper stays one, whatever float32 made of the scale


def _taps(at: Array, mode: str, coefficient: float) -> list[tuple[Array, Array]]:
    """The (index, weight) pairs that interpolate at the coordinates `at`."""
    below = np.floor(at)
    if mode == "LINEAR":
        return [(below, 1 - (at - below)), (below + 1, at - below)]
    taps = []
    for offset in (-1, 0, 1, 2):
        t, a = np.abs(at - below - offset), coefficient
        near, far = (a + 2) * t**3 - (a + 3) * t**2 + 1, a * (t**3 - 5 * t**2 + 8 * t - 4)
        taps.append((below + offset, np.where(t <= 1, near, far)))
    return taps


def _coordinates(args: Arguments, n: float, length: int, m: int) -> Array:
    """Where each of `m` outputs reads. `n` is the input length that the ratio stands for."""
    index, transformation = np.arange(m), args["coordinate_transformation"]
    if m == 1 and (args["selector_for_single_pixel"] == "UPPER" or transformation == "ALIGN_CORNERS"):
        return np.zeros(1)
    if transformation == "ALIGN_CORNERS":
        return index * (length - 1) / (m - 1)
    return (index + 0.5) * n / m - 0.5 if transformation == "HALF_PIXEL" else index * n / m


def _resize_axis(args: Arguments, x: Array, axis: int, at: Array) -> Array:
    last = x.shape[axis] - 1
    if args["resize_mode"] == "NEAREST":
        return x.take(_ROUNDING[args["nearest_rounding"]](at.round(_TIE_DIGITS)).clip(0, last).astype(int), axis)
    taps = _taps(at, args["resize_mode"], args["cubic_coeff"])
    if args["exclude_outside"]:
        taps = [(index, weight * ((index >= 0) & (index <= last))) for index, weight in taps]
    total = sum(weight for _, weight in taps)
    parts = [x.take(i.clip(0, last).astype(int), axis) * along(weight / total, axis, x.ndim) for i, weight in taps]
    return np.sum(parts, axis=0)


@computes("RESIZE")
def resize(args: Arguments) -> Array:
    x, scales = args.x, args["scales"]
    sizes = args.input(1, None if scales else args["shape"])
    # For a fractional size the header names the ratio of the sizes. In these modes, engines were seen to use the scale.
    is_measured = args["coordinate_transformation"] == "HALF_PIXEL" and args["resize_mode"] != "NEAREST"
    for axis, n in enumerate(args.x.shape):
        exact = float(np.float32(n) * np.float32(scales[axis])) if sizes is None else int(sizes[axis])
        m = int(exact)
        require_fit(m >= 0 and (n or not m), f"an axis of length {n} can't be resized to {m}")
        if exact == n:
            continue
        y = _resize_axis(args, x, axis, _coordinates(args, n if exact == m else m / scales[axis], n, m))
        if (
            exact != m
            and not is_measured
            and not np.allclose(y, _resize_axis(args, x, axis, _coordinates(args, n, n, m)))
        ):
            raise Undefined(
                "a resize's scale gives a fractional size; engines don't keep to the documented ratio there"
            )
        x = y
    if args["resize_mode"] != "NEAREST":
        _require_finite(args.x, x)
    return x


def _require_finite(source: Array, result: Array) -> None:
    if not np.isfinite(source).all():
        reason = "whether a neighbour of weight zero passes on its NaN or infinity is defined nowhere"
        raise Meaningless(reason, [np.zeros(result.shape)])


def _fold(at: Array, length: int, mode: str, align_corners: bool) -> Array:
    """Bring coordinates back inside, for the modes that do."""
    if mode == "REFLECT":
        low, span = (0, length - 1) if align_corners else (-0.5, length)
        at = low + span - np.abs(np.abs(at - low) % (2 * span) - span) if span else np.zeros_like(at)
    return at if mode == "FILL" else at.clip(0, length - 1)


@computes("GRID_SAMPLE")
def grid_sample(args: Arguments) -> Array:
    (x, grid), mode, edges = args.inputs, args["interpolation_mode"], args["sample_mode"]
    aligned = args["align_corners"]
    if not np.isfinite(grid).all():
        raise Undefined("a sampling grid is not finite")
    require_fit(len(grid) == len(x), "the grid has another batch size than the input")
    per_axis = []
    for length, unit in zip(x.shape[2:], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        at = (unit + 1) / 2 * (length - 1) if aligned else ((unit + 1) * length - 1) / 2
        at = at if mode == "CUBIC" else _fold(at, length, edges, aligned)
        taps = [(np.rint(at), np.ones_like(at))] if mode == "NEAREST" else _taps(at, mode, _GRID_CUBIC_COEFFICIENT)
        taps = [(_fold(index, length, edges, aligned), weight) for index, weight in taps]
        per_axis.append([(i.clip(0, length - 1).astype(int), w * ((i >= 0) & (i < length))) for i, w in taps])
    batch, channels_last = along(np.arange(len(x)), 0, grid.ndim - 1), np.moveaxis(x, 1, -1)
    y = np.zeros((*grid.shape[:-1], x.shape[1]))
    for corner in itertools.product(*per_axis):
        indices, weights = zip(*corner, strict=True)
        y += channels_last[(batch, *indices)] * np.prod(weights, axis=0)[..., None]
    return np.moveaxis(y, -1, 1)
