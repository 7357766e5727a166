"""Functions that read or write at given positions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from trtlab.core.dtypes import INT64, PRECISIONS, Array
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


def _put(config: Config) -> dict[str, Operand]:
    rows = index(config, [3], length(config, 0)) if config["accumulate"] else _distinct(config, [3], 0)
    return {"index": rows, "values": Operand((3, *config["input_shape"][1:]))}


def _put_arguments(tensors: dict[str, Tensor], arguments: Config) -> tuple[tuple[Any, ...], Config]:
    return (tensors["x"], (tensors["index"],), tensors["values"]), arguments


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
        _SHAPES,
        sizes=_SIGNED,
        others=lambda config: {"index": index(config, [2, 3], length(config, 0))},
        arrange=lambda tensors, arguments: ((tensors["x"], [tensors["index"]]), arguments),
    ),
    "index_put": declare(
        _SHAPES, _TYPES, LARGE[1:], sizes=_SIGNED, others=_put, arrange=_put_arguments, accumulate=OPTION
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
