"""Writes the models that benchmarks/quantised.py needs. It runs where PyTorch and ModelOpt are installed."""

import random
import sys
from pathlib import Path

import numpy as np
import skimage.data
from modelopt.onnx.quantization import quantize
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from PIL import Image
from transformers import AutoModel, AutoModelForImageClassification, AutoTokenizer
from verdict_models import export, other_sentences

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SYMMETRIC = {"ActivationSymmetric": True, "QuantizeBias": False}


class OneBatch(CalibrationDataReader):
    def __init__(self, feed):
        self._feeds = iter([feed])

    def get_next(self):
        return next(self._feeds, None)


def crops(count, seed):
    rng, pictures = random.Random(seed), []
    for number in range(count):
        photo = Image.fromarray(getattr(skimage.data, PHOTOS[number % len(PHOTOS)])())
        side = rng.randint(min(photo.size) // 2, min(photo.size))
        left, top = (rng.randint(0, size - side) for size in photo.size)
        pictures.append(photo.crop((left, top, left + side, top + side)).resize((224, 224)))
    pixels = (np.stack(pictures) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return pixels.transpose(0, 3, 1, 2).astype(np.float32)


def by_onnx_runtime(folder, name):
    source, feed = str(folder / f"{name}.onnx"), dict(np.load(folder / f"{name}.seen.npz"))
    ops = ["MatMul"] if name == "minilm" else None  # by default it would quantise the attention mask too
    quantize_static(source, folder / f"{name}.ort-default.onnx", OneBatch(feed), op_types_to_quantize=ops)
    quantize_static(
        source,
        folder / f"{name}.ort-symmetric.onnx",
        OneBatch(feed),
        per_channel=True,
        op_types_to_quantize=["Conv", "MatMul", "Gemm"],
        extra_options=SYMMETRIC | {"OpTypesToExcludeOutputQuantization": ["Conv", "MatMul", "Gemm"]},
    )


def by_modelopt(folder, name):
    feed = dict(np.load(folder / f"{name}.seen.npz"))
    quantize(
        str(folder / f"{name}.onnx"),
        calibration_data=feed,
        calibration_method="max",
        calibration_eps=["cpu"],
        calibration_shapes=",".join(f"{key}:{'x'.join(map(str, array.shape))}" for key, array in feed.items()),
        high_precision_dtype="fp32",
        output_path=str(folder / f"{name}.modelopt.onnx"),
    )


def main(folder):
    np.savez(folder / "resnet18.seen.npz", image=crops(4, seed=0))
    np.savez(folder / "resnet18.other.npz", image=crops(32, seed=1))
    export(folder, "resnet18", AutoModelForImageClassification.from_pretrained("microsoft/resnet-18"), "logits")
    tokenizer, sentences = AutoTokenizer.from_pretrained(ENCODER), other_sentences()
    for kind, some in {"seen": sentences[:8], "other": sentences[8:40]}.items():
        tokens = tokenizer(some, return_tensors="np", padding="max_length", truncation=True, max_length=32)
        np.savez(folder / f"minilm.{kind}.npz", **tokens)
    export(folder, "minilm", AutoModel.from_pretrained(ENCODER), "hidden")
    for write in (by_onnx_runtime, by_modelopt):  # in this order, as ModelOpt patches ONNX Runtime
        for name in ("resnet18", "minilm"):
            write(folder, name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
