"""Result: one judged case, as the public calls return it."""

import os
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from trtlab.analysis import shrink
from trtlab.errors import InvalidCase, UsageError
from trtlab.export.files import write_files
from trtlab.export.pytest_files import render_tests
from trtlab.export.repro import Repro
from trtlab.export.standalone import render_standalone
from trtlab.judge.status import FAILURES
from trtlab.ops.lowering import implied_config, plan
from trtlab.ops.op import Op
from trtlab.ops.params import Config
from trtlab.ops.registry import get_op
from trtlab.scanning.machine import judge_one
from trtlab.scanning.outcome import Outcome
from trtlab.scanning.rerun import Tasks

PathLike = str | os.PathLike[str]


class Result(Outcome):
    """`status`, `message`, `depth`, `outputs`, `expected`, and the other columns of a run's frame."""

    def __init__(self, repro: Repro, tasks: Tasks) -> None:
        super().__init__(**{each.name: getattr(repro.outcome, each.name) for each in fields(Outcome)})
        self._repro, self._tasks = repro, tasks

    @property
    def layers(self) -> list[dict[str, Any]]:
        """The TensorRT layers that the op became. A run keeps them for cases that did not pass."""
        return self.evidence.get("layers", [])

    @property
    def traceback(self) -> str:
        """Of a converter function's exception, or of a crash."""
        return self.evidence.get("traceback", "")

    def _again(self, config: Config | None = None, depth: str | None = None, keep_files: bool = False) -> "Result":
        case = replace(self._repro.case, config=config or self.config)
        task = self._tasks.of(case, replace(self._repro.options, depth=depth or self.depth))
        outcome, options = judge_one(replace(task, keep_arrays=True, keep_files=keep_files))
        return Result(replace(self._repro, outcome=outcome, case=case, options=options), self._tasks)

    def _variant(self, config: Config, depth: str | None = None) -> "Result | None":
        """This case with another config, or None if that is not valid."""
        try:
            plan(get_op(self.op), replace(self._repro.case, config=config))
        except (InvalidCase, UsageError):
            return None
        return self._again(config, depth)

    def _search(self, search: Callable[[Op, Outcome, shrink.Judge, set[str]], Outcome | None]) -> Any:
        if self.status not in FAILURES:
            raise UsageError(f"this starts from a failing case, and this one is {self.status}")
        if self._repro.is_model or self._repro.case.expected:
            raise UsageError("a model or a case with given outputs can't be varied; scan around its node instead")
        op = get_op(self.op)
        return search(op, self, self._variant, set(implied_config(op, {}, self._repro.case.tensors)))

    def shrink(self) -> "Result":
        """The simplest case found that fails the same way."""
        return self._search(shrink.shrink)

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
        if standalone:
            return write_files(render_standalone([self._with_files()]), Path(folder), overwrite)
        return write_files(render_tests([self._repro], Path(folder), xfail, kernels), Path(folder), overwrite)

    def _with_files(self, depth: str = "convert") -> Repro:
        files = self._again(depth=depth, keep_files=True).files
        if not files:
            raise UsageError(f"this case has no files to write, as it is {self.status}: {self.message}")
        return replace(self._repro, outcome=replace(self._repro.outcome, files=files))

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write the case's ONNX model, inputs and, if one builds, engine, with trtexec and Polygraphy commands."""
        # A build that crashes again would take the other files with it.
        repro = self._with_files("convert" if self.status in ("crashed", "timeout") else "build")
        write_files(dict(repro.outcome.files), Path(folder), overwrite)
        return Path(folder)
