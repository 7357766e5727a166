"""The operands of an op's case: their shapes at each point of the profile, and then their values."""

import math
from dataclasses import dataclass, replace

import numpy as np

from trtlab.core.case import Case
from trtlab.core.dtypes import BOOL, FLOAT32, PRECISIONS, Array, Dims, DType, Feed, Shape, is_float
from trtlab.core.endings import require
from trtlab.core.errors import unknown
from trtlab.core.facts import Facts, fact, quoted
from trtlab.core.limits import MAX_TENSOR_ELEMENTS
from trtlab.core.values import Config
from trtlab.space.data import Operand, fill
from trtlab.space.given import check_values, overflow_notes
from trtlab.space.op import Op, Shapes
from trtlab.space.profiles import ShapeCheck, profile_points


@dataclass(frozen=True)
class Layout:
    """Holds no drawn data, so it is cheap enough to make for every candidate of a sample."""

    operands: dict[str, Operand]
    points: dict[str, Shapes]  # the main one first

    def dims(self, name: str) -> Dims:
        """An operand's shape, with None where it differs between the points."""
        by_axis = zip(*(shapes[name] for shapes in self.points.values()), strict=False)
        return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in by_axis)


@dataclass(frozen=True, eq=False)
class Data:
    constants: dict[str, Array]
    feeds: dict[str, Feed]
    profile: dict[str, tuple[Shape, Shape, Shape]]
    notes: Facts


def element_type(config: Config) -> DType:
    name = config["input_dtype"]
    return PRECISIONS.get(config["precision"], FLOAT32) if name in (None, "float32") else np.dtype(name)


def check_size(name: str, shape: Dims | None) -> None:
    elements = math.prod(size or 1 for size in shape or ())
    require(
        elements <= MAX_TENSOR_ELEMENTS,
        f"{name} would have {elements:,} elements; the limit is {MAX_TENSOR_ELEMENTS:,}",
    )


def lay_out(op: Op, case: Case, check_shapes: ShapeCheck) -> Layout:
    """`check_shapes` is the front end's own test of one point, beside the op's rule. Raises InvalidCase."""
    operands = op.operands(case.config)
    operands |= _given_operands(op, case, operands)
    operands |= _profiled_operands(op, case, operands)
    points = profile_points(op, case, operands, check_shapes)
    for name, operand in operands.items():
        check_size(name, max((shapes[name] for shapes in points.values()), key=math.prod))
        if operand.value is None:
            continue
        require(operand.value.shape == operand.shape, f"{name} does not fit the profile")
        dtype = operand.dtype or element_type(case.config)
        if name in case.tensors or dtype != BOOL:  # a grid's constant_value=3 also serves as True
            check_values(name, operand.value, dtype)
    return Layout(operands, points)


def _given_operands(op: Op, case: Case, declared: dict[str, Operand]) -> dict[str, Operand]:
    operands = {}
    for name, value in case.tensors.items():
        if name in declared:
            operands[name] = replace(declared[name], shape=value.shape, value=value)
        elif name in op.aliases.values():  # an optional input that the config leaves out
            dtype = None if is_float(value.dtype) else value.dtype
            operands[name] = Operand(value.shape, constant=True, dtype=dtype, value=value)
        else:
            raise unknown(f"{op.name} tensor", name, declared)
    return operands


def _profiled_operands(op: Op, case: Case, operands: dict[str, Operand]) -> dict[str, Operand]:
    """A drawn input that the user gave a profile for takes that profile's opt shape."""
    profile = case.config["dynamic"]
    if not isinstance(profile, dict):
        return {}
    runtime = [name for name, operand in operands.items() if not operand.constant]
    changed = {}
    for spelling, (_, best, _) in profile.items():
        name = op.operand_name(spelling)
        if name not in runtime:
            raise unknown("runtime input", spelling, runtime)
        if operands[name].value is None:
            changed[name] = replace(operands[name], shape=best)
    return changed


def values_of(name: str, operand: Operand, config: Config) -> Array:
    return fill(name, operand, operand.dtype or element_type(config), config["distribution"], config["data_seed"])


def draw(op: Op, case: Case, layout: Layout) -> Data:
    config, points = case.config, layout.points
    constants = {
        name: values_of(name, operand, config) for name, operand in layout.operands.items() if operand.constant
    }
    runtime = {name: operand for name, operand in layout.operands.items() if not operand.constant}
    feeds: dict[str, Feed] = {}
    for point, shapes in points.items():
        if all(shapes != points[earlier] for earlier in feeds):
            sized = {name: replace(operand, shape=shapes[name]) for name, operand in runtime.items()}
            feeds[point] = {name: values_of(name, operand, config) for name, operand in sized.items()}
    profile = {}
    if "min" in points:
        low, best, high = points["min"], points["opt"], points["max"]
        profile = {name: (low[name], best[name], high[name]) for name in runtime if low[name] != high[name]}
    main = next(iter(points))
    notes = overflow_notes(case.tensors, feeds[main] | constants)
    if op.note and (note := op.note(config, points[main])):
        notes.append(quoted(note))
    if config["dynamic"] and not profile:
        notes.append(fact("stays_static"))
    return Data(constants, feeds, profile, tuple(notes))
