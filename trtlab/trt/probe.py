"""Finding out what this machine can do with one edition of TensorRT."""

import platform
from importlib.metadata import distributions

import numpy as np

from trtlab.core.endings import RunFailed
from trtlab.core.environment import Environment
from trtlab.core.errors import UnavailableError
from trtlab.trt import timing
from trtlab.trt.build import target
from trtlab.trt.driver import Device, Driver, open_driver
from trtlab.trt.edition import MODULES, TensorRT, load
from trtlab.trt.gpu_lock import sole_use
from trtlab.trt.session import Session
from trtlab.version import __version__

# The builds for CUDA 12 and 13 share their modules' names, so the one must go before the other comes.
_FOR_CUDA_12 = {
    edition: f"run pip uninstall {name} {name}-cu13 {name}-cu13-libs {name}-cu13-bindings, then pip install {name}-cu12"
    for edition, name in {"tensorrt": "tensorrt", "rtx": "tensorrt-rtx"}.items()
}


def probe(edition: str, driver_name: str, gpu_index: int) -> Environment:
    """Raises UnavailableError where the edition can't even convert."""
    tensorrt, device, caveat = load(edition), None, ""
    targets = tensorrt.trt.ComputeCapability.__members__ if edition == "rtx" else ()
    archs = [name.lower() for name in targets if name.startswith("SM")]
    try:
        driver = open_driver(driver_name, gpu_index)
    except UnavailableError as error:
        if edition != "rtx":
            raise UnavailableError(f"classic TensorRT needs a GPU, and {error}") from error
        obstacle = str(error)
    else:
        device, archs = driver.device, archs or [driver.device.arch]
        try:
            with sole_use(device):
                obstacle, caveat = _try_an_engine(tensorrt, driver, archs)
        except UnavailableError as error:
            raise UnavailableError(_too_old(edition, device) or str(error)) from None
        if obstacle and edition != "rtx":  # it can't build either
            raise UnavailableError(obstacle)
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
        {"trtlab": __version__, "numpy": np.__version__, "python": platform.python_version()},
        caveat,
    )


def _try_an_engine(tensorrt: TensorRT, driver: Driver, archs: list[str]) -> tuple[str, str]:
    """Why engines can't be run and timed on this GPU, if so, and any caveat where they can. Only trying tells."""
    trt, network, config = tensorrt.trt, tensorrt.new_network(), tensorrt.builder.create_builder_config()
    y = network.add_activation(network.add_input("x", trt.float32, (2,)), trt.ActivationType.RELU).get_output(0)
    network.mark_output(y)
    if tensorrt.edition == "rtx" and driver.device.arch in archs:
        target(trt, config, driver.device.arch)
    plan = tensorrt.builder.build_serialized_network(network, config)
    try:
        if plan is None:
            raise RunFailed(tensorrt.take_errors())
        with Session(tensorrt, driver, bytes(plan)) as session:
            session.run({"x": np.ones(2, np.float32)}, [y.name])
            timing.sample(driver, session.launcher(1)[0])
    except RunFailed as error:
        too_old = _too_old(tensorrt.edition, driver.device)
        return too_old or f"this TensorRT runs no engine on the {driver.device.name}: {error}", ""
    if tensorrt.edition == "rtx":
        runtime = trt.Runtime(tensorrt.logger)
        validity, _ = runtime.get_engine_validity(bytes(plan)[: runtime.engine_header_size])
        if validity == trt.EngineValidity.INVALID:
            return "", "TensorRT-RTX runs on this GPU but does not support it; its times are not classic TensorRT's."
    return "", ""


def _too_old(edition: str, device: Device) -> str:
    """Words on a driver that is older than the installed TensorRT needs, if it is."""
    package = f"{MODULES[edition].replace('_', '-')}-cu13"
    if int(device.cuda_version.partition(".")[0]) >= 13 or not any(distributions(name=package)):
        return ""
    return (
        f"the NVIDIA driver supports CUDA {device.cuda_version}, and {package} needs CUDA 13. "
        f"Update the driver to R580 or later, or {_FOR_CUDA_12[edition]}."
    )
