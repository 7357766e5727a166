"""Starting JupyterLab on a copy of the notebooks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from trtlab.core.errors import unknown
from trtlab.examples import NOTEBOOKS


def copy_notebooks(folder: Path) -> list[Path]:
    """Add the notebooks that `folder` lacks, and return all of them. A user's copy is never touched."""
    folder.mkdir(parents=True, exist_ok=True)
    copies = {folder / original.name: original for original in sorted(NOTEBOOKS.glob("*.ipynb"))}
    for copy, original in copies.items():
        if not copy.exists():
            shutil.copyfile(original, copy)
    return list(copies)


def launch(folder: Path, browser: bool, port: int | None, notebook: str) -> int:
    """`notebook` is the start of the name of the one to open."""
    copies = copy_notebooks(folder)
    first = next((copy for copy in copies if copy.name.startswith(notebook)), None)
    if first is None:
        raise unknown("notebook", notebook, [copy.stem for copy in copies])
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--ip=127.0.0.1",
        f"--ServerApp.root_dir={folder.absolute()}",
        f"--LabApp.default_url=/lab/tree/{first.name}",
    ]
    if not browser:
        command.append("--no-browser")
    if port:
        command.append(f"--port={port}")
    # GPU containers run as root, which Jupyter otherwise refuses. Its token stays on.
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    if os.name == "posix":
        os.execv(sys.executable, command)  # so that Ctrl-C and kill reach Jupyter itself
    return subprocess.call(command)
