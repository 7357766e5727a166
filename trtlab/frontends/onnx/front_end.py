"""The ONNX front end, and what it shares with the others that lower their ops to ONNX."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache

from trtlab.core.case import Case
from trtlab.core.dtypes import Dims
from trtlab.core.program import Program
from trtlab.frontends.onnx import lowering, operators
from trtlab.frontends.onnx.case_files import input_files, model_files
from trtlab.frontends.onnx.graph import dims_of
from trtlab.frontends.onnx.model import model_programs
from trtlab.frontends.onnx.operators.from_schema import make_op
from trtlab.frontends.onnx.operators.schema import versions
from trtlab.frontends.onnx.parser import parse, parse_fixed
from trtlab.frontends.protocol import Converter
from trtlab.space.op import Op


class LowersToOnnx(ABC):
    """A front end whose ops add nodes to a `Graph`."""

    @abstractmethod
    def op(self, name: str) -> Op | None: ...

    def _op_of(self, case: Case) -> Op:
        op = self.op(case.op)
        assert op
        return op

    def output_shapes(self, case: Case) -> list[Dims | None]:
        return [dims_of(output) for output in lowering.outline(self._op_of(case), case).model.graph.output]

    def prepare(self, case: Case) -> Iterator[Program]:
        yield lowering.lower(self._op_of(case), case)

    def converters(self, op: str) -> dict[str, Converter]:
        return {"onnx": parse, "fixed": parse_fixed}

    def files(self, program: Program) -> dict[str, bytes]:
        return input_files(program) | model_files(program)


@cache
def _operator(name: str) -> Op:
    return make_op(name, *operators.DECLARED.get(name, ("other", None)))


class OnnxFrontEnd(LowersToOnnx):
    """ONNX's operators by name, and whole models."""

    def op_names(self, with_grid: bool = False) -> list[str]:
        return sorted(name for name in versions() if name in operators.DECLARED or not with_grid)

    def op(self, name: str) -> Op | None:
        return _operator(name) if name in versions() else None

    def prepare(self, case: Case) -> Iterator[Program]:
        return super().prepare(case) if case.is_op else model_programs(case)
