"""Time, the parent's memory and file size from 10,000 to 100,000 cases, and the lab's speed on the first."""

import resource
import statistics
import tempfile
import time
from pathlib import Path

import trtlab
from trtlab.widgets import Explore


def scan(folder, seeds):
    grid = {
        "scale": range(1, 11),
        "bias": range(10),
        "input_shape": [[n] for n in range(1, 11)],
        "data_seed": range(seeds),
    }
    began = time.perf_counter()
    run = trtlab.scan("scale", grid, depth="convert", path=folder / f"{seeds}.trtlab", progress=False)
    seconds, count = time.perf_counter() - began, len(run.frame)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    size = run.path.stat().st_size / count
    print(f"{count:,} cases: {seconds:.0f} s, parent peak {peak:.0f} MB, {size:.0f} bytes a case", flush=True)
    return run


def redraw_seconds(run):
    panel, times = Explore(run), []
    for axis in ["data_seed", "input_shape", "bias", "scale"] * 3:
        began = time.perf_counter()
        panel._lab.shown.lens.set_axis("x", 0, axis)
        panel._draw()
        times.append(time.perf_counter() - began)
    return max(times)


def first_cells_seconds():
    with tempfile.TemporaryDirectory() as folder:
        lab = trtlab.Lab("conv2d", path=Path(folder, "run.trtlab"))
        trtlab.scan("conv2d", sample=8, progress=False)  # waits for the workers
        began = time.perf_counter()
        lab._lab.scan(lab._lab.sources["assemble"])
        while "trt-cell" not in lab._frame.value:
            time.sleep(0.005)
        seconds = time.perf_counter() - began
        lab._lab.scanning.cancel()
        lab.wait()
    return seconds


def main():
    print(f"first cells after Scan: {statistics.median(first_cells_seconds() for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory() as name:
        print(f"switching axes, slowest of 12: {redraw_seconds(scan(Path(name), 10)):.2f} s", flush=True)
        scan(Path(name), 100)


if __name__ == "__main__":
    main()
