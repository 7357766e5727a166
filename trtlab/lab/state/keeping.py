"""The one place that decides where the lab's work is saved, and what may be replaced.

Every scan goes into a file. Nothing else is written over without a question.
"""

import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trtlab.api import Plan, Saved, Store, glance
from trtlab.core.errors import UsageError
from trtlab.core.files import Files, differing, short, user_path, write_files
from trtlab.core.options import Options
from trtlab.lab.state.part import Message, Part

RUNS_FOLDER = Path("runs")
SUFFIX = ".trtlab"
_MAX_DEPTH, _MAX_FOLDERS = 3, 300  # of a search below the working folder


def numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


def free(path: Path) -> Path:
    return next(candidate for candidate in numbered(path) if not candidate.exists())


def default_file(title: str) -> Path:
    name = "-".join(re.findall(r"\w+", re.sub(r"\.(onnx|pt2)$", "", title)))
    return RUNS_FOLDER / f"{name[:80] or 'run'}{SUFFIX}"


def _earlier_files(title: str) -> list[Path]:
    """Those that the lab has named after a subject."""
    first = default_file(title)
    numbers = {path: path.stem.removeprefix(f"{first.stem}-") for path in RUNS_FOLDER.glob(f"{first.stem}-*{SUFFIX}")}
    further = [path for path, number in numbers.items() if number.isdecimal()]
    return [first, *sorted(further, key=lambda path: int(numbers[path]))]


def files_with_notes(title: str) -> list[Path]:
    return [saved.path for saved in map(glance, _earlier_files(title)) if saved and saved.has_had_notes]


def copy_of_example(example: Path) -> Path:
    """Notes must not go into the installed package."""
    copy = RUNS_FOLDER / example.name
    if not copy.exists():
        Store(example).copy_to(copy)
    return copy


def keep(store: Store, title: str) -> None:
    """Give a run a file, if it has none."""
    if store.is_temporary:
        store.move_to(free(default_file(title)))


def files_below(suffix: str) -> list[Path]:
    """The files in the working folder and a few levels down, without hidden folders and Python's own."""
    found: list[Path] = []
    folders = [Path()]
    for folder in itertools.islice(folders, _MAX_FOLDERS):  # the list grows as it is read
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                path = Path(entry.path)
                if entry.name.lower().endswith(suffix):
                    found.append(path)
                elif entry.is_dir() and len(path.parts) < _MAX_DEPTH and not entry.name.startswith((".", "__")):
                    folders.append(path)
    return sorted(found)


def saved_runs(also: list[Path]) -> list[Saved]:
    """The newest first."""
    paths = {path.absolute() for path in (*files_below(SUFFIX), *also)}
    return sorted(filter(None, map(glance, paths)), key=lambda saved: -saved.changed)


def file_for(
    plan: Plan,
    options: Options,
    tensorrt: str | None,
    shown: Path | None,
) -> Path:
    """The file of an earlier scan of the same thing, which is then resumed with its notes, or else a new one."""
    title = plan.title
    for saved in filter(None, map(glance, filter(None, [shown, *_earlier_files(title)]))):
        scan = saved.scan
        is_alike = scan.scope.title == title and options.judges_like(scan.options)
        if is_alike and plan.is_same(scan.scope) and tensorrt in (None, saved.tensorrt):
            return saved.path
    return free(default_file(title))


def typed_file(text: str) -> str:
    """A typed path, with the suffix that the list of saved runs looks for. A folder is left for the store to refuse."""
    is_complete = text.endswith((SUFFIX, "/", os.sep)) or user_path(text).exists()
    return text if is_complete else text + SUFFIX


def check_typed_file(text: str, title: str, tensorrt: str | None) -> None:
    """Raises UsageError for a place that a scan would refuse."""
    path = user_path(typed_file(text))
    if path.is_dir() or text.endswith(("/", os.sep)):
        raise UsageError(f"the place {text} is a folder; add a file's name")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"nothing can be written into {short(nearest)}")
    if not path.exists() or not path.stat().st_size:
        return
    Store(path)
    if saved := glance(path):
        if title not in dict(saved.scan.scope.subjects):
            raise UsageError(f"the file {short(path)} holds a scan of {saved.scan.scope.title}; choose another name")
        if tensorrt not in (None, saved.tensorrt):
            raise UsageError(f"the file {short(path)} holds results of {saved.tensorrt}; choose another name")


def write(
    part: Part,
    folder: Path,
    files: Files,
    renamed: Callable[[], Files],
    written: Callable[[list[Path]], None],
    superseded: Sequence[Path] = (),
) -> None:
    """Write now or, where a file with other contents is in the way, have `part` ask first.

    `renamed` gives the same files under names that are free. To replace is also to delete the `superseded` files.
    """

    def put(chosen: Files) -> None:
        write_files(chosen, folder, overwrite=True)
        written([folder / name for name in chosen])

    def replace() -> None:
        write_files(files, folder, overwrite=True)
        for path in superseded:
            path.unlink(missing_ok=True)
        written([folder / name for name in files])

    taken, said = differing(files, folder), []
    if not taken and not superseded:
        return put(files)
    if taken:
        others = f" and {len(taken) - 1} more exist" if taken[1:] else " exists"
        said.append(f"{short(taken[0])}{others} already, with other contents.")
    if superseded:
        said.append(
            f"Replace deletes what is left of an earlier export: {', '.join(path.name for path in superseded)}."
        )
    answers = {"Keep both": lambda: put(renamed() if taken else files), "Replace": replace, "Cancel": lambda: None}
    part.message = Message(" ".join(said), "warning", answers=answers)
    return None


def write_one(part: Part, path: Path, content: str | bytes, remark: str = "") -> None:
    write(
        part,
        path.parent,
        {path.name: content},
        lambda: {free(path).name: content},
        lambda paths: part.say(f"Wrote {short(paths[0])}. {remark}"),
    )
