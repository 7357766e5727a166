"""The tensors that users give, in place of drawn ones."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from trtlab.core.dtypes import BFLOAT16, FLOAT32, Array, DType, is_float
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import UsageError
from trtlab.core.facts import Fact, fact
from trtlab.core.values import Config
from trtlab.space.op import Op


class UnfitValues(InvalidCase):
    """Given values would become others in the type that they are fed as."""


def as_tensors(tensors: Mapping[str, Any] | None) -> dict[str, Array]:
    if isinstance(tensors, list) and tensors and all(isinstance(own, Mapping) for own in tensors):
        raise UsageError(f"this takes one set of inputs, and not {len(tensors)}; an audit takes several")
    if not isinstance(tensors, Mapping | None):
        raise UsageError(f"tensors must be a dict from names to arrays, not a {type(tensors).__name__}")
    return {str(name): as_tensor(name, value) for name, value in (tensors or {}).items()}


def as_tensor(name: str, value: Any) -> Array:
    if type(value).__module__.partition(".")[0] == "torch":  # NumPy takes none with gradients, on a GPU or in bfloat16
        is_bfloat = str(value.dtype) == "torch.bfloat16"
        array = (value.float() if is_bfloat else value).numpy(force=True)
        value = array.astype(BFLOAT16) if is_bfloat else array
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    # NumPy's files keep only the width of a type that NumPy lacks. Of those, bfloat16 alone has two bytes.
    if array.dtype == np.dtype("V2"):
        return array.view(BFLOAT16)
    if array.dtype.type is np.void:
        raise UsageError(f"the tensor {name} holds raw bytes of an unknown type; save it as float32 or int8")
    if array.dtype.kind not in "biuV" and not is_float(array.dtype):
        raise UsageError(f"the tensor {name} must be a rectangular array of numbers")
    return array.astype(array.dtype.newbyteorder("=")) if array.dtype.byteorder == ">" else array


def check_values(name: str, values: Array, dtype: DType) -> None:
    """Floats may round, as that is what a precision means. Integers and bools must stay as they are."""
    if values.dtype == dtype or is_float(dtype):
        return
    with np.errstate(invalid="ignore"):
        changed = values[values.astype(dtype).astype(np.float64) != values.astype(np.float64)]
    if changed.size:
        raise UnfitValues(f"{name} is fed as {dtype.name}, which can't hold its value {changed.flat[0]}")


def overflow_notes(given: Mapping[str, Array], fed: Mapping[str, Array]) -> list[Fact]:
    return [
        fact("fed_as_infinity", tensor=name, dtype=fed[name].dtype.name)
        for name, values in given.items()
        if np.count_nonzero(~np.isfinite(fed[name])) > np.count_nonzero(~np.isfinite(values))
    ]


def implied_config(op: Op, fixed: Config, tensors: dict[str, Array]) -> Config:
    """What the user's tensors and profile say about the parameters that they left out."""
    implied = op.sizes_from({name: array.shape for name, array in tensors.items()}) if op.sizes_from else {}
    main = op.operand_name("x")
    profiles = fixed["dynamic"] if isinstance(fixed.get("dynamic"), dict) else {}
    for name, (_, best, _) in profiles.items():
        if op.operand_name(name) == main:
            implied["input_shape"] = best
    if main in tensors:
        shape, dtype = list(tensors[main].shape), tensors[main].dtype
        if fixed.get("input_shape", shape) != shape:
            raise UsageError(f"input_shape is {fixed['input_shape']} but the tensor {main} has shape {shape}")
        implied["input_shape"] = shape
        # float64 is what NumPy makes unasked, so it follows `precision` as float32 does.
        follows_precision = dtype in (FLOAT32, np.float64) or (is_float(dtype) and "precision" in fixed)
        if not follows_precision:
            implied["input_dtype"] = op.parse("input_dtype", dtype.name)
    return {name: value for name, value in implied.items() if name in op.params}


_RANGE_FORMS = "n, (min, max) or (min, opt, max)"


def ranges_of(dims: Any) -> dict[str, list[int]]:
    """The min, opt and max of each symbolic dimension.

    Raises UsageError. With `(min, max)`, the engine is tuned for the max.
    """
    if not isinstance(dims, Mapping | None):
        raise UsageError(f"dims must be a dict from names to {_RANGE_FORMS}, not {dims!r:.80}")
    ranges: dict[str, list[int]] = {}
    for symbol, given in (dims or {}).items():
        sizes = list(given) if isinstance(given, list | tuple) else [given]
        are_counts = all(isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 0 for size in sizes)
        if not are_counts or not 1 <= len(sizes) <= 3:
            raise UsageError(f"the size of {symbol} must be {_RANGE_FORMS} in whole numbers, not {given!r:.80}")
        if sizes != sorted(sizes):
            raise UsageError(f"the sizes of {symbol} must not fall from min to max, as {given} do")
        ranges[symbol] = [int(sizes[0]), int(sizes[min(1, len(sizes) - 1)]), int(sizes[-1])]
    return ranges


def input_sets(tensors: Any) -> list[dict[str, Array]]:
    """Sets of inputs, from one dict of named arrays, or a list of them."""
    sets = tensors if isinstance(tensors, list | tuple) else [tensors]
    return [arrays for arrays in map(as_tensors, sets) if arrays]


class Unnamed(str):
    """Stands for the name of an array from a file that need not say which input it is. `place` may tell that."""

    place: int | None

    def __new__(cls, hint: str, place: int | None = None) -> "Unnamed":
        name = super().__new__(cls, hint)
        name.place = place
        return name


def with_input_names(tensors: Any, inputs: Sequence[str]) -> Any:
    """Gives unnamed arrays the names of a model's inputs. Files of one input each make up a set together.

    Raises UsageError.
    """
    sets = tensors if isinstance(tensors, list) else [tensors]
    if not any(isinstance(name, Unnamed) for own in sets if isinstance(own, Mapping) for name in own):
        return tensors
    named: list[dict[str, Any]] = []
    was_lone = False
    for arrays in sets:
        own = {_input_for(name, inputs): array for name, array in arrays.items()}
        is_lone = all(isinstance(name, Unnamed) and name.place is None for name in arrays)
        if is_lone and was_lone and named[-1].keys().isdisjoint(own):
            named[-1] |= own
        else:
            named.append(own)
        was_lone = is_lone
    return named if named[1:] else named[0]


def _input_for(name: str, inputs: Sequence[str]) -> str:
    if not isinstance(name, Unnamed) or name in inputs:
        return str(name)
    place = 0 if name.place is None and len(inputs) == 1 else name.place
    if place is None or place >= len(inputs):
        raise UsageError(f"can't tell which input {name} is for; name its file after one of {', '.join(inputs)}")
    return inputs[place]
