from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def executed_twice(path, folder):
    """In one kernel. Returns the cells of each time."""
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    count = len(notebook.cells)
    notebook.cells += [nbformat.from_dict(cell | {"id": f"again-{cell.id}"}) for cell in notebook.cells]
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    return notebook.cells[:count], notebook.cells[count:]
