"""Faults in rare branches: what a scan and `refine` find, beside plain sampling."""

import inspect
import sys
import time

import fifth_rare_faults
import held_out_rare_faults
import more_rare_faults
import rare_faults
import seventh_rare_faults
import sixth_rare_faults
import unseen_rare_faults

import trtlab

CASES = 200
SILENT = ("mismatch", "wrong_shape")
QUIET = {"depth": "convert", "progress": False}


def planted_line(fault):
    lines, first = inspect.getsourcelines(fault.converter)
    return first + next(place for place, line in enumerate(lines) if line.rstrip().endswith("# fault"))


def fate(run, fault):
    """Found, named as not reached, or reached by cases that all pass."""
    line = planted_line(fault)
    if not run.coverage.set_index(["file", "line"]).cases[inspect.getfile(fault.converter), line]:
        return "not reached"
    return (
        "found"
        if run.where(line=f"{fault.converter.__module__}.py:{line}").frame.status.isin(SILENT).any()
        else "reached only"
    )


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
    developed_on = (rare_faults, more_rare_faults, unseen_rare_faults, held_out_rare_faults, fifth_rare_faults)
    for module in (*developed_on, sixth_rare_faults, seventh_rare_faults):
        if module.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(module.__name__)
            main(module.FAULTS)
