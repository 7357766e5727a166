import re
from pathlib import Path

import pytest
from manual import follow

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


def test_the_page_can_be_followed(tmp_path):
    assert follow(DOCS / "torch.md", tmp_path) > 0
