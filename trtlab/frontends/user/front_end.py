"""Users' ops as a front end. One with a lowering is an ONNX program; one with a NumPy reference has only inputs."""

from collections.abc import Iterator

from trtlab.core.case import Case
from trtlab.core.program import Program
from trtlab.frontends.onnx.case_files import input_files
from trtlab.frontends.onnx.front_end import LowersToOnnx
from trtlab.frontends.protocol import Converter
from trtlab.frontends.user.numpy_program import numpy_program
from trtlab.frontends.user.op import UserOp
from trtlab.space.op import Op


class UserFrontEnd(LowersToOnnx):
    def __init__(self) -> None:
        self.declared: dict[str, UserOp] = {}
        self._ops: dict[str, Op] = {}

    def define(self, user_op: UserOp) -> None:
        if self.declared.get(user_op.name) is not user_op:
            self._ops[user_op.name] = user_op.op()
            self.declared[user_op.name] = user_op

    def op_names(self, with_grid: bool = False) -> list[str]:
        return list(self._ops)

    def op(self, name: str) -> Op | None:
        return self._ops.get(name)

    def prepare(self, case: Case) -> Iterator[Program]:
        if function := self.declared[case.op].reference:
            return iter([numpy_program(self._op_of(case), case, function)])
        return super().prepare(case)

    def converters(self, op: str) -> dict[str, Converter]:
        return {} if self.declared[op].reference else super().converters(op)

    def files(self, program: Program) -> dict[str, bytes]:
        return input_files(program) if program.source is None else super().files(program)
