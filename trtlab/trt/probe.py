"""Finding out what this machine can do with one edition of TensorRT."""

import platform
from importlib.metadata import version

import numpy as np
import onnxruntime

from trtlab.core.environment import Environment
from trtlab.core.errors import RunFailed, UnavailableError
from trtlab.trt.driver import Driver, open_driver
from trtlab.trt.edition import TensorRT, load
from trtlab.trt.session import Session
from trtlab.version import __version__


def probe(edition: str, driver_name: str, gpu_index: int) -> Environment:
    """Raises UnavailableError where the edition can't even convert."""
    tensorrt, device, caveat = load(edition), None, ""
    try:
        driver = open_driver(driver_name, gpu_index)
    except UnavailableError as error:
        if edition != "rtx":
            raise UnavailableError(f"classic TensorRT needs a GPU, and {error}") from error
        obstacle = str(error)
    else:
        device = driver.device
        obstacle, caveat = _try_an_engine(tensorrt, driver)
    if edition == "rtx":
        archs = [name.lower() for name in tensorrt.trt.ComputeCapability.__members__ if name.startswith("SM")]
    else:
        archs = [driver.device.arch]
    packages = {name: version(name) for name in ("onnx", "numpy")}
    return Environment(
        edition,
        tensorrt.trt.__version__,
        "build" if obstacle else "run",
        obstacle,
        driver_name,
        device.name if device else None,
        device.arch if device else None,
        device.visible if device else 0,
        device.cuda_version if device else None,
        archs,
        sorted(tensorrt.trt.BuilderFlag.__members__),
        {
            "trtlab": __version__,
            **packages,
            "onnxruntime": onnxruntime.__version__,
            "python": platform.python_version(),
        },
        caveat,
    )


def _try_an_engine(tensorrt: TensorRT, driver: Driver) -> tuple[str, str]:
    """Why engines don't run on this GPU, if so, and any caveat where they do. Only trying tells."""
    trt, network = tensorrt.trt, tensorrt.new_network()
    y = network.add_activation(network.add_input("x", trt.float32, (2,)), trt.ActivationType.RELU).get_output(0)
    network.mark_output(y)
    plan = tensorrt.builder.build_serialized_network(network, tensorrt.builder.create_builder_config())
    try:
        if plan is None:
            raise RunFailed(tensorrt.take_errors())
        with Session(tensorrt, driver, bytes(plan)) as session:
            session.run({"x": np.ones(2, np.float32)}, [y.name])
    except RunFailed as error:
        return f"this TensorRT runs no engine on the {driver.device.name}: {error}", ""
    if tensorrt.edition == "rtx":
        runtime = trt.Runtime(tensorrt.logger)
        validity, _ = runtime.get_engine_validity(bytes(plan)[: runtime.engine_header_size])
        if validity == trt.EngineValidity.INVALID:
            return (
                "",
                "TensorRT-RTX runs on this GPU but does not support it; its times are not classic TensorRT's.",
            )
    return "", ""
