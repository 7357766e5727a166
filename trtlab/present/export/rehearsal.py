"""Running exported tests before they are written, to see that they repeat their cases.

A test gets at a user's function in another way than the scan did, and in a process of its own. Reading the code
can't tell whether that gives the same function, so the tests are run and their networks compared.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from trtlab.core.errors import UsageError
from trtlab.core.files import write_files
from trtlab.core.outcome import Outcome
from trtlab.core.status import Stage
from trtlab.core.values import label
from trtlab.execution.workers.pool import variables
from trtlab.present.export.pytest_files import Style, module_names, render_tests
from trtlab.present.export.repro import Repro
from trtlab.space.settings import SETTINGS

_MAX_CASES_PER_FILE = 100
_PLUGIN = Path(__file__).with_suffix(".py.txt")


def rehearse(groups: Sequence[Sequence[Repro]]) -> None:
    """Raises UsageError if a test of the user's own code would not repeat its case."""
    with_code = [group for group in groups if group[0].has_users_code]
    if any(group[0].is_from_file for group in with_code):
        _warn("trtlab runs no code from a run file", "load the run with converters=[...], after any define_op")
    trials = list(filter(None, (_spread(group) for group in with_code if not group[0].is_from_file)))
    if not trials:
        return
    # A test will run where neither this process's variables nor its working folder can be counted on.
    at_start, now = _variables_at_start(), variables()
    try:
        is_tried = _try(trials, at_start, None)
    except _NotRepeated as refusal:
        if _succeeds(trials, at_start, Path.cwd()):
            warnings.warn(
                f"These tests repeat their cases only when pytest runs in {Path.cwd()}, as your code depends on the "
                "working folder. To run them anywhere, open files by a path from Path(__file__).",
                stacklevel=5,
            )
            return
        changed = sorted(name for name in now.keys() | at_start.keys() if now.get(name) != at_start.get(name))
        if changed and _succeeds(trials, now, Path.cwd()):
            raise UsageError(
                "nothing was exported, because your code depends on an environment variable that was changed in "
                f"this process, which a test would miss: {' or '.join(changed)}. Set it in a module that your code "
                "imports, or pass its value in."
            ) from None
        raise UsageError(str(refusal)) from None
    if not is_tried:
        _warn("this machine can't run them", "run them where the scan ran")


class _NotRepeated(Exception):
    pass


def _variables_at_start() -> dict[str, str]:
    """The system's own record, which assigning to os.environ leaves as it is."""
    try:
        recorded = psutil.Process().environ()
    except psutil.Error:
        return variables()
    recorded.pop("PYTEST_CURRENT_TEST", None)
    return recorded if "PATH" in recorded else variables()  # setting a process's title wipes the record


def _try(groups: Sequence[Sequence[Repro]], environment: dict[str, str], cwd: Path | None) -> bool:
    """Whether all the tests ran, by default in a folder of their own. Raises _NotRepeated."""
    seen = _run(groups, environment, cwd)
    ran = [
        _compare(repros, seen.get(f"{name}.py", [])) for name, repros in zip(module_names(groups), groups, strict=True)
    ]
    return all(ran)


def _succeeds(groups: Sequence[Sequence[Repro]], environment: dict[str, str], cwd: Path) -> bool:
    try:
        return _try(groups, environment, cwd)
    except _NotRepeated:
        return False


def _warn(reason: str, remedy: str) -> None:
    warnings.warn(
        f"These tests were not tried, as {reason}. To check that they repeat their cases, {remedy}.", stacklevel=6
    )


def _spread(repros: Sequence[Repro]) -> Sequence[Repro]:
    """The cases to try. Tests are tried at depth convert, where a crash in a later stage can't show."""
    outcome = repros[0].outcome
    if outcome.is_lost:
        return repros[:1] if outcome.verdict.stage is Stage.CONVERTING else []
    return repros[:: -(-len(repros) // _MAX_CASES_PER_FILE)]


def _run(
    groups: Sequence[Sequence[Repro]], environment: dict[str, str], cwd: Path | None
) -> dict[str, list[dict[str, Any]]]:
    """What each test of each file came to, in order."""
    with tempfile.TemporaryDirectory(prefix="trtlab-rehearsal-") as name:
        folder = Path(name).resolve()
        write_files(
            render_tests(groups, folder, Style()) | {"conftest.py": _PLUGIN.read_text()}, folder, overwrite=False
        )
        # As under the pytest command, the working folder is not on the import path.
        command = [sys.executable, "-P", "-m", "pytest", "-c", os.devnull, f"--rootdir={name}", f"--confcutdir={name}"]
        command += ["-p", "no:cacheprovider", "--continue-on-collection-errors", name]
        environment = environment | {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_ADDOPTS": "",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        if environment.get("PYTHONPATH"):
            entries = environment["PYTHONPATH"].split(os.pathsep)
            environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, entries))
        done = subprocess.run(
            command, cwd=cwd or folder, env=environment, capture_output=True, text=True, errors="replace", check=False
        )
        if not (folder / "seen.json").exists():
            raise _NotRepeated(f"pytest could not try the tests: {(done.stderr or done.stdout).strip()[-300:]}")
        return json.loads((folder / "seen.json").read_text())


def _compare(repros: Sequence[Repro], results: list[dict[str, Any]]) -> bool:
    """False if the tests were skipped."""
    first = repros[0]
    code = f"the converter {first.converter.name}" if first.converter else f"the op {first.case.op}"
    refusal = f"nothing was exported, because a test of {code} would not repeat its case"
    for result in results:
        if result.get("error"):
            raise _NotRepeated(f"{refusal}: it stops with {result['error']}")
        if "skipped" in result:
            return False
    if len(results) != len(repros):
        raise _NotRepeated(f"{refusal}: pytest finds {len(results)} tests in a file of {len(repros)}")
    for repro, result in zip(repros, results, strict=True):
        if not _repeats(repro.outcome, result):
            found = f"{result['status']} ({result['message']})" if result["message"] else result["status"]
            raise _NotRepeated(
                f"{refusal}: with {label(_set_values(repro))} the scan found {repro.outcome.status}, "
                f"and the test finds {found}. "
                "A test loads the code afresh, so it misses what was changed in memory before the scan, "
                "and sees what was edited since. After an edit, scan again and then export."
            )
    return True


def _set_values(repro: Repro) -> dict[str, Any]:
    return {name: value for name, value in repro.case.config.items() if value is not None and name not in SETTINGS}


def _repeats(outcome: Outcome, result: dict[str, Any]) -> bool:
    """The same network on the same reference earns the same status at any depth."""
    if outcome.digests.network and result["digests"] == [outcome.digests.network, outcome.digests.expected]:
        return True
    # A converter may draw its weights, and a refusal leaves no network.
    return result["status"] == outcome.status and (
        bool(outcome.digests.network) or result["signature"] == outcome.verdict.signature
    )
