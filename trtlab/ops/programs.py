"""The program of any case."""

from trtlab.ops.case import Case, Program
from trtlab.ops.lowering import lower
from trtlab.ops.registry import get_op


def program_of(case: Case) -> Program:
    """Raises InvalidCase."""
    return lower(get_op(case.op), case)
