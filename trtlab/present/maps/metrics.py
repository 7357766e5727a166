"""What a heatmap can show, and the colour scales."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, ListedColormap, to_hex

from trtlab.core.dtypes import QUANTIZED
from trtlab.core.errors import unknown
from trtlab.core.outcome import COLUMNS, SCREENED
from trtlab.store.table import Table


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    factor: float = 1  # from the stored unit to the one shown


METRICS = {
    metric.name: metric
    for metric in (
        Metric("cause", "causes"),
        Metric("status", "status"),
        Metric("error", "error / tolerance"),
        Metric("max_abs_error", "max abs error"),
        Metric("latency", "GPU latency (µs)", 1000),
        Metric("tflops", "achieved TFLOP/s"),
        Metric("gb_per_s", "achieved GB/s"),
        Metric("build_time", "build time (ms)", 1000),
        Metric("compile_time", "load and compile time (ms)", 1000),
        Metric("engine_size", "engine size (kB)", 0.001),
        Metric("kernel_count", "kernels"),
        Metric("ran_quantized", "really ran in int8 or fp8"),
        Metric("ort_cpu_time", "ONNX Runtime CPU time (µs)", 1000),
    )
}
CLASS_METRICS = ("cause", "status")
ERROR_METRICS = ("error", "max_abs_error")
BUILD_METRICS = ("build_time", "engine_size", "kernel_count", "ran_quantized")
GPU_METRICS = ("latency", "tflops", "gb_per_s", "compile_time")


def get_metric(name: str) -> Metric:
    if name not in METRICS:
        raise unknown("metric", name, METRICS)
    return METRICS[name]


def why_none(table: Table, metric: str) -> str | None:
    """The reason that a whole run lacks a metric, if it does."""
    if not table.outcomes or metric in (*CLASS_METRICS, *ERROR_METRICS):
        return None
    if metric in GPU_METRICS and "run" not in table.depths:
        obstacle = table.environments[0].obstacle
        reason = f"On the machine that made this run, {obstacle}." if obstacle else "Scan again at depth run."
        name = METRICS[metric].title if metric in ("tflops", "gb_per_s") else metric.replace("_", " ")
        return f"No {name}: it is measured only at depth run, on a GPU, and never estimated. {reason}"
    if metric in ("tflops", "gb_per_s") and all(COLUMNS[metric](outcome) is None for outcome in table.outcomes):
        has_rates = any(outcome.timing.bytes for outcome in table.outcomes)
        return "No FLOP/s: these cases have no inner products." if has_rates else "This run recorded no rates."
    if metric == "ort_cpu_time":
        measured = any(outcome.reference_ms is not None for outcome in table.outcomes)
        return None if measured else "No ONNX Runtime CPU time: scan with baseline=True to measure it."
    if table.depths == ["convert"]:
        return f"No {metric.replace('_', ' ')}: at depth convert no engine is built."
    has_none = all(outcome.build.seconds is None for outcome in table.outcomes)
    if has_none and any(outcome.is_screened for outcome in table.outcomes):
        return f"No {metric.replace('_', ' ')}. {SCREENED}"
    if metric == "ran_quantized" and not any(outcome.config["precision"] in QUANTIZED for outcome in table.outcomes):
        return "No case of this run has the precision int8 or fp8."
    return None


@cache
def _anchored() -> Colormap:
    """Light blues up to the middle and dark oranges beyond, with a step between that also shows in grey."""
    below, above = (
        colormaps["Blues"](np.linspace(0.03, 0.42, 128)),
        colormaps["Oranges"](np.linspace(0.62, 1, 128)),
    )
    return ListedColormap(np.vstack([below, above]))


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool
    colours: Colormap
    anchor: str = ""  # what 1, in the middle, means

    def colour(self, value: float) -> str:
        value = min(max(value, self.low), self.high)
        low, high, value = (math.log(figure) if self.log else figure for figure in (self.low, self.high, value))
        share = (value - low) / (high - low)
        return to_hex(self.colours(max(share - 1e-9, 0.0)))  # exactly the tolerance still passes


def scale_for(metric: str, values: Sequence[float], is_ratio: bool) -> Scale:
    positive = [value for value in values if 0 < value < math.inf] or [1.0]
    if is_ratio:
        reach = max(2.0, max(positive), 1 / min(positive))
        return Scale(1 / reach, reach, True, colormaps["PuOr_r"], "equal")
    if metric == "error":
        return Scale(1e-3, 1e3, True, _anchored(), "tolerance")
    low, high = min(positive), max(positive)
    # Never narrower than a fifth, or noise would fill the whole range of colours.
    return Scale(low, max(high, low * 1.2), high > 20 * low, colormaps["viridis_r"])
