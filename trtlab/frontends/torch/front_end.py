"""PyTorch as a front end. It imports PyTorch only once a case or a function without a grid is asked for."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from trtlab.core.case import Case, name_of, names_a_function
from trtlab.core.dtypes import Dims
from trtlab.core.endings import CaseEnded, Rejected
from trtlab.core.environment import Environment
from trtlab.core.errors import UsageError
from trtlab.core.facts import Facts, fact
from trtlab.core.network import Conversion
from trtlab.core.outcome import Outcome
from trtlab.core.program import Program
from trtlab.frontends.onnx.case_files import input_files
from trtlab.frontends.onnx.commands import model_files
from trtlab.frontends.onnx.standalone import standalone_test
from trtlab.frontends.protocol import Converter, Standalone, UsersPart
from trtlab.frontends.torch import ops
from trtlab.frontends.torch.functions import DECLARED
from trtlab.frontends.torch.install import is_installed, require_torch, untested_warning, versions
from trtlab.frontends.torch.models.front_end import TorchModels
from trtlab.frontends.torch.origins import torch_origin
from trtlab.frontends.torch.own_code import OwnCode, Registration, gather, registrations
from trtlab.space.op import Op
from trtlab.trt.edition import TensorRT

_PREFIXES = ("torch.nn.functional.", "torch.Tensor.", "torch.", "F.")
_MAX_KEPT_SOURCE = 40_000  # characters of a script that a run keeps for a case

_SPELT_TENSOR = re.compile(r"= torch\.(tensor|frombuffer)\(")


@cache
def _op(name: str) -> Op | None:
    kind, _, function = name.partition(".")
    if name.endswith("()"):
        return ops.function_op(name)
    if kind == "torch" and function in DECLARED:
        return ops.declared_op(name, *DECLARED[function])
    if not is_installed():  # so that a saved run opens, and a call says what to install
        return ops.sampled_op(name, ())
    from trtlab.frontends.torch import lookup, opinfo

    return ops.sampled_op(name, list(opinfo.samples(function))) if lookup.find_function(function) else None


class TorchFrontEnd(TorchModels):
    name, is_framework = "torch", True

    def __init__(self) -> None:
        self._function: Any = None
        self._registered: list[Registration] = []

    def claims(self, name: str) -> bool:
        return name.startswith((*_PREFIXES, "opinfo.")) or names_a_function(name)

    def check_installed(self) -> None:
        require_torch()

    def versions(self) -> dict[str, str]:
        return versions()

    def tools_title(self, environment: Environment) -> str:
        release = environment.packages.get("torch-tensorrt")
        return f"{environment.title} with Torch-TensorRT {release}" if release else environment.title

    def conformance(self, keywords: Mapping[str, Any]) -> list[str]:
        require_torch()
        from trtlab.frontends.torch import opinfo

        return [f"opinfo.{name}" for name in opinfo.names() if opinfo.samples(name)]

    def check_request(self, case: Case, function: Any, converters: Iterable[Any]) -> None:
        registered = [registration.function for registration in registrations()]
        for converter in (converter for converter in converters if converter in registered):
            raise UsageError(f"{name_of(converter)} is registered, so it is under test with converter='torch_tensorrt'")
        if function is not None:
            require_torch()
            from trtlab.frontends.torch.arguments import own_call

            own_call(self.op_of(case), case, function)

    def is_users_op(self, op: str) -> bool:
        return names_a_function(op)

    def users_part(self, op: str, function: Any, scripts: tuple[str, ...]) -> UsersPart:
        if self.is_users_op(op) and function is None:
            raise UsageError(f"this needs {op[:-2]} itself: load the run with converters=[{op[:-2]}]")
        code = gather(function, scripts)
        title = op if self.is_users_op(op) else "your converters and custom ops"
        return UsersPart(title, None if code.is_empty else code, code.functions, torch_origin(op, code))

    def load(self) -> None:
        require_torch()
        from trtlab.frontends.torch import dynamo

        dynamo.hooks()
        OwnCode().install()  # takes stock of the built-in converters

    def install(self, payload: OwnCode | None) -> None:
        code = payload or OwnCode()
        self._function, self._registered = code.function, code.install()

    def op_names(self, with_grid: bool = False) -> list[str]:
        return [f"torch.{name}" for name in sorted(DECLARED)] if is_installed() else []

    def op(self, name: str) -> Op | None:
        if not self.claims(name):
            return None
        prefix = next((prefix for prefix in _PREFIXES if name.startswith(prefix)), None)
        return _op(f"torch.{name.removeprefix(prefix)}" if prefix else name)

    def output_shapes(self, case: Case) -> list[Dims | None]:
        require_torch()
        if case.op.endswith("()"):  # the user's code runs only in workers
            return [None]
        from trtlab.frontends.torch import arguments, program

        op = self.op_of(case)
        return program.shapes_on_meta(op, case, arguments.named_call(op, case))

    def prepare(self, case: Case) -> Iterator[Program]:
        from trtlab.frontends.torch import arguments, program
        from trtlab.frontends.torch.models.programs import one_program

        if not case.is_op:
            yield one_program(case)
            return
        op = self.op_of(case)
        call = (
            arguments.own_call(op, case, self._function) if case.op.endswith("()") else arguments.named_call(op, case)
        )
        made = program.torch_program(op, case, call)
        yield replace(made, notes=(*made.notes, *filter(None, [untested_warning()])))

    def converters(self, op: str) -> dict[str, Converter]:
        return {name: partial(self._convert, name) for name in ops.CONVERTERS}

    def _convert(self, name: str, tensorrt: TensorRT, program: Program) -> Conversion:
        from trtlab.frontends.torch import dynamo, onnx_route

        kept = _sources(program) if _is_small(program) else {}
        kept = {key: code for key, code in kept.items() if len(code) <= _MAX_KEPT_SOURCE}
        if self._registered:  # the script knows only the built-in converters
            kept.pop("repro", None)
        try:
            conversion = (onnx_route if name == "onnx" else dynamo).convert(tensorrt, program)
        except CaseEnded as ending:
            ending.evidence = self._with_places(ending.evidence) | kept
            raise
        notes = _notes_on(self._registered, conversion.evidence.get("aten_ops", []))
        return replace(
            conversion, evidence=self._with_places(conversion.evidence) | kept, notes=conversion.notes + notes
        )

    def where_it_starts(self, program: Program, conversion: Conversion) -> Facts:
        from trtlab.frontends.torch import blaming

        return blaming.where_it_starts(program, conversion)

    def holds_weights(self, evidence: Mapping[str, Any]) -> bool:
        # A graph that could not be printed may hold anything.
        return "traced" not in evidence or _SPELT_TENSOR.search(evidence["traced"]) is not None

    def _with_places(self, evidence: dict[str, Any]) -> dict[str, Any]:
        places = {name_of(registration.function): registration.place for registration in self._registered}
        for step in evidence.get("aten_ops", ()):
            if step.get("is_users"):
                step["place"] = places.get(step["converter"], step["place"])
        return evidence

    def files(self, program: Program, outcome: Outcome, shape_inputs: Collection[str]) -> dict[str, bytes]:
        from trtlab.frontends.torch import onnx_route

        files = input_files(program) | {f"{name}.py": code.encode() for name, code in _sources(program).items()}
        if program.source.config["converter"] == "onnx":
            with suppress(Rejected):
                files |= model_files(onnx_route.as_onnx(program), outcome, shape_inputs)
        return files

    def standalone_test(self, outcome: Outcome, tolerance: float) -> Standalone:
        if outcome.config["converter"] != "torch_tensorrt":
            return standalone_test(outcome, tolerance)
        if "repro.py" not in outcome.attachments.files:
            raise UsageError(
                "this function has no trace that can be printed, as it has control flow or can't be exported"
            )
        code = outcome.attachments.files["repro.py"].decode()
        return Standalone("torch, torch-tensorrt and a GPU", code, "test_torch_tensorrt_agrees_with_pytorch")


def _is_small(program: Program) -> bool:
    """Whether it may be worth printing. That takes long for a large one."""
    weights = program.source.record.weights.values() if program.source.record else ()
    return not program.source.is_whole and sum(array.nbytes for array in weights) <= _MAX_KEPT_SOURCE


def _sources(program: Program) -> dict[str, str]:
    from trtlab.frontends.torch import scripts

    sources = {}
    with suppress(scripts.Unprintable):
        if program.source.config["converter"] == "torch_tensorrt":
            sources["repro"] = scripts.plain_script(program)
        if not program.source.call.spelling and not program.source.given_record:
            sources["traced"] = scripts.traced_function(program)
    return sources


def _notes_on(registered: list[Registration], steps: list[dict[str, Any]]) -> Facts:
    """Notes for where a pass might be taken to say more of the user's converter than it does."""
    notes = []
    for registration in registered:
        name = name_of(registration.function)
        steps_of_op = [step for step in steps if step["op"] == str(registration.target)]
        if any(not step["is_users"] for step in steps_of_op):
            notes.append(fact("converter_declined", name=name, op=str(registration.target)))
        elif steps_of_op and registration.is_shadowed:
            notes.append(fact("converter_shadowed", name=name))
    if registered and not notes and not any(step.get("is_users") for step in steps) and steps:
        notes.append(fact("converters_unused"))
    return tuple(dict.fromkeys(notes))
