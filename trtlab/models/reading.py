"""Reading a user's ONNX file."""

import math
import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from trtlab.core.dtypes import Array
from trtlab.core.errors import UsageError, first_line
from trtlab.core.files import PathLike, user_path
from trtlab.core.limits import MAX_MODEL_BYTES
from trtlab.frontends.onnx.graph import all_graphs
from trtlab.frontends.torch.front_end import is_torch_op

ModelSource = str | os.PathLike[str] | onnx.ModelProto


def is_model(subject: object) -> bool:
    """Whether a call's subject is a model, as opposed to the name of an op."""
    if isinstance(subject, str):
        is_function = is_torch_op(subject) and not subject.lower().endswith((".onnx", ".toml"))
        return not is_function and ("." in subject or "/" in subject or os.sep in subject)
    return isinstance(subject, os.PathLike | onnx.ModelProto)


def model_name(source: ModelSource) -> str:
    return (source.graph.name or "model") if isinstance(source, onnx.ModelProto) else Path(source).name


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    graphs = list(all_graphs(model.graph))
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [attribute.t for graph in graphs for node in graph.node for attribute in node.attribute]
    return [tensor for tensor in tensors if external_data_helper.uses_external_data(tensor)]


def _check_bytes(name: str, size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise UsageError(f"{name} holds {size:,} bytes with its weights; the limit is {MAX_MODEL_BYTES:,}")


def load_model(source: ModelSource) -> onnx.ModelProto:
    """The model with its external weights. Raises UsageError."""
    name = model_name(source)
    model = source if isinstance(source, onnx.ModelProto) else _read(user_path(source))
    if not model.graph.output or not model.opset_import:
        raise UsageError(f"{name} is not a whole ONNX model: it has no {'opset' if model.graph.output else 'output'}")
    if _external_tensors(model):
        raise UsageError(f"the weights of {name} are in other files; give the model's path instead")
    return model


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


def read_tensors(path: PathLike) -> dict[str, Array]:
    """A model's inputs by name."""
    try:
        return dict(np.load(user_path(path)).items())
    except (ValueError, AttributeError, EOFError, zipfile.BadZipFile):
        raise UsageError(f"{path} must be named arrays, as numpy.savez writes them") from None
