"""Audit and Fix: what the calls on a whole model return."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx

from trtlab.audits.fixing import Fixed
from trtlab.audits.standing import Standing
from trtlab.core.audit import Change, Finding
from trtlab.core.errors import unknown
from trtlab.core.files import PathLike
from trtlab.result import Result
from trtlab.run import Run
from trtlab.views import audit_text, junit


class Audit:
    """A model's verdict and findings. Made by `audit`."""

    def __init__(self, run: Run) -> None:
        self.run = run
        """Each distinct node as a single-op case."""
        self._standing = Standing(run._table)

    @property
    def status(self) -> str:
        """passed, failed or unchecked."""
        return self._standing.status

    @property
    def findings(self) -> list[Finding]:
        """Each has `kind`, `node`, `op`, `message`, `advice` and `known`. Failures come first, and warnings last."""
        return list(self._standing.findings)

    @property
    def errors(self) -> dict[str, float]:
        """Each output's worst relative L2 error; infinite for a new NaN or infinity."""
        return {output.name: output.error for output in self._standing.examination.outputs}

    @property
    def notes(self) -> list[str]:
        return self._standing.notes

    def result(self, node: str) -> Result:
        """The single-op case that stands for a node."""
        if node not in self._standing.cases:
            raise unknown("node with a case", node, self._standing.cases)
        return self.run.result(self._standing.cases[node].id)

    def report(self, path: PathLike) -> Path:
        """Write one HTML file that works offline. It replaces an earlier report, and no other file."""
        return self.run.report(path)

    def junit(self, path: PathLike) -> Path:
        """Write JUnit XML. It replaces an earlier such file, and no other."""
        return junit.write(path, self._standing)

    def _as_data(self) -> dict[str, Any]:
        return audit_text.as_data(self._standing)

    def __repr__(self) -> str:
        return audit_text.as_text(self._standing)

    def _repr_html_(self) -> str:
        from trtlab.views import audit_page  # matplotlib is slow to import

        return audit_page.for_a_notebook(self.run._table)


class Fix:
    """A changed copy of a model. Made by `fix`."""

    def __init__(self, fixed: Fixed, run: Run, path: Path | None) -> None:
        self.model: onnx.ModelProto = fixed.model
        self.path = path
        self.changes: list[Change] = list(Standing(run._table).examination.changes)
        """Each has `node`, `op` and `message`."""
        self.audit = Audit(run)
        """Of the copy, against the original. Its failures are what could not be fixed."""

    @property
    def status(self) -> str:
        return self.audit.status

    def _as_data(self) -> dict[str, Any]:
        return self.audit._as_data() | {"changes": list(map(asdict, self.changes))}

    def __repr__(self) -> str:
        wrote = [f"Wrote {self.path}"] if self.path else []
        return "\n".join([*audit_text.change_lines(self.changes), *wrote, "", repr(self.audit)])
