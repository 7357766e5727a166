import re
from pathlib import Path

import pytest

import trtlab
from trtlab.frontends.torch import install

DOCS = Path(__file__).parents[2] / "docs"
ROW = r"^\|.*`(\S+\.py)` \| (mismatch|wrong_shape) \| `(.*)` \|"
FINDINGS = re.findall(ROW, (DOCS / "torch-findings.md").read_text(), re.M)


def test_the_table_is_read():
    assert len(FINDINGS) >= 20


@pytest.mark.parametrize(("file", "status", "arguments"), FINDINGS)
def test_a_finding_builds_and_is_wrong(file, status, arguments):
    result = eval(f"check({arguments}, depth='build')", {"check": trtlab.check})
    assert (result.status, result.engine_size > 0) == (status, True)
    assert (install.folder() / "dynamo" / re.sub("^impl/", "conversion/impl/", file)).is_file()


def test_the_examples_run(tmp_path, python):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "torch.md").read_text(), re.S)
    (tmp_path / "example.py").write_text("\n".join(blocks))
    done = python("example.py")
    assert done.returncode == 0, done.stderr
