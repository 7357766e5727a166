"""From a config under search to a case that is valid and cheap."""

import math
from dataclasses import replace

from trtlab.analysis.reaching.constant_inputs import values_of
from trtlab.analysis.reaching.knobs import CONSTANTS, DYNAMIC_AXES
from trtlab.core.case import Case
from trtlab.core.dtypes import Array
from trtlab.core.endings import InvalidCase, require
from trtlab.core.errors import UsageError
from trtlab.core.values import Config
from trtlab.frontends.registry import front_end_of, get_op
from trtlab.space.data import Operand

SMALL, LARGE = 2**13, 2**22  # elements; a case is large only where a condition seems to ask for that
# An op's rules don't foresee all that a search tries, such as half an axis.
NONSENSE = (InvalidCase, UsageError, TypeError, ValueError, LookupError, ArithmeticError)
_MOST_INPUTS = 70
_LARGEST_WINDOW = 2**12  # the evaluator takes a step for each place in a window
_GROWTH = 3  # of a dynamic size


def case_of(draft: Config, like: Case, most: int) -> Case | None:
    """`like` has the op and the user's own tensors. None if it is invalid, or an input has over `most` values."""
    config = {name: value for name, value in draft.items() if name not in (CONSTANTS, DYNAMIC_AXES)}
    if like.tensors and draft.get(CONSTANTS):
        return None
    try:
        operands = get_op(like.op).operands(config)
        if draft.get(DYNAMIC_AXES):
            config["dynamic"] = _profile(operands, draft[DYNAMIC_AXES])
        if len(operands) > _MOST_INPUTS or any(math.prod(operand.shape) > most for operand in operands.values()):
            return None
        case = replace(like, config=config, tensors=like.tensors or _constants(operands, draft.get(CONSTANTS, {})))
        return case if _is_affordable(case, most) else None
    except NONSENSE:
        return None


def _profile(operands: dict[str, Operand], axes: list[int]) -> dict[str, list[list[int]]]:
    require(bool(operands), "no input")
    name, first = next(iter(operands.items()))
    require(max(axes) < len(first.shape), "no such axis")
    largest = [size + _GROWTH * (axis in axes) for axis, size in enumerate(first.shape)]
    return {name: [list(first.shape), list(first.shape), largest]}


def _constants(operands: dict[str, Operand], contents: Config) -> dict[str, Array]:
    for name in contents:
        require(operands[name].constant and math.prod(operands[name].shape) <= SMALL, "it can't be kept with the case")
    return {name: values_of(name, operands[name], strokes) for name, strokes in contents.items()}


def _is_affordable(case: Case, most: int) -> bool:
    """Whether it is small enough to evaluate. Raises where it is not valid."""
    shapes = front_end_of(case).output_shapes(case)
    if any(shape is None or None in shape for shape in shapes):  # a dynamic size would count for nothing
        fixed = {"dynamic": False} | ({"other_inputs": "constant"} if "other_inputs" in case.config else {})
        shapes = front_end_of(case).output_shapes(replace(case, config=case.config | fixed))
    results = max((math.prod(size or 1 for size in shape or ()) for shape in shapes), default=1)
    kernels = (value for name, value in case.config.items() if name.startswith("kernel") and isinstance(value, list))
    window = max(map(math.prod, kernels), default=1)
    return results <= 8 * most and window <= _LARGEST_WINDOW and results * window <= LARGE
