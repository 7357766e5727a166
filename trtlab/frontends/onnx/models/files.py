"""A model's files: reading them without a copy of large weights, and writing a fixed copy's."""

import hashlib
import mmap
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import onnx
import psutil
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from trtlab.core.case import Subject, WeightFile
from trtlab.core.errors import UsageError, first_line
from trtlab.core.files import drafting, write_file
from trtlab.core.limits import MAX_KEPT_MODEL_BYTES, MAX_PROTO_BYTES, MEMORY_PER_MODEL_BYTE
from trtlab.frontends.onnx import weights
from trtlab.frontends.onnx.graph import all_graphs

FIX_MARK = "trtlab.fix"  # the key of the mark in a fixed copy's metadata
_LEAST_MAPPED = 2**18  # bytes of one weight


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    graphs = list(all_graphs(model.graph))
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [attribute.t for graph in graphs for node in graph.node for attribute in node.attribute]
    return [tensor for tensor in tensors if external_data_helper.uses_external_data(tensor)]


def _check_bytes(what: str, size: int, limit: int, why: str) -> None:
    if size > limit:
        raise UsageError(f"{what} holds {size:,} bytes; the limit is {limit:,}, {why}")


def read_file(path: Path) -> tuple[onnx.ModelProto, tuple[WeightFile, ...]]:
    """A model that a run can keep holds its weights. A larger one leaves them in the files that come with it.

    Raises UsageError.
    """
    try:
        size = path.stat().st_size
        _check_bytes(path.name, size, MAX_PROTO_BYTES, "as for any one ONNX file")
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except DecodeError:
        raise UsageError(f"{path} is not an ONNX model, or is cut short or corrupt") from None
    try:
        return model, _with_weights(model, path, size)
    except UsageError:
        raise
    except (OSError, ValueError, KeyError) as error:
        reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else first_line(error)
        raise UsageError(f"can't load the external weights of {path}: {reason}") from None


def _with_weights(model: onnx.ModelProto, path: Path, own_size: int) -> tuple[WeightFile, ...]:
    external = external_tensors(model)
    size = own_size + sum(map(weights.size_of, external))
    limit = max(psutil.virtual_memory().total // MEMORY_PER_MODEL_BYTE, MAX_PROTO_BYTES)
    why = f"as building takes up to {MEMORY_PER_MODEL_BYTE} times a model's size in memory"
    _check_bytes(f"{path.name} with its weights", size, limit, why)
    files: dict[str, WeightFile] = {}

    @cache
    def file_at(own: Path) -> WeightFile:
        stamp = weights.stamp_of(own)
        with own.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()[:32]
        return files.setdefault(digest, WeightFile(digest, str(own), stamp))

    if size > MAX_KEPT_MODEL_BYTES:
        large = [tensor for tensor in model.graph.initializer if _is_large(tensor)]
        for tensor, file, offset in list(_places(large, path)):
            weights.leave_in(tensor, file_at(file), offset)
    held = [tensor for tensor in external if not (files and weights.is_mapped(tensor))]
    _check_bytes(
        f"{path.name} in its branches, loops and constants",
        sum(map(weights.size_of, held)),
        MAX_PROTO_BYTES,
        "as only the weights of the main graph are mapped",
    )
    for tensor, file, offset in list(_places(held, path)):
        with file.open("rb") as content:
            content.seek(offset)
            tensor.raw_data = content.read(weights.size_of(tensor))
        tensor.ClearField("external_data")
        tensor.data_location = onnx.TensorProto.DEFAULT
    weights.allow(files.values())
    return tuple(files.values())


def _is_large(tensor: onnx.TensorProto) -> bool:
    is_raw = tensor.HasField("raw_data") or external_data_helper.uses_external_data(tensor)
    return (
        is_raw and tensor.data_type in onnx.helper.get_all_tensor_dtypes() and weights.size_of(tensor) >= _LEAST_MAPPED
    )


def _places(tensors: list[onnx.TensorProto], path: Path) -> Iterator[tuple[onnx.TensorProto, Path, int]]:
    """Each tensor with the file and the offset of its values. One that is corrupt within the model is left out."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as own:
        start = 0
        for tensor in tensors:
            if external_data_helper.uses_external_data(tensor):
                yield tensor, *_external_place(tensor, path)
            elif len(data := tensor.raw_data) == weights.size_of(tensor) and (found := own.find(data, start)) >= 0:
                start = found + len(data)
                yield tensor, path.resolve(), found


def _external_place(tensor: onnx.TensorProto, path: Path) -> tuple[Path, int]:
    """A link may lead to where the model itself really lies, as in the cache of a model hub, and nowhere else."""
    entries, size = weights.entries_of(tensor), weights.size_of(tensor)
    file, offset = (path.parent / entries["location"]).resolve(), int(entries.get("offset", 0))
    if not any(map(file.is_relative_to, (path.parent.resolve(), path.resolve().parent))):
        raise ValueError(f"{entries['location']} lies outside the model's folder")
    if int(entries.get("length", size)) != size or not 0 <= offset <= file.stat().st_size - size:
        raise ValueError(
            f"{entries['location']} does not hold the {size:,} bytes of {tensor.name}; it may be cut short"
        )
    return file, offset


def files_of(path: Path) -> list[Path]:
    """A model's own file, and those of its external weights."""
    try:
        tensors = external_tensors(onnx.load(path, format="protobuf", load_external_data=False))
    except (OSError, DecodeError):  # loading it will say what is wrong
        return [path]
    return [path, *{path.parent / weights.entries_of(tensor).get("location", "") for tensor in tensors}]


def mark_of(path: Path) -> str | None:
    try:
        metadata = onnx.load(path, format="protobuf", load_external_data=False).metadata_props
    except DecodeError:
        return None
    return next((entry.value for entry in metadata if entry.key == FIX_MARK), None)


def data_file_of(path: Path, original: Subject) -> Path | None:
    """Where the copy of a model keeps its weights. One that fits a file even with its types widened has none."""
    return path.with_name(f"{path.name}.data") if 2 * original.size > MAX_PROTO_BYTES else None


def write_copy(copy: Subject, path: Path, data_file: Path | None) -> None:
    """Raises UsageError."""
    weights.allow(copy.weight_files)
    model = onnx.ModelProto.FromString(copy.model or b"")
    if data_file is None or not copy.mapped_bytes:
        write_file(path, weights.embedded(model).SerializeToString(), overwrite=True)
        return
    try:
        with drafting(path) as draft, drafting(data_file) as data_draft:
            with data_draft.open("wb") as file:
                file.writelines(weights.moved_out(model, data_file.name))
            draft.write_bytes(model.SerializeToString())
    except OSError as error:
        raise UsageError(f"can't write to {path}: {error.strerror}") from error
