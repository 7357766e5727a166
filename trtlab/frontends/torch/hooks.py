"""The internals of Torch-TensorRT that trtlab relies on."""

import importlib
import logging
from functools import cache
from types import SimpleNamespace
from typing import Any

from trtlab.core.errors import UnavailableError
from trtlab.frontends.torch import install, stand_ins

_HOOKS = {
    "dynamo._compiler": ("convert_module",),
    "dynamo.conversion._conversion": ("infer_module_output_dtypes",),
    "dynamo.conversion._TRTInterpreter": ("TRTInterpreter",),
    "dynamo.conversion._ConverterRegistry": ("DYNAMO_CONVERTERS", "DYNAMO_ATEN_CONVERTERS"),
}


class HookError(Exception):
    """One of them takes other arguments than it did."""


def broken(what: str) -> UnavailableError:
    return UnavailableError(
        f"trtlab can't get at the networks of Torch-TensorRT {install.release()}: {what}. "
        f"It is tested with {' and '.join(install.TESTED_RELEASES)}."
    )


@cache
def hooks() -> Any:
    """Raises UnavailableError."""
    package = stand_ins.import_torch_tensorrt()
    found = {"compile": package.dynamo.compile, "is_rtx": getattr(package.ENABLED_FEATURES, "tensorrt_rtx", False)}
    for path, names in _HOOKS.items():
        for name in names:
            try:
                found[name] = getattr(importlib.import_module(f"torch_tensorrt.{path}"), name)
            except (ImportError, AttributeError):
                raise broken(f"it has no {path}.{name}") from None
    if not hasattr(found["TRTInterpreter"], "_construct_trt_network_def"):
        raise broken("its TRTInterpreter has no _construct_trt_network_def")
    logging.getLogger("torch_tensorrt").setLevel(logging.ERROR)
    return SimpleNamespace(**found)
