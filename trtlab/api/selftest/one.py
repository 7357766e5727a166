"""One check in a process of its own. The arguments are its name, the edition, and a file for the result."""

import json
import sys
import traceback
from pathlib import Path

from trtlab.api.selftest.checks import CHECKS, NotRun
from trtlab.execution.workers import machine


def main(name: str, edition: str, file: str) -> None:
    try:
        result = {"status": "passed", "detail": CHECKS[name].run(machine.environment(edition))}
    except NotRun as reason:
        result = {"status": "not run", "detail": str(reason)}
    except Exception as error:
        result = {"status": "failed", "detail": str(error) or type(error).__name__, "traceback": traceback.format_exc()}
    Path(file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
