"""Reading a user's ONNX file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from trtlab.core.case import Case, Kind, Subject, WeightFile
from trtlab.core.errors import UsageError, unknown
from trtlab.core.files import PathLike, user_path
from trtlab.core.limits import MAX_PROTO_BYTES
from trtlab.frontends.onnx.graph import dims_of, runtime_inputs
from trtlab.frontends.onnx.model import check_names, symbols_of
from trtlab.frontends.onnx.models.files import external_tensors, read_file
from trtlab.frontends.onnx.weights import size_of, subject_of
from trtlab.space.given import ranges_of, with_input_names


def title_of(source: onnx.ModelProto) -> str:
    return source.graph.name or "model"


def read(source: PathLike | onnx.ModelProto, keywords: dict[str, Any], tensors: Any) -> tuple[Subject, Any]:
    """The model, and the tensors by name. Shapes in `dynamic` become `dims`.

    Raises UsageError.
    """
    files: tuple[WeightFile, ...] = ()
    if isinstance(source, onnx.ModelProto):
        name, model = title_of(source), source
        if external_tensors(model):
            raise UsageError(f"the weights of {name} are in other files; give the model's path instead")
        if sum(size_of(tensor) for tensor in model.graph.initializer if tensor.HasField("raw_data")) > MAX_PROTO_BYTES:
            raise UsageError(f"{name} is too large to pass in memory; save it with external data, and give its path")
    else:
        name, (model, files) = Path(source).name, read_file(user_path(source))
    if not model.graph.output or not model.opset_import:
        raise UsageError(f"{name} is not a whole ONNX model: it has no {'opset' if model.graph.output else 'output'}")
    inputs = runtime_inputs(model.graph)
    if shapes := keywords.pop("dynamic", None):
        keywords["dims"] = _dims_from(shapes, inputs, ranges_of(keywords.get("dims")))
    return subject_of(model, Subject(Kind.MODEL, name, weight_files=files)), with_input_names(
        tensors, [own.name for own in inputs]
    )


def _dims_from(shapes: Any, inputs: list[onnx.ValueInfoProto], dims: dict[str, list[int]]) -> dict[str, list[int]]:
    """`shapes` has the least, the optimal and the greatest of some inputs, as trtexec takes them."""
    declared = {value.name: value for value in inputs}
    if not isinstance(shapes, Mapping):
        raise UsageError("dynamic must be a dict from inputs to their (min, opt, max) shapes")
    for name, own in shapes.items():
        if name not in declared:
            raise unknown("model input", name, declared)
        wanted, symbols = dims_of(declared[name]) or (), symbols_of(declared[name])
        if len(own) != 3 or any(np.shape(shape) != (len(wanted),) for shape in own):
            raise UsageError(f"{name} needs three shapes of rank {len(wanted)}, not {own!r:.80}")
        for axis, sizes in enumerate(map(list, zip(*own, strict=True))):
            if axis not in symbols and set(sizes) != {wanted[axis]}:
                raise UsageError(f"axis {axis} of {name} has the fixed size {wanted[axis]}, and can't be {sizes}")
            if axis in symbols and dims.setdefault(symbols[axis], sizes) != sizes:
                raise UsageError(f"{symbols[axis]} is {dims[symbols[axis]]} elsewhere, but {sizes} in {name}")
    return dims


def check_case(case: Case) -> None:
    """Raises UsageError for a tensor or size that does not fit the model, or a truth that can't stand for it."""
    model = onnx.ModelProto.FromString(case.subject.model or b"")
    if not case.is_model:
        return check_names(model, case.config, case.tensors)
    for end in (0, 2):
        check_names(model, {"dims": {symbol: span[end] for symbol, span in (case.config["dims"] or {}).items()}}, {})
    for tensors in case.input_sets:
        check_names(model, {"dims": None}, tensors)
    if case.against:
        _check_truth(case.op, model, case.against)


def _check_truth(title: str, model: onnx.ModelProto, against: Subject) -> None:
    both = (model.graph, onnx.ModelProto.FromString(against.model or b"").graph)
    ours, theirs = (sorted(value.name for value in runtime_inputs(graph)) for graph in both)
    if not set(theirs) <= set(ours):
        raise UsageError(f"{against.name} takes the inputs {', '.join(theirs)}, but {title} takes {', '.join(ours)}")
    ours, theirs = ([value.name for value in graph.output] for graph in both)
    if not set(ours) <= set(theirs) and len(ours) != len(theirs):
        raise UsageError(f"{against.name} gives the outputs {', '.join(theirs)}, but {title} gives {', '.join(ours)}")
