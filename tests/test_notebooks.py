import pytest
from notebooks_run import NOTEBOOKS, executed


@pytest.mark.parametrize("path", [path for path in NOTEBOOKS if "torch" not in path.name], ids=lambda path: path.stem)
def test_a_notebook_is_committed_clean_and_executes(path, tmp_path):
    for cell in executed(path, tmp_path).cells:
        if ".heatmap(" in cell.source:
            assert "image/png" in cell.outputs[-1].data
