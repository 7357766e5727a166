"""Audits of large real models: their time against a floor, their memory, and the tests of their blockers.

The first argument is the folder that large_model_peer.py wrote. Further ones choose among the sections.
"""

import statistics
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from audit import command
from huggingface_hub import hf_hub_download

import trtlab
from trtlab.trt.edition import load

RNG = np.random.default_rng(0)
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
PHONEMES = {
    "input": RNG.integers(1, 120, (1, 41)),
    "input_lengths": np.array([41]),
    "scales": np.float32([0.667, 1, 0.8]),
}
KOKORO = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
# The cache has none of its voices, so the style is drawn.
SPEECH = {
    "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
    "style": 0.1 * RNG.standard_normal((1, 256), np.float32),
    "speed": np.ones(1, np.float32),
}


def floor_seconds(path, feed, builds):
    """One parse, one build if asked, and one run in ONNX Runtime with the session that it needs."""
    tensorrt = load("rtx")

    def once():
        definition = tensorrt.new_network()
        parser = tensorrt.trt.OnnxParser(definition, tensorrt.logger)
        parser.parse(Path(path).read_bytes())
        if builds:
            config, profile = tensorrt.builder.create_builder_config(), tensorrt.builder.create_optimization_profile()
            for name, array in feed.items():
                profile.set_shape(name, (1, *array.shape[1:]), array.shape, array.shape)
            config.add_optimization_profile(profile)
            assert tensorrt.builder.build_serialized_network(definition, config)
        onnxruntime.InferenceSession(path).run(None, feed)

    return statistics.median(timeit.repeat(once, number=1, repeat=3))


def audited(path, feed, repeats):
    """With warm workers: the last audit, the median time, and whether all gave the same findings."""
    trtlab.scan("Relu", sample=8, progress=False)
    audits, seconds = [], []
    for _ in range(repeats):
        began = time.perf_counter()
        audits.append(trtlab.audit(path, tensors=feed, progress=False))
        seconds.append(time.perf_counter() - began)
    is_same = all(audit.findings == audits[0].findings for audit in audits)
    print(f"{audits[-1].status}, {statistics.median(seconds):.1f} s, the same findings each time: {is_same}")
    return audits[-1], statistics.median(seconds)


def show_blockers(audit):
    for finding in audit.findings:
        if finding.kind in ("rejected", "build_failed", "crashed"):
            result = audit.result(finding.node)
            size = len(onnx.load_from_string(result.repro.case.subject.model).graph.node)
            print(f"  {finding.title}, {len(finding.nodes)} in all: a test of {size} nodes is {result.again().status}")
    print(*(f"  {note}" for note in audit.notes if "were compared." in note), sep="\n")


def resnet(folder):
    path, feed = folder / "resnet18.onnx", dict(np.load(folder / "resnet18.seen.npz"))
    _, seconds = audited(path, feed, 5)
    floor = floor_seconds(path, feed, builds=True)
    print(f"  {seconds / floor:.1f} times its floor of {floor:.2f} s")


def piper(folder):
    path = hf_hub_download(*PIPER)
    audit, seconds = audited(path, PHONEMES, 3)
    floor = floor_seconds(path, PHONEMES, builds=False)
    print(f"  {seconds / floor:.1f} times its floor of {floor:.2f} s")
    show_blockers(audit)
    print(f"  its report has {audit.report(folder / 'piper.html').stat().st_size / 1e6:.1f} MB")
    start = next(note for note in audit.notes if "give --start" in note).split()[-1].split(",")
    began = time.perf_counter()
    fixed = trtlab.fix(path, start=start, precision="fp16", tensors=PHONEMES, progress=False)
    print(f"  its decoder in fp16: {fixed.status}, {fixed.audit.errors}, {time.perf_counter() - began:.0f} s")


def kokoro(folder):
    path = hf_hub_download(*KOKORO)
    show_blockers(audited(path, SPEECH, 2)[0])


def gpt2_large(folder):
    path, inputs = folder / "gpt2_large.onnx", folder / "gpt2_large.seen.npz"
    print(f"{(folder / 'gpt2_large.data').stat().st_size / 1e9:.2f} GB of weights")
    runs = [folder / f"gpt2_large.{number}.trtlab" for number in range(2)]
    for run in runs:
        run.unlink(missing_ok=True)
        print("  audit:", command("audit", path, "--inputs", inputs, "-o", run))
    print("  the same findings:", len({repr(trtlab.load(run).audit.findings) for run in runs}) == 1)
    print("  fix:", command("fix", path, "--inputs", inputs, "-o", folder / "gpt2_large.fixed.onnx"))


if __name__ == "__main__":
    for section in (resnet, piper, kokoro, gpt2_large):
        if section.__name__ in sys.argv[2:] or not sys.argv[2:]:
            print(f"{section.__name__}: ", end="", flush=True)
            section(Path(sys.argv[1]))
