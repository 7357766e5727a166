"""The tests of one export, before they have a place."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from trtlab.core.files import Files, PathLike, user_path, write_files
from trtlab.core.status import STATUSES
from trtlab.present.export.pytest_files import SEEN_WITH, Style, module_prefix, render_standalone, render_tests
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
            return render_standalone([repro for group in self.groups for repro in group], self.style.xfail, taken)
        return render_tests(self.groups, user_path(folder), self.style, taken)

    def superseded(self, folder: Path) -> list[Path]:
        """The modules that an earlier export wrote there for the same ops and converters, and that this one lacks."""
        firsts, suffix = [group[0] for group in self.groups], "_standalone" if self.style.standalone else ""
        subjects = "|".join(re.escape(module_prefix(repro)) for repro in firsts)
        named_so = re.compile(rf"({subjects})_({'|'.join(STATUSES)}){suffix}(_\d+)?")
        own = self.files(folder)
        others = [path for path in sorted(folder.glob("test_*.py")) if path.name not in own]
        return [path for path in others if named_so.fullmatch(path.stem) and SEEN_WITH.encode() in path.read_bytes()]

    def rehearse(self) -> None:
        if not self.style.standalone:
            rehearse(self.groups)

    def write(self, folder: PathLike, overwrite: bool) -> list[Path]:
        files = self.files(folder)
        self.rehearse()
        return write_files(files, folder, overwrite)
