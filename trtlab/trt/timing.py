"""Timing launches as trtexec does, on a budget that suits hundreds of cases."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from trtlab.core.outcome import Timing
from trtlab.trt.driver import Driver

WARM_UP_SECONDS = 0.02
MEASURE_SECONDS = 0.05
MIN_SAMPLES = 10
QUEUE_DEPTH = 10  # launches queued before each wait, so that the GPU need not idle between them
NOISY_SPREAD = 0.025
EVENT_RESOLUTION_MS = 0.0005
LAUNCH_BOUND_SHARE = 0.8


def summarize(gpu_ms: Sequence[float], host_ms: Sequence[float]) -> Timing:
    ordered, deviation = sorted(gpu_ms), statistics.pstdev(gpu_ms)
    median, spread = statistics.median(ordered), deviation / (statistics.fmean(ordered) or 1)
    return Timing(
        median_ms=median,
        p95_ms=ordered[len(ordered) - 1 - len(ordered) // 20],
        spread=spread,
        noisy=spread > NOISY_SPREAD and deviation > EVENT_RESOLUTION_MS,
        launch_bound=statistics.median(host_ms) > LAUNCH_BOUND_SHARE * median,
    )


@cache
def _events(driver: Driver) -> list[tuple[Any, Any]]:
    return [(driver.new_event(), driver.new_event()) for _ in range(QUEUE_DEPTH)]


def _sample(driver: Driver, launch: Callable[[], Any], seconds: float, least: int) -> tuple[list[float], list[float]]:
    """For each launch, the time between the events around it and the host's time to queue all three."""
    gpu_ms: list[float] = []
    host_ms: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(gpu_ms) < least or time.perf_counter() < deadline:
        for start, end in _events(driver):
            began = time.perf_counter()
            driver.record(start)
            launch()
            driver.record(end)
            host_ms.append((time.perf_counter() - began) * 1000)
        driver.synchronize()
        gpu_ms += [driver.elapsed_ms(start, end) for start, end in _events(driver)]
    return gpu_ms, host_ms


def measure(driver: Driver, launch: Callable[[], Any]) -> Timing:
    _sample(driver, launch, WARM_UP_SECONDS, 1)
    return summarize(*_sample(driver, launch, MEASURE_SECONDS, MIN_SAMPLES))
