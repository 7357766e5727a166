"""The fields of the Model tab: a model, and how it is served."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from trtlab.api import (
    INPUT_SUFFIXES,
    plan_model,
    read_inputs,
    title_of_model,
)
from trtlab.core.errors import UsageError
from trtlab.core.files import short, user_path
from trtlab.lab.state.keeping import files_below, free
from trtlab.lab.state.part import unquoted
from trtlab.lab.state.sources import Proposal, Source
from trtlab.space.typed import typed_ranges, typed_sizes

_OF_ONE_MODEL = ("output", "against", "references", "start", "end")


class ModelSource(Source):
    def __init__(self) -> None:
        texts = ("path", "sizes", "inputs", "precision", "max_error", "compile_options", *_OF_ONE_MODEL)
        super().__init__(**dict.fromkeys(texts, ""))
        self.fields["decomposable"] = False
        self.given: Any | None = None  # a model in memory, for as long as no path is typed
        self.audited: dict[str, Any] = {}  # those arguments of a saved audit that no field can show

    def set(self, name: str, value: Any) -> None:
        """What was chosen for one model does not pass to the next."""
        if name == "path" and value != self.fields["path"]:
            self.fields |= dict.fromkeys(_OF_ONE_MODEL, "")
            self.audited = {}
        super().set(name, value)

    def take(self, path: Path, arguments: dict[str, Any]) -> None:
        """Show a model with the sizes, inputs and truth of its audit."""
        self.set("path", short(path))
        dims, against = arguments.pop("dims", {}), arguments.get("against")
        sizes = ", ".join(f"{symbol}={':'.join(map(str, span))}" for symbol, span in dims.items())
        self.fields |= {
            "sizes": sizes,
            "inputs": "",
            "against": short(arguments.pop("against")) if isinstance(against, Path) else "",
        }
        self.audited = arguments

    def forget_the_audit(self) -> None:
        self.audited = {}

    @property
    def nearby(self) -> list[Path]:
        return [*files_below(".onnx"), *files_below(".pt2")]

    @property
    def likely_inputs(self) -> str:
        """A file beside the model that has its name, while no inputs are given."""
        with suppress(UsageError, OSError):
            model = self.model()
            if isinstance(model, Path) and model.with_suffix(".npz").is_file() and not self.fields["inputs"].strip():
                return short(model.with_suffix(".npz"))
        return ""

    def model(self) -> Any:
        if self.given is not None and not self.fields["path"].strip():
            return self.given
        path = user_path(self.text("path", "a model's file"))
        if not path.is_file():
            raise UsageError(f"there is no file {path}")
        return path

    def _input_files(self) -> list[str]:
        """A comma is part of a name unless it follows the suffix."""
        ends = "|".join(f"(?<={re.escape(suffix)})" for suffix in INPUT_SUFFIXES)
        names = re.split(rf"(?:{ends})[\"']?\s*[,;]", self.fields["inputs"], flags=re.IGNORECASE)
        return list(filter(None, map(unquoted, names)))

    def proposal(self) -> Proposal:
        model, files = self.model(), self._input_files()
        sets = files or self.audited.get("tensors", [])
        if ":" in self.fields["sizes"] or sets[1:]:
            raise UsageError("ranges of sizes, and several files of inputs, are for an audit")
        if self._further_keywords() or self.fields["against"].strip():
            raise UsageError("Against, and the settings under More, are for an audit")
        dims = typed_sizes(self.fields["sizes"])

        def keywords() -> dict[str, Any]:
            tensors = next(iter(read_inputs(files) or sets), None)
            return {"dims": dims, "tensors": tensors, "references": self._references()}

        return Proposal(f"Scan the nodes of {title_of_model(model)}", plan_model(model, keywords, is_audit=False))

    def audit_keywords(self) -> dict[str, Any]:
        """What is typed, and otherwise what was taken from a saved audit."""
        keywords = self.audited | {"dims": typed_ranges(self.fields["sizes"])}
        if files := self._input_files():
            keywords["tensors"] = read_inputs(files)
        if self.fields["against"].strip():
            keywords["against"] = user_path(self.text("against", ""))
        return keywords | self._further_keywords() | {"references": self._references()}

    def _further_keywords(self) -> dict[str, Any]:
        fields = self.fields
        keywords: dict[str, Any] = {
            name: list(filter(None, map(unquoted, fields[name].split(","))))
            for name in ("start", "end")
            if fields[name].strip()
        }
        if fields["decomposable"]:
            keywords["builder"] = (self.audited.get("builder") or {}) | {"decomposable": True}
        for name, read, expected in (
            ("max_error", float, "the allowed error must be a number such as 0.01"),
            ("compile_options", json.loads, 'the compile options must be JSON such as {"min_block_size": 1}'),
        ):
            try:
                keywords |= {name: read(fields[name])} if fields[name].strip() else {}
            except ValueError:
                raise UsageError(f"{expected}, not {fields[name]!r}") from None
        return keywords

    def audit_proposal(self) -> Proposal:
        """Raises UsageError. The files of inputs are read only when the audit starts."""
        model = self.model()
        typed_ranges(self.fields["sizes"])
        self._further_keywords()
        named = [
            *self._input_files(),
            *filter(None, (unquoted(self.fields[name]) for name in ("against", "references"))),
        ]
        for file in named:
            if not user_path(file).exists():
                raise UsageError(f"there is no file {file}")
        return Proposal("Audit the model", plan_model(model, self.audit_keywords, is_audit=True))

    def _references(self) -> Any:
        is_typed = self.fields["references"].strip()
        return user_path(self.text("references", "")) if is_typed else self.audited.get("references")

    def usual_output(self) -> str:
        model = self.model()
        path = model if isinstance(model, Path) else Path(re.sub(r"\W", "_", title_of_model(model)))
        return short(
            free(
                path.with_name(
                    f"{path.stem}.{self.fields['precision'] or 'fixed'}{'.pt2' if path.suffix == '.pt2' else '.onnx'}"
                )
            )
        )
