"""PyTorch as a front end. It imports PyTorch only once a case or a function without a grid is asked for."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from trtlab.core.case import Case
from trtlab.core.dtypes import Dims
from trtlab.core.errors import CaseEnded, Rejected
from trtlab.core.network import Conversion
from trtlab.core.program import Program
from trtlab.frontends.onnx.case_files import input_files, model_files
from trtlab.frontends.protocol import Converter
from trtlab.frontends.torch import install, ops
from trtlab.frontends.torch.functions import DECLARED
from trtlab.frontends.torch.own_code import OwnCode, Registration, name_of
from trtlab.space.op import Op
from trtlab.trt.edition import TensorRT

_PREFIXES = ("torch.nn.functional.", "torch.Tensor.", "torch.", "F.")
_MAX_KEPT_SOURCE = 40_000  # characters of a script that a run keeps for a case


def is_torch_op(name: str) -> bool:
    return name.startswith((*_PREFIXES, "opinfo.")) or name.endswith("()")


@cache
def _op(name: str) -> Op | None:
    kind, _, function = name.partition(".")
    if name.endswith("()"):
        return ops.function_op(name)
    if kind == "torch" and function in DECLARED:
        return ops.declared_op(name, *DECLARED[function])
    if not install.is_installed():  # so that a saved run opens, and a call says what to install
        return ops.sampled_op(name, ())
    from trtlab.frontends.torch import lookup, opinfo

    return ops.sampled_op(name, list(opinfo.samples(function))) if lookup.find_function(function) else None


def conformance_names() -> list[str]:
    install.require_torch()
    from trtlab.frontends.torch import opinfo

    return [f"opinfo.{name}" for name in opinfo.names() if opinfo.samples(name)]


def load() -> None:
    """In a worker, before its first case. Raises UnavailableError."""
    install.require_torch()
    from trtlab.frontends.torch import dynamo

    dynamo.hooks()
    OwnCode().install()  # takes stock of the built-in converters


def check_function(op: Op, case: Case, function: Callable[..., Any]) -> None:
    """Raises UsageError for a keyword or tensor that the user's function does not take."""
    install.require_torch()
    from trtlab.frontends.torch.arguments import own_call

    own_call(op, case, function)


class TorchFrontEnd:
    def __init__(self) -> None:
        self._function: Any = None
        self._registered: list[Registration] = []

    def define(self, code: OwnCode) -> None:
        """In a worker, before each case."""
        self._function, self._registered = code.function, code.install()

    def op_names(self, with_grid: bool = False) -> list[str]:
        return [f"torch.{name}" for name in sorted(DECLARED)] if install.is_installed() else []

    def op(self, name: str) -> Op | None:
        if not is_torch_op(name):
            return None
        prefix = next((prefix for prefix in _PREFIXES if name.startswith(prefix)), None)
        return _op(f"torch.{name.removeprefix(prefix)}" if prefix else name)

    def _op_of(self, case: Case) -> Op:
        op = self.op(case.op)
        assert op
        return op

    def output_shapes(self, case: Case) -> list[Dims | None]:
        install.require_torch()
        if case.op.endswith("()"):  # the user's code runs only in workers
            return [None]
        from trtlab.frontends.torch import arguments, program

        op = self._op_of(case)
        return program.shapes_on_meta(op, case, arguments.named_call(op, case))

    def prepare(self, case: Case) -> Iterator[Program]:
        from trtlab.frontends.torch import arguments, program

        op = self._op_of(case)
        call = (
            arguments.own_call(op, case, self._function) if case.op.endswith("()") else arguments.named_call(op, case)
        )
        made = program.torch_program(op, case, call)
        yield replace(made, notes=(*made.notes, *filter(None, [install.untested_warning()])))

    def converters(self, op: str) -> dict[str, Converter]:
        return {name: partial(self._convert, name) for name in ops.CONVERTERS}

    def _convert(self, name: str, tensorrt: TensorRT, program: Program) -> Conversion:
        from trtlab.frontends.torch import dynamo, onnx_route

        kept = {key: code for key, code in _sources(program).items() if len(code) <= _MAX_KEPT_SOURCE}
        if self._registered:  # the script knows only the built-in converters
            kept.pop("repro", None)
        try:
            conversion = (onnx_route if name == "onnx" else dynamo).convert(tensorrt, program)
        except CaseEnded as ending:
            ending.evidence = self._with_places(ending.evidence) | kept
            raise
        notes = _notes_on(self._registered, conversion.evidence.get("aten_ops", []))
        return replace(conversion, evidence=self._with_places(conversion.evidence) | kept, notes=notes)

    def _with_places(self, evidence: dict[str, Any]) -> dict[str, Any]:
        places = {name_of(registration.function): registration.place for registration in self._registered}
        for step in evidence.get("aten_ops", ()):
            if step.get("is_users"):
                step["place"] = places.get(step["converter"], step["place"])
        return evidence

    def files(self, program: Program) -> dict[str, bytes]:
        from trtlab.frontends.torch import onnx_route

        files = input_files(program) | {f"{name}.py": code.encode() for name, code in _sources(program).items()}
        if program.source.config["converter"] == "onnx":
            with suppress(Rejected):
                files |= model_files(onnx_route.as_onnx(program))
        return files


def _sources(program: Program) -> dict[str, str]:
    from trtlab.frontends.torch import scripts

    sources = {}
    with suppress(scripts.Unprintable):
        if program.source.config["converter"] == "torch_tensorrt":
            sources["repro"] = scripts.plain_script(program)
        if not program.source.call.spelling:
            sources["traced"] = scripts.traced_function(program)
    return sources


def _notes_on(registered: list[Registration], steps: list[dict[str, Any]]) -> tuple[str, ...]:
    """Where a pass might be taken to say more of the user's converter than it does."""
    notes = []
    for registration in registered:
        name = name_of(registration.function)
        steps_of_op = [step for step in steps if step["op"] == str(registration.target)]
        if any(not step["is_users"] for step in steps_of_op):
            notes.append(f"Your converter {name} was not used, as it declined this {registration.target}.")
        elif steps_of_op and registration.is_shadowed:
            notes.append(f"Outside trtlab, {name} needs priority=ConverterPriority.HIGH to go before the built-in one.")
    if registered and not notes and not any(step.get("is_users") for step in steps) and steps:
        notes.append("None of your converters was used, as lowering leaves no op of theirs.")
    return tuple(dict.fromkeys(notes))
