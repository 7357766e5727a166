"""Timing an engine so that the host stays out of the figure.

A sample is a batch of runs between two events. It is queued behind a kernel that keeps the GPU waiting until all of
it is there, since Python takes longer to queue a small engine than the GPU takes to run it.
"""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from trtlab.core.outcome import Timing
from trtlab.trt.driver import Driver

WARM_UP_SECONDS, REWARM_SECONDS = 0.2, 0.02  # after the GPU has been idle, and otherwise
IDLE_SECONDS = 0.1
BATCH_MS = 0.25  # so that the events' own cost and resolution are under 1 % of a sample
MAX_BATCH = 100
MAX_BLOCK_MS = 20.0
MIN_SAMPLES, ENOUGH_SAMPLES = 5, 30
MIN_SECONDS = 0.05  # or a passing state of the clocks would look stable
STABLE_WITHIN = 0.01
NOISY_SPREAD = 0.05

Launch = Callable[[], Any]
Launcher = Callable[[int], tuple[Launch, bool]]
"""From a count, a function that queues so many runs, and whether it does so as one CUDA graph."""

_last_busy: dict[Driver, float] = {}


@dataclass(frozen=True)
class Sample:
    gpu_ms: float
    host_ms: float  # to queue it


def _spread(values: Sequence[float]) -> float:
    """The interquartile range over the median."""
    low, median, high = statistics.quantiles(values, method="inclusive")
    return (high - low) / (median or 1)


def is_stable(gpu_ms: Sequence[float]) -> bool:
    """Whether the median is known to within 1 %, with a confidence of about 95 %."""
    return len(gpu_ms) >= ENOUGH_SAMPLES and 1.58 * _spread(gpu_ms) / math.sqrt(len(gpu_ms)) <= STABLE_WITHIN


def summarize(samples: Sequence[Sample], batch: int, block_ms: float) -> Timing:
    ordered = sorted(sample.gpu_ms / batch for sample in samples)
    median, spread = statistics.median(ordered), _spread(ordered)
    # Once the blocker has ended, the GPU can still be kept busy by what is queued.
    is_late = statistics.median(sample.host_ms for sample in samples) > block_ms + 0.8 * median * batch
    p95 = ordered[len(ordered) - 1 - len(ordered) // 20]
    return Timing(None, median, p95, spread, noisy=spread > NOISY_SPREAD, launch_bound=is_late, batch=batch)


@cache
def _events(driver: Driver) -> tuple[Any, Any]:
    return driver.new_event(), driver.new_event()


def sample(driver: Driver, launch: Launch, block_ms: float = 0.0) -> Sample:
    start, end = _events(driver)
    began = time.perf_counter()
    if block_ms:
        driver.spin(block_ms)
    driver.record(start)
    launch()
    driver.record(end)
    host_ms = (time.perf_counter() - began) * 1000
    driver.synchronize()
    return Sample(driver.elapsed_ms(start, end), host_ms)


def _block_for(driver: Driver, launch: Launch) -> float:
    """How long the GPU must be held up for the host to queue a sample; 0 if it can't be."""
    host_ms = statistics.median(sample(driver, launch).host_ms for _ in range(3))
    return min(2 * host_ms + 0.05, MAX_BLOCK_MS) if driver.can_spin else 0.0


def _warm_up(driver: Driver, launch: Launch, budget: float) -> None:
    is_cold = time.monotonic() - _last_busy.get(driver, -math.inf) > IDLE_SECONDS
    deadline = time.monotonic() + min(WARM_UP_SECONDS if is_cold else REWARM_SECONDS, budget)
    while time.monotonic() < deadline:
        launch()
        driver.synchronize()


def measure(driver: Driver, launcher: Launcher, budget: float) -> Timing:
    """Samples until the median is stable, or for `budget` seconds."""
    launch, is_graph = launcher(1)
    block_ms = _block_for(driver, launch)
    one_ms = min(sample(driver, launch, block_ms).gpu_ms for _ in range(3))
    batch = min(math.ceil(BATCH_MS / max(one_ms, 1e-6)), MAX_BATCH)
    if batch > 1:
        launch, is_graph = launcher(batch)
        block_ms = _block_for(driver, launch)
    _warm_up(driver, launch, budget)
    samples: list[Sample] = []
    began = time.monotonic()
    while len(samples) < MIN_SAMPLES or (spent := time.monotonic() - began) < budget:
        if len(samples) >= MIN_SAMPLES and spent > MIN_SECONDS and is_stable([taken.gpu_ms for taken in samples]):
            break
        samples += [sample(driver, launch, block_ms) for _ in range(MIN_SAMPLES)]
    _last_busy[driver] = time.monotonic()
    return replace(summarize(samples, batch, block_ms), cuda_graph=is_graph)
