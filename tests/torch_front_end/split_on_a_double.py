"""Runs a split function on the GPU's double. It imports Torch-TensorRT, so it needs a process of its own."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from gpu_doubles import Gpu, plug_in

from trtlab.core.options import Options
from trtlab.execution.scans.request import make_request
from trtlab.execution.stages import Stages
from trtlab.frontends.registry import front_end_named
from trtlab.trt import probe
from trtlab.trt.driver import open_driver
from trtlab.trt.edition import load
from trtlab.trt.host import EngineHost


def split(x):
    return x.sin().cumsum(1).cos() * x.shape[0]


def main(folder):
    tempfile.tempdir, gpu = str(folder), Gpu()
    front_end_named("torch").load()
    plug_in(gpu, folder)
    driver = open_driver("cuda-bindings", 0)
    host = EngineHost(load("rtx"), probe.probe("rtx", "cuda-bindings", 0), driver, lambda stage: None)
    request = make_request(split, {}, {"dynamic": True})
    task = request.code.task(request.case_at(()), Options(depth="run", timing_budget=0.02))
    for error in (0, 1):
        plug_in(gpu, folder, distort=lambda outputs, feed, error=error: [output + error for output in outputs])
        outcome = Stages(task, host).run()
        print(outcome.status, outcome.blame, outcome.timing.median_ms, outcome.message, file=sys.stderr)
        print(outcome.status, outcome.blame, outcome.timing.median_ms)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
