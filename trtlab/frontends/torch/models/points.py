"""The inputs at which a PyTorch model is tried: the user's own, and those cut or repeated to other sizes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from trtlab.core.dtypes import Array, Feed, Shape, is_float
from trtlab.core.errors import UsageError, unknown
from trtlab.core.model import CORNERS, Point, Sizes
from trtlab.frontends.torch.models.record import Record, Value
from trtlab.space.given import UnfitValues, check_values


def resized(array: Array, shape: Sequence[int]) -> Array:
    """Cut or repeated along each axis, so that ids stay ids and a mask stays a mask."""
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap") if array.size else np.zeros(shape, array.dtype)
    return array


def shape_at(value: Value, sizes: Mapping[str, int]) -> Shape:
    return tuple(sizes[size] if isinstance(size, str) else size for size in value.dims or ())


def sizes_of(record: Record, feed: Feed) -> Sizes:
    """The named sizes that these inputs have. Raises UsageError if they don't fit the model."""
    names, sizes = [value.name for value in record.inputs], dict[str, int]()
    for name in feed.keys() - set(names):
        raise unknown("model input", name, names)
    for value in record.inputs:
        if value.name not in feed:
            raise UsageError(f"the model's input {value.name} is not among the tensors")
        shape = feed[value.name].shape
        for size, given in zip(value.dims or (), shape, strict=False):
            if isinstance(size, str) and record.ranges[size][0] <= given <= record.ranges[size][2]:
                sizes.setdefault(size, given)
        if tuple(sizes.get(size, size) for size in value.dims or ()) != shape:  # type: ignore[arg-type]
            spans = [
                f"{record.ranges[size][0]}..{record.ranges[size][2]}" if isinstance(size, str) else str(size)
                for size in value.dims or ()
            ]
            raise UsageError(
                f"the model's input {value.name} has shape [{', '.join(spans)}], and the given one {list(shape)}"
            )
        try:
            check_values(f"the model's input {value.name}", feed[value.name], value.numpy_dtype)
        except UnfitValues as error:
            raise UsageError(str(error)) from None
    return sizes


def points_of(record: Record, sets: Sequence[Feed], variations: Iterable[int] = ()) -> list[Point]:
    """The given sets, each corner of the profile that none of them is at, and two sizes between the corners."""
    points = []
    for number, given in enumerate(sets, 1):
        with np.errstate(over="ignore"):
            feed = {value.name: given[value.name].astype(value.numpy_dtype) for value in record.inputs}
        name = f"your inputs {number}" if len(sets) > 1 else "your inputs"
        points.append(Point(name, sizes_of(record, given), feed, given=dict(given)))
    for place, corner in enumerate(CORNERS):
        sizes = {name: span[place] for name, span in record.ranges.items()}
        at = next((at for at, point in enumerate(points) if point.sizes == sizes), len(points))
        points += [] if at < len(points) else [_resized(record, points[0], corner, sizes)]
        points[at] = replace(points[at], corners=(*points[at].corners, corner))
    # An odd size and an even one, since a stride or a split often serves only one of those.
    for step in (1, 2):
        sizes = {name: min(max(low, 2) + step, high) for name, (low, _, high) in record.ranges.items()}
        if all(point.sizes != sizes for point in points):
            points.append(replace(_resized(record, points[0], "between", sizes), is_between=True))
    return points + [_varied(points[number % len(sets)], number) for number in variations]


def _resized(record: Record, point: Point, name: str, sizes: Sizes) -> Point:
    def at_these_sizes(feed: Feed) -> Feed:
        return {value.name: resized(feed[value.name], shape_at(value, sizes)) for value in record.inputs}

    return Point(name, sizes, at_these_sizes(point.feed), invented=tuple(point.feed), given=at_these_sizes(point.given))


def _varied(point: Point, number: int) -> Point:
    """Floats are scaled and shaken, and ids are shuffled. Masks stay."""
    rng, feed = np.random.default_rng(number), {}
    for name, array in point.feed.items():
        if is_float(array.dtype):
            factors = rng.uniform(0.5, 2) * rng.uniform(0.8, 1.2, array.shape)
            feed[name] = np.asarray(array * factors).astype(array.dtype)
        else:
            feed[name] = rng.permutation(array.ravel()).reshape(array.shape) if array.max(initial=0) > 1 else array
    return Point(f"varied inputs {number + 1}", point.sizes, feed, invented=tuple(feed), is_variation=True)
