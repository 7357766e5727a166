"""A worker's TensorRT and GPU, and the two stages that need them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trtlab.core.case import Settings
from trtlab.core.dtypes import Array
from trtlab.core.endings import RunFailed
from trtlab.core.environment import Environment
from trtlab.core.network import Conversion, EnginePart, Layer
from trtlab.core.outcome import Kernel, Timing
from trtlab.core.program import Program
from trtlab.core.status import Stage
from trtlab.trt import kernels, timing
from trtlab.trt.build import Engine, build
from trtlab.trt.driver import Driver
from trtlab.trt.edition import TensorRT
from trtlab.trt.gpu_lock import sole_use
from trtlab.trt.network.evaluator import evaluate
from trtlab.trt.network.semantics.base import LayerError
from trtlab.trt.session import Session
from trtlab.trt.shared_builds import build_key, build_once


@dataclass(frozen=True, eq=False)
class Execution:
    outputs: dict[str, list[Array]]  # at each point of the profile
    timing: Timing
    kernels: list[Kernel] | None


class EngineHost:
    """Builds and runs engines in a worker, and tells `report` each stage that it enters.

    `driver` is needed only to run engines, and to build with classic TensorRT.
    """

    def __init__(
        self,
        tensorrt: TensorRT,
        environment: Environment,
        driver: Driver | None,
        report: Callable[[Stage], None],
        folder: Path | None = None,  # the worker's own
    ) -> None:
        self.tensorrt, self.environment = tensorrt, environment
        self._driver, self._report, self._folder = driver, report, folder
        self.stage = Stage.STARTING

    def enter(self, stage: Stage) -> None:
        self.stage = stage
        self._report(stage)

    @contextmanager
    def _gpu(self, stage: Stage) -> Iterator[None]:
        assert self._driver
        self.enter(Stage.WAITING)
        with sole_use(self._driver.device):
            self.enter(stage)
            yield

    def build(
        self,
        conversion: Conversion,
        program: Program,
        settings: Settings,
        shared: Path | None,
        depth: str,
        wants_plan: bool = False,
    ) -> Engine:
        """`shared` is a folder in which identical networks are built once. Raises BuildFailed."""
        self.enter(Stage.BUILDING)
        if depth == "run" and settings.arch is None and self.environment.gpu_arch in self.environment.archs:
            settings = replace(settings, arch=self.environment.gpu_arch)  # TensorRT-RTX's default leaves out Turing

        keeps_plan = wants_plan or depth == "run"

        def build_now() -> Engine:
            if self.tensorrt.edition == "rtx":
                return build(self.tensorrt, conversion, program, settings, None, keeps_plan)
            with self._gpu(Stage.BUILDING):  # classic TensorRT times kernels as it builds
                return build(self.tensorrt, conversion, program, settings, self._timing_cache(shared), keeps_plan)

        key = (
            build_key(conversion.network, program, settings, (depth, self.environment.gpu))
            if shared and not conversion.configure and not conversion.parts
            else None
        )
        return build_once(shared, key, build_now, keep_plan=depth == "run") if shared and key else build_now()

    def _timing_cache(self, shared: Path | None) -> Path | None:
        """One for each GPU, whose lock then guards it. A scan's workers share theirs."""
        assert self._driver
        folder = shared or self._folder
        return folder and folder / f"timings-{self._driver.device.bus.replace(':', '-')}"

    @property
    def forces_tf32(self) -> bool:
        """TensorRT-RTX multiplies fp32 as TF32 whatever its flag says, on every GPU that has that type."""
        return self.tensorrt.edition == "rtx" and self.environment.gpu_arch != "sm75"

    def execute(self, engine: Engine, program: Program, output_names: list[str], budget: float | None) -> Execution:
        """Runs an engine at each point. With a `budget` in seconds, the first is timed too. Raises RunFailed."""
        assert self._driver
        with self._gpu(Stage.LOADING), Session(self.tensorrt, self._driver, engine.plan) as session:
            self.enter(Stage.RUNNING)
            # The main point runs last, so that it is the one timed.
            outputs = {point: session.run(feed, output_names) for point, feed in reversed(program.feeds.items())}
            listed = kernels.from_inspector(session.inspect())
            self.enter(Stage.TIMING)
            measured = timing.measure(self._driver, session.launcher, budget) if budget else Timing()
        measured = replace(measured, compile_seconds=session.compile_seconds)
        return Execution({point: outputs[point] for point in program.feeds}, measured, listed)

    def execute_parts(
        self, engine: Engine, conversion: Conversion, program: Program, budget: float | None
    ) -> Execution:
        """Runs each engine of a split network, and the framework's ops between them. Only a lone engine is timed."""
        runs: list[Execution] = []

        def run(part: EnginePart, own: Engine, *arrays: Array) -> list[Array]:
            network = part.conversion.network
            feed = {network.tensors[index].name: array for index, array in zip(network.inputs, arrays, strict=True)}
            names, is_timed = [info.name for info in network.output_infos], len(engine.parts) == 1 and not runs
            runs.append(self.execute(own, replace(program, feeds={"": feed}), names, budget if is_timed else None))
            return runs[-1].outputs[""]

        layers: list[Layer | None] = list(conversion.network.layers)
        for part, own in zip(conversion.parts, engine.parts, strict=True):
            layers[part.layers.start : part.layers.stop] = [None] * len(part.layers)
            layers.append(Layer("ENGINE", tuple(part.inputs), tuple(part.outputs), {}, compute=partial(run, part, own)))
        coarse = replace(conversion.network, layers=list(filter(None, layers)))
        try:
            outputs = {point: evaluate(coarse, feed) for point, feed in program.feeds.items()}
        except LayerError as error:
            raise RunFailed(str(error)) from None
        is_whole = len(runs) == len(outputs) and not (conversion.partition and conversion.partition.fallback)
        return Execution(outputs, runs[0].timing if is_whole else Timing(), None)

    def time_spins(self, lengths_ms: Sequence[float]) -> list[float] | None:
        """Kernels of known lengths, timed as engines are. None where the driver can't compile them."""
        driver = self._driver
        assert driver

        def launcher(length: float, count: int) -> tuple[timing.Launch, bool]:
            def launch() -> None:
                for _ in range(count):
                    driver.spin(length)

            return launch, False

        with self._gpu(Stage.TIMING):
            if not driver.can_spin:
                return None
            return [timing.measure(driver, partial(launcher, length), 1.0).median_ms or 0 for length in lengths_ms]
