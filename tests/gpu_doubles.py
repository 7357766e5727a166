"""Doubles of TensorRT's runtime, on the stand-in for the driver. Each refuses any name that the real bindings lack."""

import ctypes
import hashlib
import math
import pickle

import numpy as np
import tensorrt_rtx as trt
from standin import Compute, Gpu

from trtlab.core.dtypes import TENSORRT_DTYPES, byte_count, from_bytes, to_bytes
from trtlab.trt.network.evaluator import evaluate
from trtlab.trt.network.reader import read_network

KERNEL_MS, BYTES_PER_MS = 0.002, 1e8
REAL_BUILD = trt.Builder.build_serialized_network


class HeldTo:
    real = None

    def __init_subclass__(cls):
        invented = [name for name in vars(cls) if name[0] != "_" and name != "real" and not hasattr(cls.real, name)]
        assert not invented, f"{cls.real} has no {invented}"


def plug_in(gpu, folder, patch=setattr, distort=lambda outputs, feed: outputs, hides_sizes=False, needs_cuda_13=False):
    """Make TensorRT-RTX find this GPU. Engines are really built, and then compute as their layers do.

    `distort` changes what they write, and None writes nothing. `folder` holds each plan's network.
    """

    def file_of(plan):
        return folder / hashlib.sha256(bytes(plan)).hexdigest()

    def build(builder, definition, config):
        gpu.targets.append(config.get_compute_capability(0).name if config.num_compute_capabilities else None)
        if (plan := REAL_BUILD(builder, definition, config)) is not None:
            inputs = map(definition.get_input, range(definition.num_inputs))
            network = read_network(trt, definition)
            shapes = {layer.outputs[0] for layer in network.layers if layer.type == "SHAPE"}.intersection(
                network.outputs
            )
            on_host = {tensor.name for tensor in inputs if tensor.is_shape_tensor}
            on_host |= {network.tensors[index].name for index in shapes}
            file_of(plan).write_bytes(pickle.dumps((network, on_host)))
        return plan

    class Runtime(HeldTo):
        real = trt.Runtime
        engine_header_size = 8

        def __init__(self, logger):
            if gpu.cuda < 13000 and needs_cuda_13:
                raise TypeError("pybind11::init(): factory function returned nullptr")

        def deserialize_cuda_engine(self, plan):
            gpu.on_use("load")
            is_loadable = distort is not None and (gpu.arch != 75 or gpu.targets[-1] == "SM75")
            network, on_host = pickle.loads(file_of(plan).read_bytes())
            return Engine(gpu, network, on_host, distort, hides_sizes) if is_loadable else None

        def get_engine_validity(self, header):
            return trt.EngineValidity.VALID, 0

    patch(trt.Builder, "build_serialized_network", build)
    patch(trt, "Runtime", Runtime)


def plug_into_this_process(folder):
    plug_in(Gpu(), folder)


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
        self._kernel = Compute(self._compute)

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return True

    def set_tensor_address(self, name, address):
        assert bool(self._gpu.on_the_host(address, 0)) != (name in self._engine.on_host)
        self._addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator
        return True

    def _memory(self, name, size, once_uploaded=False):
        address = self._addresses[name]
        return address if name in self._engine.on_host else self._gpu.on_the_host(address, size, once_uploaded)

    def _inputs(self, once_uploaded=False):
        feed = {}
        for name, info in self._engine.inputs.items():
            size = byte_count(info.dtype, math.prod(self._shapes[name]))
            raw = ctypes.string_at(self._memory(name, size, once_uploaded), size)
            feed[name] = from_bytes(np.frombuffer(raw, np.uint8), info.dtype, self._shapes[name])
        return feed

    def _write(self, outputs):
        for info, array in zip(self._engine.network.output_infos, outputs or (), strict=False):
            if array is not None and info.name in self._addresses:
                raw = to_bytes(array.astype(info.dtype))
                ctypes.memmove(self._memory(info.name, raw.size), raw.ctypes.data, raw.size)

    def _compute(self):
        feed = self._inputs()
        self._write(self._engine.distort(evaluate(self._engine.network, feed), feed))

    def infer_shapes(self):
        """As the real one does, it writes the outputs on the host to wherever they were last bound."""
        engine, feed = self._engine, self._inputs(once_uploaded=True)
        names, right = [info.name for info in engine.network.output_infos], evaluate(engine.network, feed)
        self._shapes |= {name: array.shape for name, array in zip(names, right, strict=True)}
        self._write([array if name in engine.on_host else None for name, array in zip(names, right, strict=True)])
        self._ms = KERNEL_MS + sum(array.nbytes for array in (*feed.values(), *right)) / BYTES_PER_MS
        self._is_computed = False
        return []

    def get_tensor_shape(self, name):
        return (-1,) if self._engine.hides_sizes else self._shapes[name]

    def set_device_memory(self, address, size):
        assert self._gpu.on_the_host(address, size)
        self._scratch = address

    def is_stream_capturable(self, stream):
        return True

    def execute_async_v3(self, stream):
        for name, allocator in self._allocators.items():
            size = int(np.prod(self._shapes[name])) * self._engine.infos[name].dtype.itemsize
            self._addresses[name] = allocator.reallocate_output_async(name, 0, size, 256, stream)
            allocator.notify_shape(name, self._shapes[name])
        if not all(self._addresses.values()):
            return False
        buffers = [address for name, address in self._addresses.items() if name not in self._engine.on_host]
        compute, self._is_computed = None if self._is_computed else self._kernel, True  # a repeat gives the same
        return self._gpu.queue(stream, self._ms, compute, [*buffers, self._scratch])
