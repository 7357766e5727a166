"""Functions that combine or order the values along a dimension."""

from typing import Any

from trtlab.frontends.torch.functions.declaration import (
    ALL_TYPES,
    FLOATS,
    LARGE,
    NUMBERS,
    OPTION,
    FunctionGrid,
    declare,
)
from trtlab.space.data import between

_SHAPES = [(2, 3, 4), (5,)]
_DIM = [None, 0, -1]
_DIMS = [None, -1, [0, -1], []]


def _picking(**arguments: Any) -> FunctionGrid:
    return declare(_SHAPES, NUMBERS, LARGE, **arguments)


FUNCTIONS = {
    "sum": declare(_SHAPES, ALL_TYPES, dim=_DIMS, keepdim=OPTION, dtype=[None, "float32", "int64"]),
    "mean": declare(_SHAPES, NUMBERS, dim=_DIMS, keepdim=OPTION, dtype=[None, "float32"]),
    "prod": declare(_SHAPES, NUMBERS, domain=between(0.5, 2.5), dim=_DIM, dtype=[None, "float32", "int64"]),
    **dict.fromkeys(["amax", "amin"], _picking(dim=_DIMS, keepdim=OPTION)),
    **dict.fromkeys(["max", "min", "argmax", "argmin"], _picking(dim=_DIM, keepdim=OPTION)),
    **dict.fromkeys(["any", "all"], declare(_SHAPES, ("bool", "int64", "float32"), dim=_DIMS, keepdim=OPTION)),
    **dict.fromkeys(["var", "std"], declare(_SHAPES, FLOATS, LARGE, dim=_DIMS[:3], correction=[None, 0, 2])),
    "logsumexp": declare(_SHAPES, FLOATS, LARGE, dim=[-1, 0, [0, -1]], keepdim=OPTION),
    "norm": declare(_SHAPES, FLOATS, LARGE, p=[None, 1, 3, float("inf")], dim=_DIM),
    "normalize": declare([(2, 3, 4)], FLOATS, LARGE, p=[None, 1], dim=[None, -1]),
    "cumsum": declare(_SHAPES, ALL_TYPES, dim=[0, -1], dtype=[None, "float32"]),
    **dict.fromkeys(["softmax", "log_softmax"], declare(_SHAPES, FLOATS, LARGE, dim=[-1, 0], dtype=[None, "float32"])),
    "topk": _picking(k=[2, 1], dim=_DIM, largest=[None, False]),
    **dict.fromkeys(["sort", "argsort"], _picking(dim=[-1, 0], descending=OPTION)),
}
