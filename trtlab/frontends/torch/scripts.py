"""A case as plain PyTorch: a function that needs none of the user's code, and a script for a bug report."""

import base64
import re
import textwrap
from typing import Any

import numpy as np
import torch

from trtlab.core.program import Program
from trtlab.frontends.torch.arguments import as_argument
from trtlab.frontends.torch.install import uses_rtx
from trtlab.frontends.torch.program import declared_outputs, dynamic_ranges
from trtlab.frontends.torch.tensors import to_array, to_tensor

_MAX_LISTED = 400
_TOLERANCES = {"exact": 0, "fp32": 1e-4, "tf32": 5e-3, "fp16": 5e-3, "bf16": 4e-2}
_SCRIPT = """\
{imports}import unittest

import torch
{functional}from torch.utils._pytree import tree_leaves


class Model(torch.nn.Module):
{constants}    def forward(self, {parameters}):
{body}


def test_torch_tensorrt_agrees_with_pytorch():
    if not torch.cuda.is_available():
        raise unittest.SkipTest("Torch-TensorRT needs a GPU to run an engine")
    import torch_tensorrt

    model = Model().eval().cuda()
    feeds = [tuple(tensor.cuda() for tensor in feed) for feed in make_feeds()]
    program = torch.export.export(model, feeds[0]{dynamic})
    compiled = torch_tensorrt.dynamo.compile(program, arg_inputs=feeds[0], {options})
    for feed in feeds:
        for actual, expected in zip(tree_leaves(compiled(*feed)), tree_leaves(model(*feed)), strict=True):
            rtol = {tolerance} if expected.is_floating_point() else 0
            size = expected.float().nan_to_num(0, 0, 0).abs().mean().nan_to_num().item()
            torch.testing.assert_close(actual, expected, rtol=rtol, atol=rtol * size, equal_nan=True)


def make_feeds():
{inputs}


if __name__ == "__main__":
    test_torch_tensorrt_agrees_with_pytorch()
"""


class Unprintable(Exception):
    pass


def _literal(tensor: Any) -> str:
    if 0 < tensor.numel() <= _MAX_LISTED:
        array = to_array(tensor)
        # The shortest digits that give each value back.
        values = np.vectorize(lambda x: float(str(np.float32(x))))(array) if array.dtype == np.float32 else tensor
        return f"torch.tensor({values.tolist()}, dtype={tensor.dtype})"
    if not tensor.numel():
        return f"torch.empty({tuple(tensor.shape)}, dtype={tensor.dtype})"
    data = base64.b64encode(to_array(tensor).tobytes()).decode()
    return (
        f'torch.frombuffer(bytearray(base64.b64decode("{data}")), dtype={tensor.dtype}).reshape({tuple(tensor.shape)})'
    )


def _spelt(value: Any, names: dict[Any, str], device: str) -> str:
    if isinstance(value, torch.fx.Node):
        return names[value]
    if isinstance(value, list | tuple):
        return f"[{', '.join(_spelt(item, names, device) for item in value)}]"
    return device if isinstance(value, torch.device) else repr(value)


def _traced(program: Program) -> tuple[dict[str, Any], list[str]]:
    """The constants and the statements of the exported graph. Raises Unprintable."""
    exported, inputs = program.source.traced, list(program.main_feed)
    if isinstance(exported, Exception):
        raise Unprintable
    held, device = dict(exported.state_dict) | exported.constants, f"{inputs[0]}.device"
    targets = {spec.arg.name: spec.target for spec in exported.graph_signature.input_specs}
    names: dict[Any, str] = {}
    constants, lines = {}, []
    for node in exported.graph.nodes:
        names[node] = f"{node.name}_" if node.name in (*program.main_feed, "torch", "operator") else node.name
        if node.op == "placeholder" and targets[node.name] is None:
            names[node] = inputs.pop(0)
        elif node.op == "placeholder":
            constants[names[node]] = held[targets[node.name]].detach()
        elif node.op == "output":
            lines.append(f"return {', '.join(names[result] for result in node.args[0])}")
        elif node.op != "call_function":
            raise Unprintable  # control flow
        elif "assert" not in str(node.target):
            is_aten = isinstance(node.target, torch._ops.OpOverload)
            home = "operator" if node.target.__module__ == "_operator" else node.target.__module__
            target = f"torch.ops.{node.target}" if is_aten else f"{home}.{node.target.__name__}"
            keywords = (f"{key}={_spelt(value, names, device)}" for key, value in node.kwargs.items())
            arguments = ", ".join([*(_spelt(value, names, device) for value in node.args), *keywords])
            lines.append(f"{names[node]} = {target}({arguments})")
    return constants, lines


def imports_for(code: str) -> list[str]:
    words = set(re.findall(r"(?<![\w.])(base64|operator|inf|nan)\b", re.sub(r'"[^"]*"', "", code)))
    modules = [f"import {name}" for name in ("base64", "operator") if name in words]
    return modules + [f"from math import {name}" for name in ("inf", "nan") if name in words]


def _indented(lines: list[str], depth: int) -> str:
    return textwrap.indent("\n".join(lines), "    " * depth)


def traced_function(program: Program) -> str:
    """The source of `traced`, which does what the user's function did in this case. Raises Unprintable."""
    constants, lines = _traced(program)
    made = [f"{name} = {_literal(tensor)}" for name, tensor in constants.items()]
    body = [*imports_for("\n".join([*made, *lines])), "import torch", "", *made, *lines]
    return f"def traced({', '.join(program.main_feed)}):\n{_indented(body, 1)}"


def plain_script(program: Program) -> str:
    """Runs with python or pytest, on a GPU. Raises Unprintable."""
    call, config = program.source.call, program.source.config
    if call.spelling:
        constants, lines = {name: to_tensor(array) for name, array in program.constants.items()}, [f"return {call}"]
    else:
        constants, lines = _traced(program)
    buffers = [f'self.register_buffer("{name}", {_literal(tensor)})' for name, tensor in constants.items()]
    lines = [*(f"{name} = self.{name}" for name in constants), *lines]
    inputs = []
    for point in sorted(program.feeds, key=lambda point: point != "max"):  # export needs the largest
        inputs += [f"{name} = {_literal(to_tensor(array))}" for name, array in program.feeds[point].items()]
        inputs.append(f"yield ({', '.join(program.main_feed)},)")
    ranges = (
        ", ".join(f"{axis}: torch.export.Dim.DYNAMIC(min={low}, max={high})" for axis, (low, high) in by_axis.items())
        for by_axis in dynamic_ranges(program.main_feed, program.profile)
    )
    # TensorRT-RTX multiplies fp32 as TF32, whatever its flag says.
    outputs = declared_outputs(program.source, allows_tf32=True) if uses_rtx() else program.outputs
    options = {"min_block_size": 1, "disable_tf32": config["precision"] != "tf32"} | (config["compile_options"] or {})
    return _SCRIPT.format(
        imports="".join(f"{line}\n" for line in imports_for("\n".join([*buffers, *lines, *inputs]))),
        functional="import torch.nn.functional as F\n" if (call.spelling or "").startswith("F.") else "",
        constants=f"    def __init__(self):\n{_indented(['super().__init__()', *buffers], 2)}\n\n" if buffers else "",
        parameters=", ".join(program.main_feed),
        body=_indented(lines, 2),
        dynamic=f", dynamic_shapes=[{', '.join(f'{{{dims}}}' for dims in ranges)}]" if program.profile else "",
        options=", ".join(f"{name}={as_argument(name, value)!r}" for name, value in options.items()),
        tolerance=max((_TOLERANCES[output.error.precision] for output in outputs), default=0),
        inputs=_indented(inputs, 1),
    )
