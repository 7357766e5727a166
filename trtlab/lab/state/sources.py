"""What the lab can scan: a grid or many ops. Models have a module of their own."""

import re
from dataclasses import dataclass

from trtlab.api import (
    Plan,
    get_op,
    is_users_op,
    op_names,
    plan_atlas,
    plan_grid,
)
from trtlab.core.options import check_count
from trtlab.core.values import counted
from trtlab.lab.state.grid import Grid
from trtlab.lab.state.part import Part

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
