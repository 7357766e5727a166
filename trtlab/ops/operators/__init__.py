"""ONNX's operators. Any can be checked by name; those declared here also have a default grid."""

from trtlab.ops.operators import windowed
from trtlab.ops.operators.declaration import Declaration

_FAMILIES = {
    "pool": windowed.POOLS,
    "conv": windowed.CONVOLUTIONS,
}
DECLARED: dict[str, tuple[str, Declaration]] = {
    name: (family, declaration) for family, members in _FAMILIES.items() for name, declaration in members.items()
}
