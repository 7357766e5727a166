"""A verdict: how a case ended, and how that changes with the tolerance."""

import math
import re
from dataclasses import dataclass, replace

from trtlab.core.facts import Facts, fact, find, sentence
from trtlab.core.status import STATUS_OF, Pattern, Reason, Stage, Status
from trtlab.core.values import encodable

_SPECIFICS = re.compile(r"\[[^\]]*\]|\([^()]*\d[^()]*\)|\S*\d\S*")

# The builder prints an operation as "35: deconv: outputs | inputs", with each operand's name, layout and first values.
_OPERANDS = re.compile(r"(\b\d+: \w+): .* \| .*")
_QUOTED_INDEX = re.compile(r"\b(idx|indice|index) ?= ?-?\d+")


@dataclass(frozen=True, slots=True)
class Symptom:
    pattern: Pattern
    detail: str = ""  # worded to follow "the output is"
    is_vague: bool = False  # the output has too few values for a pattern to be sure


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: Reason
    stage: Stage
    facts: Facts = ()
    signature: str = ""  # equal for cases that end in one way, whatever their sizes and values
    symptom: Symptom | None = None  # of a mismatch

    @property
    def status(self) -> Status:
        return STATUS_OF[self.reason]

    @property
    def message(self) -> str:
        return sentence(self.facts)

    def at_error(self, error: float) -> "Verdict":
        """The verdict on the same values, under a tolerance of which their worst error is this multiple.

        Both the judge and a rejudged run decide by this, so a factor on the tolerance means the same in either.
        """
        if error <= 1:
            return Verdict(Reason.WITHIN_TOLERANCE, Stage.COMPARING)
        size = (fact("times_tolerance", ratio=error),) if math.isfinite(error) else ()
        if self.status is Status.PASSED:
            unknown_look = Symptom(Pattern.OTHER)
            return Verdict(Reason.WRONG_VALUES, Stage.COMPARING, (fact("some_value"), *size), symptom=unknown_look)
        if not size:
            return self
        if find(self.facts, "stored"):  # its words hold the figures of another tolerance
            return replace(self, facts=(fact("some_value"), *size))
        # How many values are wrong now, only the values themselves could tell.
        kept = (old for old in self.facts if old.code != "wrong_count")
        return replace(self, facts=tuple(size[0] if old.code == "times_tolerance" else old for old in kept))


def without_values(complaint: str) -> str:
    """Another tool's message, without the values of tensors that it quotes."""
    return _QUOTED_INDEX.sub("an index", _OPERANDS.sub(r"\1", complaint))


def signature_of(complaint: str) -> str:
    """What stays the same in another tool's message: its first complaint, without numbers and operands."""
    return _SPECIFICS.sub("#", _OPERANDS.sub(r"\1", encodable(complaint).split("; ")[0]))
