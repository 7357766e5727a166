"""Audit and Fix: what the calls on a whole model return."""

import copy
import os
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtlab.api.result import Result
from trtlab.api.run import Run
from trtlab.core.case import Case, Subject
from trtlab.core.errors import UsageError, unknown
from trtlab.core.facts import find
from trtlab.core.files import PathLike
from trtlab.core.findings import Finding
from trtlab.execution.models.request import PART_KEYWORDS, ModelRequest, model_file
from trtlab.frontends.protocol import ModelSource
from trtlab.frontends.registry import model_front_end_of, owner_of
from trtlab.present import audit_text, junit
from trtlab.present.export.repro import example_repro
from trtlab.present.frames import nodes_frame
from trtlab.present.privacy import public_table
from trtlab.store.scan import ModelFile

if TYPE_CHECKING:
    import pandas


class Audit:
    """A model's verdict and findings. It is a view of the model's case in a run: see `Run.audit`."""

    def __init__(self, run: Run) -> None:
        self.run = run
        """The model's own case, and one for each distinct node."""
        self._model = audit_text.model_of(run.table)

    @property
    def status(self) -> str:
        """passed, failed or unchecked."""
        return audit_text.status_of(self.run.table)

    @property
    def findings(self) -> list[Finding]:
        """Each has `kind`, `node`, `op`, `module`, `source`, `message`, `advice` and `known`.

        Failures come first, and warnings last.
        """
        return list(self._model.findings)

    @property
    def errors(self) -> dict[str, float]:
        """Each output's worst relative L2 error; infinite for a new NaN or infinity."""
        return {output.name: output.error for output in self._model.figures.outputs}

    @property
    def nodes(self) -> "pandas.DataFrame":
        """A row for each node: `node`, `op`, `module`, `error`, `headroom`, `ran_as`, `clipped` and `cost`.

        `ran_as` is the type that the node's kernel reads in the built engine. For a node that quantises, `clipped` is
        the share of values beyond its range, and `cost` the outputs' error with that pair alone.
        """
        return nodes_frame(self._model)

    @property
    def engines(self) -> int | None:
        """How many engines Torch-TensorRT makes of a PyTorch model. The findings of the kind `fallback` say why."""
        return self._model.figures.engines

    @property
    def notes(self) -> list[str]:
        return audit_text.notes_of(self.run.table)

    def result(self, node: str) -> Result:
        """The single-op case that stands for a node or, where only a subgraph shows the node's fault, that subgraph."""
        table = self.run.table
        fails_alone = node in table.by_node and table.by_node[node].is_fault
        for finding in self._model.findings:
            if node in finding.nodes and finding.example and not fails_alone:
                return Result(example_repro(table, self._model, finding), self.run.code)
        if node not in table.by_node and find(self._model.notes, "nodes_vouched"):
            raise UsageError(f"this audit has not judged {node} alone; trtlab.scan_model does that wherever it can")
        if node not in table.by_node:
            raise unknown("node with a case", node, table.by_node)
        return self.run.result(table.by_node[node].id)

    @property
    def is_repeatable(self) -> bool:
        """Whether the run holds the model, its inputs and its truth."""
        return not self.run.result(self._model.id).repro.lacking

    @property
    def request(self) -> ModelRequest:
        scope = self.run.table.scan_of(self._model).scope
        (case,) = self.run.table.store.cases([self._model])
        self.run.code.check_references(scope.user_ops.get(owner_of(case)))
        return ModelRequest(case, scope.model_file, scope.against_file, code=self.run.code)

    @property
    def arguments(self) -> dict[str, Any]:
        """The sizes, inputs, truth and settings that it was made with, as keywords for `audit` and `fix`."""
        (case,) = self.run.table.store.cases([self._model])
        config, against_file = case.config, self.run.table.scan_of(self._model).scope.against_file
        if config["input_sets"] is None or len(case.input_sets) < config["input_sets"]:
            raise UsageError(f"this run does not hold the sizes and inputs at which {case.op} was audited")
        defaults = model_front_end_of(case).model_config({}) | {"max_error": None}
        settings = {name: config[name] for name, usual in defaults.items() if config[name] != usual}
        given = {
            "tensors": list(case.input_sets) or None,
            "against": case.against and _truth_of(case, case.against, against_file),
            "references": self.run.code.references or None,
            **{name: config.get(name) or None for name in PART_KEYWORDS},
        }
        return settings | {name: value for name, value in given.items() if value is not None}

    def report(self, path: PathLike, *, with_data: bool = False) -> Path:
        """Write one HTML file that works offline, as `Run.report` does."""
        return self.run.report(path, with_data=with_data)

    def junit(self, path: PathLike) -> Path:
        """Write JUnit XML. It replaces an earlier such file, and no other."""
        return junit.write(path, public_table(self.run.table))

    def as_data(self) -> dict[str, Any]:
        return audit_text.as_data(self.run.table)

    def __repr__(self) -> str:
        return audit_text.as_text(self.run.table)

    def _repr_html_(self) -> str:
        from trtlab.present.pages import audit_page  # matplotlib is slow to import

        return audit_page.for_a_notebook(self.run.table)


def _truth_of(case: Case, against: Subject, file: ModelFile | None) -> ModelSource:
    """Its file while that is unchanged, and otherwise the run's copy."""
    if file and os.path.isfile(file.path) and model_file(file.path) == file:
        return Path(file.path)
    if against.model is None:
        raise UsageError(
            f"{against.name}, which gave this audit's truth, has changed or gone, and was too large to keep"
        )
    return model_front_end_of(case).source_of(against.model)


class Fix:
    """A changed copy of a model. Made by `fix`."""

    def __init__(self, fixed: Case, path: Path | None, audit: Audit) -> None:
        self._copy, self.path = fixed, path
        self.changes = list(audit.run.table.scans[-1].scope.changes)
        """Each has `node`, `op` and `message`."""
        self.audit = audit
        """Of the copy, against the original. Its failures are what could not be fixed."""

    @cached_property
    def model(self) -> ModelSource:
        """A ModelProto or, for a PyTorch model, an ExportedProgram."""
        front_end = model_front_end_of(self._copy)
        front_end.allow_files(self._copy.subject.weight_files)
        return front_end.source_of(self._copy.subject.model or b"")

    @property
    def compile_options(self) -> dict[str, Any]:
        """For a PyTorch model, the keywords to give `torch_tensorrt.dynamo.compile`. They include your own."""
        return copy.deepcopy(self._copy.config.get("compile_options") or {})

    @property
    def status(self) -> str:
        return self.audit.status

    def as_data(self) -> dict[str, Any]:
        return (
            self.audit.as_data()
            | {"changes": list(map(asdict, self.changes))}
            | ({"compile_options": self.compile_options} if "compile_options" in self._copy.config else {})
        )

    def __repr__(self) -> str:
        wrote = [f"Wrote {self.path}"] if self.path else []
        options = [f"compile_options = {self.compile_options!r}"] if self.compile_options else []
        return "\n".join([*audit_text.change_lines(self.changes), *options, *wrote, "", repr(self.audit)])
