"""Result: one judged case, as the public calls return it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from trtlab.analysis import shrink
from trtlab.analysis.causes import Cause, Causes, causes_of
from trtlab.core.dtypes import Array
from trtlab.core.environment import Environment
from trtlab.core.errors import TrtlabError, UsageError
from trtlab.core.files import Files, PathLike, user_path, write_files
from trtlab.core.outcome import COLUMNS, Kernel, Outcome
from trtlab.core.status import FAILURES, Status
from trtlab.core.values import Config
from trtlab.export.pytest_files import Style
from trtlab.export.repro import Repro
from trtlab.export.suite import Suite
from trtlab.frontends.registry import get_op, is_valid
from trtlab.runs.table import Table, value_of
from trtlab.space.given import implied_config
from trtlab.space.op import Op
from trtlab.workers.machine import judge_one
from trtlab.workers.user_code import UserCode


class Result:
    """Has each column of a run's frame as an attribute: `status`, `message`, `error`, `depth` and the others."""

    def __init__(self, repro: Repro, code: UserCode, table: Table | None = None) -> None:
        self._repro, self._code, self._table = repro, code, table

    @property
    def _outcome(self) -> Outcome:
        return self._repro.outcome

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            if name in COLUMNS:
                return COLUMNS[name](self._outcome)
            if name in ("op", "device", *self._outcome.config):
                return value_of(self._outcome, name)
        raise AttributeError(f"a Result has no {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *COLUMNS, "op", "device", *self.config]

    def __repr__(self) -> str:
        return repr(self._outcome)

    @property
    def id(self) -> int:
        """In its run; 0 for a case that was checked alone."""
        return self._outcome.id

    @property
    def _cause(self) -> Cause | None:
        return causes_of(self._table).by_case.get(self.id) if self._table else None

    @property
    def cause(self) -> str | None:
        """The letter of its cause in its run."""
        return self._cause.letter if self._cause else None

    @property
    def failed(self) -> bool:
        return self._outcome.failed

    @property
    def config(self) -> Config:
        return self._outcome.config

    @property
    def environment(self) -> Environment:
        return self._outcome.environment

    @property
    def notes(self) -> list[str]:
        return list(self._outcome.notes)

    @property
    def outputs(self) -> list[Array]:
        return self._outcome.attachments.outputs

    @property
    def expected(self) -> list[Array]:
        return self._outcome.attachments.expected

    @property
    def kernels(self) -> list[Kernel]:
        return list(self._outcome.build.kernels)

    @cached_property
    def evidence(self) -> dict[str, Any]:
        # A case that passed has none in its run, and may fail at another tolerance.
        return self._evidence_in_full() if self.status == Status.MISMATCH else self._outcome.evidence

    def _evidence_in_full(self) -> dict[str, Any]:
        """Where the run keeps none, converting the case again gives it, if that makes the same network here."""
        outcome = self._outcome
        if not outcome.evidence and outcome.digests.network:
            with suppress(TrtlabError):
                again = self._again(depth="convert")._outcome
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
        """Of a converter function's exception, or of a crash."""
        return self.evidence.get("traceback", "")

    def _again(self, config: Config | None = None, depth: str | None = None, keep_files: bool = False) -> "Result":
        case = replace(self._repro.case, config=config or self.config)
        task = self._code.task(case, replace(self._repro.options, depth=depth or self.depth))
        if self._repro.has_registrations and not task.user_op:
            raise UsageError("this case was scanned with your own converters or custom ops; define them here first")
        outcome, options = judge_one(replace(task, keep_arrays=True, keep_files=keep_files))
        return Result(replace(self._repro, outcome=outcome, case=case, options=options), self._code)

    def _variant(self, config: Config, depth: str | None = None) -> Outcome | None:
        """This case with another config, or None if that is not valid."""
        try:
            if not is_valid(replace(self._repro.case, config=config)):
                return None
        except UsageError:
            return None
        return self._again(config, depth)._outcome

    def _search(self, search: Callable[[Op, Outcome, shrink.Judge, set[str]], Outcome | None]) -> "Result | None":
        case = self._repro.case
        if self.status not in FAILURES:
            raise UsageError(f"this starts from a failing case, and this one is {self.status}")
        if not case.is_op or case.expected:
            raise UsageError("a model or a case with given outputs can't be varied; scan around its node instead")
        op = get_op(case.op)
        found = search(op, self._outcome, self._variant, set(implied_config(op, {}, case.tensors)))
        if found is None or found is self._outcome:
            return self if found else None
        return Result(replace(self._repro, outcome=found, case=found.case), self._code)

    def shrink(self) -> "Result":
        """The simplest case found that has the same cause."""
        causes = causes_of(self._table.whole) if self._table else Causes()
        return self._search(partial(shrink.shrink, cause=causes.by_case.get(self.id), causes=causes)) or self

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
        return self._suite(Style(xfail, kernels, standalone)).write(folder, overwrite)

    def _suite(self, style: Style) -> Suite:
        return Suite([[self._with_files() if style.standalone else self._repro]], style)

    def _with_files(self, depth: str = "convert") -> Repro:
        attachments = self._again(depth=depth, keep_files=True)._outcome.attachments
        if not attachments.files:
            raise UsageError(f"this case has no files to write, as it is {self.status}: {self.message}")
        return replace(self._repro, outcome=replace(self._outcome, attachments=attachments))

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write the case's ONNX model, inputs and, if one builds, engine, with trtexec and Polygraphy commands."""
        write_files(self._case_files(), folder, overwrite)
        return user_path(folder)

    def _case_files(self) -> Files:
        # A build that crashes again would take the other files with it.
        repro = self._with_files("convert" if self._outcome.is_lost else "build")
        return dict(repro.outcome.attachments.files)
