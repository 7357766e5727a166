import re
from pathlib import Path

import pytest

import trtlab

ROOT = Path(__file__).parents[1]
FINDINGS = re.findall(r"^\|.*\| (mismatch|wrong_shape) \| `(.*)` \|", (ROOT / "docs/findings.md").read_text(), re.M)


def test_the_findings_table_is_read():
    assert len(FINDINGS) >= 15


@pytest.mark.parametrize(("status", "arguments"), FINDINGS)
def test_a_finding_builds_and_is_wrong(status, arguments):
    assert eval(f"check({arguments}, depth='build')", {"check": trtlab.check}).status == status


@pytest.mark.parametrize("page", ["guide", "causes", "ops", "models"])
def test_the_examples_run(page, tmp_path, python):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)
    (tmp_path / "example.py").write_text("\n".join(["import trtlab", *blocks]))
    done = python("example.py")
    assert done.returncode == 0, done.stderr


def test_the_recorded_run_has_latencies():
    frame = trtlab.load(ROOT / "data/conv2d-latency.trtlab").frame
    assert set(frame.depth) == {"run"}
    assert (frame.latency > 0).all()
