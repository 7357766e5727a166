"""Reading a user's ONNX file."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.errors import UsageError, first_line, unknown
from trtlab.core.files import PathLike, user_path
from trtlab.core.limits import MAX_MODEL_BYTES
from trtlab.frontends.onnx.graph import all_graphs, dims_of, runtime_inputs
from trtlab.frontends.onnx.model import check_names, symbols_of
from trtlab.space.given import ranges_of, with_input_names

FIX_MARK = "trtlab.fix"  # the key of the mark in a fixed copy's metadata


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    graphs = list(all_graphs(model.graph))
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [attribute.t for graph in graphs for node in graph.node for attribute in node.attribute]
    return [tensor for tensor in tensors if external_data_helper.uses_external_data(tensor)]


def _check_bytes(name: str, size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise UsageError(f"{name} holds {size:,} bytes with its weights; the limit is {MAX_MODEL_BYTES:,}")


def title_of(source: onnx.ModelProto) -> str:
    return source.graph.name or "model"


def read(source: PathLike | onnx.ModelProto, keywords: dict[str, Any], tensors: Any) -> tuple[Subject, Any]:
    """The model with its external weights, and the tensors by name. Shapes in `dynamic` become `dims`.

    Raises UsageError.
    """
    if isinstance(source, onnx.ModelProto):
        name, model = title_of(source), source
    else:
        name, model = Path(source).name, _read(user_path(source))
    if not model.graph.output or not model.opset_import:
        raise UsageError(f"{name} is not a whole ONNX model: it has no {'opset' if model.graph.output else 'output'}")
    if _external_tensors(model):
        raise UsageError(f"the weights of {name} are in other files; give the model's path instead")
    inputs = runtime_inputs(model.graph)
    if shapes := keywords.pop("dynamic", None):
        keywords["dims"] = _dims_from(shapes, inputs, ranges_of(keywords.get("dims")))
    return Subject(Kind.MODEL, name, model.SerializeToString()), with_input_names(tensors, [own.name for own in inputs])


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


def _read(path: Path) -> onnx.ModelProto:
    try:
        size = path.stat().st_size
        _check_bytes(path.name, size)
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except DecodeError:
        raise UsageError(f"{path} is not an ONNX model, or is cut short or corrupt") from None
    try:
        for tensor in _external_tensors(model):
            size += math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        _check_bytes(path.name, size)
        # ONNX refuses a location outside the model's folder.
        onnx.load_external_data_for_model(model, str(path.parent))
    except UsageError:
        raise
    except (onnx.checker.ValidationError, OSError, ValueError, KeyError) as error:
        raise UsageError(f"can't load the external weights of {path}: {first_line(error)}") from None
    return model


def files_of(path: Path) -> list[Path]:
    """A model's own file, and those of its external weights."""
    try:
        tensors = _external_tensors(onnx.load(path, format="protobuf", load_external_data=False))
    except (OSError, DecodeError):  # loading it will say what is wrong
        return [path]
    return [path, *{path.parent / external_data_helper.ExternalDataInfo(tensor).location for tensor in tensors}]


def mark_of(path: Path) -> str | None:
    try:
        metadata = onnx.load(path, format="protobuf", load_external_data=False).metadata_props
    except DecodeError:
        return None
    return next((entry.value for entry in metadata if entry.key == FIX_MARK), None)
