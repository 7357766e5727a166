"""Other inputs like the user's, to hunt for larger values and to prove a fixed copy on."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx

from trtlab.core.dtypes import Array, is_float
from trtlab.core.model import Point
from trtlab.frontends.onnx.graph import attributes_of
from trtlab.frontends.onnx.model import model_config
from trtlab.frontends.onnx.models.flow import MOVES, node_graph
from trtlab.frontends.onnx.models.points import counts_from_zero, point_at

_MAX_SETTING_SIZE = 4


def variations(model: onnx.ModelProto, points: list[Point], numbers: Iterable[int]) -> list[Point]:
    """A point for each number, which also seeds it. They have the sizes of the user's points, or else the opt's."""
    own = [point for point in points if point.name] or [point for point in points if "opt" in point.corners]
    tables, varied = _table_lengths(model), []
    for number in numbers:
        point, rng = own[number % len(own)], np.random.default_rng(number)
        given = {name: _varied(array, tables.get(name), number, rng) for name, array in point.given.items()}
        for name in tables.keys() & set(point.drawn):
            given[name] = _varied(point.feed[name], tables[name], number, rng)
        config = model_config({"dims": point.sizes, "data_seed": number + 1})
        made = point_at(model, f"varied inputs {number + 1}", config, given)[0]
        varied.append(replace(made, invented=tuple(made.feed), is_variation=True))
    return varied


def uneven_point(model: onnx.ModelProto, points: list[Point]) -> list[Point]:
    """Where each of the user's tensors holds one value throughout, a point at which they vary. Otherwise none."""
    own = [point for point in points if point.name]
    arrays = [array for point in own for array in point.given.values() if array.size > _MAX_SETTING_SIZE]
    if not arrays or any(own[0].drawn) or any((array != array.flat[0]).any() for array in arrays):
        return []
    rng = np.random.default_rng(0)
    given = {
        name: _uneven(array, rng) if array.size > _MAX_SETTING_SIZE else array for name, array in own[0].given.items()
    }
    made = point_at(model, "uneven inputs", model_config({"dims": own[0].sizes}), given)[0]
    return [replace(made, invented=tuple(made.feed), is_variation=True)]


def _uneven(array: Array, rng: np.random.Generator) -> Array:
    """Ones and zeros may be a mask, so they become both."""
    if array.flat[0] in (0, 1):
        is_set = rng.random(array.shape) < 0.7
        is_set[..., 0] = True
        return is_set.astype(array.dtype)
    return (array * rng.uniform(0.5, 1, array.shape)).astype(array.dtype)


def _table_lengths(model: onnx.ModelProto) -> dict[str, int]:
    """For each input that picks rows of a weight, as token ids do, how many rows there are."""
    graph, weights = node_graph(model.graph), {tensor.name: tensor.dims for tensor in model.graph.initializer}
    lookups = [node for node in model.graph.node if node.op_type == "Gather" and weights.get(node.input[0])]
    lengths: dict[str, int] = {}
    for name in graph.inputs:
        moved = graph.downstream([name], lambda node: node.op in MOVES - {"Gather"} or node.op == "Cast")
        if rows := [
            weights[node.input[0]][attributes_of(node).get("axis", 0)] for node in lookups if node.input[1] in moved
        ]:
            lengths[name] = min(rows)
    return lengths


def _varied(array: Array, rows: int | None, number: int, rng: np.random.Generator) -> Array:
    """Masks, positions, sizes and settings stay as they are, since other values may mean nothing."""
    if rows and not any(counts_from_zero(array, axis) for axis in range(array.ndim)):
        # Vocabularies start with their commonest tokens, so every other variation prefers those.
        ids = rng.integers(0, rows, array.shape) if number % 2 else rows ** rng.random(array.shape) - 1
        is_replaced = rng.random(array.shape) < (0.3, 0.7, 1.0)[number % 3]
        return np.where(is_replaced, ids, array).astype(array.dtype)
    if not is_float(array.dtype) or array.size <= _MAX_SETTING_SIZE or len(np.unique(array)) <= 2:
        return array
    # A blend with itself, shifted along one axis, stays within the range of each feature on the other axes.
    axis = _axis_to_shift(array, number)
    shifted = np.roll(array, rng.integers(1, array.shape[axis]), axis).astype(np.float64)
    share = rng.uniform(0.5, 1)
    with np.errstate(invalid="ignore"):
        blend = share * shifted + (1 - share) * array.astype(np.float64)
    return np.where(np.isfinite(blend), blend, array.astype(np.float64))


def _axis_to_shift(array: Array, number: int) -> int:
    """In turn, the axes along which the values are alike. Features of different scales must not change places."""
    values = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
    unevenness = {}
    for axis in (axis for axis, size in enumerate(array.shape) if size > 1):
        sizes = np.sqrt((np.moveaxis(values, axis, 0).reshape(array.shape[axis], -1) ** 2).mean(1))
        unevenness[axis] = sizes.std() / (sizes.mean() or 1)
    alike = [axis for axis, value in unevenness.items() if value <= 2 * min(unevenness.values())]
    return alike[number % len(alike)]
