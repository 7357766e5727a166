"""The settings of a PyTorch model's case."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trtlab.core.errors import unknown
from trtlab.core.values import Config
from trtlab.frontends.torch.ops import COMPILE_OPTIONS, CONVERTERS
from trtlab.space.params import SIZES, Param
from trtlab.space.settings import SETTINGS

MODEL_SETTINGS = {
    "precision": replace(SETTINGS["precision"], choices=("fp32", "tf32")),  # a module is cast before it is recorded
    "converter": replace(SETTINGS["converter"], default=CONVERTERS[0], choices=CONVERTERS[:1]),
    **{name: SETTINGS[name] for name in ("arch", "builder")},
    "dims": Param(SIZES, role="setting"),
    "compile_options": COMPILE_OPTIONS,
}


def model_config(keywords: Mapping[str, Any]) -> Config:
    for name in keywords.keys() - MODEL_SETTINGS.keys():
        raise unknown("setting for a PyTorch model", name, [*MODEL_SETTINGS, "dynamic", "input_shape"])
    return {name: param.parse(name, keywords.get(name) or param.default) for name, param in MODEL_SETTINGS.items()}
