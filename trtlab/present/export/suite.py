"""The tests of one export, before they have a place."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from trtlab.core.files import Files, PathLike, user_path, write_files
from trtlab.present.export.pytest_files import Style, render_standalone, render_tests
from trtlab.present.export.rehearsal import rehearse
from trtlab.present.export.repro import Repro


@dataclass(frozen=True)
class Suite:
    groups: list[list[Repro]]  # a file for each
    style: Style

    @property
    def count(self) -> int:
        return sum(map(len, self.groups))

    def files(self, folder: PathLike, taken: Collection[str] = ()) -> Files:
        """No module gets a name that is `taken`."""
        if self.style.standalone:
            return render_standalone([repro for group in self.groups for repro in group], taken)
        return render_tests(self.groups, user_path(folder), self.style, taken)

    def rehearse(self) -> None:
        if not self.style.standalone:
            rehearse(self.groups)

    def write(self, folder: PathLike, overwrite: bool) -> list[Path]:
        files = self.files(folder)
        self.rehearse()
        return write_files(files, folder, overwrite)
