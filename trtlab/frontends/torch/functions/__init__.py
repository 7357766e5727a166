"""The default grids. Their values lean on the edges: negative and out-of-range dimensions, shifts and bounds, rank 1,
integer tensors with float scalars, integers above 2**24, `dtype=`, and sizes that don't divide.
"""

from trtlab.frontends.torch.functions import indexing, layers, pointwise, reductions, shaping

_FAMILIES = {
    "pointwise": pointwise.FUNCTIONS,
    "reductions": reductions.FUNCTIONS,
    "shapes": shaping.FUNCTIONS,
    "indexing": indexing.FUNCTIONS,
    "layers": layers.FUNCTIONS,
}
DECLARED = {
    name: (f"torch {family}", declaration)
    for family, functions in _FAMILIES.items()
    for name, declaration in functions.items()
}
