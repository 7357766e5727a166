"""Loading TensorRT. Only worker processes call this, each for one edition."""

import ctypes
import importlib
import importlib.util
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from trtlab.core.dtypes import TENSORRT_DTYPES, DType
from trtlab.core.endings import Rejected
from trtlab.core.environment import EDITIONS
from trtlab.core.errors import UnavailableError, first_line

MODULES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}
HOW_TO_INSTALL = {
    "tensorrt": 'run pip install ".[tensorrt]" in a trtlab checkout',
    "rtx": "run pip install tensorrt-rtx (Linux or Windows)",
}

_NO_DRIVER = re.compile(r"cudaError 35|catchCudaError.*Cuda Runtime \(\s*In catchCudaError at \S+\)$")
_OVERLAP, _MAX_PRINTED = 40, 1000  # characters
_ECHOES = ("Output shape can not be computed", "Assertion ")
_NOISE = re.compile(
    r"^\w+::\w+: |Error Code:? \d+: |\(?API Usage Error \(?|(Internal|Shape) Error \(?|\((?=Parameter check)"
    r"|Myelin \((.*?CHECK\(.*?\) failed\. )?|\[[\w./]+:[:\w ]+\] ?|\s*In \S+ at \S+:\d+\)?|\b[\w/]+\.(cpp|h):\d+: ?"
)


def installed(edition: str) -> bool:
    name = MODULES[edition]
    if loaded := sys.modules.get(name):  # Torch-TensorRT makes `tensorrt` an alias of the edition that it uses
        return getattr(loaded, "_package_name", name) == name
    return importlib.util.find_spec(name) is not None


def clean_message(message: str) -> str:
    """A TensorRT message on one line, without error codes and NVIDIA's source locations."""
    # With no driver, each real error is followed by an unrelated line about CUDA error 35.
    message = "\n".join(line for line in message.splitlines() if not _NO_DRIVER.search(line))
    text = " ".join(_NOISE.sub("", " ".join(message.split())).split())
    while text.endswith(")") and text.count(")") > text.count("("):
        text = text[:-1].strip()
    return text


def joined(messages: list[str]) -> str:
    """Distinct messages as one, without those that only echo an earlier failure."""
    distinct = list(dict.fromkeys(filter(None, messages)))
    return "; ".join(distinct[:1] + [message for message in distinct[1:] if not message.startswith(_ECHOES)])


class TensorRT:
    """One edition's module, with a builder and a logger whose errors can be read back."""

    def __init__(self, edition: str) -> None:
        try:
            self.trt: Any = importlib.import_module(MODULES[edition])
        except (ImportError, OSError) as error:
            raise UnavailableError(
                f"{EDITIONS[edition]} can't be loaded ({first_line(error)}): {HOW_TO_INSTALL[edition]}"
            ) from error
        self.edition = edition
        self._errors: list[str] = []
        self._hears_all_threads = True
        self.kernel_log: str | None = None  # what the last detailed build said of its kernels
        self.printed: Callable[[], str] = str  # what TensorRT has written to stderr, past the logger
        self.logger = self._make_logger()
        self._builder: Any = None

    def _make_logger(self) -> Any:
        base, errors = self.trt.ILogger, self._errors
        error_level = int(base.Severity.ERROR)

        def log(_: Any, severity: Any, message: str) -> None:
            if int(severity) <= error_level:
                if self._hears_all_threads or threading.current_thread() is threading.main_thread():
                    errors.append(message)
            elif message.startswith("Layers:"):
                self.kernel_log = message

        return type("Logger", (base,), {"log": log})()

    @property
    def builder(self) -> Any:
        # Made late, because classic TensorRT can't make one without a GPU.
        if self._builder is None:
            try:
                self._builder = self.trt.Builder(self.logger)
            except TypeError:  # how the bindings say that TensorRT gave them nothing
                reason = self.take_errors() or "it gave no reason"
                raise UnavailableError(f"{EDITIONS[self.edition]} can't start: {reason}") from None
        return self._builder

    def new_network(self) -> Any:
        # The flag's bit differs between editions.
        return self.builder.create_network(1 << int(self.trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))

    def load_plugins(self, libraries: tuple[str, ...]) -> None:
        """Register NVIDIA's plugins and those of the user's libraries. Only classic TensorRT has any."""
        if self.edition == "rtx":
            return
        if not self.trt.init_libnvinfer_plugins(self.logger, ""):
            raise UnavailableError(f"can't load NVIDIA's plugins: {self.take_errors() or 'TensorRT gave no reason'}")
        for path in libraries:
            try:
                # Older plugins register themselves on loading; newer ones offer their creators to the registry.
                offers_creators = hasattr(ctypes.CDLL(path), "getCreators")
            except OSError as error:
                raise UnavailableError(f"can't load the plugin library {path}: {error}") from error
            if offers_creators and self.trt.get_plugin_registry().load_library(path) is None:
                reason = self.take_errors() or "TensorRT gave no reason"
                raise UnavailableError(f"can't load the plugin library {path}: {reason}")

    @contextmanager
    def hearing_only_the_main_thread(self) -> Iterator[None]:
        """Keeps the errors of a build in another thread from being taken for those of a conversion."""
        self._hears_all_threads = False
        try:
            yield
        finally:
            self._hears_all_threads = True

    def take_errors(self) -> str:
        """What TensorRT has logged as errors since the last call, cleaned."""
        messages = [clean_message(error) for error in self._errors]
        self._errors.clear()
        return joined(messages)

    def take_refusal(self) -> str:
        """The builder's errors. It cuts a long one short for the logger, and prints it whole."""
        logged = self.take_errors()
        printed = [clean_message(line) for line in self.printed().splitlines()]
        ending = logged[-_OVERLAP:]
        rest = next((line.partition(ending)[2] for line in printed if ending and ending in line), "")
        return (
            logged + rest if logged else " ".join(filter(None, printed))[-_MAX_PRINTED:] or "the builder gave no reason"
        )


@cache
def load(edition: str) -> TensorRT:
    return TensorRT(edition)


def module_of(tensorrt_object: Any) -> Any:
    """The TensorRT module that an object belongs to."""
    return load("rtx" if "rtx" in type(tensorrt_object).__module__ else "tensorrt").trt


def tensorrt_dtype(trt: Any, dtype: DType) -> Any:
    for name, candidate in TENSORRT_DTYPES.items():
        if candidate == dtype:
            return getattr(trt.DataType, name)
    raise Rejected(f"TensorRT has no {dtype.name} type")
