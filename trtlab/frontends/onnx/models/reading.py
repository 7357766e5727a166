"""Reading a user's ONNX file."""

import math
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.errors import UsageError, first_line
from trtlab.core.files import PathLike, user_path
from trtlab.core.limits import MAX_MODEL_BYTES
from trtlab.frontends.onnx.graph import all_graphs, runtime_inputs
from trtlab.frontends.onnx.model import check_names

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


def read_model(source: PathLike | onnx.ModelProto) -> Subject:
    """The model with its external weights. Raises UsageError."""
    if isinstance(source, onnx.ModelProto):
        name, model = title_of(source), source
    else:
        name, model = Path(source).name, _read(user_path(source))
    if not model.graph.output or not model.opset_import:
        raise UsageError(f"{name} is not a whole ONNX model: it has no {'opset' if model.graph.output else 'output'}")
    if _external_tensors(model):
        raise UsageError(f"the weights of {name} are in other files; give the model's path instead")
    return Subject(Kind.MODEL, name, model.SerializeToString())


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
