"""Functions that read or write at given positions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trtlab.core.dtypes import BOOL, INT64, PRECISIONS, Array
from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.torch.calls import Tensor
from trtlab.frontends.torch.functions.declaration import (
    INDEX_SIZES,
    LARGE,
    OPTION,
    FunctionGrid,
    declare,
    index,
    length,
    positional,
)
from trtlab.space.data import Operand, Rng, indices, weights

_SHAPES = [(4, 5), (5,)]
_TYPES = ("float32", "int64")
_SIGNED = INDEX_SIZES | {"negative_indices": [False, True]}
_INDEXED_SHAPES = [*_SHAPES, (4, 5, 6), (4, 5, 4, 6)]
# A letter for each axis: i is an index, s a scalar index, m a mask, and a colon takes the whole axis. Unset is "i".
_SUBSCRIPTS: dict[str, Sequence[Any]] = {
    "subscripts": [None, ":i", "ii", "i:i", ":ii", "s", "m", ":m"],
    "index_shape": [None, [1], [2, 2]],
}
_TABLE = (7, 3)


def _distinct(config: Config, shape: list[int], dim: int) -> Operand:
    """No position twice along `dim`, as the result of writing one twice is not defined."""
    limit = length(config, dim)

    def domain(values: Array, rng: Rng) -> Array:
        whole = [limit if axis == dim % values.ndim else size for axis, size in enumerate(values.shape)]
        chosen = rng.random(whole).argsort(dim).take(np.arange(values.shape[dim]) % limit, dim)
        return chosen - limit if config.get("negative_indices") else chosen

    return Operand(tuple(shape), config["constant_indices"], domain, INT64)


def _smaller(config: Config) -> list[int]:
    """The shape of an index: that of `x`, or less on every side."""
    return [max(size - config["index_smaller_by"], 1) for size in config["input_shape"]]


def _gathered(config: Config) -> dict[str, Operand]:
    return {"index": index(config, _smaller(config), length(config, config["dim"]))}


def _scattered(config: Config) -> dict[str, Operand]:
    source = {"src": Operand(config["input_shape"])} if config.get("value") is None else {}
    return {"index": _distinct(config, _smaller(config), config["dim"]), **source}


def _accumulated(config: Config) -> dict[str, Operand]:
    return _gathered(config) | {"src": Operand(config["input_shape"])}


def _subscripts(config: Config, is_distinct: bool = False) -> dict[str, Operand]:
    """The tensors within `x[...]`. Each letter of `subscripts` stands for one, as `_SUBSCRIPTS` tells."""
    operands, pattern = {}, _pattern(config)
    for dim, letter in enumerate(pattern):
        size, name = length(config, dim), f"index{dim or ''}"
        shape = {"i": config.get("index_shape") or [3], "s": []}.get(letter)
        if letter == "m":
            operands[name] = Operand((size,), config["constant_indices"], _three_places, BOOL)
        elif shape is not None and is_distinct:
            operands[name] = replace(index(config, shape, size), domain=partial(_without_repeats, config, size))
        elif shape is not None:
            operands[name] = index(config, shape, size)
    return operands


def _pattern(config: Config) -> str:
    pattern = config.get("subscripts") or "i"
    require(isinstance(pattern, str) and set(pattern) <= set("ism:"), "subscripts is made of the letters i, s, m and :")
    return str(pattern)


def _three_places(values: Array, rng: Rng) -> Array:
    """A mask that picks as many places as an index does."""
    return rng.permutation(values.size) < 3


def _without_repeats(config: Config, limit: int, values: Array, rng: Rng) -> Array:
    require(values.size <= limit, "the result of writing a position twice is not defined")
    chosen = rng.permutation(limit)[: values.size].reshape(values.shape)
    return np.asarray(chosen - limit if config.get("negative_indices") else chosen)


def _in_brackets(tensors: dict[str, Tensor]) -> list[Tensor | None]:
    dims = [int(name.removeprefix("index") or 0) for name in tensors if name.startswith("index")]
    return [tensors.get(f"index{dim or ''}") for dim in range(max(dims, default=0) + 1)]


def _put(config: Config) -> dict[str, Operand]:
    subscripts, pattern = _subscripts(config, not config["accumulate"]), _pattern(config)
    picked = [] if set(pattern) <= set("s:") else config.get("index_shape") or [3]
    kept = [size for dim, size in enumerate(config["input_shape"]) if pattern[dim : dim + 1] in (":", "")]
    # As in NumPy, the picked positions go first, unless their indices stand side by side.
    place = 0 if ":" in pattern.strip(":") else len(pattern) - len(pattern.lstrip(":"))
    shape = [*kept[:place], *picked, *kept[place:]]
    return subscripts | {
        "values": Operand(tuple({"scalar": [], "row": shape[-1:]}.get(str(config.get("values_are")), shape)))
    }


def _put_arguments(tensors: dict[str, Tensor], arguments: Config) -> tuple[tuple[Any, ...], Config]:
    return (tensors["x"], tuple(_in_brackets(tensors)), tensors["values"]), arguments


def _added(config: Config) -> dict[str, Operand]:
    rows, shape = index(config, [3], length(config, config["dim"])), list(config["input_shape"])
    shape[config["dim"]] = 3
    return {"index": rows, "source": Operand(tuple(shape))}


def _along(others: Any, **arguments: Any) -> FunctionGrid:
    sizes = INDEX_SIZES | {"index_smaller_by": [0, 1]}
    return declare(_SHAPES, _TYPES, LARGE[1:], sizes=sizes, others=others, dim=[0, -1], **arguments)


def _table(config: Config) -> dict[str, Operand]:
    return {"weight": replace(weights(_TABLE, 1), dtype=PRECISIONS[config["precision"]])}


FUNCTIONS = {
    "gather": _along(_gathered),
    "scatter": _along(_scattered, value=[None, 2.5]),
    "scatter_add": _along(_accumulated),
    "scatter_reduce": _along(_accumulated, reduce=["sum", "amax", "mean"]),
    "index_select": declare(
        _SHAPES,
        sizes=INDEX_SIZES | {"index_shape": [[3], []]},
        others=lambda config: {"index": index(config, config["index_shape"], length(config, config["dim"]))},
        dim=[0, -1],
    ),
    "take": declare(
        _SHAPES, sizes=_SIGNED, others=lambda config: {"index": index(config, [2, 3], math.prod(config["input_shape"]))}
    ),
    "index": declare(
        _INDEXED_SHAPES,
        sizes=_SIGNED | _SUBSCRIPTS,
        others=lambda config: _subscripts(config | {"index_shape": config.get("index_shape") or [2, 3]}),
        arrange=lambda tensors, arguments: ((tensors["x"], _in_brackets(tensors)), arguments),
    ),
    "index_put": declare(
        _INDEXED_SHAPES,
        _TYPES,
        LARGE[1:],
        sizes=_SIGNED | _SUBSCRIPTS | {"values_are": [None, "scalar", "row"]},
        others=_put,
        arrange=_put_arguments,
        accumulate=OPTION,
    ),
    "index_add": declare(
        _SHAPES,
        _TYPES,
        sizes=INDEX_SIZES,
        others=_added,
        arrange=positional("x", "dim", "index", "source"),
        dim=[0, -1],
        alpha=[None, 2],
    ),
    "embedding": declare(
        [(2, 3), (4,)], ("int64", "int32"), domain=indices(0, _TABLE[0]), others=_table, padding_idx=[None, 2, -1]
    ),
    "embedding_bag": declare(
        [(2, 3)],
        ("int64",),
        domain=indices(0, _TABLE[0]),
        others=_table,
        mode=[None, "sum", "max"],
        padding_idx=[None, 2],
    ),
    "one_hot": declare([(2, 3), (4,)], ("int64",), domain=indices(0, 5), num_classes=[5, 8]),
    "nonzero": declare(_SHAPES, ("bool", "int64", "float32")),
}
