"""The exceptions that trtlab raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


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


class Stopped(TrtlabError):
    """A worker was told to stop from outside, as when Jupyter restarts its kernel. That is no case's fault."""


class OutOfDate(Exception):
    """A worker holds a module that has changed on disk, and that it can't safely import again."""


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
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror.lower()}"
    if isinstance(error, TrtlabError | OSError):
        return str(error)
    return f"trtlab failed unexpectedly with {type(error).__name__}: {error}"
