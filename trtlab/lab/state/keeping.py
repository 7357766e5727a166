"""The one place that decides where the lab's work is saved, and what may be replaced.

Every scan goes into a file. Nothing else is written over without a question.
"""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from trtlab.api import Plan, Saved, Store, glance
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
    name = "".join(letter if letter.isalnum() or letter in "-_" else "-" for letter in title.removesuffix(".onnx"))
    return RUNS_FOLDER / f"{name[:80]}{SUFFIX}"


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
    taken = list(itertools.takewhile(Path.exists, numbered(default_file(title))))
    for saved in filter(None, map(glance, filter(None, [shown, *taken]))):
        scan = saved.scan
        is_alike = scan.scope.title == title and options.judges_like(scan.options)
        if is_alike and plan.is_same(scan.scope) and tensorrt in (None, saved.tensorrt):
            return saved.path
    return free(default_file(title))


def typed_file(text: str) -> str:
    """A typed path, with the suffix that the list of saved runs looks for. A folder is left for the store to refuse."""
    is_complete = text.endswith((SUFFIX, "/", os.sep)) or user_path(text).exists()
    return text if is_complete else text + SUFFIX


def write(
    part: Part, folder: Path, files: Files, renamed: Callable[[], Files], written: Callable[[list[Path]], None]
) -> None:
    """Write now or, where a file with other contents is in the way, have `part` ask first.

    `renamed` gives the same files under names that are free.
    """

    def put(chosen: Files) -> None:
        write_files(chosen, folder, overwrite=True)
        written([folder / name for name in chosen])

    taken = differing(files, folder)
    if not taken:
        return put(files)
    others = f" and {len(taken) - 1} more exist" if len(taken) > 1 else " exists"
    answers = {"Keep both": lambda: put(renamed()), "Replace": lambda: put(files), "Cancel": lambda: None}
    part.message = Message(f"{short(taken[0])}{others} already, with other contents.", "warning", answers=answers)
    return None


def write_one(part: Part, path: Path, content: str | bytes, remark: str = "") -> None:
    write(
        part,
        path.parent,
        {path.name: content},
        lambda: {free(path).name: content},
        lambda paths: part.say(f"Wrote {short(paths[0])}. {remark}"),
    )
