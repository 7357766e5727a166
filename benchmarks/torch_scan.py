"""A warm scan through Torch-TensorRT on one worker, against a bare loop over `torch_tensorrt.dynamo.compile`.

With no GPU an engine can't be loaded, so the bare loop stops where the scan does: at the network, or at its plan.
"""

import itertools
import statistics
import time
import warnings
from unittest import mock

import torch

import trtlab
from trtlab.frontends.torch import stand_ins

GRID = {"kernel_size": [2, 3, 4], "stride": [1, 2, 3], "padding": [0, 1], "count_include_pad": [False, True]}
SHAPE = (1, 4, 9, 9)
ROUNDS = 3


class Pool(torch.nn.Module):
    def __init__(self, keywords):
        super().__init__()
        self.keywords = keywords

    def forward(self, x):
        return torch.nn.functional.avg_pool2d(x, **self.keywords)


class NoEngine(torch.nn.Module):
    def set_output_tensors_as_unowned(self, enabled):
        pass


def bare_loop(depth):
    dynamo = trtlab.import_torch_tensorrt().dynamo

    def convert_module(module, inputs, settings, **_):
        dtypes = dynamo.conversion._conversion.infer_module_output_dtypes(module)
        interpreter = dynamo.conversion._TRTInterpreter.TRTInterpreter(module, inputs, dtypes, settings)
        interpreter._construct_trt_network_def()
        if depth == "build":
            config = interpreter._populate_trt_builder_config()
            assert interpreter.builder.build_serialized_network(interpreter.ctx.net, config)
        return NoEngine()

    with stand_ins.for_compiling(), mock.patch.object(dynamo._compiler, "convert_module", convert_module):
        for values in itertools.product(*GRID.values()):
            inputs = (torch.randn(SHAPE),)
            program = torch.export.export(Pool(dict(zip(GRID, values, strict=True))), inputs)
            dynamo.compile(program, arg_inputs=inputs, min_block_size=1)


def scan(depth):
    run = trtlab.scan("torch.avg_pool2d", GRID, input_shape=SHAPE, depth=depth, workers=1, progress=False)
    assert set(run.frame.status) == {"passed"}


def seconds(job, depth):
    began = time.perf_counter()
    job(depth)
    return time.perf_counter() - began


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # as in a worker
    count = len(list(itertools.product(*GRID.values())))
    for job in (bare_loop, scan):
        job("convert")
    for depth in ("convert", "build"):
        rounds = [(seconds(scan, depth), seconds(bare_loop, depth)) for _ in range(ROUNDS)]
        ratios = sorted(ours / bare for ours, bare in rounds)
        ours, bare = (statistics.median(times) / count for times in zip(*rounds, strict=True))
        print(f"depth {depth}: {ours:.3f} s a case, against {bare:.3f} s bare; ratios", *(f"{r:.2f}" for r in ratios))


if __name__ == "__main__":
    main()
