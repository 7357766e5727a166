"""Result: one judged case, as the public calls return it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from markupsafe import Markup

from trtlab.analysis import shrink
from trtlab.analysis.causes import Cause, Causes, causes_of
from trtlab.core.dtypes import Array
from trtlab.core.environment import Environment
from trtlab.core.errors import TrtlabError, UsageError
from trtlab.core.facts import find
from trtlab.core.files import Files, PathLike, user_path, write_files
from trtlab.core.findings import Finding
from trtlab.core.outcome import COLUMNS, Kernel, Outcome
from trtlab.core.status import FAILURES, Status
from trtlab.core.values import Config
from trtlab.execution.models.request import as_program
from trtlab.execution.models.splitting import judge_alone
from trtlab.execution.user_code import UserCode
from trtlab.faults.table import fault_behind
from trtlab.frontends.registry import get_op, is_valid
from trtlab.present.export import drawn
from trtlab.present.export.pytest_files import Style
from trtlab.present.export.repro import Repro
from trtlab.present.export.snippets import snippet_of
from trtlab.present.export.subjects import is_traced
from trtlab.present.export.suite import Suite
from trtlab.space.given import implied_config
from trtlab.space.op import Op
from trtlab.store.table import Table, value_of


class Result:
    """One judged case. It has each column of a run's frame as an attribute, such as `status`, `message` and `error`."""

    def __init__(self, repro: Repro, code: UserCode, table: Table | None = None) -> None:
        self.repro, self._code, self._table = repro, code, table

    @property
    def outcome(self) -> Outcome:
        return self.repro.outcome

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            if name in COLUMNS:
                return COLUMNS[name](self.outcome)
            if name in ("op", "device", *self.outcome.config):
                return value_of(self.outcome, name)
        raise AttributeError(f"a Result has no {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *COLUMNS, "op", "device", *self.config]

    def __repr__(self) -> str:
        return repr(self.outcome)

    @property
    def id(self) -> int:
        """The case's number in its run; 0 for a case that was checked alone."""
        return self.outcome.id

    @property
    def _cause(self) -> Cause | None:
        return causes_of(self._table).by_case.get(self.id) if self._table else None

    @property
    def cause(self) -> str | None:
        """The letter of its cause in its run."""
        return self._cause.letter if self._cause else None

    @property
    def failed(self) -> bool:
        return self.outcome.failed

    @property
    def config(self) -> Config:
        return self.outcome.config

    @property
    def environment(self) -> Environment:
        return self.outcome.environment

    @property
    def notes(self) -> list[str]:
        return list(map(str, self.outcome.notes))

    @property
    def findings(self) -> list[Finding]:
        """The findings of a whole model; an op has none."""
        return list(self.outcome.findings)

    @property
    def known_fault(self) -> str:
        """The known fault or refusal that this failure matches, with its workaround; empty if there is none."""
        is_built_in = not (self.repro.has_registrations or self.repro.options.scripts or self.outcome.case.is_model)
        return str(fault_behind([self.outcome.case], self.status) or "") if is_built_in else ""

    @property
    def outputs(self) -> list[Array]:
        return self.outcome.attachments.outputs

    @property
    def expected(self) -> list[Array]:
        return self.outcome.attachments.expected

    @property
    def kernels(self) -> list[Kernel]:
        return list(self.outcome.build.kernels)

    @cached_property
    def evidence(self) -> dict[str, Any]:
        # A case that passed has none in its run, and may fail at another tolerance.
        return self._evidence_in_full() if self.status == Status.MISMATCH else self.outcome.evidence

    def _evidence_in_full(self) -> dict[str, Any]:
        """The layers and values. Where the run keeps none, the case is converted again, and must come out the same."""
        outcome = self.outcome
        if not outcome.evidence and outcome.digests.network and not outcome.case.is_model:
            with suppress(TrtlabError):
                again = self.again(depth="convert").outcome
                if (again.digests, again.environment.title) == (outcome.digests, outcome.environment.title):
                    # At depth run the verdict is on the engine's values, and these are the layers'.
                    return again.evidence if outcome.depth != "run" else {"layers": again.evidence.get("layers", [])}
        return outcome.evidence

    @property
    def layers(self) -> list[dict[str, Any]]:
        """The TensorRT layers that the op became. A run keeps them for cases that did not pass."""
        return self.evidence.get("layers", [])

    @property
    def aten_ops(self) -> list[dict[str, Any]]:
        """Through Torch-TensorRT: each `op` after lowering, with its `converter`, that one's `place`, and its `layers`.

        One that `stayed` in PyTorch says why.
        """
        return self.evidence.get("aten_ops", [])

    @property
    def traceback(self) -> str:
        """The traceback of a converter function's exception, or of a crash."""
        return self.evidence.get("traceback", "")

    def again(self, config: Config | None = None, depth: str | None = None, keep_files: bool = False) -> "Result":
        """The case judged here once more, with another config or depth. `keep_files` adds its files for other tools."""
        if self.repro.lacking:
            raise UsageError(self.repro.lacking)
        case = replace(self.repro.case, config=config or self.config)
        case = as_program(case) if keep_files and case.is_model else case
        task = self._code.task(case, replace(self.repro.options, depth=depth or self.depth))
        self._code.check_references(self.repro.user_op)
        if self.repro.has_registrations and not task.user_op:
            raise UsageError("this case was scanned with your own converters or custom ops; define them here first")
        outcome, options = judge_alone(replace(task, keep_arrays=True, keep_files=keep_files), self._code)
        return Result(replace(self.repro, outcome=outcome, case=case, options=options), self._code)

    def variant(self, config: Config, depth: str | None = None) -> Outcome | None:
        """This case with another config, or None if that is not valid."""
        try:
            if not is_valid(replace(self.repro.case, config=config)):
                return None
        except UsageError:
            return None
        return self.again(config, depth).outcome

    def _search(self, search: Callable[[Op, Outcome, shrink.JudgeConfig, set[str]], Outcome | None]) -> "Result | None":
        case = self.repro.case
        if self.status not in FAILURES and not self.failed:
            raise UsageError(f"this starts from a failing case, and this one is {self.status}")
        if not case.is_op or case.expected:
            raise UsageError("a model or a case with given outputs can't be varied; scan around its node instead")
        op = get_op(case.op)
        # A run that was rejudged knows that a case fails, but not what its wrong values look like.
        failure = self.again().outcome if find(self.outcome.verdict.facts, "some_value") else self.outcome
        found = search(op, failure, self.variant, set(implied_config(op, {}, case.tensors)))
        if found is None or found is failure:
            return self if found else None
        return Result(replace(self.repro, outcome=found, case=found.case), self._code)

    def html(self) -> Markup:
        """The case in full, as the lab shows it."""
        from trtlab.present.pages import html  # matplotlib is slow to import

        evidence, tolerance = self._evidence_in_full(), self.repro.options.tolerance
        return html.case_html(
            self.outcome, tolerance, evidence, snippet_of(self.repro), self._cause, pixels=html.NARROW_PICTURE
        )

    def shrink(self) -> "Result":
        """The simplest case found that has the same cause."""
        causes = causes_of(self._table.whole) if self._table else Causes()
        return self._search(partial(shrink.shrink, cause=causes.by_case.get(self.id), causes=causes)) or self

    def bisect(self, name: str, low: int, high: int) -> tuple[tuple[int, "Result"], ...]:
        """The two neighbouring values of an integer parameter between which this case starts or stops failing."""
        op = get_op(self.op)
        return shrink.bisect(lambda value: self.again(self.config | {name: op.parse(name, value)}), low, high)

    def nearest_passing(self) -> "Result | None":
        """A passing case that differs from this failing one in one value, or else in two."""
        return self._search(shrink.nearest_passing)

    def export_pytest(
        self,
        folder: PathLike,
        *,
        xfail: bool = False,
        kernels: bool = False,
        standalone: bool = False,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write this case as a test, whether it failed or passed. The options are those of `Run.export_pytest`."""
        return self.suite(Style(xfail, kernels, standalone)).write(folder, overwrite)

    def suite(self, style: Style) -> Suite:
        return Suite([[self.for_a_test(style)]], style)

    def for_a_test(self, style: Style) -> Repro:
        repro = self.repro
        if is_traced(repro) and not repro.traced:  # a run keeps only the traces of small modules
            if not (traced := self.with_files().outcome.attachments.files.get("traced.py")):
                raise UsageError(f"{self.op} has control flow, or can't be traced; make it a function with def")
            repro = replace(repro, traced=traced.decode())
        repro = drawn.for_a_test(repro, self._code)
        return Result(repro, self._code).with_files() if style.standalone else repro

    def with_files(self, depth: str = "convert") -> Repro:
        attachments = self.again(depth=depth, keep_files=True).outcome.attachments
        if not attachments.files:
            raise UsageError(f"this case has no files to write, as it is {self.status}: {self.message}")
        return replace(self.repro, outcome=replace(self.outcome, attachments=attachments))

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write the case's ONNX model, inputs and, if one builds, engine, with trtexec and Polygraphy commands."""
        write_files(self.case_files(), folder, overwrite)
        return user_path(folder)

    def case_files(self) -> Files:
        # A build that crashes again would take the other files with it.
        repro = self.with_files("convert" if self.outcome.is_lost else "build")
        return dict(repro.outcome.attachments.files)
