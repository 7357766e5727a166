"""The program of any case."""

from trtlab.ops.case import Case, Program
from trtlab.ops.lowering import lower
from trtlab.ops.model import model_programs
from trtlab.ops.registry import get_op


def programs_of(case: Case) -> list[Program]:
    """Forms of the case's program, to try until the converter takes one. Raises InvalidCase."""
    return [lower(get_op(case.op), case)] if case.model is None else model_programs(case)
