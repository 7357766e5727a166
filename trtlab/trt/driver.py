"""The little of CUDA that running an engine takes, through cuda-bindings or pycuda."""

import atexit
import ctypes
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, Protocol

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.core.endings import RunFailed
from trtlab.core.errors import UnavailableError, first_line


class CudaError(RunFailed):
    """A CUDA call failed. Some such errors spoil the process for good."""


@dataclass(frozen=True)
class Device:
    name: str
    arch: str
    bus: str  # its PCI address, which tells it from others of its kind
    cuda_version: str  # the newest that the driver supports
    visible: int  # how many GPUs the process sees


class Driver(Protocol):
    """One device's primary context and one stream. Copies are of contiguous bytes, in stream order."""

    device: Device
    stream: int

    def __hash__(self) -> int: ...
    def allocate(self, size: int) -> int: ...
    def free(self, address: int) -> None: ...
    def upload(self, address: int, data: Array) -> None: ...
    def download(self, data: Array, address: int) -> None: ...
    def synchronize(self) -> None: ...
    def new_event(self) -> Any: ...
    def record(self, event: Any) -> None: ...
    def elapsed_ms(self, start: Any, end: Any) -> float: ...

    @property
    def can_spin(self) -> bool:
        """False where the driver lacks its compiler."""

    def spin(self, milliseconds: float) -> None:
        """Queue a kernel that takes this long."""

    def capture(self, enqueue: Callable[[], bool]) -> Callable[[], Any] | None:
        """Record `enqueue` as a CUDA graph and return its launch, valid until the next capture."""


def _version(code: int) -> str:
    return f"{code // 1000}.{code % 1000 // 10}"


def _spin_source() -> bytes:
    return (files("trtlab.trt") / "spin.ptx").read_bytes() + b"\0"


def driver_library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


class BindingsDriver:
    """Through `cuda.bindings.driver`, which installs without a compiler."""

    def __init__(self, cuda: Any, index: int) -> None:
        self._cuda = cuda
        self._graph: Any = None
        self._call("cuInit", 0)
        count = self._call("cuDeviceGetCount")
        device = self._call("cuDeviceGet", index % max(count, 1))
        self._call("cuCtxSetCurrent", self._call("cuDevicePrimaryCtxRetain", device))
        self._stream = self._call("cuStreamCreate", cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self.stream = int(self._stream)
        attributes = cuda.CUdevice_attribute
        major = self._call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        minor = self._call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
        name = self._call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        bus = self._call("cuDeviceGetPCIBusId", 32, device).split(b"\0")[0].decode()
        self.device = Device(name, f"sm{major}{minor}", bus, _version(self._call("cuDriverGetVersion")), count)

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._cuda, name)(*arguments)
        if int(status):
            raise CudaError(f"{name} failed with {status.name}")
        return results[0] if results else None

    def allocate(self, size: int) -> int:
        return int(self._call("cuMemAlloc", size))

    def free(self, address: int) -> None:
        self._call("cuMemFree", address)

    def upload(self, address: int, data: Array) -> None:
        self._call("cuMemcpyHtoDAsync", address, data.ctypes.data, data.nbytes, self._stream)

    def download(self, data: Array, address: int) -> None:
        self._call("cuMemcpyDtoHAsync", data.ctypes.data, address, data.nbytes, self._stream)

    def synchronize(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def new_event(self) -> Any:
        # Without the blocking-sync flag, waits spin.
        return self._call("cuEventCreate", self._cuda.CUevent_flags.CU_EVENT_DEFAULT)

    def record(self, event: Any) -> None:
        self._call("cuEventRecord", event, self._stream)

    def elapsed_ms(self, start: Any, end: Any) -> float:
        try:
            return self._call("cuEventElapsedTime", start, end)
        except RuntimeError:  # cuda-bindings 13 wants the call's second version, which came with CUDA 12.8
            elapsed, events = ctypes.c_float(), (ctypes.c_void_p(int(event)) for event in (start, end))
            if status := driver_library().cuEventElapsedTime(ctypes.byref(elapsed), *events):
                raise CudaError(f"cuEventElapsedTime failed with error {status}") from None
            return elapsed.value

    @cached_property
    def _spinner(self) -> Any:
        source = np.frombuffer(_spin_source(), np.uint8)
        try:
            return self._call("cuModuleGetFunction", self._call("cuModuleLoadData", source.ctypes.data), b"spin")
        except CudaError:
            return None

    @property
    def can_spin(self) -> bool:
        return self._spinner is not None

    def spin(self, milliseconds: float) -> None:
        nanoseconds, one = np.array([milliseconds * 1e6], np.uint64), (1, 1, 1)
        arguments = np.array([nanoseconds.ctypes.data], np.uint64)
        self._call("cuLaunchKernel", self._spinner, *one, *one, 0, self._stream, arguments.ctypes.data, 0)

    def capture(self, enqueue: Callable[[], bool]) -> Callable[[], Any] | None:
        cuda = self._cuda
        if self._graph is not None:
            earlier, self._graph = self._graph, None
            self._call("cuGraphExecDestroy", earlier)
        self._call("cuStreamBeginCapture", self._stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        enqueued = False
        try:
            enqueued = enqueue()
        finally:  # a stream that is left capturing would spoil every later case
            status, graph = cuda.cuStreamEndCapture(self._stream)
            if not int(status):
                self._graph = self._executable(graph, enqueued)
        return None if self._graph is None else lambda: self._call("cuGraphLaunch", self._graph, self._stream)

    def _executable(self, graph: Any, is_whole: bool) -> Any:
        try:
            return self._call("cuGraphInstantiate", graph, 0) if is_whole else None
        finally:
            self._call("cuGraphDestroy", graph)


class PycudaDriver:
    """Through `pycuda.driver`, which has no graph API."""

    def __init__(self, cuda: Any, index: int) -> None:
        self._cuda = cuda
        self._allocations: dict[int, Any] = {}  # collecting one frees its memory
        self._call(cuda.init)
        count = self._call(cuda.Device.count)
        device = self._call(cuda.Device, index % max(count, 1))
        context = self._call(device.retain_primary_context)
        self._call(context.push)
        atexit.register(context.pop)  # pycuda aborts a process that exits with a context pushed
        self._stream = self._call(cuda.Stream)
        self.stream = int(self._stream.handle)
        major, minor = self._call(device.compute_capability)
        self.device = Device(
            self._call(device.name),
            f"sm{major}{minor}",
            self._call(device.pci_bus_id),
            _version(self._call(cuda.get_driver_version)),
            count,
        )

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except self._cuda.Error as error:
            raise CudaError(first_line(error)) from error

    def allocate(self, size: int) -> int:
        allocation = self._call(self._cuda.mem_alloc, size)
        self._allocations[int(allocation)] = allocation
        return int(allocation)

    def free(self, address: int) -> None:
        self._call(self._allocations.pop(address).free)

    def upload(self, address: int, data: Array) -> None:
        self._call(self._cuda.memcpy_htod_async, address, data, self._stream)

    def download(self, data: Array, address: int) -> None:
        self._call(self._cuda.memcpy_dtoh_async, data, address, self._stream)

    def synchronize(self) -> None:
        self._call(self._stream.synchronize)

    def new_event(self) -> Any:
        return self._call(self._cuda.Event)

    def record(self, event: Any) -> None:
        self._call(event.record, self._stream)

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return self._call(start.time_till, end)

    @cached_property
    def _spinner(self) -> Any:
        try:
            module = self._call(self._cuda.module_from_buffer, _spin_source())
            return self._call(module.get_function, "spin").prepare("Q")
        except CudaError:
            return None

    @property
    def can_spin(self) -> bool:
        return self._spinner is not None

    def spin(self, milliseconds: float) -> None:
        self._call(self._spinner.prepared_async_call, (1, 1), (1, 1, 1), self._stream, int(milliseconds * 1e6))

    def capture(self, enqueue: Callable[[], bool]) -> Callable[[], Any] | None:
        return None


_IMPLEMENTATIONS: dict[str, tuple[str, Callable[[Any, int], Driver]]] = {
    "cuda-bindings": ("cuda.bindings.driver", BindingsDriver),
    "pycuda": ("pycuda.driver", PycudaDriver),
}

_HOW_TO_INSTALL = {"pycuda": ' (pip install ".[pycuda]" needs a compiler and the CUDA toolkit)'}


@cache
def open_driver(name: str, index: int) -> Driver:
    """The driver for GPU number `index`, counted round the visible ones. Raises UnavailableError."""
    module, driver = _IMPLEMENTATIONS[name]
    try:
        return driver(importlib.import_module(module), index)
    except ModuleNotFoundError as error:
        raise UnavailableError(f"{name} is not installed" + _HOW_TO_INSTALL.get(name, "")) from error
    except CudaError as error:
        raise UnavailableError(f"the NVIDIA driver offers no GPU ({error})") from error
    except (ImportError, RuntimeError) as error:
        raise UnavailableError("no NVIDIA driver was found") from error
