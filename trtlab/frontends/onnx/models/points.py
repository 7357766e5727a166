"""The inputs at which a model is tried: the user's own, and the corners of the shapes that will be served."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from trtlab.core.case import Case
from trtlab.core.dtypes import Array, Feed, is_float, widen
from trtlab.core.facts import Fact, fact
from trtlab.core.model import CORNERS, Point, Sizes
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import runtime_inputs
from trtlab.frontends.onnx.model import DEFAULT_BATCH, DEFAULT_LENGTH, Inputs, model_config, symbols_of
from trtlab.frontends.onnx.models.flow import WINDOWED
from trtlab.frontends.onnx.models.size_sweep import Sweep, sweep_sizes
from trtlab.trt.edition import TensorRT

Ranges = Mapping[str, Sequence[int]]
"""The min, opt and max of symbolic dimensions."""


def other_size(size: int) -> int:
    """A second size to try. A smaller one can't outgrow a table of positions."""
    return size // 2 if size > 1 else size + 1


def point_at(model: onnx.ModelProto, name: str, config: Config, given: Mapping[str, Array]) -> tuple[Point, list[Fact]]:
    """The point with these sizes, and the notes on it. Raises InvalidCase."""
    inputs = Inputs(model, config, given)
    drawn = tuple(name for name in inputs.feed if name not in given)
    return Point(name, inputs.sizes, inputs.feed, drawn, invented=drawn, given=dict(given)), inputs.notes


def counts_from_zero(array: Array, axis: int) -> bool:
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
                if counts_from_zero(array, axis):
                    np.moveaxis(fitted[value.name], axis, -1)[...] = places
            elif sizes[symbol]:
                fitted.pop(value.name, None)
    return fitted


def choose_points(
    model: onnx.ModelProto,
    ranges: Ranges,
    sets: Sequence[dict[str, Array]],
    doubles: bool = False,
    tensorrt: TensorRT | None = None,
) -> tuple[list[Point], list[Fact]]:
    """The points, the user's own first, and the notes on them.

    With `doubles`, a second size for the user's inputs is twice theirs, which keeps sums and multiples intact.
    With `tensorrt`, there are also points between the corners.

    Raises UsageError for what the user gave, and InvalidCase for an input that can have no values.
    """
    axes = {symbol: axis for value in runtime_inputs(model.graph) for axis, symbol in symbols_of(value).items()}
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
            fact("outside_profile", point=name, symbol=symbol, size=size, low=every[symbol][0], high=every[symbol][2])
            for symbol, size in sizes.items()
            if not every[symbol][0] <= size <= every[symbol][2]
        ]
    for position, corner in enumerate(CORNERS):
        sizes = {symbol: span[position] for symbol, span in every.items()}
        if all(point.sizes != sizes for point in points):
            points.append(replace(_made_up(model, sets, sizes), is_assumed=bool(assumed)))
        place = next(place for place, point in enumerate(points) if point.sizes == sizes)
        points[place] = replace(points[place], corners=(*points[place].corners, corner))
    notes += _notes(every, assumed, points)
    if tensorrt:
        sweep = sweep_sizes(model, tensorrt, every) or _one_odd_size(model, axes, every)
        notes += sweep.notes
        for sizes, size_rule in sweep.chosen:
            if all(point.sizes != sizes for point in points):
                points.append(replace(_made_up(model, sets, sizes), is_between=True, size_rule=size_rule))
    return points, notes


def _one_odd_size(model: onnx.ModelProto, axes: dict[str, int], ranges: Ranges) -> Sweep:
    """Stands in where TensorRT has no shapes yet. Strides go wrong at odd sizes, and corners are mostly even."""
    odd = {symbol: min((low + 1) | 1, high) if axes[symbol] else low for symbol, (low, _, high) in ranges.items()}
    return Sweep([(odd, None)] if any(node.op_type in WINDOWED for node in model.graph.node) else [])


def _made_up(model: onnx.ModelProto, sets: Sequence[dict[str, Array]], sizes: Sizes) -> Point:
    fitted = resized(model, sets[0], sizes) if sets else {}
    point = point_at(model, "", model_config({"dims": sizes}), fitted)[0]
    positions = {
        name for name, array in fitted.items() if any(counts_from_zero(array, axis) for axis in range(array.ndim))
    }
    return replace(point, invented=tuple(name for name in point.feed if name not in positions))


def _sizes_in(model: onnx.ModelProto, given: dict[str, Array]) -> Sizes:
    inputs = [value for value in runtime_inputs(model.graph) if value.name in given]
    return {symbol: given[value.name].shape[axis] for value in inputs for axis, symbol in symbols_of(value).items()}


def _assumed_range(symbol: str, axis: int, seen: list[Sizes], doubles: bool) -> Sequence[int]:
    sizes = sorted({given_sizes[symbol] for given_sizes in seen if symbol in given_sizes})
    if not sizes:
        usual = DEFAULT_LENGTH if axis else DEFAULT_BATCH
        sizes = [usual, 2 * usual]
    elif len(sizes) == 1:
        sizes = sorted([sizes[0], 2 * sizes[0] if doubles else other_size(sizes[0])])
    return sizes[0], sizes[-1], sizes[-1]


def _notes(ranges: Ranges, assumed: list[str], points: list[Point]) -> list[Fact]:
    notes = []
    if assumed:
        tried = [f"{symbol} at {ranges[symbol][0]} and {ranges[symbol][2]}" for symbol in assumed]
        notes.append(fact("assumed_ranges", tried=tried))
    if drawn := [name for name in points[0].drawn if all(name in point.drawn for point in points)]:
        notes.append(fact("drawn_inputs", tensors=drawn))
    return notes


def points_of_a_scan(model: onnx.ModelProto, case: Case) -> tuple[list[Point], list[Fact]]:
    """The one point of a scan of the nodes, then another that only tells which of their sizes are symbolic."""
    point, notes = point_at(model, "", case.config, case.tensors)
    others = {symbol: other_size(size) for symbol, size in point.sizes.items()}
    if not others:
        return [point], notes
    return [point, point_at(model, "", case.config | {"dims": others}, resized(model, case.tensors, others))[0]], notes


def wide_feed(model: onnx.ModelProto, point: Point) -> Feed:
    """A point's inputs for a model's fp32 twin. The user's are rounded to this model's types, not to a copy's."""
    feed = dict(point.feed)
    for value in runtime_inputs(model.graph):
        code = value.type.tensor_type.elem_type
        if code and value.name in feed and is_float(dtype := helper.tensor_dtype_to_np_dtype(code)):
            with np.errstate(over="ignore"):
                feed[value.name] = point.given.get(value.name, feed[value.name]).astype(dtype, copy=False)
    return {name: widen(array) for name, array in feed.items()}
