"""What is found out about a whole model: its findings, and the figures of its outputs and nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from trtlab.core.case import Case
from trtlab.core.facts import Facts, fact, find, sentence
from trtlab.core.status import STATUS_OF, Pattern, Reason, Stage, Status
from trtlab.core.verdict import Symptom, Verdict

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
    QUANTIZATION = auto()  # the file's own Q/DQ pairs take it too far from the float model
    UNCHECKED = auto()
    # The rest are warnings.
    HEADROOM = auto()
    ROUND_TRIP = auto()
    INEXACT = auto()
    SIZES = auto()  # some sizes within the profile don't work, or don't give the declared shape
    NAN_IN_TRUTH = auto()
    OLDER_TENSORRT = auto()  # this TensorRT takes it, and earlier ones do not
    LOST_WRITE = auto()  # the compiled model does not update a buffer
    FALLBACK = auto()  # a node stays in its framework
    PLUGIN = auto()  # a reference stands in for it
    UNFUSED = auto()  # a Q/DQ pair gives no quantised kernel


WARNINGS = frozenset(list(FindingKind)[list(FindingKind).index(FindingKind.HEADROOM) :])
BLOCKERS = frozenset({FindingKind.CRASHED, FindingKind.REJECTED, FindingKind.BUILD_FAILED})
PRECISION_FAULTS = frozenset({FindingKind.OVERFLOW, FindingKind.NAN, FindingKind.UNDERFLOW, FindingKind.DRIFT})

# The verdict that a finding stands for, unless it has one of its own. A warning stands for none.
REASON_OF = {
    FindingKind.MALFORMED: Reason.INVALID_CONFIG,
    FindingKind.CRASHED: Reason.DIED,
    FindingKind.REJECTED: Reason.CONVERTER_REFUSED,
    FindingKind.BUILD_FAILED: Reason.BUILDER_REFUSED,
    FindingKind.RUN_FAILED: Reason.ENGINE_FAILED,
    FindingKind.SHAPE: Reason.INPUTS_DONT_FIT,
    FindingKind.WRONG: Reason.WRONG_VALUES,
    **dict.fromkeys(PRECISION_FAULTS, Reason.LOST_ACCURACY),
    FindingKind.QUANTIZATION: Reason.LOST_ACCURACY,
    FindingKind.UNCHECKED: Reason.INCONCLUSIVE,
}
KIND_OF = {
    Status.INVALID: FindingKind.MALFORMED,
    Status.CRASHED: FindingKind.CRASHED,
    Status.TIMEOUT: FindingKind.CRASHED,
    Status.REJECTED: FindingKind.REJECTED,
    Status.BUILD_FAILED: FindingKind.BUILD_FAILED,
    Status.RUN_FAILED: FindingKind.RUN_FAILED,
    Status.WRONG_SHAPE: FindingKind.WRONG,
    Status.MISMATCH: FindingKind.WRONG,
    Status.DISPUTED: FindingKind.WRONG,  # whichever is right, TensorRT will not give what the truth does
}


@dataclass(frozen=True, repr=False)
class Finding:
    """One thing that is wrong with a model, or worth a warning, and the node at which it starts."""

    kind: FindingKind
    node: str | None
    facts: Facts
    op: str | None = None
    remedies: Facts = ()
    own_verdict: Verdict | None = None  # where the node fails alone, that case's; or that of a lost worker
    place: int | None = None  # of the point at which following the tensors showed it
    example: Case | None = field(default=None, compare=False)  # a subgraph that shows it, if its node alone does not
    known: str | None = None  # the known issue that covers it
    module: str | None = None  # as the node has them
    source: str | None = None

    @property
    def nodes(self) -> list[str]:
        """Its node, and those at which the same fault repeats."""
        repeats = find(self.facts, "repeats")
        return [self.node, *(repeats.fields["nodes"] if repeats else ())] if self.node else []

    @property
    def needs_a_last_resort(self) -> bool:
        """Whether its node is worth a rewrite that other nodes of its kind can do without."""
        return self.kind in BLOCKERS or find(self.facts, "negative_index") is not None

    @property
    def is_fault(self) -> bool:
        """Whether it fails the model, known issues apart."""
        return self.kind not in (FindingKind.UNCHECKED, *WARNINGS)

    @property
    def fails(self) -> bool:
        return self.is_fault and not self.known

    @property
    def verdict(self) -> Verdict:
        """The verdict that a model earns from this finding, which must be no warning."""
        if self.own_verdict:
            return replace(self.own_verdict, facts=self.facts)
        symptom = Symptom(Pattern.OTHER) if STATUS_OF[REASON_OF[self.kind]] is Status.MISMATCH else None
        return Verdict(REASON_OF[self.kind], Stage.COMPARING, self.facts, symptom=symptom)

    @property
    def message(self) -> str:
        return sentence(self.facts)

    @property
    def advice(self) -> str:
        return " ".join(map(str, self.remedies or [fact(f"for_{self.kind}")]))

    @property
    def title(self) -> str:
        return f"{self.kind} at {f'{self.node} ({self.whereabouts})' if self.node else 'the model'}"

    @property
    def whereabouts(self) -> str:
        """The node's op, and what its name does not tell of its place."""
        is_told = (
            self.module
            and self.module.replace(".", "/") in (self.node or "").replace(".", "/")
            and "/" in (self.node or "")
        )
        return (
            f"{self.op}"
            + (f" in {self.module}" if self.module and not is_told else "")
            + (f", {self.source}" if self.source else "")
        )

    def __repr__(self) -> str:
        return f"{self.title}: {self.message}"


def gravity(finding: Finding) -> int:
    """A key that sorts the gravest finding first."""
    return list(FindingKind).index(finding.kind)


def verdict_of(findings: Sequence[Finding], names_the_node: bool = True) -> Verdict:
    """A model's verdict is that of its gravest finding. A dispute decides only where nothing else is wrong."""
    deciding = [finding for finding in findings if finding.kind not in WARNINGS]
    if not deciding:
        return Verdict(Reason.WITHIN_TOLERANCE, Stage.COMPARING)
    first = min(
        deciding, key=lambda found: (not found.is_fault, found.verdict.status is Status.DISPUTED, gravity(found))
    )
    facts = [fact("in_node", node=first.node), *first.facts] if first.node and names_the_node else list(first.facts)
    if others := sum(finding.is_fault for finding in deciding if finding is not first):
        facts.append(fact("more_findings", count=others))
    return replace(first.verdict, facts=tuple(facts))


def finding_of(verdict: Verdict) -> Finding:
    """The finding for a model whose case ended early, as when its worker died."""
    return Finding(KIND_OF.get(verdict.status, FindingKind.UNCHECKED), None, verdict.facts, own_verdict=verdict)


@dataclass(frozen=True)
class Reading:
    """A node's float output, at its worst over all that was tried."""

    node: str
    op: str
    dtype: str
    error: float | None  # relative L2, infinite for a new NaN or infinity; None where the layers were not followed
    peak: float  # the truth's largest magnitude, masks apart
    only_moves: bool = False  # the node rearranges values, and computes none


@dataclass(frozen=True)
class NodeFigures:
    """How the engine runs a node and, for one that quantises, what that does to the values."""

    node: str
    op: str
    module: str | None = None
    ran_as: str | None = None  # the type that its kernel reads; None if it has none, or nothing was built
    is_weight: bool = False  # it follows from weights alone
    clipped: float | None = None  # the share of the values that lie beyond the pair's range
    cost: float | None = None  # the outputs' error with this pair alone
    is_compared: bool | None = None  # its values were set beside the truth, or went into some that were
    is_built: bool | None = None  # it was part of the model that TensorRT built
    gives: str | None = None  # the type and shape of its first output
    reads: Sequence[
        Sequence[str]
    ] = ()  # for each edge into it, the node or input that it leaves and its type and shape


@dataclass(frozen=True)
class PartError:
    """How far a slice, row or value of an output is from the truth, as a share of its own spread."""

    place: tuple[int | None, ...]  # an index into the output, with None for a whole axis
    error: float
    limit: float


@dataclass(frozen=True)
class OutputError:
    """How far one output of a model is from the truth, at its worst."""

    name: str
    error: float  # as in a reading
    limit: float
    part_error: float | None = None  # of its worst part
    part_limit: float | None = None
    changed_winners: int | None = None  # for class scores, over all points
    rows: int | None = None

    @property
    def ratio(self) -> float:
        """Above 1, it fails."""
        return max(self.error / self.limit, (self.part_error or 0) / (self.part_limit or 1))


@dataclass(frozen=True)
class Change:
    """One thing that `fix` did."""

    node: str | None
    op: str | None
    message: str

    def __str__(self) -> str:
        return f"{self.node} ({self.op}): {self.message}" if self.node else self.message


@dataclass(frozen=True)
class ModelFigures:
    """What was measured of a whole model, and at which inputs."""

    outputs: tuple[OutputError, ...] = ()
    readings: tuple[Reading, ...] = ()  # in the order of the graph
    points: tuple[str, ...] = ()  # the inputs that were tried, in words
    engines: int | None = None  # where a framework splits the model
    nodes: tuple[NodeFigures, ...] = ()  # all of them, by depth: a weight comes just before its first reader

    @property
    def error(self) -> float | None:
        """The worst output's error over its limit."""
        return max((output.ratio for output in self.outputs), default=None)
