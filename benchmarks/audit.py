"""Audits and casts of real models from Hugging Face. The argument is the folder that audit_peer.py wrote."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as in a worker, and as ONNX Runtime is set below

import statistics
import subprocess
import sys
import time
import timeit
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import psutil
from huggingface_hub import hf_hub_download
from onnx.reference import ReferenceEvaluator
from onnxruntime.transformers.float16 import convert_float_to_float16

import trtlab
from trtlab.trt.edition import load
from trtlab.trt.network.evaluator import evaluate
from trtlab.trt.network.reader import read_network


def command(*arguments):
    """Runs trtlab, and gives its exit status, time and the peak memory of all its processes together."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "trtlab", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.05)
    return f"exit {process.returncode}, {time.perf_counter() - began:.0f} s, {peak / 1e9:.2f} GB"


def evaluator_against_onnx_runtime(path):
    ids = np.random.default_rng(0).integers(1000, 20000, (8, 128))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    tensorrt, options = load("rtx"), onnxruntime.SessionOptions()
    definition = tensorrt.new_network()
    assert tensorrt.trt.OnnxParser(definition, tensorrt.logger).parse(Path(path).read_bytes())
    network = read_network(tensorrt.trt, definition, None)
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    own, peer = (
        statistics.median(timeit.repeat(run, number=1, repeat=5))
        for run in (lambda: evaluate(network, feed), lambda: session.run(None, feed))
    )
    print(f"MiniLM at 8x128 on one thread: evaluator {own:.2f} s, ONNX Runtime {peer:.2f} s, ratio {own / peer:.1f}")


def naive_cast(path, inputs):
    cast = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    result = trtlab.audit(cast, against=path, tensors=dict(np.load(inputs)), progress=False)
    first = next((str(finding) for finding in result.findings if finding.fails), "")
    print(f"{Path(path).name} cast by ONNX Runtime: {result.status}, {result.errors}. {first}")


def against_pytorch(folder, name):
    """On sentences that the cast has not seen, by ONNX's own evaluator."""
    model, wanted = onnx.load(folder / name), np.load(folder / "t5_other_by_pytorch.npy")
    with np.errstate(all="ignore"):
        (got,) = ReferenceEvaluator(model).run(None, dict(np.load(folder / "t5_other.npz")))
    error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    size = (folder / name).stat().st_size / (folder / "t5.onnx").stat().st_size
    casts = sum(node.op_type == "Cast" for node in model.graph.node)
    return f"error {error:.3%}, {size:.1%} of the size, {casts} Cast nodes"


def main(folder):
    minilm, t5 = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "t5.onnx"
    evaluator_against_onnx_runtime(minilm)
    print(
        "audit of MiniLM up to 16x256:", command("audit", minilm, "--dims", "batch_size=1:16,sequence_length=8:128:256")
    )
    for name in ("check", "scan"):
        print(f"{name} of MiniLM at 16x256:", command(name, minilm, "--dims", "batch_size=16,sequence_length=256"))
    naive_cast(minilm, folder / "minilm_seen.npz")
    naive_cast(t5, folder / "t5_seen.npz")
    cost = command("fix", t5, "-o", folder / "t5.fp16.onnx", "--precision", "fp16", "--inputs", folder / "t5_seen.npz")
    print(f"T5 as exported: {against_pytorch(folder, 't5.onnx')}")
    print(f"T5 by trtlab fix: {against_pytorch(folder, 't5.fp16.onnx')}; {cost}")
    seconds = float((folder / "autocast_seconds").read_text())
    print(f"T5 by AutoCast: {against_pytorch(folder, 't5.autocast.onnx')}; {seconds:.0f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
