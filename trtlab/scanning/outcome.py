"""The outcome of one case."""

from dataclasses import dataclass, field
from typing import Any

from trtlab.dtypes import Array
from trtlab.engine.environment import Environment
from trtlab.judge.status import FAILURES
from trtlab.ops.params import Config

# A result's measurements. Each is a column of a run's frame, and None where it was not measured.
FIGURES = (
    "error",
    "max_abs_error",
    "max_rel_error",
    "build_time",
    "engine_size",
    "compile_time",
    "latency",
    "latency_p95",
    "latency_spread",
    "noisy",
    "launch_bound",
    "cuda_graph",
    "ort_cpu_time",
    "layers_status",
    "blame",
    "build_reused",
    "kernel_count",
    "ran_quantized",
)
# Kept in the run file beside the figures.
DETAILS = ("notes", "kernels", "network_digest", "expected_digest")


@dataclass(slots=True, repr=False, eq=False)
class Outcome:
    op: str
    config: Config
    depth: str
    environment: Environment
    status: str = "unchecked"
    message: str = ""
    notes: list[str] = field(default_factory=list)

    error: float | None = None  # the worst error over its tolerance: above 1 fails
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    build_time: float | None = None  # seconds
    engine_size: int | None = None  # bytes
    compile_time: float | None = None  # seconds to deserialize and make a context
    latency: float | None = None  # median milliseconds on the GPU
    latency_p95: float | None = None
    latency_spread: float | None = None
    noisy: bool | None = None
    launch_bound: bool | None = None
    cuda_graph: bool | None = None
    ort_cpu_time: float | None = None  # milliseconds
    layers_status: str | None = None  # at depth run, the status that the layers alone earn
    blame: str | None = None  # for wrong outputs at depth run: "converter" or "builder"
    build_reused: bool | None = None  # the build time is that of an identical network
    kernel_count: int | None = None
    ran_quantized: bool | None = None  # at int8 or fp8: the op's kernels read that type

    kernels: list[dict[str, Any]] = field(default_factory=list)
    network_digest: str = ""
    expected_digest: str = ""
    known: str | None = None  # the known issue that covers this failure
    files: dict[str, bytes] = field(default_factory=dict)  # the case for other tools, when asked for
    evidence: dict[str, Any] = field(default_factory=dict)  # layers, values and traceback, as JSON data
    outputs: list[Array] = field(default_factory=list)
    expected: list[Array] = field(default_factory=list)

    id: int = 0  # in its run
    scan: int = 0

    @property
    def failed(self) -> bool:
        return self.status in FAILURES and self.known is None

    @property
    def parameters(self) -> Config:
        """The config, with a model node's attributes beside its settings."""
        return self.config.get("attributes", {}) | self.config

    @property
    def shown_status(self) -> str:
        return "known" if self.known else self.status

    def __repr__(self) -> str:
        return f"<{self.op}: {self.status} at depth {self.depth}{': ' if self.message else ''}{self.message}>"
