"""pool2d."""

from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import Graph
from trtlab.frontends.paddle import windows
from trtlab.space.op import Op, Shapes
from trtlab.space.params import axis, size

# An adaptive pool is lowered bin by bin.
_MAX_BINS = 1024


def _rule(c: Config, shapes: Shapes) -> None:
    require(len(shapes["x"]) == 4 and min(shapes["x"][2:]) >= 1, "x must be [N, C, H, W] with H and W above 0")
    require(not (c["global_pooling"] and c["adaptive"]), "global_pooling and adaptive exclude each other")
    if c["global_pooling"]:
        return
    windows.check_pair(c, "ksize")
    if c["adaptive"]:
        require(max(c["ksize"]) <= _MAX_BINS, f"an adaptive pool is limited to {_MAX_BINS} bins an axis")
        if c["pooling_type"] == "max":
            windows.check_pair(c, "strides")
            for n, bins, stride in zip(shapes["x"][2:], c["ksize"], c["strides"], strict=True):
                require((bins - 1) * stride < n, "a window lies wholly outside the input")
        return
    windows.check_pair(c, "strides")
    windows.check_paddings(c)
    sizes = shapes["x"][2:]
    padding = windows.pads(c, sizes, c["ksize"])
    for n, window, stride, (before, after) in zip(sizes, c["ksize"], c["strides"], padding, strict=True):
        room = n + before + after - window
        require(room >= 0, f"the window spans {window} but the padded input only {n + before + after}")
        last_start = (-(-room // stride) if c["ceil_mode"] else room // stride) * stride - before
        require(before < window and last_start < n, "a window lies wholly in the padding")
        inclusive = c["pooling_type"] == "avg" and not c["exclusive"]
        require(before == after or not inclusive, "an inclusive average needs even padding")


def _reduce(g: Graph, c: Config, x: str, axes: list[int]) -> str:
    return g.with_axes("ReduceMax" if c["pooling_type"] == "max" else "ReduceMean", x, axes)


def _bin_edge(g: Graph, dim: int, index: int, bins: int, round_up: bool) -> str:
    """index * size / bins, rounded."""
    n, extra = g.dims["x"][dim], bins - 1 if round_up else 0
    if n is not None:
        return g.ints([(index * n + extra) // bins])
    scaled = g.node("Add", g.node("Mul", g.sizes("x", dim, dim + 1), g.ints([index])), g.ints([extra]))
    return g.node("Div", scaled, g.ints([bins]))


def _lower_adaptive(g: Graph, c: Config) -> str:
    """Bins are rectangles, so the two axes can be pooled one after the other."""
    y = "x"
    for dim, bins in zip((2, 3), c["ksize"], strict=True):
        parts = []
        for index in range(bins):
            if c["pooling_type"] == "max":  # see _note
                first = index * c["strides"][dim - 2]
                start, end = g.ints([first]), g.ints([first + bins])
            else:
                start, end = _bin_edge(g, dim, index, bins, False), _bin_edge(g, dim, index + 1, bins, True)
            parts.append(_reduce(g, c, g.node("Slice", y, start, end, g.ints([dim])), [dim]))
        y = g.node("Concat", *parts, axis=dim)
    return y


def _idle(c: Config) -> list[str]:
    if c["global_pooling"] or c["adaptive"]:
        return ["strides", "paddings", "padding_algorithm", "exclusive", "ceil_mode"]
    idle = []
    if c["pooling_type"] == "max":
        idle.append("exclusive")
    if c["padding_algorithm"] != "EXPLICIT":
        idle.append("paddings")
    return idle


def _note(c: Config, _: Shapes) -> str | None:
    if not (c["adaptive"] and c["pooling_type"] == "max"):
        return None
    return (
        "As in Paddle 3.3's pool2d, an adaptive maximum does not divide the input into bins: ksize is both "
        "the output size and the window, which moves by strides from the corner, without padding."
    )


def _lower(g: Graph, c: Config) -> str:
    is_max = c["pooling_type"] == "max"
    if c["global_pooling"]:
        return g.node("GlobalMaxPool" if is_max else "GlobalAveragePool", "x")
    if c["adaptive"]:
        return _lower_adaptive(g, c)
    attributes = windows.onnx_padding(c, g.dims["x"][2:], c["ksize"])
    # SAME pads so that rounding makes no difference.
    attributes["ceil_mode"] = int(c["ceil_mode"] and c["padding_algorithm"] != "SAME")
    if not is_max:
        attributes["count_include_pad"] = int(not c["exclusive"])
    op_type = "MaxPool" if is_max else "AveragePool"
    return g.node(op_type, "x", kernel_shape=c["ksize"], strides=c["strides"], **attributes)


OPS = [
    Op(
        "pool2d",
        "2-D maximum or average pooling: windowed, global or adaptive",
        {
            "pooling_type": axis("max", "avg"),
            "ksize": axis((2, 2), (3, 3), (2, 3), doc="The window, or with adaptive the output size."),
            "strides": axis((1, 1), (2, 2), (1, 3)),
            "paddings": axis((0, 0), (1, 1), (0, 1), (1, 0, 0, 1)),
            "padding_algorithm": axis("EXPLICIT", "SAME", "VALID"),
            "exclusive": axis(True, False, doc="Leave padding out of an average's divisor."),
            "ceil_mode": axis(False, True),
            "global_pooling": axis(False, True),
            "adaptive": axis(False, True),
            "input_shape": size((1, 2, 7, 8), (2, 3, 6, 5)),
        },
        _lower,
        rule=_rule,
        note=_note,
        idle=_idle,
    )
]
