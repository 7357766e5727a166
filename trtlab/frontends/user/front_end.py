"""Users' ops as a front end. One with a lowering is an ONNX program; one with a NumPy reference has only inputs."""

from collections.abc import Collection, Iterator
from typing import Any

from trtlab.core.case import Case
from trtlab.core.origin import OpOrigin
from trtlab.core.outcome import Outcome
from trtlab.core.program import Program
from trtlab.core.values import plain
from trtlab.frontends.onnx.case_files import input_files
from trtlab.frontends.onnx.front_end import LowersToOnnx
from trtlab.frontends.protocol import Converter, UsersPart
from trtlab.frontends.user.numpy_program import numpy_program
from trtlab.frontends.user.op import UserOp
from trtlab.frontends.user_code.origins import origin_of
from trtlab.space.op import Op


class UserFrontEnd(LowersToOnnx):
    name = "user"

    def __init__(self) -> None:
        self.declared: dict[str, UserOp] = {}
        self._ops: dict[str, Op] = {}

    def install(self, payload: UserOp) -> None:
        if self.declared.get(payload.name) is not payload:
            self._ops[payload.name] = payload.op()
            self.declared[payload.name] = payload

    def is_users_op(self, op: str) -> bool:
        return True

    def users_part(self, op: str, function: Any, scripts: tuple[str, ...]) -> UsersPart:
        declared = self.declared[op]
        values = {name: plain(value) for name, value in vars(declared).items() if not callable(value)}
        origin = OpOrigin(values, {name: origin_of(own) for name, own in declared.functions.items()})
        return UsersPart(f"the op {op}", declared, declared.functions.values(), origin)

    def op_names(self, with_grid: bool = False) -> list[str]:
        return list(self._ops)

    def op(self, name: str) -> Op | None:
        return self._ops.get(name)

    def prepare(self, case: Case) -> Iterator[Program]:
        if function := self.declared[case.op].reference:
            return iter([numpy_program(self.op_of(case), case, function)])
        return super().prepare(case)

    def converters(self, op: str) -> dict[str, Converter]:
        return {} if self.declared[op].reference else super().converters(op)

    def files(self, program: Program, outcome: Outcome, shape_inputs: Collection[str]) -> dict[str, bytes]:
        return input_files(program) if program.source is None else super().files(program, outcome, shape_inputs)
