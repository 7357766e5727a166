"""The ways in which a case can end early. Each becomes the case's verdict, and is no error of the call."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from trtlab.core.errors import TrtlabError
from trtlab.core.facts import Facts, fact, quoted
from trtlab.core.status import Reason, Stage
from trtlab.core.verdict import Verdict, signature_of


class WorkerLost(TrtlabError):
    """A worker died or hung. The verdict says how, and what it was doing."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.message)
        self.verdict = verdict


class CaseEnded(TrtlabError):
    """A stage can take a case no further. That is the case's result, and no error of the call."""

    reason: Reason
    facts: Facts = ()  # besides the message
    notes: Facts = ()
    remedies: Facts = ()  # where the usual ones would not help

    def __init__(self, message: str, traceback: str = "", evidence: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.traceback = traceback  # of the user's code, where that raised
        self.evidence = evidence or {}

    def verdict(self, stage: Stage) -> Verdict:
        return Verdict(self.reason, stage, (quoted(self), *self.facts), signature_of(str(self)))


class InvalidCase(CaseEnded):
    """A config is well formed but describes no valid program."""

    reason = Reason.INVALID_CONFIG


class TypeConflict(InvalidCase):
    """A node's inputs have types that it can't take together, which no other sizes or values would mend."""

    facts = (fact("type_conflict"),)


class Rejected(CaseEnded):
    """The converter refused a program."""

    reason = Reason.CONVERTER_REFUSED
    by_node: Mapping[str, str] = MappingProxyType({})  # its reasons, where it names the nodes


class BuildFailed(CaseEnded):
    """The builder refused a network."""

    reason = Reason.BUILDER_REFUSED


class NoOutputShape(BuildFailed):
    """TensorRT can infer no shape for an output, so there is nothing to build."""

    reason = Reason.NO_OUTPUT_SHAPE


class BeyondTheBindings(CaseEnded):
    """TensorRT's Python bindings can't be told what a case needs, so nothing is known of it."""

    reason = Reason.UNDEFINED


class RunFailed(CaseEnded):
    """TensorRT could not load or run an engine."""

    reason = Reason.ENGINE_FAILED


def require(condition: object, reason: str) -> None:
    """State one clause of a validity rule."""
    if not condition:
        raise InvalidCase(reason)
