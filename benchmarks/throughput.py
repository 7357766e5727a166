"""Cases a second against a Polygraphy loop, on the same convolutions and in one run."""

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trtlab
from trtlab.execution.scans.request import make_request
from trtlab.execution.workers.pool import KEPT_HEAP
from trtlab.frontends.registry import front_end_of

# Every case is a different network, so no build is reused.
GRID = {
    "kernel_size": [[1, 1], [2, 2], [3, 3], [2, 3], [3, 2]],
    "strides": [[1, 1], [2, 2], [1, 2]],
    "paddings": [[0, 0], [1, 1], [1, 2], [2, 0]],
    "out_channels": [4, 8, 12, 16, 20],
}
WIDER = GRID | {"out_channels": [*GRID["out_channels"], 24]}

POLYGRAPHY = """
import pickle, sys
import numpy as np, onnxruntime
from polygraphy.backend.trt import CreateConfig, engine_bytes_from_network, network_from_onnx_bytes
from polygraphy.backend.onnxrt import OnnxrtRunner, session_from_onnx
from polygraphy.logger import G_LOGGER
G_LOGGER.module_severity = G_LOGGER.CRITICAL
import time
cases = pickle.load(open(sys.argv[1], "rb"))
for number, (model, feed) in enumerate([cases[0], *cases]):
    if number == 1:  # imports and the first build are not held against it
        began = time.perf_counter()
    assert engine_bytes_from_network(network_from_onnx_bytes(model), CreateConfig())
    with OnnxrtRunner(session_from_onnx(model)) as runner:
        runner.infer(feed)
print(time.perf_counter() - began)
"""


def polygraphy_seconds(folder, **variables):
    programs = [next(front_end_of(case).prepare(case)) for case in make_request("conv2d", GRID, {}).cases()]
    path = folder / "cases.pickle"
    path.write_bytes(pickle.dumps([(each.source.SerializeToString(), each.main_feed) for each in programs]))
    environment = os.environ | variables | {"POLYGRAPHY_USE_TENSORRT_RTX": "1"}
    return float(subprocess.check_output([sys.executable, "-c", POLYGRAPHY, path], env=environment).split()[-1])


def timed_scan(grid, **options):
    began = time.perf_counter()
    run = trtlab.scan("conv2d", grid, edition="rtx", progress=False, **options)
    seconds = time.perf_counter() - began
    assert not run.failures
    return run, seconds


def median_seconds(**options):
    return statistics.median(timed_scan(GRID, **options)[1] for _ in range(3))


def start_up_seconds(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        peer, tuned_peer = polygraphy_seconds(folder), polygraphy_seconds(folder, **KEPT_HEAP)
        run, cold = timed_scan(GRID, depth="build", path=folder / "run.trtlab")
        warm, screened = median_seconds(depth="build"), median_seconds(depth="build", screen=True)
        converting = median_seconds(depth="convert")
        wider, widening = timed_scan(WIDER, depth="build", path=folder / "run.trtlab")
        computed = sum(outcome.scan == wider.table.scans[-1].id for outcome in wider.table.outcomes)
    print(f"Polygraphy loop: {len(run) / peer:.1f} cases/s on {len(run)} cases")
    print(f"the same with the workers' heap setting: {len(run) / tuned_peer:.1f} cases/s")
    for name, seconds in {"build, cold": cold, "build, warm": warm, "screened, warm": screened}.items():
        print(f"{name}: {len(run) / seconds:.1f} cases/s, {peer / seconds:.2f}x and {tuned_peer / seconds:.2f}x")
    print(f"convert, warm: {len(run) / converting:.0f} cases/s, with no build to compare")
    print(f"one axis widened: {computed} of {len(wider)} cases computed, in {widening:.1f} s")
    print(f"import trtlab: {start_up_seconds('-c', 'import trtlab'):.2f} s")
    print(f"trtlab --help: {start_up_seconds('-m', 'trtlab', '--help'):.2f} s")


if __name__ == "__main__":
    main()
