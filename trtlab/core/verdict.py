"""A verdict: how a case ended, as data and as a sentence."""

import re
from dataclasses import dataclass

from trtlab.core.status import STATUS_OF, Pattern, Reason, Stage, Status
from trtlab.core.values import encodable

_SPECIFICS = re.compile(r"\[[^\]]*\]|\([^()]*\d[^()]*\)|\S*\d\S*")

# The builder prints an operation as "35: deconv: outputs | inputs", with each operand's name, layout and first values.
_OPERANDS = re.compile(r"(\b\d+: \w+): .* \| .*")


@dataclass(frozen=True, slots=True)
class Symptom:
    pattern: Pattern
    detail: str = ""  # worded to follow "the output is"
    is_vague: bool = False  # the output has too few values for a pattern to be sure


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: Reason
    stage: Stage
    message: str = ""
    signature: str = ""  # equal for cases that end in one way, whatever their sizes and values
    symptom: Symptom | None = None  # of a mismatch

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", encodable(self.message))

    @property
    def status(self) -> Status:
        return STATUS_OF[self.reason]


def signature_of(complaint: str) -> str:
    """For words that are not trtlab's own: the first complaint, without its numbers, numbered names and operands."""
    return _SPECIFICS.sub("#", _OPERANDS.sub(r"\1", encodable(complaint).split("; ")[0]))
