"""Writing files without ever overwriting one unasked."""

from pathlib import Path

from trtlab.errors import FileTaken, UsageError

Files = dict[str, str | bytes]


def write_files(files: Files, folder: Path, overwrite: bool) -> list[Path]:
    """Write all or, if one exists, none. Returns the paths of the test modules."""
    taken = [name for name in files if (folder / name).exists()]
    if taken and not overwrite:
        raise FileTaken(f"{folder / taken[0]} exists already; choose another place, or ask to overwrite")
    try:
        for name, content in files.items():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise UsageError(f"can't write to {error.filename or folder}: {error.strerror}") from error
    return [folder / name for name in files if name.endswith(".py")]


def write_file(path: Path, content: str | bytes, overwrite: bool) -> Path:
    write_files({path.name: content}, path.parent, overwrite)
    return path
