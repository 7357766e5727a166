"""Recurrent operators, loops and branches."""

from functools import partial
from typing import Any

import numpy as np

from trtlab.core.dtypes import BOOL, INT64
from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.declaration import FLAG, Axes, Declaration, Operands, fixed, given
from trtlab.space.data import Operand, indices, weights
from trtlab.space.op import Shapes
from trtlab.space.settings import ALL_AXES

_HIDDEN = 4


def _directions(c: Config) -> int:
    return 2 if c["direction"] == "bidirectional" else 1


def _operands(c: Config, gates: int) -> Operands:
    require(len(c["input_shape"]) == 3, "X must have rank 3")
    length, batch, size = c["input_shape"]
    length, batch = (batch, length) if c["layout"] else (length, batch)
    hidden, ways = given(c, "hidden_size", _HIDDEN), _directions(c)
    require(hidden >= 1, "hidden_size must be positive")
    state = Operand((batch, ways, hidden) if c["layout"] else (ways, batch, hidden)) if c["initial_state"] else None
    return {
        "W": weights((ways, gates * hidden, size), size),
        "R": weights((ways, gates * hidden, hidden), hidden),
        "B": weights((ways, 2 * gates * hidden), 4) if c["bias"] else None,
        "sequence_lens": Operand((batch,), domain=indices(1, length + 1), dtype=np.dtype(np.int32))
        if c["lengths"]
        else None,
        "initial_h": state,
        "initial_c": state,
        "P": weights((ways, 3 * hidden), 4) if c.get("peepholes") else None,
    }


def _check_state_fits(c: Config, shapes: Shapes) -> None:
    """ONNX's inference does not compare these inputs with X, whose shape varies over a profile."""
    time_axis, batch_axis = (1, 0) if c["layout"] else (0, 1)
    batch = shapes["X"][batch_axis]
    for name in shapes.keys() & {"initial_h", "initial_c"}:
        require(shapes[name][batch_axis : batch_axis + 1] == (batch,), f"{name} must have the batch size of X")
    require(shapes.get("sequence_lens", (batch,)) == (batch,), "sequence_lens must have the batch size of X")
    is_long_enough = shapes["X"][time_axis] >= c["input_shape"][time_axis]
    require(
        is_long_enough or not c["lengths"] or c["dynamic"] not in (True, ALL_AXES), "a sequence length may exceed X"
    )


def _check_weights_fit(c: Config, shapes: Shapes, gates: int) -> None:
    """ONNX's inference reads none of them."""
    ways, hidden = _directions(c), c["hidden_size"]
    rows = gates * hidden
    wanted = {
        "W": (ways, rows, shapes["X"][2]),
        "R": (ways, rows, hidden),
        "B": (ways, 2 * rows),
        "P": (ways, 3 * hidden),
    }
    for name, shape in wanted.items():
        require(shapes.get(name, shape) == shape, f"{name} must have the shape {list(shape)}")


def _rule(c: Config, shapes: Shapes, gates: int, functions: int) -> None:
    require(c["hidden_size"] is not None, "hidden_size must be given")
    if len(shapes["X"]) == 3:
        _check_weights_fit(c, shapes, gates)
    if c["dynamic"] and len(shapes["X"]) == 3:
        _check_state_fits(c, shapes)
    count = functions * _directions(c)
    require(c["activations"] is None or len(c["activations"]) == count, f"activations must name {count} functions")


def _recurrent(gates: int, activations: tuple[str, ...], sizes: dict[str, Any], **axes: list[Any]) -> Declaration:
    common: Axes = {
        "hidden_size": [_HIDDEN],
        "direction": [None, "reverse", "bidirectional"],
        "activations": [None, activations, activations * 2],
        "clip": [None, 0.5],
        "layout": [None, 1],
        "outputs": [None, 2],
    }
    return Declaration(
        [(3, 2, 5), (1, 1, 3)],
        common | axes,
        {"bias": [True, False], "initial_state": [False, True], "lengths": [False, True], **sizes},
        partial(_operands, gates=gates),
        partial(_rule, gates=gates, functions=len(activations)),
        sizes_are_tied=True,
    )


def _loop_operands(c: Config) -> Operands:
    return {"M": fixed(c["trips"], INT64), "cond": fixed(c["enters"], BOOL), "x0": Operand(c["input_shape"])}


RECURRENT = {
    "RNN": _recurrent(1, ("Relu",), {}),
    "GRU": _recurrent(3, ("HardSigmoid", "Softsign"), {}, linear_before_reset=FLAG),
    "LSTM": _recurrent(
        4, ("Sigmoid", "Softsign", "Tanh"), {"peepholes": [False, True]}, input_forget=FLAG, outputs=[None, 3]
    ),
}
_DOUBLE = "(int64 i, bool go, float[N] x) => (bool on, float[N] y)"
CONTROL = {
    "Loop": Declaration(
        [(3,), (8,)],
        {
            "body": [
                f"double {_DOUBLE} {{on = Identity(go) y = Add(x, x)}}",
                f"stop_early {_DOUBLE} {{two = Constant<value_int=2>() on = Less(i, two) y = Add(x, x)}}",
            ],
            "num_inputs": [1],
        },
        {"trips": [5, 0, 1], "enters": [True, False]},
        _loop_operands,
    ),
    "Scan": Declaration(
        [(3, 3), (4, 4)],
        {
            "body": ["running_sum (float[N] a, float[N] x) => (float[N] b, float[N] y) {b = Add(a, x) y = Neg(b)}"],
            "num_scan_inputs": [1],
            "outputs": [2],
            "scan_input_axes": [None, (1,), (-1,)],
            "scan_input_directions": [None, (1,)],
            "scan_output_axes": [None, (1,), (-1,)],
            "scan_output_directions": [None, (1,)],
        },
        operands=lambda c: {"x0": Operand(c["input_shape"][:1])},
    ),
}
