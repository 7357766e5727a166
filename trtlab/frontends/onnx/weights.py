"""The weights of a large model, which stay in their files and are mapped where they are needed.

Such a weight is an initializer with external data. Its location is no path: it holds the digest of a file that this
process was told of, and then the types that the weight has been cast from. So a cast copies nothing, and a model from a
run file can't name a file to be read.
"""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trtlab.core.case import Subject, WeightFile
from trtlab.core.dtypes import Array, DType, byte_count, from_bytes, to_bytes
from trtlab.core.errors import UsageError
from trtlab.core.limits import MAX_PROTO_BYTES

_PREFIX = "mapped-"
_ALIGNMENT = 4096

_files: dict[str, WeightFile] = {}


def stamp_of(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def allow(files: Iterable[WeightFile]) -> None:
    """Lets this process map weights from these files."""
    _files.update({file.digest: file for file in files})


def entries_of(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _point_to(tensor: TensorProto, location: str, offset: int) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": size_of(tensor)}.items():
        tensor.external_data.add(key=key, value=str(value))


def leave_in(tensor: TensorProto, file: WeightFile, offset: int) -> None:
    """Makes a weight one that is mapped from this place."""
    _point_to(tensor, _PREFIX + file.digest, offset)


def is_mapped(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL and entries_of(tensor).get("location", "").startswith(_PREFIX)


def mapped_weights(model: onnx.ModelProto) -> list[TensorProto]:
    return list(filter(is_mapped, model.graph.initializer))


def _dtype(code: int) -> DType:
    return helper.tensor_dtype_to_np_dtype(code)


def size_of(tensor: TensorProto) -> int:
    return byte_count(_dtype(tensor.data_type), math.prod(tensor.dims))


def cast_location(location: str, code: int) -> str:
    """The location of a mapped weight of the type `code`, once it has been cast to another."""
    return f"{location}-{int(code)}"


def cast(tensor: TensorProto, dtype: DType) -> None:
    if is_mapped(tensor):
        entries, before = entries_of(tensor), tensor.data_type
        tensor.data_type = helper.np_dtype_to_tensor_dtype(dtype)
        _point_to(tensor, cast_location(entries["location"], before), int(entries["offset"]))
    else:
        tensor.CopyFrom(numpy_helper.from_array(array_of(tensor).astype(dtype), tensor.name))


def array_of(tensor: TensorProto) -> Array:
    """The values of any tensor. Raises UsageError where their file has changed or gone."""
    if not is_mapped(tensor):
        return numpy_helper.to_array(tensor)
    entries = entries_of(tensor)
    digest, *earlier = entries["location"].removeprefix(_PREFIX).split("-")
    stored, *casts = map(_dtype, (*map(int, earlier), tensor.data_type))
    size = byte_count(stored, math.prod(tensor.dims))
    raw = np.asarray(np.memmap(_path_of(digest), np.uint8, "c", int(entries["offset"]), (size,)))
    array = np.require(from_bytes(raw, stored, tuple(tensor.dims)), requirements="A")
    for dtype in casts:
        with np.errstate(over="ignore"):
            array = array.astype(dtype, copy=False)
    return array


def _path_of(digest: str) -> str:
    if digest not in _files:
        raise UsageError("the model's weights are not at hand; give the model's path")
    file = _files[digest]
    if not os.path.isfile(file.path) or stamp_of(file.path) != file.stamp:
        raise UsageError(f"{file.path} has changed or gone since its weights were read; give the model again")
    return file.path


def embed(tensors: Iterable[TensorProto]) -> None:
    """Puts the values of mapped weights into them."""
    for tensor in tensors:
        tensor.raw_data = to_bytes(array_of(tensor)).tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def embedded(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model that holds all its weights, and can be serialized. Raises UsageError."""
    if not (mapped := mapped_weights(model)):
        return model
    if (size := model.ByteSize() + sum(map(size_of, mapped))) > MAX_PROTO_BYTES:
        raise UsageError(
            f"this needs the model as one file, but it holds {size:,} bytes of {MAX_PROTO_BYTES:,} at most"
        )
    whole = onnx.ModelProto()
    whole.CopyFrom(model)
    embed(mapped_weights(whole))
    return whole


def subject_of(model: onnx.ModelProto, like: Subject) -> Subject:
    """A subject for a model that was made from that of `like`, and may map the same weights."""
    size = sum(map(size_of, mapped_weights(model)))
    files = like.weight_files if size else ()
    return replace(like, model=model.SerializeToString(), weight_files=files, mapped_bytes=size)


def moved_out(model: onnx.ModelProto, location: str) -> Iterator[bytes | memoryview]:
    """The content of a file of external data, piece by piece. The model's mapped weights come to point into it."""
    offset = 0
    for tensor in mapped_weights(model):
        data, gap = to_bytes(array_of(tensor)), -offset % _ALIGNMENT
        _point_to(tensor, location, offset + gap)
        offset += gap + data.size
        yield bytes(gap)
        yield data.data
