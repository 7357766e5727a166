"""Users' paths and files. A write replaces a file whole or not at all, and never unasked."""

import os
import shutil
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from trtlab.core.errors import FileTaken, NeedsOverwrite, UsageError
from trtlab.core.values import encodable

PathLike = str | os.PathLike[str]
Files = dict[str, str | bytes]
"""Contents by file name."""

RUN_MARK = b"trtl"  # a run file's application id, in SQLite's header


def user_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"a path must be a string or a Path, not {path!r:.80}")
    if "\0" in str(path):
        raise UsageError(f"{os.fspath(path)!r:.80} is no path")
    return Path(os.path.expanduser(path))


def is_same_file(first: Path, second: Path) -> bool:
    """Whether two paths lead to one file, also through links or `..` of a folder that is yet to be made."""
    first, second = first.resolve(), second.resolve()
    return first == second or (first.exists() and second.exists() and first.samefile(second))


def _is_run(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            header = file.read(72)
    except OSError:
        return False
    return header.startswith(b"SQLite format 3\0") and header[68:] == RUN_MARK


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Gives a path to write to. What it holds takes the place of `path` only if all goes well."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".trtlab-draft-{uuid.uuid4().hex[:12]}")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _data(content: str | bytes) -> bytes:
    return encodable(content).encode() if isinstance(content, str) else content


def check_replaceable(path: Path) -> None:
    """Raises FileTaken for what may never be replaced."""
    target = path.resolve()  # also through `..` of a folder that is yet to be made
    if target.is_file() and _is_run(target):
        raise FileTaken(f"{path} is a run file, and a run is never overwritten; choose another name")
    if target.exists() and not target.is_file():
        raise FileTaken(f"can't write to {path}: it is not a file")


def _in_the_way(files: Files, folder: Path) -> dict[Path, str | bytes]:
    """The files that exist, each with what would replace it. Raises FileTaken."""
    for name in files:
        check_replaceable(folder / name)
    return {folder / name: content for name, content in files.items() if (folder / name).resolve().exists()}


def differing(files: Files, folder: Path) -> list[Path]:
    """The files whose contents writing would destroy."""
    return [path for path, new in _in_the_way(files, folder).items() if path.resolve().read_bytes() != _data(new)]


def write_files(files: Files, folder: PathLike, overwrite: bool) -> list[Path]:
    """Write all or none. Returns the paths of the test modules."""
    folder = user_path(folder)
    for path in _in_the_way(files, folder):
        if not overwrite:
            raise NeedsOverwrite(f"{path} exists already; choose another place, or ask to overwrite")
    try:
        with ExitStack() as drafts:
            for name, content in files.items():
                drafts.enter_context(drafting(folder / name)).write_bytes(_data(content))
    except OSError as error:
        place = folder / next(iter(files)) if len(files) == 1 else folder
        raise UsageError(f"can't write to {place}: {error.strerror}") from error
    return [folder / name for name in files if name.startswith("test_") and name.endswith(".py")]


def write_file(path: PathLike, content: str | bytes, overwrite: bool) -> Path:
    path = user_path(path)
    write_files({path.name: content}, path.parent, overwrite)
    return path


def check_own(path: PathLike, signature: bytes, what: str) -> Path:
    """Raises FileTaken for a file that does not start like one of this kind that trtlab wrote."""
    path = user_path(path)
    if path.is_file():
        with path.open("rb") as file:
            if signature not in file.read(400):
                raise FileTaken(f"{path} exists already and is no trtlab {what}; choose another name")
    return path


def write_own(path: PathLike, text: str, signature: bytes, what: str) -> Path:
    """Replaces an earlier file of its kind, and no other."""
    return write_file(check_own(path, signature, what), text, overwrite=True)


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(user_path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def short(path: Path) -> str:
    """The path as seen from the working folder, where it lies in there."""
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
