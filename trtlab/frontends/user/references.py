"""The user's functions that say what a model's custom operators compute."""

import importlib.util
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx import helper

from trtlab.core.dtypes import Array
from trtlab.core.errors import UsageError
from trtlab.core.files import user_path
from trtlab.core.origin import OpOrigin
from trtlab.core.values import plain
from trtlab.frontends.onnx.graph import IR_VERSION, Graph
from trtlab.frontends.onnx.reference import OnnxReference
from trtlab.frontends.protocol import References, UsersPart
from trtlab.frontends.user.op import UserOp
from trtlab.frontends.user_code.origins import origin_of
from trtlab.space.settings import DEFAULT_OPSET


@dataclass(frozen=True)
class DeclaredReference:
    """An op from `define_op`, called as a reference is. Its inputs are the node's, in the order of the declaration."""

    declared: UserOp

    def __call__(self, *arrays: Array, **attributes: Any) -> Any:
        declared = self.declared
        attrs = {name: values[0] for name, values in declared.axes.items() if name != "input_shape"} | attributes
        names = (
            declared.inputs(attrs | {"input_shape": arrays[0].shape}) if callable(declared.inputs) else declared.inputs
        )
        if len(names) != len(arrays):
            raise ValueError(f"the node has {len(arrays)} inputs, and define_op declared {len(names)}")
        inputs = dict(zip(names, arrays, strict=True))
        return declared.reference(inputs, attrs) if declared.reference else self._lowered(inputs, attrs)

    def _lowered(self, inputs: dict[str, Array], attrs: dict[str, Any]) -> list[Array]:
        assert self.declared.lower
        graph = Graph(
            {name: array.shape for name, array in inputs.items()}, next(iter(inputs.values())).dtype, DEFAULT_OPSET
        )
        returned = self.declared.lower(graph, attrs)
        results = [graph.node("Identity", name) for name in ([returned] if isinstance(returned, str) else returned)]
        declarations = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in inputs.items()
        ]
        outputs = list(map(helper.make_empty_tensor_value_info, results))
        body = helper.make_graph(graph.nodes, self.declared.name, declarations, outputs, graph.initializers)
        model = helper.make_model(body, opset_imports=[helper.make_opsetid("", graph.opset)], ir_version=IR_VERSION)
        return OnnxReference(model).run(inputs)


def read_references(given: object) -> References:
    """From a dict, or from a Python file with such a dict named `references` or with functions named like the ops."""
    if isinstance(given, str | os.PathLike):
        names = _names_in(user_path(given))
        functions = {name: value for name, value in names.items() if callable(value) and not name.startswith("_")}
        given = names.get("references", names.get("REFERENCES", functions))
    if not isinstance(given, Mapping) or not all(isinstance(op, str) and callable(own) for op, own in given.items()):
        raise UsageError("references must be a dict from the name of an operator to a function, or a Python file")
    return given


def _names_in(path: Path) -> dict[str, Any]:
    """The file is run anew each time, so an edit takes effect. It may import its neighbours."""
    spec = importlib.util.spec_from_file_location(f"references_in_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise UsageError(f"there is no Python file {path}")
    module, folder = importlib.util.module_from_spec(spec), str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        exec(compile(path.read_bytes(), str(path.resolve()), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} raised {type(error).__name__}: {error}") from error
    return vars(module)


def references_part(owner: str, references: References) -> UsersPart:
    """What goes to the workers and into the run file. `owner` is the name that a front end's models share."""
    declared = [own.declared for own in references.values() if isinstance(own, DeclaredReference)]
    functions = {f"for {op}": own for op, own in references.items() if not isinstance(own, DeclaredReference)}
    functions |= {f"{op.name} {role}": own for op in declared for role, own in op.functions.items()}
    arguments = [{name: plain(value) for name, value in vars(op).items() if not callable(value)} for op in declared]
    origins = {key: origin_of(function) for key, function in functions.items()}
    origin = OpOrigin({"name": owner, "references": sorted(references), "declared": arguments}, origins)
    return UsersPart("the references", dict(references), functions.values(), origin)
