"""The exceptions that trtlab raises on purpose."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from types import MappingProxyType
from typing import Any

from trtlab.core.facts import Facts, fact, quoted
from trtlab.core.status import Reason, Stage
from trtlab.core.verdict import Verdict, signature_of


class TrtlabError(Exception):
    """Base class. The message is written for the user and needs no traceback."""


class UsageError(TrtlabError, ValueError):
    """A name, value or file given to trtlab is wrong."""


class FileTaken(UsageError, FileExistsError):
    """Writing would overwrite a file."""


class NeedsOverwrite(FileTaken):
    """The file would be replaced if the caller asked for that."""


class UnavailableError(TrtlabError):
    """This machine can't provide the edition, depth or arch that was asked for."""


class StoreError(TrtlabError):
    """A run file can't be read or written."""


class WorkerLost(TrtlabError):
    """A worker died or hung. The verdict says how, and what it was doing."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.message)
        self.verdict = verdict


class Stopped(TrtlabError):
    """A worker was told to stop from outside, as when Jupyter restarts its kernel. That is no case's fault."""


class OutOfDate(Exception):
    """A worker holds a module that has changed on disk, and that it can't safely import again."""


class CaseEnded(TrtlabError):
    """A stage can take a case no further. That is the case's result, and no error of the call."""

    reason: Reason
    facts: Facts = ()  # besides the message
    notes: Facts = ()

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


class FellBack(CaseEnded):
    """The converter left some of a program to its framework, which is no failure and no pass."""

    reason = Reason.FELL_BACK


class BuildFailed(CaseEnded):
    """The builder refused a network."""

    reason = Reason.BUILDER_REFUSED


class NoOutputShape(BuildFailed):
    """TensorRT can infer no shape for an output, so there is nothing to build."""

    reason = Reason.NO_OUTPUT_SHAPE


class RunFailed(CaseEnded):
    """TensorRT could not load or run an engine."""

    reason = Reason.ENGINE_FAILED


def require(condition: object, reason: str) -> None:
    """State one clause of a validity rule."""
    if not condition:
        raise InvalidCase(reason)


def unknown(what: str, word: object, valid: Iterable[object]) -> UsageError:
    """An error for a word that is not among `valid`, suggesting the nearest one."""
    words = [str(choice) for choice in valid]
    by_lower_case = {choice.lower(): choice for choice in words}
    nearest = get_close_matches(str(word).lower(), by_lower_case, n=1, cutoff=0.5)
    message = f"unknown {what} {word!r}."
    if nearest:
        message += f" Did you mean {by_lower_case[nearest[0]]!r}?"
    if len(words) <= 30:
        message += f" Valid: {', '.join(choice or repr(choice) for choice in words) or 'none'}."
    return UsageError(message)


def first_line(error: BaseException) -> str:
    """The gist of another library's exception."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[0] if lines else type(error).__name__


def words_for(error: Exception) -> str:
    if isinstance(error, TrtlabError | OSError):
        return str(error)
    return f"trtlab failed unexpectedly with {type(error).__name__}: {error}"
