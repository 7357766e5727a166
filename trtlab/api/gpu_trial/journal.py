"""The folder of a trial: the commands that have ended, and their logs."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from trtlab.core.errors import UsageError
from trtlab.core.files import check_own, write_own

_SIGNATURE = b'"trtlab gpu-trial"'
_JUDGED = (0, 1)  # the exit statuses of a command that gave its verdict


class Journal:
    """Runs trtlab's commands in the folder, each at most once, so that a second trial goes on where the first ended."""

    def __init__(self, folder: Path, machine: str) -> None:
        self.folder, self._machine = folder, machine
        self._file = check_own(folder / "journal.json", _SIGNATURE, "trial")
        if not self._file.exists() and folder.is_dir() and any(folder.iterdir()):
            raise UsageError(f"{folder} holds other files; choose a new or empty folder")
        held = json.loads(self._file.read_text()) if self._file.exists() else {}
        if (earlier := held.get("trtlab gpu-trial", machine)) != machine:
            raise UsageError(f"{folder} holds a trial of {earlier}, and this is {machine}; choose another folder")
        self.statuses: dict[str, int] = held.get("statuses", {})
        self.left_out: list[str] = []
        self.deadline = 0.0
        self._save()

    def _save(self) -> None:
        held = {"trtlab gpu-trial": self._machine, "statuses": self.statuses}
        write_own(self._file, json.dumps(held, indent=1), _SIGNATURE, "trial")

    def run(self, name: str, arguments: Sequence[str]) -> bool:
        """Whether the command has given its verdict, now or earlier. One that is cut short keeps what it has saved."""
        if self.statuses.get(name) in _JUDGED:
            return True
        seconds = self.deadline - time.monotonic()
        if seconds > 0:
            self._start(name, arguments, seconds)
        else:
            self.left_out.append(name)
        return self.statuses.get(name) in _JUDGED

    def _start(self, name: str, arguments: Sequence[str], seconds: float) -> None:
        self.statuses.pop(name, None)
        with (self.folder / f"{name}.log").open("a", encoding="utf-8") as log:
            print("trtlab", shlex.join(arguments), file=log, flush=True)
            command = [sys.executable, "-m", "trtlab", *arguments]
            try:
                ended = subprocess.run(command, cwd=self.folder, stdout=log, stderr=log, timeout=seconds)
            except subprocess.TimeoutExpired:
                self.left_out.append(name)
            else:
                self.statuses[name] = ended.returncode
        self._save()

    @property
    def broken(self) -> list[str]:
        """The commands that ended with an error."""
        return [name for name, status in self.statuses.items() if status not in _JUDGED]
