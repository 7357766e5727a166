"""Casts of real models: do they pass, how large are they, and how do they fare on inputs that `fix` never saw?

It takes the folder that benchmarks/verdict_models.py wrote, and then the names of any models to take alone.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import trtlab
from trtlab.frontends.onnx.models.node_runner import NodeRunner
from trtlab.frontends.onnx.models.stepping import Stepper
from trtlab.frontends.onnx.tidying import tidied

MODELS = ("t5", "flan-t5", "minilm", "gpt2", "resnet18", "dinov2")


def plain_cast(path):
    """A cast that owes nothing to trtlab: ONNX Runtime's own converter."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(onnx.load(path), keep_io_types=True, op_block_list=["Range", "Resize"])


def worst_sentence(original, copy, files):
    """The largest relative L2 error of any one sentence, padding apart, with each tensor rounded to its type."""
    truth, worst = onnxruntime.InferenceSession(original), 0.0
    model = tidied(onnx.load(copy))
    runner = NodeRunner(model, is_widened=False)
    for file in files:
        feed = dict(np.load(file))
        got = Stepper(model.graph, runner, feed, {}).value(model.graph.output[0].name)
        (wanted,) = truth.run(None, feed)
        if not np.isfinite(got).all():
            return np.inf
        for own, true, shown in zip(got, wanted, feed["attention_mask"] == 1, strict=True):
            worst = max(worst, np.linalg.norm((own - true)[shown]) / np.linalg.norm(true[shown]))
    return worst


def main(folder, names):
    print(
        "| model | the copy's audit | error | worst part | size | worst of 100 other sentences | a plain cast's audit |"
    )
    print("| --- " * 7 + "|")
    for name in names or MODELS:
        original, copy, seen = (
            folder / f"{name}.onnx",
            folder / f"{name}.fp16.onnx",
            dict(np.load(folder / f"{name}.seen.npz")),
        )
        fixed = trtlab.fix(original, copy, precision="fp16", tensors=seen, overwrite=True, progress=False)
        (output,) = fixed.as_data()["outputs"]
        others = sorted(folder.glob(f"{name}.other*.npz"))
        plain = trtlab.audit(plain_cast(original), against=original, tensors=seen, depth="convert", progress=False)
        cells = [
            name,
            fixed.status,
            f"{output['error']:.2%}",
            f"{output['part_error']:.1%} of {output['part_limit']:.0%}",
            f"{copy.stat().st_size / original.stat().st_size:.1%}",
            f"{worst_sentence(original, copy, others):.2%}" if others else "",
            ", ".join([plain.status, *(finding.title for finding in plain.findings[:1] if finding.fails)]),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
