"""Running the checks within the time limit, and telling what came of them."""

import json
import platform
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trtlab.api.selftest.checks import CHECKS
from trtlab.core.environment import Environment
from trtlab.core.errors import UnavailableError, unknown
from trtlab.core.files import PathLike, check_own, write_own
from trtlab.core.options import Options
from trtlab.execution.workers import machine
from trtlab.version import __version__

TOTAL_SECONDS, CHECK_SECONDS = 290.0, 90.0
_LEAST_SECONDS = 10.0  # a check is not begun with less
_SIGNATURE = b'"trtlab selftest"'
_MAX_DETAIL = 200


def _in_a_process(name: str, found: Environment, seconds: float) -> dict[str, Any]:
    """Its workers end when it does."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file, log = Path(folder, "result.json"), Path(folder, "log")
        command = [sys.executable, "-m", "trtlab.api.selftest.one", name, found.edition, str(file)]
        try:
            with log.open("wb") as output:
                status = subprocess.run(command, stdout=output, stderr=output, timeout=seconds).returncode
            lost = {"status": "failed", "detail": f"its process ended with status {status}"}
        except subprocess.TimeoutExpired:
            is_cut_short = seconds < CHECK_SECONDS
            lost = {"status": "not run" if is_cut_short else "failed", "detail": f"no result after {seconds:.0f} s"}
        return (json.loads(file.read_text()) if file.exists() else lost) | {"log": log.read_text(errors="replace")}


def _result(name: str, found: Environment | None, obstacle: str, deadline: float) -> dict[str, Any]:
    left = deadline - time.monotonic()
    if found is None or (obstacle := CHECKS[name].obstacle(found)):
        return {"status": "not run", "detail": obstacle}
    if left < _LEAST_SECONDS:
        return {"status": "not run", "detail": f"the time is up; try trtlab selftest {name}"}
    began = time.monotonic()
    return _in_a_process(name, found, min(left, CHECK_SECONDS)) | {"seconds": round(time.monotonic() - began, 1)}


def run_selftest(names: Sequence[str], edition: str | None, output: PathLike) -> bool:
    """Prints a table as it goes. Whether TensorRT starts and no check fails."""
    for name in set(names) - CHECKS.keys():
        raise unknown("check", name, CHECKS)
    check_own(output, _SIGNATURE, "self-test")
    deadline, found, obstacle = time.monotonic() + TOTAL_SECONDS, None, ""
    try:
        found = machine.environment(Options(edition=edition).edition)
    except UnavailableError as error:
        obstacle = str(error)
    print(
        f"trtlab {__version__}, " + (f"{found.title}, {found.gpu or 'no GPU'}" if found else "no TensorRT"), flush=True
    )
    results: dict[str, dict[str, Any]] = {}
    report = {"trtlab selftest": __version__, "platform": platform.platform(), "environment": found and asdict(found)}
    for name in (name for name in CHECKS if name in names or not names):
        results[name] = result = {"title": CHECKS[name].title} | _result(name, found, obstacle, deadline)
        print(f"{name:15}{result['status']:9}{' '.join(result['detail'].split())[:_MAX_DETAIL]}", flush=True)
        # After each, so that a machine that hangs still leaves a file.
        path = write_own(output, json.dumps(report | {"checks": results}, indent=1), _SIGNATURE, "self-test")
    counts = Counter(result["status"] for result in results.values())
    print(", ".join(f"{count} {status}" for status, count in counts.items()) + f". Wrote {path}")
    return found is not None and not counts["failed"]
