"""What the lab can scan: a grid, a model's nodes, or many ops."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtlab.api import (
    INPUT_SUFFIXES,
    Plan,
    get_op,
    is_users_op,
    op_names,
    plan_atlas,
    plan_grid,
    plan_model,
    read_inputs,
    title_of_model,
)
from trtlab.core.errors import UsageError
from trtlab.core.files import short, user_path
from trtlab.core.options import check_count
from trtlab.core.values import counted
from trtlab.lab.state.grid import Grid
from trtlab.lab.state.keeping import files_below, free
from trtlab.lab.state.part import Part, unquoted
from trtlab.space.typed import typed_ranges, typed_sizes

_ATLAS_SAMPLE = 20  # a quick look; the command's default is thorough


@dataclass(frozen=True)
class Proposal:
    """A scan as the fields describe it now."""

    action: str  # for its button
    plan: Plan


class Source(Part):
    """The fields of a tab that can start a scan."""

    def __init__(self, **fields: str) -> None:
        super().__init__(file="", **fields)

    def proposal(self) -> Proposal:
        """Raises UsageError."""
        raise NotImplementedError


class GridSource(Source):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid

    def proposal(self) -> Proposal:
        return Proposal(f"Scan {self.grid.preview.to_scan}", plan_grid(self.grid.request()))


class ModelNodes(Source):
    def __init__(self) -> None:
        super().__init__(path="", sizes="", inputs="", against="", references="", precision="", output="")
        self.given: Any | None = None  # a model in memory, for as long as no path is typed
        self.audited: dict[str, Any] = {}  # those arguments of a saved audit that no field can show

    def set(self, name: str, value: Any) -> None:
        """What was chosen for one model does not pass to the next."""
        if name == "path" and value != self.fields["path"]:
            self.fields |= {"output": "", "against": "", "references": ""}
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
        return keywords | {"references": self._references()}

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


class AtlasSource(Source):
    def __init__(self) -> None:
        super().__init__(ops="", sample=str(_ATLAS_SAMPLE))

    @property
    def families(self) -> dict[str, list[str]]:
        families: dict[str, list[str]] = {}
        for name in op_names(with_grid=True):
            if not is_users_op(name):
                families.setdefault(get_op(name).family, []).append(name)
        return families

    @property
    def typed(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"[^\s,;\"'\[\]]+", self.fields["ops"])))

    def has_family(self, family: str) -> bool:
        return set(self.families[family]) <= set(self.typed)

    def toggle_family(self, family: str) -> None:
        members = self.families[family]
        others = [name for name in self.typed if name not in members]
        self.fields["ops"] = ", ".join(others if self.has_family(family) else others + members)

    def proposal(self) -> Proposal:
        sample = self.integer("sample", "the cases for each op")
        check_count("the cases for each op", sample)
        plan, ops = plan_atlas(self.typed, sample)
        return Proposal(f"Scan up to {counted(sample * len(ops), 'case')} of {counted(len(ops), 'op')}", plan)
