"""A model's inputs, from the files that users have. Each format is read by its own library, and no code is run."""

import importlib.util
import pickle
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from trtlab.core.dtypes import Feed
from trtlab.core.errors import UsageError, first_line
from trtlab.core.files import PathLike, user_path
from trtlab.space.given import Unnamed, as_tensor

_Sets = list[Mapping[str, Any]]
_UNREADABLE = (ValueError, TypeError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError)


def read_inputs(paths: Iterable[PathLike]) -> list[Feed]:
    """The sets of inputs that these files or folders hold. Raises UsageError."""
    return [feed for path in map(user_path, paths) for feed in _sets_in(path)]


def _sets_in(path: Path) -> list[Feed]:
    if not path.exists():
        raise UsageError(f"there is no file {path}")
    kind = "a folder" if path.is_dir() else path.suffix.lower()
    if kind not in _READERS:
        raise UsageError(f"can't tell what {path} holds; inputs may be in {', '.join(_READERS)}")
    holds, reader = _READERS[kind]
    try:
        sets = reader(path)
    except UsageError:
        raise
    except (*_UNREADABLE, DecodeError) as error:
        raise UsageError(f"{path} must hold {holds}: {first_line(error)}") from None
    if not sets or not all(sets):
        raise UsageError(f"{path} must hold {holds}, and holds none")
    return [{name: as_tensor(name, value) for name, value in arrays.items()} for arrays in sets]


def _numpy(path: Path) -> _Sets:
    loaded = np.load(path, allow_pickle=False)
    return [{Unnamed(path.stem): loaded} if isinstance(loaded, np.ndarray) else dict(loaded)]


def _safetensors(path: Path) -> _Sets:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return [load_file(path)]
    except SafetensorError as error:
        raise ValueError(error) from None


def _polygraphy(path: Path) -> _Sets:
    _require("polygraphy", path)
    from polygraphy.json import load_json

    loaded = load_json(str(path))
    sets = loaded if isinstance(loaded, list) else [loaded]
    if not all(isinstance(own, Mapping) for own in sets):
        raise ValueError("it is no list of dicts")
    return sets


def _pytorch(path: Path) -> _Sets:
    _require("torch", path)
    import torch

    loaded = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(loaded, Mapping):
        return [loaded]
    if not isinstance(loaded, Sequence):
        return [{Unnamed(path.stem): loaded}]
    if all(isinstance(own, Mapping) for own in loaded):
        return list(loaded)
    return [{Unnamed(f"{path.stem}[{place}]", place): tensor for place, tensor in enumerate(loaded)}]


def _onnx_tensor(path: Path, place: int | None = None) -> _Sets:
    tensor = onnx.load_tensor(str(path), "protobuf")
    if tensor.external_data:
        raise ValueError("its values lie in another file")
    return [{Unnamed(tensor.name or path.stem, place): onnx.numpy_helper.to_array(tensor)}]


def _onnx_folder(folder: Path) -> _Sets:
    if inner := sorted(path for path in folder.glob("test_data_set*") if path.is_dir()):
        return [arrays for own in inner for arrays in _onnx_folder(own)]
    numbered = ((path.stem.removeprefix("input_"), path) for path in folder.glob("input_*.pb"))
    files = sorted((int(number), path) for number, path in numbered if number.isdecimal())
    return [{name: array for place, path in files for name, array in _onnx_tensor(path, place)[0].items()}]


def _require(package: str, path: Path) -> None:
    if importlib.util.find_spec(package) is None:
        raise UsageError(f"reading {path} needs {package}: pip install {package}")


_READERS: dict[str, tuple[str, Callable[[Path], _Sets]]] = {
    ".npz": ("named arrays, as numpy.savez writes them", _numpy),
    ".npy": ("an array of numbers, as numpy.save writes it", _numpy),
    ".safetensors": ("named tensors", _safetensors),
    ".json": ("inputs, as Polygraphy's --save-inputs writes them", _polygraphy),
    ".pt": ("only tensors, alone or in dicts and lists", _pytorch),
    ".pth": ("only tensors, alone or in dicts and lists", _pytorch),
    ".pb": ("an ONNX tensor", _onnx_tensor),
    "a folder": ("ONNX's test data, such as input_0.pb", _onnx_folder),
}
INPUT_SUFFIXES = [kind for kind in _READERS if kind.startswith(".")]
