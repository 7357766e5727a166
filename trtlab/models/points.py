"""The inputs at which a model is tried: the user's own, and the corners of the shapes that will be served."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import onnx

from trtlab.core.dtypes import Array, Feed
from trtlab.core.errors import UsageError
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import runtime_inputs
from trtlab.frontends.onnx.model import DEFAULT_BATCH, DEFAULT_LENGTH, Inputs, check_names, model_config, symbols_of
from trtlab.models.flow import WINDOWED
from trtlab.space.given import as_tensors

Range = tuple[int, int, int]
"""The min, opt and max of a symbolic dimension."""
Sizes = dict[str, int]

_RANGE_FORMS = "n, (min, max) or (min, opt, max)"
CORNERS = ("min", "opt", "max")


@dataclass(frozen=True, eq=False)
class Point:
    name: str
    sizes: Sizes
    feed: Feed
    drawn: tuple[str, ...] = ()  # the inputs whose values are not the user's
    corners: tuple[str, ...] = ()  # those of the profile that it stands for
    invented: tuple[str, ...] = ()  # the drawn inputs, and those that were cut or repeated
    is_assumed: bool = False  # the user has neither named nor given some of its sizes
    is_between: bool = False  # odd sizes within the profile, which the model need not take

    def __str__(self) -> str:
        sizes = ", ".join(f"{symbol}={size}" for symbol, size in self.sizes.items())
        return f"{self.name} ({sizes})" if self.name and sizes else self.name or sizes or "its one shape"


@dataclass(frozen=True)
class ChosenPoints:
    points: list[Point]  # the user's own first
    notes: list[str]


def corner_places(points: Sequence[Point]) -> dict[str, int]:
    """For each corner of the profile, the place of the point that stands for it."""
    return {corner: place for place, point in enumerate(points) for corner in point.corners}


def ranges_of(dims: Any) -> dict[str, Range]:
    """Raises UsageError. With `(min, max)`, the engine is tuned for the max."""
    if not isinstance(dims, Mapping | None):
        raise UsageError(f"dims must be a dict from names to {_RANGE_FORMS}, not {dims!r:.80}")
    ranges: dict[str, Range] = {}
    for symbol, given in (dims or {}).items():
        sizes = list(given) if isinstance(given, list | tuple) else [given]
        are_counts = all(isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 0 for size in sizes)
        if not are_counts or not 1 <= len(sizes) <= 3:
            raise UsageError(f"the size of {symbol} must be {_RANGE_FORMS} in whole numbers, not {given!r:.80}")
        if sizes != sorted(sizes):
            raise UsageError(f"the sizes of {symbol} must not fall from min to max, as {given} do")
        ranges[symbol] = (int(sizes[0]), int(sizes[min(1, len(sizes) - 1)]), int(sizes[-1]))
    return ranges


def input_sets(tensors: Any) -> list[dict[str, Array]]:
    """From one dict of named arrays, or a list of them."""
    sets = tensors if isinstance(tensors, list | tuple) else [tensors]
    return [arrays for arrays in map(as_tensors, sets) if arrays]


def other_size(size: int) -> int:
    """A second size to try. A smaller one can't outgrow a table of positions."""
    return size // 2 if size > 1 else size + 1


def point_at(model: onnx.ModelProto, name: str, config: Config, given: Mapping[str, Array]) -> tuple[Point, list[str]]:
    """With the notes on it. Raises InvalidCase."""
    inputs = Inputs(model, config, given)
    drawn = tuple(name for name in inputs.feed if name not in given)
    return Point(name, inputs.sizes, inputs.feed, drawn, invented=drawn), inputs.notes


def _counts_from_zero(array: Array, axis: int) -> bool:
    rows = np.moveaxis(array, axis, -1)
    return array.dtype.kind in "iu" and rows.shape[-1] > 2 and bool((rows == np.arange(rows.shape[-1])).all())


def resized(model: onnx.ModelProto, given: Mapping[str, Array], sizes: Sizes) -> dict[str, Array]:
    """The user's tensors, repeated or cut to these sizes, which keeps their values realistic. Positions count on."""
    fitted = dict(given)
    for value in runtime_inputs(model.graph):
        for axis, symbol in symbols_of(value).items():
            if value.name in fitted and fitted[value.name].shape[axis]:
                array, places = fitted[value.name], np.arange(sizes[symbol])
                fitted[value.name] = array.take(places, axis, mode="wrap")
                if _counts_from_zero(array, axis):
                    np.moveaxis(fitted[value.name], axis, -1)[...] = places
            elif sizes[symbol]:
                fitted.pop(value.name, None)
    return fitted


def choose_points(
    model: onnx.ModelProto, ranges: dict[str, Range], sets: Sequence[dict[str, Array]], doubles: bool = False
) -> ChosenPoints:
    """With `doubles`, a second size for the user's inputs is twice theirs, which keeps sums and multiples intact.

    Raises UsageError for what the user gave, and InvalidCase for an input that can have no values.
    """
    axes = {symbol: axis for value in runtime_inputs(model.graph) for axis, symbol in symbols_of(value).items()}
    for end in (0, 2):
        check_names(model, model_config({"dims": {symbol: span[end] for symbol, span in ranges.items()}}), {})
    seen = [_sizes_in(model, given) for given in sets]
    assumed = [symbol for symbol in axes if symbol not in ranges]
    every = {symbol: ranges.get(symbol) or _assumed_range(symbol, axis, seen, doubles) for symbol, axis in axes.items()}
    points, notes = [], []
    for number, (given, given_sizes) in enumerate(zip(sets, seen, strict=True), 1):
        sizes = {symbol: given_sizes.get(symbol, every[symbol][1]) for symbol in axes}
        name = f"input set {number}" if len(sets) > 1 else "the given inputs"
        point, point_notes = point_at(model, name, model_config({"dims": sizes}), given)
        points.append(point)
        notes += point_notes
        notes += [
            f"In {name}, {symbol} is {size}, so an engine for {every[symbol][0]} to {every[symbol][2]} would refuse it."
            for symbol, size in sizes.items()
            if not every[symbol][0] <= size <= every[symbol][2]
        ]
    for position, corner in enumerate(CORNERS):
        sizes = {symbol: span[position] for symbol, span in every.items()}
        if all(point.sizes != sizes for point in points):
            points.append(replace(_made_up(model, sets, sizes), is_assumed=bool(assumed)))
        place = next(place for place, point in enumerate(points) if point.sizes == sizes)
        points[place] = replace(points[place], corners=(*points[place].corners, corner))
    if any(node.op_type in WINDOWED for node in model.graph.node):
        # Strides go wrong at odd sizes, and corners are mostly even.
        odd = {symbol: min((low + 1) | 1, high) if axes[symbol] else low for symbol, (low, _, high) in every.items()}
        if all(point.sizes != odd for point in points):
            points.append(replace(_made_up(model, sets, odd), is_between=True))
    return ChosenPoints(points, notes + _notes(every, assumed, points))


def _made_up(model: onnx.ModelProto, sets: Sequence[dict[str, Array]], sizes: Sizes) -> Point:
    fitted = resized(model, sets[0], sizes) if sets else {}
    point = point_at(model, "", model_config({"dims": sizes}), fitted)[0]
    positions = {
        name for name, array in fitted.items() if any(_counts_from_zero(array, axis) for axis in range(array.ndim))
    }
    return replace(point, invented=tuple(name for name in point.feed if name not in positions))


def _sizes_in(model: onnx.ModelProto, given: dict[str, Array]) -> Sizes:
    check_names(model, model_config({}), given)
    inputs = [value for value in runtime_inputs(model.graph) if value.name in given]
    return {symbol: given[value.name].shape[axis] for value in inputs for axis, symbol in symbols_of(value).items()}


def _assumed_range(symbol: str, axis: int, seen: list[Sizes], doubles: bool) -> Range:
    sizes = sorted({given_sizes[symbol] for given_sizes in seen if symbol in given_sizes})
    if not sizes:
        usual = DEFAULT_LENGTH if axis else DEFAULT_BATCH
        sizes = [usual, 2 * usual]
    elif len(sizes) == 1:
        sizes = sorted([sizes[0], 2 * sizes[0] if doubles else other_size(sizes[0])])
    return sizes[0], sizes[-1], sizes[-1]


def _notes(ranges: dict[str, Range], assumed: list[str], points: list[Point]) -> list[str]:
    notes = []
    if assumed:
        tried = ", ".join(f"{symbol} at {ranges[symbol][0]} and {ranges[symbol][2]}" for symbol in assumed)
        notes.append(f"Tried {tried}. Give the sizes that you will serve in dims.")
    if drawn := [name for name in points[0].drawn if all(name in point.drawn for point in points)]:
        notes.append(
            f"The values of {', '.join(drawn)} are drawn at random. Ranges, and so overflow and error, "
            "need real inputs to be trusted."
        )
    return notes
