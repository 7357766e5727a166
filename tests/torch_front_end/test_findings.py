import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from installs import installed
from manual import follow

import trtlab
from trtlab.api.faults import run_repro
from trtlab.faults.table import all_faults
from trtlab.frontends.torch import install

DOCS = Path(__file__).parents[2] / "docs"
FAULTS = [fault for fault in all_faults().values() if fault.converter == "torch_tensorrt"]
UNDER_THE_NEWER = """
import json, sys, torch, trtlab
from trtlab.api.faults import run_repro
from trtlab.faults.table import all_faults

class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.ones(1, 2, 8, 4))

    def forward(self, x):
        self.cache[:, :, 1:4] = x * 2
        return self.cache.sum(2)

class Strided(Cache):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.cache[:, :, 1:7:2] = x * 2
        return self.cache.tanh()

if __name__ == "__main__":
    given = {"input_shape": (1, 2, 3, 4), "compile_options": {"min_block_size": 1}, "progress": False}
    (fault,) = (finding for finding in trtlab.audit(Strided(), **given).findings if finding.fails)
    assert fault.op == "torch.copy" and "1:7:2" in open(__file__).readlines()[int(fault.source.split(":")[1]) - 1]
    assert trtlab.fix(Strided(), **given).status == "passed"
    trtlab.load("old.trtlab").replay("new.trtlab", progress=False)
    statuses = {name: run_repro(all_faults()[name], "convert").status for name in sys.argv[1:]}
    print(json.dumps([statuses, trtlab.check(Cache(), input_shape=(1, 2, 3, 4)).status]))
"""


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
@pytest.mark.sweep(every=3)
def test_a_finding_builds_and_is_wrong_in_the_releases_that_it_lists(fault):
    result = run_repro(fault)
    if "2.13.0" not in fault.versions:
        assert not fault.ends_as(result.status)
        return
    assert (result.status, result.engine_size > 0) == (fault.status, True)
    assert fault.holds_for(result.config)
    assert result.known_fault
    assert (install.folder() / "dynamo" / re.sub("^impl/", "conversion/impl/", fault.where)).is_file()


@pytest.mark.exhaustive
def test_the_newer_release_has_its_own_faults_and_a_diff_shows_them(tmp_path):
    grid = {"step": [None, 2], "precision": ["fp32", "bf16"]}
    fixed = {"input_shape": [1, 2, 5, 3], "dim": 2, "start": 1, "end": 4, "depth": "convert", "progress": False}
    old = trtlab.scan("torch.slice_scatter", grid, path=tmp_path / "old.trtlab", **fixed)
    (tmp_path / "newer.py").write_text(UNDER_THE_NEWER)
    env = os.environ | {"PYTHONPATH": str(installed("newer-torch-tensorrt"))}
    command = [sys.executable, "newer.py", *(fault.name for fault in FAULTS)]
    statuses, with_a_buffer = json.loads(subprocess.check_output(command, cwd=tmp_path, env=env).splitlines()[-1])
    assert [fault.name for fault in FAULTS if fault.ends_as(statuses[fault.name])] == [
        fault.name for fault in FAULTS if "2.14.0" in fault.versions
    ]
    assert with_a_buffer == "passed"
    new = trtlab.load(tmp_path / "new.trtlab")
    assert (old.failures, len(new.where(step=2).failures), len(new.failures)) == ([], 2, 2)
    assert "newly failing" in str(old.diff(new))


@pytest.mark.exhaustive
def test_the_newer_release_treats_random_numbers_alike():
    env = os.environ | {"PYTHONPATH": str(installed("newer-torch-tensorrt"))}
    command = [sys.executable, "-m", "pytest", "-q", "-m", "", Path(__file__).with_name("test_random_numbers.py")]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("page", ["torch.md", "torch-models.md"])
@pytest.mark.exhaustive
def test_a_page_can_be_followed(page, tmp_path):
    assert follow(DOCS / page, tmp_path) > 0
