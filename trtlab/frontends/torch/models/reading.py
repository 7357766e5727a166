"""A user's module, ExportedProgram or file as a record, with the inputs and sizes at which to try it."""

import copy
import inspect
import os
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from trtlab.core.dtypes import FLOAT32, PRECISIONS, Array, Feed, is_float, widen
from trtlab.core.endings import InvalidCase, require
from trtlab.core.errors import UsageError, first_line, unknown
from trtlab.core.files import user_path
from trtlab.frontends.torch.models.points import resized
from trtlab.frontends.torch.models.record import MAGIC, Record, from_bytes
from trtlab.frontends.torch.models.recording import IDLE_AUTOCAST, record_of, with_whole_stacks
from trtlab.frontends.torch.tensors import at_precision, in_fp32, to_array, to_tensor
from trtlab.space.data import Operand, fill
from trtlab.space.given import as_tensor, ranges_of
from trtlab.space.params import SHAPE, Param
from trtlab.space.settings import SETTINGS

Profile = dict[str, list[list[int]]]
"""For some inputs, their min, opt and max shapes."""


def read(source: Any, keywords: dict[str, Any], tensors: Any) -> tuple[Record, list[Feed]]:
    """The record and its sets of inputs. Removes from `keywords` those that have gone into them. Raises UsageError."""
    sets = [given for given in (tensors if isinstance(tensors, list | tuple) else [tensors]) if given is not None]
    if not all(isinstance(given, Mapping) for given in sets):
        raise UsageError(
            "tensors must be a dict from the names of the model's inputs to tensors, or a list of such dicts"
        )
    profile = _profile(keywords.pop("dynamic", None))
    precision = SETTINGS["precision"].parse("precision", keywords.get("precision") or "fp32")
    if precision in ("fp16", "bf16"):
        if not isinstance(source, torch.nn.Module):
            raise UsageError("an exported program is judged in its own types; give the module, or cast it with fix")
        del keywords["precision"]
    if isinstance(source, str | os.PathLike):
        source = _loaded(source)
    try:
        if isinstance(source, bytes):
            return _with_ranges(from_bytes(source), {}, profile, keywords.get("dims")), list(map(_flat, sets))
        if isinstance(source, torch.nn.Module):
            source, sets = _exported(source, keywords, sets, profile, precision)
        record = record_of(source)
    except InvalidCase as error:
        raise UsageError(f"this model can't be audited: {error}") from None
    feeds = list(map(_flat, sets)) or _examples(source, record)
    return _with_ranges(record, _exported_ranges(source), profile, keywords.get("dims")), feeds


def read_in_fp32(source: Any, keywords: dict[str, Any], tensors: Any) -> Record | None:
    """The record of a module whose weights and inputs are made fp32. None for a program, or if it then fails."""

    def wide(leaf: Any) -> Any:
        if torch.is_tensor(leaf):
            return in_fp32(leaf)
        return widen(leaf) if isinstance(leaf, np.ndarray) else leaf

    with suppress(UsageError):
        if isinstance(source, torch.nn.Module):
            return read(_copy_of(source).float(), keywords, _pytree.tree_map(wide, tensors))[0]
    return None


def _profile(dynamic: Any) -> Profile:
    if dynamic and not isinstance(dynamic, Mapping):
        raise UsageError('for a whole model, dynamic must be like {"x": (min_shape, opt_shape, max_shape)}')
    return SETTINGS["dynamic"].parse("dynamic", dynamic) if dynamic else {}


def _loaded(source: str | os.PathLike[str]) -> Any:
    path = user_path(source)
    try:
        with path.open("rb") as file:
            if file.read(len(MAGIC)) == MAGIC:
                return path.read_bytes()
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path} is no program that torch.export.save wrote")
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.export.load(path)
    except Exception as error:
        raise UsageError(f"PyTorch can't load {path}: {first_line(error)}") from None


def _is_a_tensor(value: Any) -> bool:
    return not (value is None or isinstance(value, bool | int | float | str))


def _leaves(name: str, value: Any) -> dict[str, Any]:
    """The tensors within a nested input, under the names that export gives them. A list of numbers is a tensor."""
    if isinstance(value, Mapping):
        return {inner: leaf for key, item in value.items() for inner, leaf in _leaves(f"{name}_{key}", item).items()}
    if isinstance(value, list | tuple) and any(hasattr(leaf, "shape") for leaf in _pytree.tree_leaves(value)):
        return _leaves(name, dict(enumerate(value)))
    return {name: value} if _is_a_tensor(value) else {}


def _flat(given: Mapping[str, Any]) -> Feed:
    return {name: as_tensor(name, leaf) for key, value in given.items() for name, leaf in _leaves(key, value).items()}


def _examples(program: Any, record: Record) -> list[Feed]:
    leaves = [leaf for leaf in _pytree.tree_leaves(program.example_inputs) if isinstance(leaf, torch.Tensor)]
    if len(leaves) != len(record.inputs):
        raise UsageError(f"give the model's inputs as tensors: {', '.join(value.name for value in record.inputs)}")
    return [{value.name: to_array(leaf) for value, leaf in zip(record.inputs, leaves, strict=True)}]


def _exported(
    module: Any, keywords: dict[str, Any], sets: list[Any], profile: Profile, precision: str
) -> tuple[Any, list[Any]]:
    """The module's program, and the sets of inputs under the names that this has for them."""
    parameters = inspect.signature(module.forward).parameters
    named = [name for name, known in parameters.items() if known.kind not in (known.VAR_POSITIONAL, known.VAR_KEYWORD)]
    # A wrapped forward may take further keywords, but a misspelt one of trtlab's must not vanish in those.
    flags = [name for name in keywords if name in named or isinstance(keywords[name], bool)]
    constants = {name: keywords.pop(name) for name in flags if name in named or len(named) < len(parameters)}
    first = next(iter(named), "x")
    shape = keywords.pop("input_shape", None)
    drawn = {name: shapes[1] for name, shapes in profile.items()} | (
        {first: Param(SHAPE).parse("input_shape", shape)} if shape else {}
    )
    sets = sets or [{name: fill(name, Operand(tuple(size)), FLOAT32, "signed", 0) for name, size in drawn.items()}]
    if not sets[0]:
        raise UsageError(f'a module needs its inputs, as in tensors={{"{first}": tensor}}, or an input_shape')
    if "x" in sets[0] and "x" not in named and first not in sets[0]:  # as for any function, x also names the first
        sets = [{first if name == "x" else name: value for name, value in given.items()} for given in sets]
        profile |= {first: profile.pop("x")} if "x" in profile else {}
    for name in sets[0].keys() - set(named) if len(named) == len(parameters) else ():
        raise unknown("input", name, named)
    for name in profile.keys() - _flat(sets[0]).keys():
        raise unknown("input", name, _flat(sets[0]))
    module = at_precision(_copy_of(module), precision).eval()
    dims = torch.export.ShapesCollection()
    arguments = {name: _example(name, value, profile, precision, module, dims) for name, value in sets[0].items()}
    leading = [arguments.pop(name) for name in list(arguments)] if not named else []
    while named and named[0] in arguments and parameters[named[0]].kind is not inspect.Parameter.KEYWORD_ONLY:
        leading.append(arguments.pop(named.pop(0)))
    try:
        with torch.no_grad(), warnings.catch_warnings(record=True, action="always") as said, with_whole_stacks():
            program = torch.export.export(module, tuple(leading), arguments | constants, dynamic_shapes=dims or None)
    except Exception as error:
        reason = f"{type(error).__name__}: {first_line(error)}"
        if "use_cache" in named and "Cache'> in output" in reason:
            reason = "it returns a cache object; give use_cache=False"
        raise UsageError(f"torch.export can't trace it: {reason}") from error
    require(not any("Disabling autocast" in str(warning.message) for warning in said), IDLE_AUTOCAST)
    if not any(known.kind is known.VAR_POSITIONAL for known in parameters.values()):
        return program, sets
    names = dict(zip(_flat(sets[0]), program.graph_signature.user_inputs, strict=False))
    profile.update({names[name]: profile.pop(name) for name in list(profile)})
    return program, [{names.get(name, name): array for name, array in _flat(given).items()} for given in sets]


def _copy_of(module: Any) -> Any:
    """It shares the weights' memory, which neither casting nor export writes to."""
    shared = {
        id(weight): torch.nn.Parameter(weight.detach(), weight.requires_grad)
        for weight in module.parameters()
        if type(weight) is torch.nn.Parameter
    }
    # Such as the weight that weight_norm has computed, which deepcopy refuses.
    attributes = (value for member in module.modules() for value in vars(member).values())
    shared |= {id(value): value.detach() for value in attributes if torch.is_tensor(value) and not value.is_leaf}
    try:
        return copy.deepcopy(module, shared)
    except Exception as error:
        reason = f"{type(error).__name__}: {first_line(error)}"
        raise UsageError(f"the module can't be copied ({reason}); give what torch.export.export makes of it") from error


def _example(name: str, value: Any, profile: Profile, precision: str, module: Any, dims: Any) -> Any:
    """An input as export is to see it. Its dynamic sizes are added to `dims`."""
    if list(_leaves(name, value)) != [name]:
        if not _leaves(name, value):
            return value
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        inner = {key: _example(f"{name}_{key}", item, profile, precision, module, dims) for key, item in items}
        return inner if isinstance(value, Mapping) else type(value)(inner.values())
    array = _typed(as_tensor(name, value), precision, module)
    if name not in profile:
        return to_tensor(array)
    low, best, high = profile[name]
    if not (array.ndim == len(low) and all(a <= b <= c for a, b, c in zip(low, array.shape, high, strict=True))):
        raise UsageError(f"the shape {list(array.shape)} of {name} is outside its profile")
    # Export takes a size of 0 or 1 for a constant.
    tensor = to_tensor(resized(array, [size if size > 1 else most for size, most in zip(best, high, strict=True)]))
    ends = enumerate(zip(low, high, strict=True))
    dims[tensor] = {
        axis: torch.export.Dim.DYNAMIC(min=least, max=most) for axis, (least, most) in ends if least != most
    }
    return tensor


def _typed(array: Array, precision: str, module: Any) -> Array:
    """A module that mixes types on purpose gets its inputs as they are given."""
    is_mixed = len({tensor.dtype for tensor in module.parameters() if tensor.is_floating_point()}) > 1
    if is_float(array.dtype) and precision in ("fp16", "bf16") and not is_mixed:
        return array.astype(PRECISIONS[precision])
    return array.astype(FLOAT32) if array.dtype.name == "float64" else array


def _exported_ranges(program: Any) -> dict[str, list[int]]:
    """By PyTorch's name. A size with no upper bound is tried up to twice the example's."""
    ranges = {}
    for node in program.graph.find_nodes(op="placeholder"):
        for size in getattr(node.meta["val"], "shape", ()):
            if isinstance(size, torch.SymInt) and not size.node.expr.is_number:
                bounds = program.range_constraints.get(size.node.expr) or size.node.shape_env.bound_sympy(
                    size.node.expr
                )
                low = max(int(bounds.lower), 1)
                best = size.node.hint or max(low, 2)
                ranges[str(size.node.expr)] = [low, best, int(bounds.upper) if bounds.upper < 2**31 else 2 * best]
    return ranges


def _with_ranges(record: Record, exported: dict[str, list[int]], profile: Profile, dims: Any) -> Record:
    """A dynamic size is named after its first place, such as `x[0]`, and gets any range that the user gave."""
    places = {f"{value.name}[{axis}]": size for value in record.inputs for axis, size in enumerate(value.dims or ())}
    names: dict[Any, str] = {size: place for place, size in reversed(places.items()) if isinstance(size, str)}
    ranges = {names[size]: span for size, span in (record.ranges | exported).items() if size in names}
    given = {
        f"{name}[{axis}]": list(span)
        for name, shapes in profile.items()
        for axis, span in enumerate(zip(*shapes, strict=True))
    }
    for place, span in (given | ranges_of(dims)).items():
        if place not in places:
            raise unknown("dimension", place, places)
        if places[place] in names:
            ranges[names[places[place]]] = span
        elif set(span) != {places[place]}:
            raise UsageError(f"{place} was exported with the fixed size {places[place]}")
    inputs = [replace(value, dims=[names.get(size, size) for size in value.dims or ()]) for value in record.inputs]
    return replace(record, inputs=inputs, ranges={name: ranges[name] for name in places if name in ranges})
