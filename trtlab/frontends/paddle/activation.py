"""activation and softmax."""

from collections.abc import Callable

from trtlab.core.dtypes import FLOAT32
from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import Graph
from trtlab.space.data import Operand, times
from trtlab.space.op import Op, Shapes, checked_axis
from trtlab.space.params import axis, size

# The parameters that each kind reads, with Paddle's defaults.
_PARAMETERS: dict[str, dict[str, float]] = {
    "elu": {"alpha": 1.0},
    "celu": {"alpha": 1.0},
    "leaky_relu": {"alpha": 0.02},
    "selu": {"scale": 1.0507009873554805, "alpha": 1.6732632423543772},
    "hard_sigmoid": {"slope": 0.2, "offset": 0.5},
    "softplus": {"beta": 1.0, "threshold": 20.0},
    "stanh": {"scale_a": 0.67, "scale_b": 1.7159},
    "thresholded_relu": {"threshold": 1.0},
}
_ALL_PARAMETERS = {name for defaults in _PARAMETERS.values() for name in defaults}


def _attrs(c: Config) -> Config:
    defaults = _PARAMETERS.get(c["kind"], {})
    return {"kind": c["kind"]} | {name: default if c[name] is None else c[name] for name, default in defaults.items()}


def _scaled(g: Graph, x: str, factor: float) -> str:
    return g.node("Mul", x, g.constant(factor))


def _softplus(g: Graph, a: Config) -> str:
    scaled = _scaled(g, "x", a["beta"])
    smooth = g.node("Div", g.node("Softplus", scaled), g.constant(a["beta"]))
    return g.node("Where", _above(g, a["threshold"] / a["beta"], a["beta"] > 0), "x", smooth)


def _above(g: Graph, edge: float, upward: bool) -> str:
    # The comparison is made on x itself and in fp32: a rounded product could land on the other side.
    wide = g.node("Cast", "x", to=1)
    return g.node("Greater" if upward else "Less", wide, g.constant(edge, FLOAT32))


def _celu(g: Graph, a: Config) -> str:
    # ONNX's own Celu takes only fp32.
    return g.node(
        "Where",
        g.node("Greater", "x", g.constant(0)),
        "x",
        _scaled(g, g.node("Sub", g.node("Exp", _scaled(g, "x", 1 / a["alpha"])), g.constant(1)), a["alpha"]),
    )


_LOWERINGS: dict[str, Callable[[Graph, Config], str]] = {
    "relu": lambda g, a: g.node("Relu", "x"),
    "sigmoid": lambda g, a: g.node("Sigmoid", "x"),
    "tanh": lambda g, a: g.node("Tanh", "x"),
    "relu6": lambda g, a: g.node("Clip", "x", g.constant(0), g.constant(6)),
    "silu": lambda g, a: g.node("Mul", "x", g.node("Sigmoid", "x")),
    "softsign": lambda g, a: g.node("Softsign", "x"),
    "logsigmoid": lambda g, a: g.node("Neg", g.node("Softplus", g.node("Neg", "x"))),
    "tanh_shrink": lambda g, a: g.node("Sub", "x", g.node("Tanh", "x")),
    "hard_swish": lambda g, a: g.node("Mul", "x", g.node("HardSigmoid", "x", alpha=1 / 6, beta=0.5)),
    "selu": lambda g, a: g.node("Selu", "x", alpha=a["alpha"], gamma=a["scale"]),
    "elu": lambda g, a: g.node("Elu", "x", alpha=a["alpha"]),
    "celu": _celu,
    "leaky_relu": lambda g, a: g.node("LeakyRelu", "x", alpha=a["alpha"]),
    "hard_sigmoid": lambda g, a: g.node("HardSigmoid", "x", alpha=a["slope"], beta=a["offset"]),
    "softplus": _softplus,
    "stanh": lambda g, a: _scaled(g, g.node("Tanh", _scaled(g, "x", a["scale_a"])), a["scale_b"]),
    "thresholded_relu": lambda g, a: g.node("ThresholdedRelu", "x", alpha=a["threshold"]),
}


def _rule(c: Config, _: Shapes) -> None:
    attrs = _attrs(c)
    for name in sorted(_ALL_PARAMETERS - set(attrs)):
        require(c[name] is None, f"{c['kind']} has no parameter {name}")
    require(c["kind"] != "celu" or attrs["alpha"] != 0, "celu's alpha must not be 0")
    require(attrs.get("beta") != 0, "softplus's beta must not be 0")


def _softmax_rule(c: Config, shapes: Shapes) -> None:
    checked_axis(c["axis"], len(shapes["x"]))


OPS = [
    Op(
        "activation",
        "One of 17 pointwise activations; an unset parameter takes its kind's default",
        {
            "kind": axis(*_LOWERINGS),
            "input_shape": size((2, 3, 8), (33,), (2, 3, 4, 5)),
            "alpha": axis(None, 0.3),
            "slope": axis(None, 0.35),
            "offset": axis(None, 0.25),
            "beta": axis(None, 2.0),
            "threshold": axis(None, 2.5),
            "scale_a": axis(None, 0.4),
            "scale_b": axis(None, 2.5),
            "scale": axis(None, 1.5),
        },
        lambda g, c: _LOWERINGS[c["kind"]](g, _attrs(c)),
        # Wide enough to pass the corners of relu6 and hard_swish.
        lambda c: {"x": Operand(c["input_shape"], domain=times(2.5))},
        _rule,
        fill_attrs=_attrs,
    ),
    Op(
        "softmax",
        "Softmax along one axis",
        {
            "axis": axis(-1, 0, 1, 2, -2),
            "input_shape": size((2, 3, 4), (7,), (3, 5), (2, 3, 4, 5), (2, 1000)),
        },
        lambda g, c: g.node("Softmax", "x", axis=c["axis"]),
        rule=_softmax_rule,
    ),
]
