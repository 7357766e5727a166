"""What Torch-TensorRT asks of a GPU before it builds anything, answered on a machine that has none.

Each stand-in lasts for one import or one compile, and none touches a converter. Where CUDA works, only one is left.
"""

import importlib
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from trtlab.core.errors import UnavailableError, first_line
from trtlab.frontends.torch.install import release

_ANY_DESKTOP_GPU = (8, 9)  # only asked to tell Jetson boards apart


@contextmanager
def _a_device() -> Iterator[ExitStack]:
    with ExitStack() as patches:
        patches.enter_context(mock.patch("torch.cuda.current_device", lambda: 0))
        patches.enter_context(mock.patch("torch.cuda.get_device_capability", lambda *device: _ANY_DESKTOP_GPU))
        yield patches


@contextmanager
def _for_importing() -> Iterator[None]:
    is_file = os.path.isfile

    def without_the_runtime(path: Any) -> bool:
        """The C++ runtime links CUDA torch. Torch-TensorRT does without it where it finds none."""
        return not os.path.basename(os.fsdecode(path)).startswith(("libtorchtrt", "torchtrt")) and is_file(path)

    with _a_device() as patches:
        if torch.version.cuda is None:
            patches.enter_context(mock.patch("os.path.isfile", without_the_runtime))
            patches.enter_context(mock.patch("torch._C._CudaDeviceProperties", object, create=True))  # an annotation
        yield


@contextmanager
def for_compiling() -> Iterator[None]:
    """Programs are traced on the CPU, so the tensors that lowering makes must lie there too, even beside a GPU."""
    device = sys.modules["torch_tensorrt"].Device
    real = device.to

    def on_the_cpu(own: Any, kind: Any) -> Any:
        return torch.device("cpu") if kind is torch.device else real(own, kind)

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(device, "to", on_the_cpu))
        if not torch.cuda.is_available():
            patches.enter_context(_a_device())
            patches.enter_context(mock.patch("torch.cuda.mem_get_info", lambda *device: (1, 1)))  # feeds a warning
        yield


def import_torch_tensorrt() -> Any:
    """Raises UnavailableError."""
    if "torch_tensorrt" in sys.modules:
        return sys.modules["torch_tensorrt"]
    with ExitStack() as patches:
        # With this set, the import would download TensorRT-LLM.
        patches.enter_context(mock.patch.dict(os.environ, USE_TRTLLM_PLUGINS="0"))
        patches.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)  # of features that are missing and not needed
        if not torch.cuda.is_available():
            patches.enter_context(_for_importing())
        try:
            return importlib.import_module("torch_tensorrt")
        except Exception as error:
            raise UnavailableError(
                f"Torch-TensorRT {release()} can't be imported here: {type(error).__name__}: {first_line(error)}"
            ) from error
