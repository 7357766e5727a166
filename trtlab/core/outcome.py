"""The outcome of one case."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from trtlab.core.case import Case
from trtlab.core.dtypes import Array
from trtlab.core.environment import Environment
from trtlab.core.facts import Facts, find
from trtlab.core.findings import Finding, ModelFigures
from trtlab.core.reach import Reach, Sighting
from trtlab.core.status import FAILURES, Status
from trtlab.core.values import Config
from trtlab.core.verdict import Verdict
from trtlab.core.wording.remarks import LEFT_OUT

Kernel = dict[str, Any]
"""Its name, its type, the dtypes of its inputs and outputs, and the types and places of the layers fused into it."""

_SLIGHT_ERROR = 10  # tolerances
SCREENED = "A screened case shared its engine, so it has no build time, size or kernels; an ordinary scan adds them."


@dataclass(frozen=True, slots=True)
class Accuracy:
    error: float | None = None  # the worst error over its tolerance: above 1 fails
    max_abs_error: float | None = None
    max_rel_error: float | None = None


@dataclass(frozen=True, slots=True)
class Build:
    seconds: float | None = None
    engine_size: int | None = None  # bytes
    reused: bool | None = None  # the time is that of an identical network
    kernels: tuple[Kernel, ...] = ()  # the first few
    kernel_count: int | None = None
    ran_quantized: bool | None = None  # at int8 or fp8: the op's kernels read that type
    screened: bool | None = None  # it built in an engine that it shared with other cases, so it has no figures


@dataclass(frozen=True, slots=True)
class Timing:
    compile_seconds: float | None = None  # to deserialize and make a context
    median_ms: float | None = None
    p95_ms: float | None = None
    spread: float | None = None  # the interquartile range over the median; without `batch`, deviation over mean
    noisy: bool | None = None
    launch_bound: bool | None = None
    cuda_graph: bool | None = None
    batch: int | None = None  # runs in a sample; None in older runs, whose times include the host's delay
    operations: int | None = None  # in one run's inner products
    bytes: int | None = None  # of the inputs, weights and outputs

    @property
    def tflops(self) -> float | None:
        return self.operations / self.median_ms / 1e9 if self.operations and self.median_ms else None

    @property
    def gb_per_s(self) -> float | None:
        return self.bytes / self.median_ms / 1e6 if self.bytes and self.median_ms else None


@dataclass(frozen=True, slots=True)
class Digests:
    network: str = ""  # equal for cases that became the same network
    expected: str = ""  # equal for cases that should give the same outputs
    # Equal for networks of the same kinds of layers, whatever their sizes and settings.
    layers: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True, eq=False)
class Attachments:
    """What a single check returns besides. A run holds none of it."""

    outputs: list[Array] = field(default_factory=list)
    expected: list[Array] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # the case for other tools
    nodes: list[tuple[Case, "Outcome"]] | None = None  # those that a model has judged itself, where that sufficed


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Outcome:
    """A figure that was not measured is None. In a run, `case` lacks its tensors and model until they are asked for."""

    case: Case
    depth: str
    environment: Environment
    verdict: Verdict
    notes: Facts = ()
    accuracy: Accuracy = field(default=Accuracy())
    build: Build = field(default=Build())
    timing: Timing = field(default=Timing())
    reference_ms: float | None = None  # the reference's time on the CPU
    layers_status: str | None = None  # at depth run, the status that the layers alone earn
    blame: str | None = None  # for wrong outputs at depth run: "converter" or "builder"
    digests: Digests = field(default=Digests())
    evidence: dict[str, Any] = field(default_factory=dict)  # layers, values and traceback, as JSON data
    attachments: Attachments = field(default=Attachments())
    usual_verdict: Verdict | None = None  # at the usual tolerance, where a wider one made a pass of it
    findings: tuple[Finding, ...] = ()  # of a whole model: failures first, and warnings last
    figures: ModelFigures = field(default=ModelFigures())
    reach: Reach | None = None  # of a converter in Python; in a run, see `Table.reaches`
    sightings: tuple[Sighting, ...] = ()  # of a probe

    # A run adds these.
    id: int = 0  # the case's number in its file, which stays when it is judged again
    row: int = 0  # of this result in the file
    scan: int = 0
    identity: bytes = b""  # the same for this case in every file
    tensor_set: str | None = None  # names the given tensors, which the config does not show
    known: str | None = None  # the known issue that covers this failure
    is_harmless: bool = False  # a node that fails alone, but does no harm in its model
    change: str | None = None  # in a diff, what became of the case

    @property
    def op(self) -> str:
        return self.case.subject.name

    @property
    def config(self) -> Config:
        return self.case.config

    @property
    def status(self) -> str:
        return self.verdict.status.value

    @property
    def message(self) -> str:
        return self.verdict.message

    @property
    def error(self) -> float | None:
        return self.accuracy.error

    @property
    def pattern(self) -> str | None:
        return self.verdict.symptom.pattern.value if self.verdict.symptom else None

    @property
    def is_fault(self) -> bool:
        """Whether something is wrong, known issues apart.

        A model that is invalid or disputed can't be served either.
        """
        if self.findings:
            return any(finding.is_fault for finding in self.findings)
        return self.status in FAILURES and not self.is_harmless

    @property
    def failed(self) -> bool:
        return self.is_fault and not self.known and not self.change

    @property
    def is_slightly_off(self) -> bool:
        """Whether it is a mismatch so small that it looks like lost accuracy."""
        return self.status == Status.MISMATCH and (self.error or 0) < _SLIGHT_ERROR

    @property
    def is_incomplete(self) -> bool:
        """Whether some of its values were not checked."""
        return self.status == Status.UNCHECKED or find(self.notes, *LEFT_OUT) is not None

    @property
    def is_screened(self) -> bool:
        return bool(self.build.screened)

    @property
    def is_lost(self) -> bool:
        """Whether its worker died, or ran out of time."""
        return self.verdict.status in (Status.CRASHED, Status.TIMEOUT)

    @property
    def shown_status(self) -> str:
        return self.change or ("known" if self.known else self.status)

    def rejudged(self, multiplier: float) -> "Outcome":
        """The outcome with its tolerance multiplied. A whole model has a limit of its own, and stays as it is."""
        if self.error is None or self.case.is_model:
            return self
        error, usual = self.error / multiplier, self.usual_verdict or self.verdict
        verdict = usual.at_error(error)
        is_pass = verdict.status is Status.PASSED
        return replace(
            self,
            verdict=verdict,
            usual_verdict=usual if is_pass else None,
            accuracy=replace(self.accuracy, error=error),
            blame=None if is_pass else self.blame,
        )

    def __repr__(self) -> str:
        return f"<{self.op}: {self.status} at depth {self.depth}{': ' if self.message else ''}{self.message}>"


# An outcome as users see it: the columns of a run's frame, which are also a result's attributes.
COLUMNS: dict[str, Callable[[Outcome], Any]] = {
    name: attrgetter(path)
    for name, path in {
        "status": "status",
        "message": "message",
        "depth": "depth",
        "error": "accuracy.error",
        "max_abs_error": "accuracy.max_abs_error",
        "max_rel_error": "accuracy.max_rel_error",
        "build_time": "build.seconds",
        "engine_size": "build.engine_size",
        "compile_time": "timing.compile_seconds",
        "latency": "timing.median_ms",
        "latency_p95": "timing.p95_ms",
        "latency_spread": "timing.spread",
        "tflops": "timing.tflops",
        "gb_per_s": "timing.gb_per_s",
        "noisy": "timing.noisy",
        "launch_bound": "timing.launch_bound",
        "cuda_graph": "timing.cuda_graph",
        "ort_cpu_time": "reference_ms",
        "layers_status": "layers_status",
        "blame": "blame",
        "build_reused": "build.reused",
        "kernel_count": "build.kernel_count",
        "ran_quantized": "build.ran_quantized",
        "known": "known",
        "pattern": "pattern",
        "screened": "is_screened",
    }.items()
}
