"""Convolution, pooling, resizing, normalisation, products and attention."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trtlab.core.dtypes import BOOL, Shape
from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.torch.functions.declaration import (
    FLOATS,
    LARGE,
    OPTION,
    FunctionGrid,
    Operands,
    declare,
    length,
    positional,
)
from trtlab.space.data import Operand, between, positive, weights

_SHAPES: dict[int, list[Shape]] = {
    1: [(2, 4, 7), (4, 7)],
    2: [(1, 4, 5, 7), (4, 6, 6)],
    3: [(1, 4, 3, 5, 4), (2, 3, 5, 4)],
}
_OUT_CHANNELS = 6
_BIAS: dict[str, Sequence[Any]] = {"has_bias": [True, False]}
_RUNTIME: dict[str, Sequence[Any]] = {"runtime_weights": [None, True]}
_AFFINE: dict[str, Sequence[Any]] = {"affine": [True, False]}


def _bias(config: Config, size: int) -> dict[str, Operand]:
    return {"bias": weights([size], 1)} if config["has_bias"] else {}


def _held_or_given(others: Operands) -> Operands:
    """With `runtime_weights`, the weights are inputs, as where another part of a model computes them."""

    def operands(config: Config) -> dict[str, Operand]:
        is_constant = not config.get("runtime_weights")
        return {name: replace(operand, constant=is_constant) for name, operand in others(config).items()}

    return operands


def _convolution(rank: int, transposed: bool = False, **arguments: Any) -> FunctionGrid:
    def others(config: Config) -> dict[str, Operand]:
        channels, groups = length(config, -rank - 1), config["groups"] or 1
        require(isinstance(groups, int) and groups > 0, "groups must be a positive integer")
        lead = (channels, _OUT_CHANNELS // groups) if transposed else (_OUT_CHANNELS, channels // groups)
        kernel = [config["kernel_size"]] * rank
        return {"weight": weights([*lead, *kernel], channels * kernel[0] ** rank), **_bias(config, _OUT_CHANNELS)}

    sizes = _BIAS | _RUNTIME | {"kernel_size": [3, 2]}
    return declare(
        _SHAPES[rank][:1],
        sizes=sizes,
        others=_held_or_given(others),
        stride=[None, 2],
        dilation=[None, 2],
        groups=[None, 2],
        **arguments,
    )


def _pool(rank: int, **arguments: Any) -> FunctionGrid:
    return declare(
        _SHAPES[rank], kernel_size=[2, 3], stride=[None, 1], padding=[None, 1], ceil_mode=OPTION, **arguments
    )


def _adaptive(rank: int) -> FunctionGrid:
    return declare(_SHAPES[rank], output_size=[1, 2, 3, 4, 9, *([[1] * (rank - 1) + [3]] if rank > 1 else [])])


def _affine(config: Config, shape: Sequence[int]) -> dict[str, Operand]:
    return {name: weights(tuple(shape), 1) for name in ("weight", "bias")} if config["affine"] else {}


def _norm(others: Any, shapes: Sequence[Shape] = ((2, 4, 3, 5), (3, 4, 5)), **arguments: Any) -> FunctionGrid:
    return declare(
        shapes, FLOATS, LARGE, sizes=_AFFINE | _RUNTIME, others=_held_or_given(others), eps=[None, 0.5], **arguments
    )


def _per_channel(config: Config) -> dict[str, Operand]:
    return _affine(config, [length(config, 1)])


def _with_statistics(config: Config) -> dict[str, Operand]:
    mean = weights([length(config, 1)], 1)
    return {"running_mean": mean, "running_var": replace(mean, domain=positive), **_per_channel(config)}


def _trailing(config: Config) -> dict[str, Operand]:
    shape = config["normalized_shape"]
    return _affine(config, shape if isinstance(shape, list) else [shape])


def _product(name: str, shapes: Sequence[Shape], others: Sequence[Shape], **arguments: Any) -> FunctionGrid:
    return declare(
        shapes,
        sizes={"other_shape": others, "constant_other": [False, True]},
        others=lambda config: {name: Operand(config["other_shape"], config["constant_other"])},
        **arguments,
    )


def _attention(config: Config) -> dict[str, Operand]:
    queries, width = length(config, -2), length(config, -1)
    keys = Operand((*config["input_shape"][:-2], config["keys"], width), domain=between(-1, 1))
    masks = {"bool": Operand((queries, config["keys"]), dtype=BOOL), "float": Operand((queries, config["keys"]))}
    return {"key": keys, "value": replace(keys, domain=None)} | (
        {"attn_mask": masks[config["mask"]]} if config["mask"] else {}
    )


def _grid(config: Config) -> dict[str, Operand]:
    rank = len(config["input_shape"]) - 2
    return {"grid": Operand((length(config, 0), *[3] * rank, rank), domain=between(-1.4, 1.4))}


FUNCTIONS = {
    **{f"conv{rank}d": _convolution(rank, padding=[None, 1, "same"]) for rank in (1, 2, 3)},
    **{
        f"conv_transpose{rank}d": _convolution(rank, True, padding=[None, 1], output_padding=[None, 1])
        for rank in (1, 2, 3)
    },
    **{f"max_pool{rank}d": _pool(rank, dilation=[None, 2]) for rank in (1, 2, 3)},
    "avg_pool1d": _pool(1, count_include_pad=[None, False]),
    **{f"avg_pool{rank}d": _pool(rank, count_include_pad=[None, False], divisor_override=[None, 3]) for rank in (2, 3)},
    **{f"adaptive_avg_pool{rank}d": _adaptive(rank) for rank in (1, 2, 3)},
    "adaptive_max_pool2d": _adaptive(2),
    "interpolate": declare(
        [(1, 2, 4, 5), (1, 2, 5), (1, 2, 3, 4, 3)],
        size=[None, 7, 3, 1],
        scale_factor=[None, 2, 1.5, 0.7],
        mode=[None, "nearest-exact", "linear", "bilinear", "bicubic", "area", "trilinear"],
        align_corners=OPTION,
    ),
    "grid_sample": declare(
        [(2, 2, 4, 5)],
        others=_grid,
        mode=[None, "nearest", "bicubic"],
        padding_mode=[None, "border", "reflection"],
        align_corners=[False, True],
    ),
    "batch_norm": _norm(_with_statistics, [(2, 4, 3, 5), (3, 4, 5), (3, 4)]),
    "instance_norm": _norm(_per_channel),
    "group_norm": _norm(_per_channel, num_groups=[2, 1, 4]),
    "layer_norm": _norm(_trailing, normalized_shape=[[5], [4, 5]]),
    "rms_norm": _norm(
        lambda config: {name: operand for name, operand in _trailing(config).items() if name == "weight"},
        normalized_shape=[[5], [4, 5]],
    ),
    "linear": declare(
        [(3, 4), (2, 3, 4), (4,)],
        sizes=_BIAS | _RUNTIME,
        others=_held_or_given(lambda config: {"weight": weights([5, length(config, -1)], 4), **_bias(config, 5)}),
    ),
    "matmul": _product("other", [(3, 4), (4,), (2, 3, 4)], [(4, 5), (4,), (2, 4, 5), (3, 1, 4, 2)]),
    "bmm": _product("mat2", [(2, 3, 4)], [(2, 4, 5)]),
    "addmm": declare(
        [(3, 5), (5,)],
        FLOATS,
        ("signed", "nonfinite"),
        others=lambda config: {"mat1": Operand((3, 4)), "mat2": weights((4, 5), 4)},
        beta=[None, 0, 0.5],
        alpha=[None, -2],
    ),
    "einsum": _product(
        "y",
        [(4, 4)],
        [(4, 4)],
        arrange=positional("equation", "x", "y"),
        equation=["ij,jk->ik", "ij,ij->", "ii,jk->ikj", "ij,kj"],
    ),
    "cdist": _product(
        "x2",
        [(3, 4), (2, 3, 4)],
        [(5, 4), (30, 4)],
        p=[None, 1, 0, 3, float("inf")],
    ),
    "pdist": declare([(4, 3)], p=[None, 1, 0, 3, float("inf")]),
    "scaled_dot_product_attention": declare(
        [(1, 2, 4, 8), (2, 4, 8)],
        sizes={"keys": [4, 6, 512], "mask": [None, "bool", "float"]},
        others=_attention,
        is_causal=OPTION,
        scale=[None, 0.7],
    ),
}
