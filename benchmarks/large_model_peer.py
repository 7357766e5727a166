"""Exports the models of benchmarks/large_models.py into a folder. It runs in an environment with PyTorch."""

import sys
import tempfile
from pathlib import Path

import onnx
from transformers import AutoModelForCausalLM, AutoModelForImageClassification
from verdict_models import export, write_pictures, write_sentences


def main(folder):
    write_pictures(folder, "resnet18")
    export(folder, "resnet18", AutoModelForImageClassification.from_pretrained("microsoft/resnet-18"), "logits")
    source = "openai-community/gpt2-large"
    write_sentences(folder, "gpt2_large", source)
    with tempfile.TemporaryDirectory(dir=folder) as name:  # the exporter writes a file for each weight
        write_sentences(Path(name), "gpt2_large", source)
        export(Path(name), "gpt2_large", AutoModelForCausalLM.from_pretrained(source, use_cache=False), "logits")
        model = onnx.load(Path(name, "gpt2_large.onnx"))
    (folder / "gpt2_large.data").unlink(missing_ok=True)
    onnx.save(model, folder / "gpt2_large.onnx", save_as_external_data=True, location="gpt2_large.data")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
