"""Padding rules that conv2d and pool2d share."""

from collections.abc import Sequence

from trtlab.core.endings import require
from trtlab.core.values import Config


def check_pair(c: Config, name: str) -> None:
    require(len(c[name]) == 2 and min(c[name]) >= 1, f"{name} must be two positive numbers")


def check_paddings(c: Config) -> None:
    require(len(c["paddings"]) in (2, 4), "paddings must be [h, w] or [top, bottom, left, right]")
    require(min(c["paddings"]) >= 0, "paddings must not be negative")


def pads(c: Config, sizes: Sequence[int], extents: Sequence[int]) -> list[tuple[int, int]]:
    """(before, after) for height and width."""
    if c["padding_algorithm"] == "VALID":
        return [(0, 0), (0, 0)]
    if c["padding_algorithm"] == "SAME":
        totals = [
            max((-(-n // stride) - 1) * stride + extent - n, 0)
            for n, stride, extent in zip(sizes, c["strides"], extents, strict=True)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    given = c["paddings"]
    return [(given[0],) * 2, (given[1],) * 2] if len(given) == 2 else [tuple(given[:2]), tuple(given[2:])]


def onnx_padding(c: Config, sizes: Sequence[int | None], extents: Sequence[int]) -> Config:
    """The padding attributes of an ONNX Conv or pool."""
    if c["padding_algorithm"] == "SAME" and None in sizes:
        return {"auto_pad": "SAME_UPPER"}
    (top, bottom), (left, right) = pads(c, [n or 0 for n in sizes], extents)
    return {"pads": [top, left, bottom, right]}
