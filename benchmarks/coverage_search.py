"""Faults in rare branches: what a scan and `refine` find, beside plain sampling.

Name sets of `rare_faults` by their numbers to run only those.
"""

import importlib
import inspect
import sys
import time
from pathlib import Path

import trtlab

CASES = 200
SETS = range(1, 9)
SILENT = ("mismatch", "wrong_shape")
QUIET = {"depth": "convert", "progress": False}


def planted_line(fault):
    lines, first = inspect.getsourcelines(fault.converter)
    return first + next(place for place, line in enumerate(lines) if line.rstrip().endswith("# fault"))


def fate(run, fault):
    """Found, named as not reached, or reached by cases that all pass."""
    file, line = inspect.getfile(fault.converter), planted_line(fault)
    if not run.coverage.set_index(["file", "line"]).cases[file, line]:
        return "not reached"
    is_found = run.where(line=f"{Path(file).name}:{line}").frame.status.isin(SILENT).any()
    return "found" if is_found else "reached only"


def main(faults):
    totals = {"sampling": [], "refining": []}
    for fault in faults:
        keywords = {"converter": fault.converter, **fault.fixed, **QUIET}
        totals["sampling"].append(fate(trtlab.scan(fault.op, sample=2 * CASES, **keywords), fault))
        run, began = trtlab.scan(fault.op, sample=CASES, **keywords), time.perf_counter()
        totals["refining"].append(fate(run.refine(CASES, progress=False), fault))
        seconds = time.perf_counter() - began
        print(
            f"{fault.converter.__name__:42}{totals['sampling'][-1]:14}{totals['refining'][-1]:14}{seconds:5.1f} s",
            flush=True,
        )
    for way, fates in totals.items():
        print(f"{way}:", ", ".join(f"{fates.count(kind)} {kind}" for kind in sorted(set(fates))))


if __name__ == "__main__":
    for number in sys.argv[1:] or SETS:
        print("set", number)
        main(importlib.import_module(f"rare_faults.set_{number}").FAULTS)
