"""A model's modules, nodes and edges, packed for `model.js` to draw."""

import base64
import gzip
import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from trtlab.core.findings import FP16_MAX, NodeFigures
from trtlab.core.outcome import Outcome
from trtlab.core.values import percent
from trtlab.judge.drift import MAX_ERRORS
from trtlab.present.maps.marks import MARKS, ink_on
from trtlab.present.maps.metrics import scale_for
from trtlab.present.numbers import number

_STEPS = 32
_STRETCH = 100  # nodes that stand for a module where the model names none
_UNMEASURED = "#ececec"
_STATUSES = list(MARKS)[: list(MARKS).index("invalid") + 1]
_NOT_FAILING = ("known", "unchecked", "fallback", "affected", "passed")


def _look(colour: str, words: str = "") -> dict[str, Any]:
    return {"colour": colour, "ink": ink_on(colour), "words": words}


def _path_of(module: str) -> list[str]:
    """A number stays with the list that it counts: encoder, layer.3, attention."""
    return re.findall(r"[^.]+(?:\.\d+(?![^.]))*", module)


def _paths(nodes: list[NodeFigures]) -> list[list[str]]:
    """A node with no module goes with the nodes that it reads, if they agree on one."""
    if 2 * sum(bool(node.module) for node in nodes) < len(nodes) and len(nodes) > _STRETCH:
        starts = (place - place % _STRETCH for place in range(len(nodes)))
        return [[f"nodes {start + 1} to {min(start + _STRETCH, len(nodes))}"] for start in starts]
    paths: dict[str, list[str]] = {}
    for node in nodes:
        is_placed = node.module is not None or node.node.startswith("/")
        before = [] if is_placed else [paths[source] for source, _ in node.reads if source in paths]
        shared = next((depth for depth, names in enumerate(zip(*before, strict=False)) if len(set(names)) > 1), None)
        paths[node.node] = min(before, key=len)[:shared] if before else _path_of(node.module or "")
    return list(paths.values())


def packed_picture(model: Outcome, status_of: Callable[[str], str]) -> str:
    """Gzipped JSON in base 64, which takes a report some 20 bytes a node. Empty if the audit listed no nodes."""
    found = {node for finding in model.findings for node in finding.nodes}
    nodes = [node for node in model.figures.nodes if not node.is_weight or node.node in found]
    if not nodes:
        return ""
    scale, readings = scale_for("error", [], is_ratio=False), {own.node: own for own in model.figures.readings}
    limit = min((output.limit for output in model.figures.outputs), default=MAX_ERRORS["fp32"])
    ratios = np.geomspace(scale.low, scale.high, _STEPS)

    def step_of(ratio: float) -> int:
        """The colour changes at 1, so a value never rounds across that."""
        nearest = int(np.abs(np.log(ratios / min(max(ratio, scale.low), scale.high))).argmin())
        return nearest + int(ratio > 1 >= ratios[nearest]) - int(ratio <= 1 < ratios[nearest])

    places, modules, rows = {node.node: place for place, node in enumerate(nodes)}, dict[tuple[str, ...], int](), []
    for node, path in zip(nodes, _paths(nodes), strict=True):
        reading = readings.get(node.node)
        error = reading.error if reading else None
        rows.append(
            [
                node.node,
                node.op,
                modules.setdefault(tuple(path), len(modules)),
                _STATUSES.index(status_of(node.node)),
                None if error is None else step_of(error / limit),
                step_of(reading.peak / FP16_MAX) if reading else None,
                [[places.get(source, source), label] for source, label in node.reads],
                "" if error is None else percent(error) if math.isfinite(error) else "not finite",
                bool(reading and reading.only_moves),
            ]
        )
    ends = (scale.low, 1, scale.high)
    legends = {
        "error": (percent(limit * scale.low), f"{percent(limit)}: allowed", "more"),
        "headroom": (f"\N{MULTIPLICATION SIGN}{number(1 / scale.low)}", "at fp16's limit", "overflows"),
    }
    unmeasured = _look(_UNMEASURED, "not measured")
    data = {
        "nodes": rows,
        "modules": list(modules),
        "statuses": [_look(MARKS[name].colour, name) | {"fails": name not in _NOT_FAILING} for name in _STATUSES],
        "steps": [_look(scale.colour(ratio)) for ratio in ratios],
        "unmeasured": unmeasured,
        "legends": {
            measure: [*(_look(scale.colour(end), own) for end, own in zip(ends, words, strict=True)), unmeasured]
            for measure, words in legends.items()
        },
        "measure": "status" if model.failed or not any(row[4] is not None for row in rows) else "error",
    }
    return base64.b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), mtime=0)).decode()
