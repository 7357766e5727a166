"""The sizes that an audit makes up must show real faults, and no others."""

import numpy as np
import pytest
from test_audit import audit, found

HALVING = "p = MaxPool<kernel_shape = [2], strides = [2]>(x)"
CACHE = """g (float[1, s, 8] x, float[1, p, 8] past, float[1, t, 1] mask) => (float[1, t, 8] y) {
    c = Concat<axis = 1>(past, x) [hide] y = Mul(c, mask) }"""


@pytest.mark.parametrize(
    ("graph", "keywords", "status", "expected"),
    [
        (
            "g (float[n, 4] x) => (float[n, 4] y) <int64[2] s = {1, -1}> {[flat] r = Reshape(x, s) y = Relu(r)}",
            {"dims": {"n": (1, 8)}},
            "failed",
            [("shape", "flat")],
        ),
        (f"g (float[1, 1, h] x) => (float[1, 1, h] p) {{{HALVING}}}", {"dims": {"h": (8, 16)}}, "passed", []),
        (
            f"g (float[1, 1, h] x) => (float[1, 1, h] y) {{{HALVING} u = Concat<axis = 2>(p, p) [skip] y = Add(x, u)}}",
            {"dims": {"h": (8, 16)}},
            "passed",
            [("sizes", "skip")],
        ),
        (
            """g (float[1, 1, h] x) => (float[1, 1, ?] y) {
                [pool] y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x) }""",
            {"dims": {"h": (4, 16)}},
            "failed",
            [("wrong", "pool")],
        ),
        (
            "g (int64[1, s] at) => (float[1, s] y) <float[6] t = {1, 2, 3, 4, 5, 6}> {[look] y = Gather(t, at)}",
            {"dims": {"s": (1, 7)}, "tensors": {"at": [[0, 1, 2, 3]]}},
            "failed",
            [("shape", "look")],
        ),
        (
            CACHE,
            {"tensors": {"x": np.ones((1, 1, 8)), "past": np.ones((1, 4, 8)), "mask": np.ones((1, 5, 1))}},
            "passed",
            [],
        ),
        (CACHE, {}, "unchecked", [("unchecked", "hide")]),
    ],
    ids=["baked", "mislabelled", "even only", "odd fault", "positions", "cache", "cache with no inputs"],
)
def test_sizes(graph, keywords, status, expected):
    result = audit(graph, depth="convert", **keywords)
    assert (result.status, found(result)) == (status, expected)
