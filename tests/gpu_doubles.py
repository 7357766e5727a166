"""A GPU in host memory. Each double refuses any name that the real bindings lack."""

import ctypes
import enum
import hashlib
import itertools
import pickle
import sys
import time

import numpy as np
import tensorrt_rtx as trt
from cuda import bindings as real_bindings
from cuda.bindings import driver as real_cuda

from trtlab.core.dtypes import TENSORRT_DTYPES, from_bytes, to_bytes
from trtlab.trt.network.evaluator import evaluate
from trtlab.trt.network.reader import read_network

OK = real_cuda.CUresult.CUDA_SUCCESS
KERNEL_MS, BYTES_PER_MS = 0.002, 1e8
REAL_BUILD = trt.Builder.build_serialized_network


class HeldTo:
    real = None

    def __init_subclass__(cls):
        invented = [name for name in vars(cls) if name[0] != "_" and name != "real" and not hasattr(cls.real, name)]
        assert not invented, f"{cls.real} has no {invented}"


class Gpu:
    """The state behind the doubles. Like a real stream, it starts no work before the host has queued that."""

    def __init__(self, arch=(8, 9), cuda=13000):
        self.arch, self.cuda = arch, cuda
        self.memory, self.events, self.calls, self.targets = {}, {}, [], []
        self.captured, self.failing, self.lacking = None, None, None
        self.clock = self.host = self.busy_ms = 0.0  # when the stream will be idle, and the host's own time
        self.call_ms = 0.01
        self.on_use = lambda what: None

    def allocate(self, size):
        assert size > 0
        buffer = ctypes.create_string_buffer(size)
        self.memory[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def queue(self, milliseconds):
        if self.captured is not None:
            self.captured.append(milliseconds)
            return
        # The host's delay is real too, since trtlab measures it.
        until = time.perf_counter() + self.call_ms / 1000
        while time.perf_counter() < until:
            pass
        self.host += self.call_ms
        self.clock = max(self.clock, self.host) + milliseconds
        self.busy_ms += milliseconds

    def record(self, event):
        self.queue(0)
        self.events[event] = self.clock

    def synchronize(self):
        self.host = max(self.host, self.clock)


class Bindings:
    """Stands for cuda.bindings.driver. Its enums are the real ones."""

    def __init__(self, gpu):
        numbers = itertools.count(1)

        def end_capture(stream):
            graph, gpu.captured = gpu.captured, None
            return graph

        def load_module(address):
            assert b".entry spin" in ctypes.string_at(address)
            return "module"

        def launch_kernel(function, *settings):
            pointer = ctypes.c_void_p.from_address(settings[-2]).value
            gpu.queue(ctypes.c_uint64.from_address(pointer).value / 1e6)

        self._gpu = gpu
        self._functions = {
            "cuInit": lambda flags: None,
            "cuDeviceGetCount": lambda: 2,
            "cuDeviceGet": lambda index: index,
            "cuDevicePrimaryCtxRetain": lambda device: "context",
            "cuCtxSetCurrent": lambda context: None,
            "cuStreamCreate": lambda flags: 7,
            "cuDeviceGetAttribute": lambda attribute, device: gpu.arch["MINOR" in attribute.name],
            "cuDeviceGetName": lambda length, device: b"Double\0\0",
            "cuDeviceGetPCIBusId": lambda length, device: b"double:%d\0" % device,
            "cuDriverGetVersion": lambda: gpu.cuda,
            "cuMemAlloc": gpu.allocate,
            "cuMemFree": lambda address: gpu.on_use("free") or (gpu.memory.pop(address) and None),
            "cuMemcpyHtoDAsync": lambda target, source, size, stream: ctypes.memmove(target, source, size) and None,
            "cuMemcpyDtoHAsync": lambda target, source, size, stream: ctypes.memmove(target, source, size) and None,
            "cuStreamSynchronize": lambda stream: gpu.synchronize(),
            "cuEventCreate": lambda flags: next(numbers),
            "cuEventRecord": lambda event, stream: gpu.record(event),
            "cuEventElapsedTime": lambda start, end: gpu.events[end] - gpu.events[start],
            "cuStreamBeginCapture": lambda stream, mode: setattr(gpu, "captured", []),
            "cuStreamEndCapture": end_capture,
            "cuGraphInstantiate": lambda graph, flags: list(graph),
            "cuGraphDestroy": lambda graph: None,
            "cuGraphExecDestroy": lambda graph: None,
            "cuGraphLaunch": lambda graph, stream: gpu.queue(sum(graph)),
            "cuModuleLoadData": load_module,
            "cuModuleGetFunction": lambda module, name: name,
            "cuLaunchKernel": launch_kernel,
        }

    def __getattr__(self, name):
        real = getattr(real_cuda, name)
        if isinstance(real, enum.EnumMeta) or not name.startswith("cu"):
            return real

        def call(*arguments):
            assert len(arguments) == real.__doc__.partition(")")[0].count(",") + bool(arguments), name
            self._gpu.calls.append(name)
            if name == self._gpu.lacking:
                raise RuntimeError(f'Function "{name}_v2" not found')
            if name == self._gpu.failing:
                return (real_cuda.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS,)
            result = self._functions[name](*arguments)
            return (OK,) if result is None else (OK, result)

        return call


def plug_in(gpu, folder, patch=setattr, distort=lambda outputs, feed: outputs, hides_sizes=False):
    """Make TensorRT-RTX and cuda-bindings find this GPU. Engines are really built, and then compute as their layers do.

    `distort` changes what they write, and None writes nothing. `folder` holds each plan's network.
    """

    def file_of(plan):
        return folder / hashlib.sha256(bytes(plan)).hexdigest()

    def build(builder, definition, config):
        gpu.targets.append(config.get_compute_capability(0).name if config.num_compute_capabilities else None)
        if (plan := REAL_BUILD(builder, definition, config)) is not None:
            inputs = map(definition.get_input, range(definition.num_inputs))
            on_host = {tensor.name for tensor in inputs if tensor.is_shape_tensor}
            file_of(plan).write_bytes(pickle.dumps((read_network(trt, definition), on_host)))
        return plan

    class Runtime(HeldTo):
        real = trt.Runtime
        engine_header_size = 8

        def __init__(self, logger):
            if gpu.cuda < 13000 and gpu.lacking is None:
                raise TypeError("pybind11::init(): factory function returned nullptr")

        def deserialize_cuda_engine(self, plan):
            gpu.on_use("load")
            is_loadable = distort is not None and (gpu.arch != (7, 5) or gpu.targets[-1] == "SM75")
            network, on_host = pickle.loads(file_of(plan).read_bytes())
            return Engine(gpu, network, on_host, distort, hides_sizes) if is_loadable else None

        def get_engine_validity(self, header):
            return trt.EngineValidity.VALID, 0

    patch(trt.Builder, "build_serialized_network", build)
    patch(trt, "Runtime", Runtime)
    return Bindings(gpu)


def plug_into_this_process(folder):
    sys.modules["cuda.bindings.driver"] = real_bindings.driver = plug_in(Gpu(), folder)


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
    device_memory_size_v2 = 0

    def __init__(self, gpu, network, on_host, distort, hides_sizes):
        self.gpu, self.network, self.on_host, self.distort, self.hides_sizes = (
            gpu,
            network,
            on_host,
            distort,
            hides_sizes,
        )
        self.inputs = {network.tensors[index].name: network.tensors[index] for index in network.inputs}
        self.infos = self.inputs | {info.name: info for info in network.output_infos}
        self.num_io_tensors = len(self.infos)

    def get_tensor_name(self, index):
        return list(self.infos)[index]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if name in self.inputs else trt.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return next(getattr(trt.DataType, key) for key, own in TENSORRT_DTYPES.items() if own == self.infos[name].dtype)

    def get_tensor_location(self, name):
        return trt.TensorLocation.HOST if name in self.on_host else trt.TensorLocation.DEVICE

    def get_tensor_shape(self, name):
        return self.infos[name].shape

    def create_runtime_config(self):
        return Config()

    def create_execution_context(self, config):
        return Context(self)

    def create_engine_inspector(self):
        return Inspector()


class Context(HeldTo):
    real = trt.IExecutionContext
    nvtx_verbosity = None

    def __init__(self, engine):
        self._engine, self._gpu = engine, engine.gpu
        self._shapes = {name: info.shape for name, info in engine.inputs.items()}
        self._addresses, self._allocators = {}, {}

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return True

    def set_tensor_address(self, name, address):
        assert (address in self._gpu.memory) != (name in self._engine.on_host)
        self._addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator
        return True

    def infer_shapes(self):
        engine, feed = self._engine, {}
        for name, info in engine.inputs.items():
            raw = ctypes.string_at(self._addresses[name], int(np.prod(self._shapes[name])) * info.dtype.itemsize)
            feed[name] = from_bytes(np.frombuffer(raw, np.uint8), info.dtype, self._shapes[name])
        names = [info.name for info in engine.network.output_infos]
        right = evaluate(engine.network, feed)
        self._shapes |= {name: array.shape for name, array in zip(names, right, strict=True)}
        self._unwritten = dict(zip(names, engine.distort(right, feed) or (), strict=False))
        self._ms = KERNEL_MS + sum(array.nbytes for array in (*feed.values(), *right)) / BYTES_PER_MS
        return []

    def get_tensor_shape(self, name):
        return (-1,) if self._engine.hides_sizes else self._shapes[name]

    def set_device_memory(self, address, size):
        assert address in self._gpu.memory

    def is_stream_capturable(self, stream):
        return True

    def execute_async_v3(self, stream):
        for name, allocator in self._allocators.items():
            size = int(np.prod(self._shapes[name])) * self._engine.infos[name].dtype.itemsize
            self._addresses[name] = allocator.reallocate_output_async(name, 0, size, 256, stream)
            allocator.notify_shape(name, self._shapes[name])
        if not all(self._addresses.values()):
            return False
        while self._unwritten:
            name, array = self._unwritten.popitem()
            raw = to_bytes(array.astype(self._engine.infos[name].dtype))
            ctypes.memmove(self._addresses[name], raw.ctypes.data, raw.size)
        self._gpu.queue(self._ms)
        return True
