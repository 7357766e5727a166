"""What coverage costs a scan: the same scan by turns, with workers that record it and with workers that don't.

Where PyTorch is installed, it takes Torch-TensorRT's converters, and otherwise one on TensorRT's API.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import trtlab
from trtlab.frontends.registry import takes_functions

ROUNDS = 5
# Workers run this as they start. While the flag's file exists, they record nothing.
SWITCH = """
import os
import trtlab.reach.recording as recording

class Switch:
    def __init__(self, real):
        self.set, self.reset = real.set, real.reset
        self.get = lambda: None if os.path.exists({flag!r}) else real.get()

recording._current = Switch(recording._current)
"""


def seconds_of(subject, depth):
    began = time.perf_counter()
    run = trtlab.scan(**subject, depth=depth, progress=False)
    return time.perf_counter() - began, len(run.coverage)


def main(folder):
    flag = folder / "off"
    (folder / "sitecustomize.py").write_text(SWITCH.format(flag=str(flag)))
    os.environ["PYTHONPATH"] = str(folder)
    if takes_functions():
        subject = {"op": "torch.roll", "sample": 24}
    else:
        from rare_faults.set_1 import FAULTS

        fault = next(fault for fault in FAULTS if fault.op == "AveragePool")
        subject = {"op": fault.op, "converter": fault.converter, "sample": 300, **fault.fixed}
    for depth in ("convert", "build"):
        seconds_of(subject, depth)
        ratios = []
        for _ in range(ROUNDS):
            recorded, lines = seconds_of(subject, depth)
            flag.touch()
            plain, no_lines = seconds_of(subject, depth)
            flag.unlink()
            assert lines and not no_lines
            ratios.append(recorded / plain)
        spread = f"from {min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{subject['op']} at depth {depth}: {statistics.median(ratios):.2f}, {spread}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
