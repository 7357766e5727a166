"""Non-maximum suppression."""

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.trt.network.semantics.base import Arguments, Undefined, computes, no_nan, require_fit


def _overlap(low: Array, high: Array, box: int, others: list[int]) -> Array:
    """Intersection over union of one box with others, in fp32 as the threshold is."""
    area = (high - low).prod(-1)
    shared = (np.minimum(high[box], high[others]) - np.maximum(low[box], low[others])).clip(0).prod(-1)
    return np.nan_to_num(shared / (area[box] + area[others] - shared)).astype(np.float32)


@computes("NMS")
def nms(args: Arguments) -> tuple[Array, Array]:
    boxes, scores, per_class = args.inputs[:3]
    no_nan("NMS", boxes, scores)
    require_fit(boxes.shape[:2] == scores.shape[:2], "each box needs one row of scores")
    most_overlap, least_score = args.input(3, 0.0), args.input(4, 0.0)
    if not 0 <= most_overlap <= 1:
        raise Undefined("TensorRT takes an IoU threshold from 0 to 1")
    first, second = boxes[..., :2], boxes[..., 2:]
    if args["bounding_box_format"] == "CENTER_SIZES":
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for batch, table in enumerate(scores):
        kept: dict[int, list[int]] = {}
        for flat in np.argsort(-table.T, axis=None, kind="stable")[: args["topk_box_limit"]]:
            label, box = divmod(int(flat), len(table))
            others = kept.setdefault(label, [])
            if table[box, label] <= least_score or len(others) >= per_class:
                continue
            low, high = (corners[batch] if boxes.ndim == 3 else corners[batch, :, label] for corners in (lows, highs))
            if (_overlap(low, high, box, others) <= most_overlap).all():
                others.append(box)
                selected.append((batch, label, box))
                if np.count_nonzero(table == table[box, label]) > 1:
                    raise Undefined("TensorRT leaves the order of boxes with one score open")
    return np.array(selected, np.int64).reshape(-1, 3), np.array(len(selected))
