"""A GPU in host memory. Each double refuses any name that the real bindings lack."""

import ctypes
import enum
import itertools

import numpy as np
import tensorrt_rtx as trt
from cuda.bindings import driver as real_cuda

OK = real_cuda.CUresult.CUDA_SUCCESS
KERNEL_MS = 2.0


class HeldTo:
    real = None

    def __init_subclass__(cls):
        invented = [name for name in vars(cls) if name[0] != "_" and name != "real" and not hasattr(cls.real, name)]
        assert not invented, f"{cls.real} has no {invented}"


class Gpu:
    """The state behind the doubles: memory, a clock that only kernels advance, and a log of calls."""

    def __init__(self):
        self.memory, self.events, self.calls = {}, {}, []
        self.clock, self.captured, self.failing = 0.0, None, None

    def allocate(self, size):
        assert size > 0
        buffer = ctypes.create_string_buffer(size)
        self.memory[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def launch(self, kernel):
        if self.captured is not None:
            self.captured.append(kernel)
        else:
            kernel()
            self.clock += KERNEL_MS


class Bindings:
    """Stands for cuda.bindings.driver. Its enums are the real ones."""

    def __init__(self, gpu):
        numbers = itertools.count(1)

        def end_capture(stream):
            graph, gpu.captured = gpu.captured, None
            return graph

        self._gpu = gpu
        self._functions = {
            "cuInit": lambda flags: None,
            "cuDeviceGetCount": lambda: 2,
            "cuDeviceGet": lambda index: index,
            "cuDevicePrimaryCtxRetain": lambda device: "context",
            "cuCtxSetCurrent": lambda context: None,
            "cuStreamCreate": lambda flags: 7,
            "cuDeviceGetAttribute": lambda attribute, device: 8 if "MAJOR" in attribute.name else 9,
            "cuDeviceGetName": lambda length, device: b"Double\0\0",
            "cuDeviceGetPCIBusId": lambda length, device: b"double:%d\0" % device,
            "cuDriverGetVersion": lambda: 13000,
            "cuMemAlloc": gpu.allocate,
            "cuMemFree": lambda address: gpu.memory.pop(address) and None,
            "cuMemcpyHtoDAsync": lambda target, source, size, stream: ctypes.memmove(target, source, size) and None,
            "cuMemcpyDtoHAsync": lambda target, source, size, stream: ctypes.memmove(target, source, size) and None,
            "cuStreamSynchronize": lambda stream: None,
            "cuEventCreate": lambda flags: next(numbers),
            "cuEventRecord": lambda event, stream: gpu.events.update({event: gpu.clock}),
            "cuEventElapsedTime": lambda start, end: gpu.events[end] - gpu.events[start],
            "cuStreamBeginCapture": lambda stream, mode: setattr(gpu, "captured", []),
            "cuStreamEndCapture": end_capture,
            "cuGraphInstantiate": lambda graph, flags: list(graph),
            "cuGraphDestroy": lambda graph: None,
            "cuGraphExecDestroy": lambda graph: None,
            "cuGraphLaunch": lambda graph, stream: gpu.launch(*graph),
        }

    def __getattr__(self, name):
        real = getattr(real_cuda, name)
        if isinstance(real, enum.EnumMeta) or not name.startswith("cu"):
            return real

        def call(*arguments):
            assert len(arguments) == real.__doc__.partition(")")[0].count(",") + bool(arguments), name
            self._gpu.calls.append(name)
            if name == self._gpu.failing:
                return (real_cuda.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS,)
            result = self._functions[name](*arguments)
            return (OK,) if result is None else (OK, result)

        return call


def runtime_for(gpu, compute):
    """A Runtime whose engines take a float x of shape [-1, 3, 4] and write `compute(x)`, unless that is None."""

    class Context(HeldTo):
        real = trt.IExecutionContext
        nvtx_verbosity = None

        def __init__(self):
            self._addresses = {}

        def set_input_shape(self, name, shape):
            self._shape = shape
            return True

        def set_tensor_address(self, name, address):
            self._addresses[name == "x"] = address
            return True

        def infer_shapes(self):
            return []

        def get_tensor_shape(self, name):
            return self._shape

        def set_device_memory(self, address, size):
            assert address in gpu.memory

        def update_device_memory_size_for_shapes(self):
            return 0

        def is_stream_capturable(self, stream):
            return True

        def execute_async_v3(self, stream):
            x, y = (np.frombuffer(gpu.memory[self._addresses[each]], np.float32) for each in (True, False))
            gpu.launch(lambda: compute(x) is None or np.copyto(y, compute(x)))
            return True

    class Config(HeldTo):
        real = trt.IRuntimeConfig
        cuda_graph_strategy = dynamic_shapes_kernel_specialization_strategy = None

        def set_execution_context_allocation_strategy(self, strategy):
            assert isinstance(strategy, trt.ExecutionContextAllocationStrategy)

    class Inspector(HeldTo):
        real = trt.EngineInspector
        execution_context = None

        def get_engine_information(self, layout):
            return '{"Layers": [{"Name": "k", "LayerType": "kgen", "Inputs": [{"Format/Datatype": "Row major FP32"}]}]}'

    class Engine(HeldTo):
        real = trt.ICudaEngine
        num_io_tensors, device_memory_size_v2 = 2, 0

        def get_tensor_name(self, index):
            return ("x", "output_0")[index]

        def get_tensor_mode(self, name):
            return trt.TensorIOMode.INPUT if name == "x" else trt.TensorIOMode.OUTPUT

        def get_tensor_dtype(self, name):
            return trt.float32

        def get_tensor_location(self, name):
            return trt.TensorLocation.DEVICE

        def get_tensor_shape(self, name):
            return (-1, 3, 4)

        def create_runtime_config(self):
            return Config()

        def create_execution_context(self, config):
            return Context()

        def create_engine_inspector(self):
            return Inspector()

    class Runtime(HeldTo):
        real = trt.Runtime

        def __init__(self, logger):
            pass

        def deserialize_cuda_engine(self, plan):
            return Engine() if compute else None

    return Runtime
