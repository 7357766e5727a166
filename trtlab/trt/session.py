"""Running a serialized engine."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import numpy as np

from trtlab.core.dtypes import TENSORRT_DTYPES, Array, DType, Shape, byte_count, from_bytes, is_float, to_bytes
from trtlab.core.endings import RunFailed
from trtlab.core.errors import first_line
from trtlab.trt.driver import CudaError, Driver
from trtlab.trt.edition import TensorRT


def poison(dtype: DType, size: int) -> Array:
    """Bytes that no sound output holds: NaN in every float type, and an unlikely integer or bool."""
    return np.full(size, 0xFF if is_float(dtype) else 0xA5, np.uint8)


class Session:
    """An engine on the GPU. As a context manager it frees what it allocated."""

    def __init__(self, tensorrt: TensorRT, driver: Driver, plan: bytes) -> None:
        self._tensorrt, self._trt, self._driver = tensorrt, tensorrt.trt, driver
        self._allocations: list[int] = []
        self._config: Any = None
        self._host_memory: list[Any] = []  # TensorRT reads it as late as the enqueue
        self._has_scratch = False
        self._sizes_known = True
        started = time.perf_counter()
        try:
            self._runtime = self._trt.Runtime(tensorrt.logger)
        except TypeError:  # how the bindings say that TensorRT gave them nothing
            self._checked(None, "create a runtime")
        self._engine = self._checked(self._runtime.deserialize_cuda_engine(plan), "deserialize the engine")
        self._context = self._checked(self._new_context(), "create an execution context")
        self._context.nvtx_verbosity = self._trt.ProfilingVerbosity.NONE  # a detailed build would slow each enqueue
        self.compile_seconds = time.perf_counter() - started  # TensorRT-RTX compiles its kernels here

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # After a sticky error, the first report is the one that matters.
        with suppress(CudaError):
            self._driver.synchronize()
        self._context = self._config = self._engine = self._runtime = None
        while self._allocations:
            with suppress(CudaError):
                self._driver.free(self._allocations.pop())

    def _checked(self, result: Any, action: str) -> Any:
        if result is None or result is False:
            raise RunFailed(f"could not {action}: {self._tensorrt.take_errors() or 'TensorRT gave no reason'}")
        return result

    def _new_context(self) -> Any:
        # Scratch memory is ours, since TensorRT-RTX can't be captured in a graph while it allocates.
        user_managed = self._trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if self._tensorrt.edition != "rtx":
            return self._engine.create_execution_context(user_managed)
        self._config = self._engine.create_runtime_config()
        self._config.set_execution_context_allocation_strategy(user_managed)
        # By default a generic kernel is swapped for a faster one in mid-measurement.
        eager = self._trt.DynamicShapesKernelSpecializationStrategy.EAGER
        self._config.dynamic_shapes_kernel_specialization_strategy = eager
        self._config.cuda_graph_strategy = self._trt.CudaGraphStrategy.DISABLED
        return self._engine.create_execution_context(self._config)

    def _allocate(self, size: int) -> int:
        self._allocations.append(self._driver.allocate(max(size, 1)))  # even an empty tensor needs an address
        return self._allocations[-1]

    def _on_device(self, data: Array) -> int:
        address = self._allocate(data.nbytes)
        if data.nbytes:
            self._host_memory.append(data)
            self._driver.upload(address, data)
        return address

    def _dtype(self, name: str) -> DType:
        return TENSORRT_DTYPES[self._engine.get_tensor_dtype(name).name]

    def _on_host(self, name: str) -> bool:
        return self._engine.get_tensor_location(name) == self._trt.TensorLocation.HOST

    def _bind(self, name: str, data: Array) -> int:
        if self._on_host(name):
            data = data if data.size else np.zeros(1, np.uint8)
            self._host_memory.append(data)
        address = data.ctypes.data if self._on_host(name) else self._on_device(data)
        self._checked(self._context.set_tensor_address(name, address), f"bind {name}")
        return address

    def _bind_inputs(self, feed: dict[str, Array]) -> None:
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        for name in names:
            if self._engine.get_tensor_mode(name) != self._trt.TensorIOMode.INPUT:
                continue
            if name not in feed:
                raise RunFailed(f"the engine has an input {name!r} that the program lacks")
            if -1 in tuple(self._engine.get_tensor_shape(name)):
                self._checked(self._context.set_input_shape(name, feed[name].shape), f"set the shape of {name}")
            self._bind(name, to_bytes(feed[name].astype(self._dtype(name))))
        try:
            unspecified = self._context.infer_shapes()
        except RuntimeError as error:
            raise RunFailed(f"could not infer shapes: {self._tensorrt.take_errors() or first_line(error)}") from None
        self._checked(not unspecified, f"specify {unspecified}")

    def _bind_output(self, name: str) -> Callable[[], Array]:
        """Give an output poisoned memory, and return the function that reads it afterwards."""
        dtype, shape = self._dtype(name), tuple(self._context.get_tensor_shape(name))
        if -1 in shape:
            self._sizes_known = False
            allocator = self._output_allocator(dtype)
            self._checked(self._context.set_output_allocator(name, allocator), f"set an allocator for {name}")
            return lambda: self._read(allocator.address, dtype, self._checked(allocator.shape, f"size {name}"))
        data = poison(dtype, byte_count(dtype, math.prod(shape)))
        if alias := getattr(self._engine, "get_aliased_input_tensor", lambda _: None)(name):
            address = self._context.get_tensor_address(alias)  # a cache that is updated in place
            self._checked(self._context.set_tensor_address(name, address), f"bind {name}")
        else:
            address = self._bind(name, data)
        # TensorRT writes to an output on the host again when it infers the next shapes.
        return lambda: (
            from_bytes(data.copy(), dtype, shape) if self._on_host(name) else self._read(address, dtype, shape)
        )

    def _output_allocator(self, dtype: DType) -> Any:
        """Memory for an output whose size depends on the data."""
        base = self._trt.IOutputAllocator

        def reallocate(this: Any, _name: str, _memory: int, size: int, *_: Any) -> int:
            if size > this.size or not this.address:  # even an empty output needs an address
                try:
                    this.address, this.size = self._on_device(poison(dtype, size)), size
                except CudaError:  # raised here it would only be printed; a null pointer fails the enqueue
                    return 0
            return this.address

        def notify_shape(this: Any, _name: str, shape: Any) -> None:
            this.shape = tuple(shape)

        members = {
            "reallocate_output_async": reallocate,
            "reallocate_output": reallocate,
            "notify_shape": notify_shape,
        }
        allocator = type("Allocator", (base,), {**members, "address": 0, "size": 0, "shape": None})()
        self._host_memory.append(allocator)
        return allocator

    def _read(self, address: int, dtype: DType, shape: Shape) -> Array:
        data = np.empty(byte_count(dtype, math.prod(shape)), np.uint8)
        if data.size:
            self._host_memory.append(data)  # the copy may outlast a failure
            self._driver.download(data, address)
            self._driver.synchronize()
        return from_bytes(data, dtype, shape)

    def run(self, feed: dict[str, Array], outputs: list[str]) -> list[Array]:
        """Run once. The tensors stay bound, so `launcher` repeats this run."""
        self._bind_inputs(feed)
        readers = [self._bind_output(name) for name in outputs]
        if not self._has_scratch:
            size = self._engine.device_memory_size_v2  # enough for every shape of the profile
            self._context.set_device_memory(self._allocate(size), size)
            self._has_scratch = True
        self._checked(self._enqueue(), "run the engine")
        self._driver.synchronize()
        return [read() for read in readers]

    def _enqueue(self) -> bool:
        return self._context.execute_async_v3(self._driver.stream)

    def inspect(self) -> str:
        """The engine's layers as JSON, for the shapes that are bound."""
        inspector = self._engine.create_engine_inspector()
        inspector.execution_context = self._context
        return inspector.get_engine_information(self._trt.LayerInformationFormat.JSON)

    def launcher(self, count: int) -> tuple[Callable[[], Any], bool]:
        """A function that queues the last run `count` times more, and whether it does so as one CUDA graph."""

        def enqueue_all() -> bool:
            return all(self._enqueue() for _ in range(count))

        capturable = getattr(self._context, "is_stream_capturable", lambda _: True)
        graph = self._driver.capture(enqueue_all) if self._sizes_known and capturable(self._driver.stream) else None
        self._tensorrt.take_errors()  # a failed capture is no fault of the engine
        return graph or (lambda: self._checked(enqueue_all(), "run the engine")), graph is not None
