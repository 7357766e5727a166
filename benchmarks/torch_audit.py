"""Audits of real modules, each beside the bare export and compile that it wraps. It needs transformers.

With no GPU, the bare compile ends once each engine is built, as the audit's does. Both have their imports behind them.
"""

import copy
import statistics
import sys
import time
from unittest import mock

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForImageClassification, AutoTokenizer, T5EncoderModel

import trtlab
from trtlab.frontends.torch import stand_ins
from trtlab.frontends.torch.hooks import hooks

REPEATS = 3
SENTENCES = ["The ferry leaves at dawn.", "Three foxes crossed the frozen river, and one of them looked back."]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ANY_LENGTH = dict.fromkeys(("input_ids", "attention_mask"), ((1, 4), (2, 32), (4, 64)))


class Planted:
    """Gives MiniLM a softplus with a threshold, which Torch-TensorRT ignores, in its third layer."""

    @staticmethod
    def from_pretrained(source):
        model = AutoModel.from_pretrained(source)
        model.encoder.layer[2].intermediate.intermediate_act_fn = torch.nn.Softplus(threshold=1)
        return model


MODELS = {
    "MiniLM": (AutoModel, MINILM, {}),
    "MiniLM, fp16, dynamic": (AutoModel, MINILM, {"precision": "fp16", "dynamic": ANY_LENGTH}),
    "ResNet-50": (AutoModelForImageClassification, "microsoft/resnet-50", {}),
    "DINOv2": (AutoModel, "facebook/dinov2-small", {}),
    "DistilGPT2": (AutoModelForCausalLM, "distilbert/distilgpt2", {"use_cache": False, "dynamic": ANY_LENGTH}),
    "T5 encoder, fp16": (T5EncoderModel, "google-t5/t5-small", {"precision": "fp16"}),
    "MiniLM with a planted fault": (Planted, MINILM, {}),
    "Flan-T5 encoder, fp16": (T5EncoderModel, "google/flan-t5-small", {"precision": "fp16"}),
}


def inputs_of(model, source):
    if model.main_input_name == "pixel_values":
        photo = np.array(Image.open(get_sample_data("grace_hopper.jpg")).resize((224, 224)))
        pixels = (photo / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        return {"pixel_values": torch.tensor(pixels).float().permute(2, 0, 1)[None].contiguous()}
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokens = tokenizer(SENTENCES, return_tensors="pt", padding=True)
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}


class Built(torch.nn.Module):
    def __init__(self, module, inputs, settings, **_):
        super().__init__()
        dtypes = hooks().infer_module_output_dtypes(module, truncate_double=settings.truncate_double)
        interpreter = hooks().TRTInterpreter(module, inputs, output_dtypes=dtypes, compilation_settings=settings)
        interpreter._construct_trt_network_def()
        assert interpreter.builder.build_serialized_network(
            interpreter.ctx.net, interpreter._populate_trt_builder_config()
        )

    def set_output_tensors_as_unowned(self, enabled):
        pass


def bare_seconds(model, tensors, keywords):
    model = copy.deepcopy(model)
    began, dims = time.perf_counter(), torch.export.ShapesCollection()
    model = model.half() if keywords.get("precision") else model
    for name, (low, _, high) in keywords.get("dynamic", {}).items():
        dims[tensors[name]] = [
            torch.export.Dim.DYNAMIC(min=least, max=most) for least, most in zip(low, high, strict=True)
        ]
    arguments = tensors | {name: value for name, value in keywords.items() if name == "use_cache"}
    with torch.no_grad():
        program = torch.export.export(model, (), arguments, dynamic_shapes=dims or None)
    with stand_ins.for_compiling(), mock.patch("torch_tensorrt.dynamo._compiler.convert_module", Built):
        hooks().compile(program, arg_inputs=[], kwarg_inputs=tensors)
    return time.perf_counter() - began


def main(names):
    hooks()
    small = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(6)))
    trtlab.audit(small, input_shape=(2, 4), progress=False)
    bare_seconds(small, {"input": torch.zeros(2, 4)}, {})
    for name in names or MODELS:
        kind, source, keywords = MODELS[name]
        model = kind.from_pretrained(source).eval()
        tensors, ratios = inputs_of(model, source), []
        for _ in range(REPEATS):
            began = time.perf_counter()
            audit = trtlab.audit(model, tensors=tensors, progress=False, **keywords)
            seconds = time.perf_counter() - began
            ratios.append(seconds / bare_seconds(model, tensors, keywords))
        print(audit)
        times = f"{seconds:.0f} s, {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"=== {name}: {audit.status}, {len(audit.run)} cases, {times}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
