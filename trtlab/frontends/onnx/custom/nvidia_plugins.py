"""What some of NVIDIA's plugins compute, as their documentation describes it. None has been compared on a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtlab.core.dtypes import Array

_MOST_CANDIDATES = 4096  # only the best scores of an image take part
_CENTRE_AND_SIZE = 1


def efficient_nms(
    boxes: Array,
    scores: Array,
    anchors: Array | None = None,
    *,
    score_threshold: float = 0.0,
    iou_threshold: float = 0.5,
    max_output_boxes: int = 100,
    background_class: int = -1,
    score_activation: int = 0,
    class_agnostic: int = 0,
    box_coding: int = 0,
    **others: Any,
) -> tuple[Array, Array, Array, Array]:
    """For each image, the number of detections and their corners, scores and classes. Unused places hold zeros."""
    threshold, overlap, most, background, has_sigmoid, is_agnostic, coding = (
        np.asarray(value).item()  # exporters write some as lists of one
        for value in (
            *(score_threshold, iou_threshold, max_output_boxes, background_class),
            *(score_activation, class_agnostic, box_coding),
        )
    )
    images, count, classes = scores.shape
    corners = _corners(boxes.reshape(images, count, -1, 4), anchors, coding == _CENTRE_AND_SIZE)
    corners = np.broadcast_to(corners, (images, count, classes, 4))
    likelihoods = 1 / (1 + np.exp(-scores)) if has_sigmoid else scores
    found = np.zeros((images, 1), np.int32)
    best_boxes, best_scores = np.zeros((images, most, 4), np.float32), np.zeros((images, most), np.float32)
    best_classes = np.zeros((images, most), np.int32)
    for image in range(images):
        places, labels = np.nonzero((likelihoods[image] >= threshold) & (np.arange(classes) != background))
        order = np.argsort(-scores[image, places, labels], kind="stable")[:_MOST_CANDIDATES]
        places, labels = places[order], labels[order]
        kept = _survivors(
            corners[image, places, labels], np.zeros_like(labels) if is_agnostic else labels, overlap, most
        )
        found[image] = len(kept)
        best_boxes[image, : len(kept)] = corners[image, places[kept], labels[kept]]
        best_scores[image, : len(kept)] = likelihoods[image, places[kept], labels[kept]]
        best_classes[image, : len(kept)] = labels[kept]
    return found, best_boxes, best_scores, best_classes


def _corners(boxes: Array, anchors: Array | None, is_centred: bool) -> Array:
    """Boxes of the shape [images, boxes, classes or 1, 4] as two corners each."""
    if not is_centred:
        return boxes if anchors is None else _in_order(boxes) + _in_order(anchors[:, :, None])
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    if anchors is not None:
        centres = centres * anchors[:, :, None, 2:] + anchors[:, :, None, :2]
        sizes = np.exp(sizes) * anchors[:, :, None, 2:]
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def _in_order(corners: Array) -> Array:
    first, second = corners[..., :2], corners[..., 2:]
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)


def _survivors(corners: Array, labels: Array, overlap: float, most: int) -> list[int]:
    """Of boxes in the order of their scores, the places of those that no better one of their label overlaps."""
    ordered = _in_order(corners)
    low, high = ordered[:, :2], ordered[:, 2:]
    areas, is_alive = (high - low).prod(1), np.ones(len(corners), bool)
    kept: list[int] = []
    while is_alive.any() and len(kept) < most:
        kept.append(best := int(is_alive.argmax()))
        shared = (np.minimum(high, high[best]) - np.maximum(low, low[best])).clip(min=0).prod(1)
        shares = np.where(shared > 0, shared / (areas + areas[best] - shared), 0)
        is_alive &= (labels != labels[best]) | (shares < overlap)
        is_alive[best] = False
    return kept


def modulated_deform_conv(
    x: Array,
    offset: Array,
    mask: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Sequence[int] | int = 1,
    padding: Sequence[int] | int = 0,
    dilation: Sequence[int] | int = 1,
    group: int = 1,
    deformable_group: int = 1,
    groups: int | None = None,  # MMCV's and MMDeploy's exporters spell those two so
    deform_groups: int | None = None,
    **others: Any,
) -> Array:
    """A convolution that reads each tap at an offset, by bilinear interpolation with zeros outside, times a mask."""
    group, offset_groups = groups or group, deform_groups or deformable_group
    strides, pads, dilations = (np.broadcast_to(value, 2) for value in (stride, padding, dilation))
    (images, channels), (filters, _, *kernel), size = x.shape[:2], weight.shape, offset.shape[2:]
    offsets = offset.reshape(images, offset_groups, *kernel, 2, *size)
    masks = mask.reshape(images, offset_groups, *kernel, *size)
    grouped = x.reshape(images, offset_groups, -1, *x.shape[2:])
    starts = [np.arange(size[axis]) * strides[axis] - pads[axis] for axis in range(2)]
    y = np.zeros((images, group, filters // group, size[0] * size[1]))
    for row, column in np.ndindex(*kernel):
        rows = starts[0][:, None] + row * dilations[0] + offsets[:, :, row, column, 0]
        columns = starts[1] + column * dilations[1] + offsets[:, :, row, column, 1]
        taps = _bilinear(grouped, rows, columns) * masks[:, :, row, column].reshape(images, offset_groups, 1, -1)
        weights = weight[:, :, row, column].reshape(group, filters // group, channels // group)
        y += weights @ taps.reshape(images, group, channels // group, -1)
    y = y.reshape(images, filters, *size)
    return y if bias is None else y + bias.reshape(-1, 1, 1)


def _bilinear(x: Array, rows: Array, columns: Array) -> Array:
    """`x` is [images, groups, channels, height, width], and each group is read at its own places."""
    height, width = x.shape[3:]
    rows, columns = (places.reshape(*places.shape[:2], 1, -1) for places in (rows, columns))
    flat, total = x.reshape(*x.shape[:3], -1), np.zeros(())
    for row in (np.floor(rows), np.floor(rows) + 1):
        for column in (np.floor(columns), np.floor(columns) + 1):
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            places = np.where(is_inside, row * width + column, 0).astype(np.int64)
            share = (1 - np.abs(rows - row)) * (1 - np.abs(columns - column))
            total = total + np.where(is_inside, share * np.take_along_axis(flat, places, 3), 0)
    return total


REFERENCES: dict[str, Any] = {
    "EfficientNMS_TRT": efficient_nms,
    "ModulatedDeformConv2d": modulated_deform_conv,
    "MMCVModulatedDeformConv2d": modulated_deform_conv,
}
SELECTING = frozenset({"EfficientNMS_TRT"})
"""Those that choose among their inputs, so that the least rounding may change their outputs wholly."""
