"""Exports the real models that benchmarks/verdicts.py needs, with their inputs. It runs where PyTorch is installed."""

import random
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification, AutoTokenizer, T5EncoderModel

SEEN = ["The ferry leaves at dawn.", "Three foxes crossed the frozen river."]
PREFIXES = ["", "", "translate English to German: ", "summarize: ", "question: ", "cola sentence: ", "1) "]
CLAUSES = [
    "Hi",
    "Where is the nearest railway station, please?",
    "Numbers like 3.14159 and 2,718 appear in many places!",
    "the kettle are boiling loudly",
    "Der Zug nach Hamburg f\u00e4hrt um halb acht ab.",
    "Il pleut sur la ville depuis trois jours.",
    "for (int i = 0; i < n; i++) { sum += x[i]; }",
    "WARNING: DO NOT OPEN THE DOOR!!!",
    "no no no no no no no no",
    "In 1987, the committee (which had met twice) rejected the budget by 14 votes to 9.",
    "Mitochondria turn glucose and oxygen into adenosine triphosphate.",
    '"Really?" she asked. "I don\'t believe a word of it."',
    "... --- ...",
    "Add 250 g of flour, 2 eggs and a pinch of salt; stir well.",
    "The tenant shall pay the rent on or before the first day of each month, without deduction.",
    "a",
    "lol that was sooo good, gonna watch it again tmrw",
    "$4.99 + $12.50 = $17.49",
]
BATCH = 10


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model.eval(), names

    def forward(self, *inputs):
        if self.names == ["image"]:
            outputs = self.model(*inputs)
        else:
            outputs = self.model(**dict(zip(self.names, inputs, strict=True)))
        return outputs if isinstance(outputs, torch.Tensor) else outputs[0]


def other_sentences():
    """100 of one to six clauses, none of which a cast has seen."""
    rng = random.Random(0)
    return [rng.choice(PREFIXES) + " ".join(rng.sample(CLAUSES, rng.choice([1, 1, 2, 3, 6]))) for _ in range(100)]


def write_sentences(folder, name, source):
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    others = other_sentences()
    batches = {"seen": SEEN} | {f"other{at // BATCH}": others[at : at + BATCH] for at in range(0, len(others), BATCH)}
    for kind, sentences in batches.items():
        np.savez(folder / f"{name}.{kind}.npz", **tokenizer(sentences, return_tensors="np", padding=True))


def write_pictures(folder, name):
    photo = Image.open(get_sample_data("grace_hopper.jpg"))
    crops = [photo.resize((224, 224)), photo.crop((150, 100, 374, 324))]
    pixels = (np.stack(crops) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.savez(folder / f"{name}.seen.npz", image=pixels.transpose(0, 3, 1, 2).astype(np.float32))


def export(folder, name, model, output):
    example = dict(np.load(folder / f"{name}.seen.npz"))
    axes = {0: "batch"} if "image" in example else {0: "batch", 1: "sequence"}
    torch.onnx.export(
        FirstOutput(model, list(example)).eval(),
        tuple(map(torch.from_numpy, example.values())),
        str(folder / f"{name}.onnx"),
        input_names=list(example),
        output_names=[output],
        dynamic_axes=dict.fromkeys([*example, output], axes),
        opset_version=17,
        dynamo=False,
    )


def main(folder):
    write_sentences(folder, "minilm", "Xenova/all-MiniLM-L6-v2")
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    for name, source in {"t5": "google-t5/t5-small", "flan-t5": "google/flan-t5-small"}.items():
        write_sentences(folder, name, source)
        export(folder, name, T5EncoderModel.from_pretrained(source), "hidden")
    write_pictures(folder, "resnet18")
    export(folder, "resnet18", AutoModelForImageClassification.from_pretrained("microsoft/resnet-18"), "logits")
    write_pictures(folder, "dinov2")
    export(folder, "dinov2", AutoModel.from_pretrained("facebook/dinov2-small"), "hidden")
    write_sentences(folder, "gpt2", "distilbert/distilgpt2")
    export(folder, "gpt2", AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False), "logits")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
