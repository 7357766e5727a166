"""Grids at the sizes of real models. The default grids are so small that a latency shows only a kernel's start."""

from typing import Any

from trtlab.core.errors import UsageError

_FLOATS = {"precision": ["fp32", "fp16", "bf16"]}
_IMAGES = [[batch, *rest] for rest in ([64, 56, 56], [128, 28, 28], [256, 14, 14]) for batch in (2, 8)]
_POOL = {"input_shape": [[8, 64, 112, 112], [8, 256, 56, 56], [32, 64, 56, 56]], "kernel_shape": [[2, 2], [3, 3]]}
_STRIDES = {"strides": [[1, 1], [2, 2]]}
_TOKENS = {"input_shape": [[rows, width] for rows in (1024, 4096) for width in (768, 1024, 2048)]}
_KEYS = [2, 16, 512, 64]

LATENCY_GRIDS: dict[str, dict[str, list[Any]]] = {
    "Conv": {
        "input_shape": _IMAGES,
        "kernel_shape": [[1, 1], [3, 3]],
        "out_channels": [64, 256],
        "auto_pad": ["SAME_UPPER"],
        **_STRIDES,
        **_FLOATS,
    },
    "conv2d": {
        "input_shape": _IMAGES,
        "kernel_size": [[1, 1], [3, 3]],
        "out_channels": [64, 256],
        "padding_algorithm": ["SAME"],
        **_STRIDES,
        **_FLOATS,
    },
    "MatMul": {
        "input_shape": [[rows, 1024] for rows in (1, 16, 128, 512, 1000, 2048)],
        "other_shapes": [{"B": [1024, columns]} for columns in (768, 1001, 1024, 4096)],
        "other_inputs": ["constant", "runtime"],
        **_FLOATS,
    },
    "Attention": {
        "input_shape": [[2, 16, length, 64] for length in (1, 64, 256, 512)],
        "is_causal": [0, 1],
        "other_shapes": [{"K": _KEYS, "V": _KEYS}],
        "opset": [23],
        "precision": ["fp16", "bf16"],  # fp32 has no fused kernel
    },
    "MaxPool": _POOL | _STRIDES | _FLOATS,
    "AveragePool": _POOL | _STRIDES | _FLOATS,
    "LayerNormalization": _TOKENS | _FLOATS,
    "Softmax": _TOKENS | _FLOATS,
    "GroupNormalization": {"input_shape": [[2, 320, 64, 64], [2, 640, 32, 32]], "num_groups": [8, 32], **_FLOATS},
}


def latency_grid(op: str) -> dict[str, list[Any]]:
    if op not in LATENCY_GRIDS:
        raise UsageError(f"{op} has no latency grid; these have one: {', '.join(LATENCY_GRIDS)}")
    return LATENCY_GRIDS[op]
