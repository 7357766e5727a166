"""A worker's TensorRT and GPU, and the two stages that need them."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from trtlab.core.case import Settings
from trtlab.core.dtypes import Array
from trtlab.core.environment import Environment
from trtlab.core.network import Conversion
from trtlab.core.outcome import Kernel, Timing
from trtlab.core.program import Program
from trtlab.core.status import Stage
from trtlab.trt import kernels, timing
from trtlab.trt.build import Engine, build
from trtlab.trt.driver import Driver
from trtlab.trt.edition import TensorRT
from trtlab.trt.session import Session
from trtlab.trt.shared_builds import build_key, build_once


@dataclass(frozen=True, eq=False)
class Execution:
    outputs: dict[str, list[Array]]  # at each point of the profile
    timing: Timing
    kernels: list[Kernel] | None


class Bench:
    """`driver` is needed only to run engines, and to build with classic TensorRT. `report` is told each stage."""

    def __init__(
        self, tensorrt: TensorRT, environment: Environment, driver: Driver | None, report: Callable[[Stage], None]
    ) -> None:
        self.tensorrt, self.environment = tensorrt, environment
        self._driver, self._report = driver, report
        self.stage = Stage.STARTING

    def enter(self, stage: Stage) -> None:
        self.stage = stage
        self._report(stage)

    @contextmanager
    def _gpu(self, stage: Stage) -> Iterator[None]:
        """Sole use of the GPU among all trtlab processes, so that nothing disturbs a measurement."""
        assert self._driver
        self.enter(Stage.WAITING)
        name = f"trtlab-gpu-{self._driver.device.bus.replace(':', '-').lower()}.lock"
        with FileLock(Path(tempfile.gettempdir(), name), mode=0o666).acquire(poll_interval=0.005):
            self.enter(stage)
            yield

    def build(
        self, conversion: Conversion, program: Program, settings: Settings, shared: Path | None, depth: str
    ) -> Engine:
        """`shared` is a folder in which identical networks are built once. Raises BuildFailed."""
        self.enter(Stage.BUILDING)

        def build_now() -> Engine:
            # Classic TensorRT times kernels on the GPU while it builds.
            with nullcontext() if self.tensorrt.edition == "rtx" else self._gpu(Stage.BUILDING):
                return build(self.tensorrt, conversion, program, settings)

        key = build_key(conversion.network, program, settings, (depth, self.environment.gpu)) if shared else None
        return build_once(shared, key, build_now, keep_plan=depth == "run") if shared and key else build_now()

    def execute(self, engine: Engine, program: Program, output_names: list[str]) -> Execution:
        """Raises RunFailed."""
        assert self._driver
        self.enter(Stage.LOADING)
        with Session(self.tensorrt, self._driver, engine.plan) as session, self._gpu(Stage.RUNNING):
            # The main point runs last, so that it is the one timed.
            outputs = {point: session.run(feed, output_names) for point, feed in reversed(program.feeds.items())}
            listed = kernels.from_inspector(session.inspect())
            self.enter(Stage.TIMING)
            launch, is_graph = session.launcher()
            measured = timing.measure(self._driver, launch)
        measured = replace(measured, compile_seconds=session.compile_seconds, cuda_graph=is_graph)
        return Execution({point: outputs[point] for point in program.feeds}, measured, listed)
