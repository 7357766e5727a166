"""The way in for someone who has a converter: from its op and its function to a grid."""

import textwrap

from trtlab.api import converter_names
from trtlab.core.errors import UsageError
from trtlab.lab.state.grid import Grid

_COMMENT = "    # "
_SKELETON = """\
def my_{name}(network, inputs, attrs):
    # inputs: {inputs}
{attrs}
    layer = network.add_identity(inputs["{first}"])  # put your layers here
    return layer.get_output(0)"""


def takes_a_function(grid: Grid) -> bool:
    """A PyTorch function goes through the converters that are registered with Torch-TensorRT."""
    return grid.op is not None and "torch_tensorrt" not in converter_names(grid.op.name)


def skeleton(grid: Grid) -> str:
    """A converter to start from, with the names that its op gives it."""
    if grid.op is None:
        raise UsageError(grid.why_no_op)
    op, config = grid.op, grid.preview.example.config
    operands = op.operands(config)
    inputs = (f"{name} ({'an array' if operand.constant else 'a tensor'})" for name, operand in operands.items())
    attrs = textwrap.fill(
        f"attrs, for example: {op.attrs(config)!r}", 88, initial_indent=_COMMENT, subsequent_indent=_COMMENT
    )
    name = "".join(letter if letter.isalnum() else "_" for letter in op.name.lower())
    return _SKELETON.format(name=name, inputs=", ".join(inputs), attrs=attrs, first=next(iter(operands)))
