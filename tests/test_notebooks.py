import pytest
from notebooks_run import NOTEBOOKS, executed_twice

import trtlab


@pytest.mark.parametrize("path", [path for path in NOTEBOOKS if "torch" not in path.name], ids=lambda path: path.stem)
@pytest.mark.sweep(every=8)
def test_a_notebook_is_committed_clean_and_can_be_run_twice(path, tmp_path):
    first, second = executed_twice(path, tmp_path)
    for cell in first + second:
        if ".heatmap(" in cell.source:
            assert "image/png" in cell.outputs[-1].data
    for file in tmp_path.rglob("*.trtlab"):
        assert trtlab.load(file).notes.text.is_unique
