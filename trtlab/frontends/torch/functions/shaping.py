"""Functions that move, repeat or cut values without changing them."""

from typing import Any

import numpy as np

from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.torch.calls import Tensor
from trtlab.frontends.torch.functions.declaration import LARGE, declare, length, positional
from trtlab.space.data import Operand

_SHAPES = [(2, 3, 5), (5,)]
_TYPES = ("float32", "int64")


def _second(config: Config) -> dict[str, Operand]:
    dtype = np.dtype(config["other_dtype"]) if config["other_dtype"] else None
    return {"y": Operand(config["input_shape"], config["constant_other"], dtype=dtype)}


def _inserted(config: Config) -> dict[str, Operand]:
    shape, size = list(config["input_shape"]), length(config, config["dim"])
    require(config["step"] != 0, "step can't be 0")
    shape[config["dim"] or 0] = len(range(size)[config["start"] : config["end"] : config["step"]])
    return {"src": Operand(tuple(shape))}


def _as_a_list(tensors: dict[str, Tensor], arguments: Config) -> tuple[tuple[Any, ...], Config]:
    return (list(tensors.values()),), arguments


_JOINING = declare(
    _SHAPES,
    _TYPES,
    sizes={"other_dtype": [None, "float32"], "constant_other": [False, True]},
    others=_second,
    arrange=_as_a_list,
    dim=[None, -1, 1],
)
_TRIANGLE = declare([(4, 5), (2, 5, 3)], _TYPES, ("large", "nonfinite"), diagonal=[None, 1, -2, 9])

FUNCTIONS = {
    "reshape": declare([(2, 3, 4), (0, 4)], shape=[[-1], [4, -1], [2, 0, 2], [1, 6, 4]]),
    "flatten": declare([*_SHAPES, ()], start_dim=[None, 1, -2], end_dim=[None, 1]),
    "squeeze": declare([(1, 3, 1, 2), (1,), (2, 3)], dim=[None, 0, -2, 1, [0, 2], []]),
    "unsqueeze": declare([*_SHAPES, ()], dim=[0, -1, -2, 1]),
    "permute": declare([(2, 3, 4), (3, 3, 3)], dims=[[2, 0, 1], [-1, -3, -2], [0, 1, 2]]),
    "transpose": declare(_SHAPES, dim0=[0, -1], dim1=[-1, 1]),
    "expand": declare([(3, 1), (1,), (1, 3, 1)], size=[[3, 4], [-1, 4], [2, -1, 4], [2, 3, -1], [3, 0]]),
    "repeat": declare([(2, 3), (3,)], arrange=positional("x", "repeats"), repeats=[[2, 1], [2, 1, 3], [1, 0], [2]]),
    "tile": declare([(2, 3), (3,)], dims=[[2], [2, 1, 3], [1, 0]]),
    "repeat_interleave": declare([(2, 3), (3,)], repeats=[2, 1], dim=[None, 0, -1]),
    "flip": declare([*_SHAPES, (1, 4)], dims=[[0], [-1], [0, -1], []]),
    "roll": declare([(2, 5), (5,)], shifts=[1, -2, 7, -7, 0, [1, -2]], dims=[None, 0, -1, [0, 1], [-1, -1]]),
    "slice": declare(
        [(2, 5), (5,)],
        arrange=positional("x", "dim", "start", "end", "step"),
        dim=[-1],
        start=[None, 1, -2, -9, 9],
        end=[None, 3, -1, -9, 9],
        step=[1, 2],
    ),
    "slice_scatter": declare(
        [(2, 5), (1, 2, 5, 3)],
        others=_inserted,
        dim=[-1, 1, 2],
        start=[None, 1, -2, -9],
        end=[None, 3, -1, 9],
        step=[None, 2],
    ),
    "narrow": declare(_SHAPES, dim=[-1, 0], start=[0, 1, -2], length=[2, 0]),
    "select": declare(_SHAPES, dim=[0, -1], index=[1, -1, -2]),
    "split": declare(_SHAPES, split_size_or_sections=[2, 7, [1, 4], [2, 0, 3]], dim=[-1, 0]),
    "chunk": declare(_SHAPES, chunks=[2, 4, 7], dim=[None, -1]),
    "unbind": declare(_SHAPES, dim=[None, -1]),
    "cat": _JOINING,
    "stack": _JOINING,
    "diagonal": declare([(4, 4), (3, 5), (2, 3, 4)], offset=[None, 1, -2, 6], dim1=[None, -1], dim2=[None, 0]),
    "tril": _TRIANGLE,
    "triu": _TRIANGLE,
    "as_strided": declare([(4, 5)], size=[[2, 3]], stride=[[5, 1], [1, 2], [0, 3]], storage_offset=[None, 2]),
    "pad": declare(
        [(1, 2, 4, 5), (2, 3, 5)],
        _TYPES,
        LARGE[1:],
        pad=[[1, 2], [2, 0, 1, 3], [-1, 2], [0, -2]],
        mode=[None, "reflect", "replicate", "circular"],
        value=[None, 2.5],
    ),
    "pixel_shuffle": declare([(1, 8, 2, 3), (36, 1, 2)], upscale_factor=[2, 3]),
    "pixel_unshuffle": declare([(1, 2, 4, 6), (1, 6, 6)], downscale_factor=[2, 3]),
    "unfold": declare([(1, 2, 5, 6)], kernel_size=[2, [3, 2]], stride=[None, 2], padding=[None, 1], dilation=[None, 2]),
    "full_like": declare([(2, 3)], _TYPES, fill_value=[2, 2.5, 2**24 + 1], dtype=[None, "int64", "float32"]),
}
