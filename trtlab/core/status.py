"""The words of a verdict: what happened to a case, why, and at which stage."""

from enum import StrEnum, auto


class Status(StrEnum):
    """Worst first."""

    CRASHED = auto()
    TIMEOUT = auto()
    MISMATCH = auto()
    WRONG_SHAPE = auto()
    RUN_FAILED = auto()
    BUILD_FAILED = auto()
    REJECTED = auto()
    UNCHECKED = auto()
    FALLBACK = auto()
    DISPUTED = auto()
    PASSED = auto()
    INVALID = auto()


STATUSES = tuple(status.value for status in Status)
FAILURES = frozenset(STATUSES[: STATUSES.index(Status.UNCHECKED)])
SILENT_FAULTS = frozenset({Status.MISMATCH, Status.WRONG_SHAPE})
# Pictures and counts show a failure that a known issue covers as "known".
SHOWN_STATUSES = (*STATUSES[: len(FAILURES)], "known", *STATUSES[len(FAILURES) :])


class Reason(StrEnum):
    """Why a case has its status. Run files hold these codes, so none may be renamed."""

    DIED = auto()
    OUT_OF_MEMORY = auto()
    TOO_SLOW = auto()
    WRONG_VALUES = auto()
    LOST_ACCURACY = auto()  # the layers are right until their tensors are rounded to 16 bits
    OUTPUT_COUNT = auto()
    OUTPUT_TYPE = auto()
    OUTPUT_SHAPE = auto()
    INPUTS_DONT_FIT = auto()
    ENGINE_FAILED = auto()
    BUILDER_REFUSED = auto()
    NO_OUTPUT_SHAPE = auto()
    CONVERTER_REFUSED = auto()
    NO_REFERENCE = auto()
    UNDEFINED = auto()  # TensorRT documents no one result
    INCONCLUSIVE = auto()  # rounding may be as large as the outputs
    TRTLAB_BUG = auto()
    FELL_BACK = auto()  # some of the op stayed in its framework
    REFERENCE_DEVIATES = auto()
    WITHIN_TOLERANCE = auto()
    INVALID_CONFIG = auto()


# A status's first reason is its usual one.
REASONS = {
    Status.CRASHED: (Reason.DIED, Reason.OUT_OF_MEMORY),
    Status.TIMEOUT: (Reason.TOO_SLOW,),
    Status.MISMATCH: (Reason.WRONG_VALUES, Reason.LOST_ACCURACY),
    Status.WRONG_SHAPE: (Reason.OUTPUT_SHAPE, Reason.OUTPUT_COUNT, Reason.OUTPUT_TYPE, Reason.INPUTS_DONT_FIT),
    Status.RUN_FAILED: (Reason.ENGINE_FAILED,),
    Status.BUILD_FAILED: (Reason.BUILDER_REFUSED, Reason.NO_OUTPUT_SHAPE),
    Status.REJECTED: (Reason.CONVERTER_REFUSED,),
    Status.UNCHECKED: (Reason.UNDEFINED, Reason.NO_REFERENCE, Reason.INCONCLUSIVE, Reason.TRTLAB_BUG),
    Status.FALLBACK: (Reason.FELL_BACK,),
    Status.DISPUTED: (Reason.REFERENCE_DEVIATES,),
    Status.PASSED: (Reason.WITHIN_TOLERANCE,),
    Status.INVALID: (Reason.INVALID_CONFIG,),
}
STATUS_OF = {reason: status for status, reasons in REASONS.items() for reason in reasons}


class Pattern(StrEnum):
    """What is wrong with the values of a mismatch."""

    SCALED = auto()
    OFFSET = auto()
    SHIFTED = auto()
    REVERSED = auto()
    TRANSPOSED = auto()
    PERMUTED = auto()
    EDGES = auto()
    NON_FINITE = auto()
    ROUNDING = auto()
    OTHER = auto()


class Stage(StrEnum):
    """What a worker is doing, worded to follow "while"."""

    STARTING = "starting"
    WAITING = "waiting for the GPU"
    PREPARING = "making the program"
    REFERENCE = "running the reference"
    CONVERTING = "converting"
    BUILDING = "building"
    EVALUATING = "evaluating the layers"
    LOADING = "loading the engine"
    RUNNING = "running the engine"
    TIMING = "timing"
    COMPARING = "comparing"
    SCREENING = "building many cases at once"


STAGES = tuple(Stage)
UNTIMED_STAGES = (Stage.STARTING, Stage.WAITING)
