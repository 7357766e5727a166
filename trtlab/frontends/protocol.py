"""What trtlab asks of a front end."""

from collections.abc import Callable, Iterator
from typing import Protocol

from trtlab.core.case import Case
from trtlab.core.dtypes import Dims
from trtlab.core.network import Conversion
from trtlab.core.program import Program
from trtlab.space.op import Op
from trtlab.trt.edition import TensorRT

Converter = Callable[[TensorRT, Program], Conversion]
"""Raises Rejected."""


class FrontEnd(Protocol):
    def op_names(self, with_grid: bool = False) -> list[str]:
        """All of its ops, or those that have a default grid."""

    def op(self, name: str) -> Op | None: ...

    def output_shapes(self, case: Case) -> list[Dims | None]:
        """Checks an op's case without drawing its data. Raises InvalidCase."""

    def prepare(self, case: Case) -> Iterator[Program]:
        """Forms of the case's program, to try until the converter takes one. Raises InvalidCase."""

    def converters(self, op: str) -> dict[str, Converter]:
        """Those that it has built in, by name."""

    def files(self, program: Program) -> dict[str, bytes]:
        """The program and its inputs, for other tools."""
