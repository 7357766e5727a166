"""ONNX's operators. Any can be checked by name; those declared here also have a default grid."""

from trtlab.frontends.onnx.operators import (
    indexing,
    pointwise,
    products,
    recurrent,
    reductions,
    sampling,
    shaping,
    windowed,
)
from trtlab.frontends.onnx.operators.declaration import Declaration

_FAMILIES = {
    "unary": pointwise.UNARY,
    "activation": pointwise.ACTIVATIONS,
    "binary": pointwise.BINARY,
    "reduce": reductions.REDUCTIONS,
    "normalisation": reductions.NORMALISATIONS,
    "pool": windowed.POOLS,
    "conv": windowed.CONVOLUTIONS,
    "resize": sampling.SAMPLING,
    "shape": shaping.SHAPING,
    "slice": shaping.SLICES,
    "pad": shaping.PADS,
    "generator": shaping.GENERATORS,
    "gather": indexing.GATHERS,
    "scatter": indexing.SCATTERS,
    "product": products.PRODUCTS,
    "attention": products.ATTENTION,
    "quantisation": products.QUANTIZATION,
    "recurrent": recurrent.RECURRENT,
    "control": recurrent.CONTROL,
}
DECLARED: dict[str, tuple[str, Declaration]] = {
    name: (family, declaration) for family, members in _FAMILIES.items() for name, declaration in members.items()
}
