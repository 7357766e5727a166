"""A case's expected and actual values, and their difference, as pictures of one channel at a time."""

import base64
import io
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.image import imsave

from trtlab.core.dtypes import Array
from trtlab.judge.evidence import window_of
from trtlab.present.numbers import number

_ROW_LENGTH = 16  # a longer vector is wrapped
_MAX_ZOOM = 22
_TICK_PIXELS = 14
_NOT_FINITE = "#111111"
_SHOWN_ROWS, _SHOWN_COLUMNS = 8, 7


@dataclass(frozen=True)
class Picture:
    title: str
    png: str  # in base64, with a pixel for each value
    zoom: int
    rows: list[str]  # a label for each, empty where there is no room
    columns: list[str]
    axes: str
    reach: str  # the value at either end of the colours
    worst: tuple[int, int] | None


@dataclass(frozen=True)
class Channel:
    where: str
    pictures: list[Picture]


class _Planes:
    """The kept window of a tensor, as planes over its last two axes that have any length."""

    def __init__(self, crop: dict[str, Any], pixels: int) -> None:
        self._pixels = pixels
        self.values, self._origin, self.shape = window_of(crop), crop["origin"], crop["shape"]
        self._axes = [axis for axis, length in enumerate(self.values.shape) if length > 1][-2:]

    def places(self, first: list[int] | None) -> list[tuple[Any, ...]]:
        """An index for each plane, starting with the one that holds the position `first`."""
        ranges = [
            [slice(None)] if axis in self._axes else range(length) for axis, length in enumerate(self.values.shape)
        ]
        local = [at - start for at, start in zip(first or self._origin, self._origin, strict=True)]
        start_place = tuple(slice(None) if axis in self._axes else at for axis, at in enumerate(local))
        return [start_place, *(place for place in itertools.product(*ranges) if place != start_place)]

    def where(self, place: tuple[Any, ...]) -> str:
        parts = zip(place, self._origin, self.values.shape, strict=True)
        spans = [
            f"{start}:{start + length}" if isinstance(at, slice) else str(at + start) for at, start, length in parts
        ]
        return f"[{', '.join(spans)}]"

    def picture(
        self,
        title: str,
        values: Array,
        place: tuple[Any, ...],
        reach: float,
        worst: list[int] | None,
        most_zoom: int = _MAX_ZOOM,
    ) -> Picture:
        plane, starts = np.asarray(values[place]), [self._origin[axis] for axis in self._axes]
        spot = [worst[axis] - self._origin[axis] for axis in self._axes] if worst is not None else None
        if plane.ndim == 2:
            rows, columns = (range(start, start + length) for start, length in zip(starts, plane.shape, strict=True))
            axes = f"axis {self._axes[0]} down, {self._axes[1]} across"
            marked = None if spot is None else (spot[0], spot[1])
            filled: Array = np.ones(plane.shape, bool)
        else:
            width = min(plane.size, max(_ROW_LENGTH, math.isqrt(plane.size)))
            rows, columns = range(sum(starts), sum(starts) + plane.size, width), range(width)
            filled = (np.arange(len(rows) * width) < plane.size).reshape(-1, width)
            axes = f"axis {self._axes[0]}{', row after row' if len(rows) > 1 else ''}" if self._axes else "one value"
            plane, marked = np.resize(plane, filled.shape), None if spot is None else divmod(sum(spot), width)
        zoom = max(2, min(most_zoom, self._pixels // max(plane.shape)))
        return Picture(
            title,
            _png(plane, filled, reach),
            zoom,
            _ticks(rows, zoom),
            _ticks(columns, zoom),
            axes,
            number(reach),
            marked,
        )


def _ticks(positions: range, zoom: int) -> list[str]:
    step = math.ceil(_TICK_PIXELS / zoom)
    return [str(position) if index % step == 0 else "" for index, position in enumerate(positions)]


def _png(plane: Array, filled: Array, reach: float) -> str:
    colours = colormaps["RdBu_r"].with_extremes(bad=_NOT_FINITE)
    pixels = colours(np.ma.masked_invalid(0.5 + 0.42 * plane / (reach or 1)), bytes=True)
    pixels = np.where(filled[..., None], pixels, 0).astype(np.uint8)
    buffer = io.BytesIO()
    imsave(buffer, pixels, format="png")
    return base64.b64encode(buffer.getvalue()).decode()


def _reach(*arrays: Array) -> float:
    return max(float(np.abs(array[np.isfinite(array)]).max(initial=0)) for array in arrays)


def channels_of(evidence: dict[str, Any], most: int, pixels: int) -> list[Channel]:
    """The one with the worst value first. Where the shapes differ there is one, and no difference.

    A picture is at most `pixels` wide.
    """
    sides = {
        title: _Planes(evidence[key], pixels)
        for key, title in (("expected", "Expected"), ("actual", "TensorRT"))
        if evidence.get(key, {}).get("values")
    }
    if not sides:
        return []
    reach, worst = _reach(*(side.values for side in sides.values())), evidence.get("worst")
    if worst is None:

        def pictures(most_zoom: int) -> list[Picture]:
            return [
                side.picture(f"{title} {side.shape}", side.values, side.places(None)[0], reach, None, most_zoom)
                for title, side in sides.items()
            ]

        # At one scale, the larger tensor looks larger.
        return [Channel("the first channel", pictures(min(picture.zoom for picture in pictures(_MAX_ZOOM))))]
    planes, expected, actual = sides["Expected"], sides["Expected"].values, sides["TensorRT"].values
    with np.errstate(invalid="ignore", over="ignore"):
        difference = np.where((actual == expected) | (np.isnan(actual) & np.isnan(expected)), 0, actual - expected)
    shown = {"Expected": (expected, reach), "TensorRT": (actual, reach), "Difference": (difference, _reach(difference))}
    return [
        Channel(
            planes.where(place),
            [
                planes.picture(title, values, place, extent, None if index else worst)
                for title, (values, extent) in shown.items()
            ],
        )
        for index, place in enumerate(planes.places(worst)[:most])
    ]


def excerpt(
    crop: dict[str, Any], worst: list[int] | None, ratios: dict[str, Any] | None, limit: float
) -> dict[str, Any]:
    """A small matrix of a tensor around its worst value, each with whether it is wrong."""
    window, origin = crop["window"], crop["origin"]
    centre = [at - start for at, start in zip(worst or origin, origin, strict=True)]
    index: list[Any] = centre[:-2]
    for at, length, most in zip(centre[-2:], window[-2:], (_SHOWN_ROWS, _SHOWN_COLUMNS)[-len(window) :], strict=False):
        first = max(min(at - most // 2, length - most), 0)
        index.append(slice(first, min(first + most, length)))

    def matrix(values: list[Any]) -> list[list[Any]]:
        return np.atleast_2d(np.array(values, object).reshape(window)[tuple(index)]).tolist() if values else []

    wrong = matrix([ratio > limit for ratio in ratios["values"]] if ratios else [False] * len(crop["values"]))
    rows = [
        [
            (f"{value:.6g}" if isinstance(value, float) else value, is_wrong)
            for value, is_wrong in zip(*pair, strict=True)
        ]
        for pair in zip(matrix(crop["values"]), wrong, strict=True)
    ]
    places = zip(index, origin, strict=True)
    where = [
        f"{at.start + start}:{at.stop + start}" if isinstance(at, slice) else str(at + start) for at, start in places
    ]
    return {"shape": crop["shape"], "where": ", ".join(where), "rows": rows}
