"""What an audit learns of a whole model."""

from dataclasses import dataclass
from enum import StrEnum, auto

from trtlab.core.status import Reason

FP16_MAX = 65504.0
FP16_MIN = 2.0**-14  # below it, values lose bits
HEADROOM = 4  # inputs that were not tried may give values this many times as large


class FindingKind(StrEnum):
    """Gravest first. Run files and JSON hold these words, so none may be renamed."""

    MALFORMED = auto()
    CRASHED = auto()
    REJECTED = auto()
    BUILD_FAILED = auto()
    RUN_FAILED = auto()
    SHAPE = auto()  # the model can't run at a size that will be served
    WRONG = auto()
    OVERFLOW = auto()
    NAN = auto()
    UNDERFLOW = auto()
    DRIFT = auto()
    UNCHECKED = auto()
    # The rest are warnings.
    HEADROOM = auto()
    ROUND_TRIP = auto()
    INEXACT = auto()
    SIZES = auto()  # some sizes within the profile don't work, or don't give the declared shape
    NAN_IN_TRUTH = auto()


WARNINGS = frozenset(list(FindingKind)[list(FindingKind).index(FindingKind.HEADROOM) :])
BLOCKERS = frozenset({FindingKind.CRASHED, FindingKind.REJECTED, FindingKind.BUILD_FAILED})
PRECISION_FAULTS = frozenset({FindingKind.OVERFLOW, FindingKind.NAN, FindingKind.UNDERFLOW, FindingKind.DRIFT})

# What a known issue takes a finding for. The kinds that are left out can't be known issues.
REASON_OF = {
    FindingKind.CRASHED: Reason.DIED,
    FindingKind.REJECTED: Reason.CONVERTER_REFUSED,
    FindingKind.BUILD_FAILED: Reason.BUILDER_REFUSED,
    FindingKind.RUN_FAILED: Reason.ENGINE_FAILED,
    FindingKind.SHAPE: Reason.INPUTS_DONT_FIT,
    FindingKind.WRONG: Reason.WRONG_VALUES,
    **dict.fromkeys(PRECISION_FAULTS, Reason.LOST_ACCURACY),
}


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    node: str | None
    message: str
    op: str | None = None
    advice: str = ""
    known: str | None = None  # the known issue that covers it

    @property
    def fails(self) -> bool:
        return not self.known and self.kind not in (FindingKind.UNCHECKED, *WARNINGS)

    @property
    def place(self) -> str:
        return f"{self.node} ({self.op})" if self.node else "the model"

    def __str__(self) -> str:
        return f"{self.kind} at {self.place}: {self.message}"


@dataclass(frozen=True)
class Reading:
    """A node's float output, at its worst over all that was tried."""

    node: str
    op: str
    dtype: str
    error: float | None  # relative L2, infinite for a new NaN or infinity; None where the layers were not followed
    peak: float  # the truth's largest magnitude, masks apart


@dataclass(frozen=True)
class OutputError:
    name: str
    error: float  # as in a reading
    limit: float


@dataclass(frozen=True)
class Change:
    """One thing that `fix` did."""

    node: str | None
    op: str | None
    message: str

    def __str__(self) -> str:
        return f"{self.node} ({self.op}): {self.message}" if self.node else self.message


@dataclass(frozen=True)
class Examination:
    findings: tuple[Finding, ...] = ()
    outputs: tuple[OutputError, ...] = ()
    readings: tuple[Reading, ...] = ()  # in the order of the graph
    points: tuple[str, ...] = ()  # the inputs that were tried, in words
    notes: tuple[str, ...] = ()
    truth: str = ""  # in words
    changes: tuple[Change, ...] = ()  # where `fix` made the model from the truth
