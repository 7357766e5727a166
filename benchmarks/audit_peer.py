"""Writes what benchmarks/audit.py needs into a folder. It runs in an environment with PyTorch and ModelOpt."""

import sys
import time
from pathlib import Path

import numpy as np
import onnx
import torch
from modelopt.onnx.autocast import convert_to_mixed_precision
from transformers import AutoTokenizer, T5EncoderModel

SENTENCES = {
    "seen": [
        "translate English to German: The ferry leaves at dawn.",
        "summarize: a short walk after lunch helps most people to think",
        "cola sentence: The kettle are boiling loudly.",
        "Three foxes crossed the frozen river, one behind the other.",
    ],
    "other": [
        "translate English to French: Where is the nearest railway station, please?",
        "stsb sentence1: A man plays. sentence2: A woman sings loudly in the rain.",
        "Numbers like 3.14159 and 2,718 appear in many places!",
        "Hi",
    ],
}


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.t5 = T5EncoderModel.from_pretrained("google-t5/t5-small")

    def forward(self, input_ids, attention_mask):
        return self.t5(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def main(folder):
    encoder, names = Encoder().eval(), ["input_ids", "attention_mask"]
    tokenizers = {"t5": "google-t5/t5-small", "minilm": "Xenova/all-MiniLM-L6-v2"}
    for model, source in tokenizers.items():
        tokenize = AutoTokenizer.from_pretrained(source)
        for name, sentences in SENTENCES.items():
            np.savez(folder / f"{model}_{name}.npz", **tokenize(sentences, return_tensors="np", padding=True))
    example = tuple(torch.from_numpy(np.load(folder / "t5_other.npz")[name]) for name in names)
    with torch.no_grad():
        np.save(folder / "t5_other_by_pytorch.npy", encoder(*example).numpy())
    axes = {name: {0: "batch", 1: "sequence"} for name in [*names, "hidden"]}
    exported = str(folder / "t5.onnx")
    torch.onnx.export(
        encoder,
        example,
        exported,
        input_names=names,
        output_names=["hidden"],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    began = time.perf_counter()
    cast = convert_to_mixed_precision(exported, keep_io_types=True, calibration_data=str(folder / "t5_seen.npz"))
    onnx.save(cast, folder / "t5.autocast.onnx")
    (folder / "autocast_seconds").write_text(str(time.perf_counter() - began))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
