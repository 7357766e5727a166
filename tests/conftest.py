import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from jupyter import chromium_page, open_notebook, run_first_cell, trtlab_lab
from standin import environment_with_pycuda

import trtlab
from trtlab.execution.workers import machine
from trtlab.frontends import registry
from trtlab.lab.state.noting import DRAFTS


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        found = machine.environment()
        if found.deepest != "run":
            pytest.skip(found.obstacle)


@pytest.fixture(autouse=True)
def forget_declared_ops():
    yield
    registry._USERS.__init__()


@pytest.fixture(scope="session")
def deconv_run(tmp_path_factory):
    """A small run with passes, mismatches, wrong shapes and build failures. Tests that write must copy it."""
    grid = {
        "output_shape": [None, [8, 8]],
        "dilations": [None, [2, 2]],
        "auto_pad": [None, "VALID"],
        "bias": [False, True],
    }
    path = tmp_path_factory.mktemp("run") / "deconv.trtlab"
    return trtlab.scan("ConvTranspose", grid, strides=[2, 2], depth="build", path=path, progress=False)


@pytest.fixture
def python(tmp_path):
    """Runs a fresh interpreter in the test's folder."""

    def run(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        env = os.environ | environment
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder, as a notebook has one."""
    monkeypatch.chdir(tmp_path)
    DRAFTS.clear()
    return tmp_path


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test marked `sweep(every=n)`, each n-th case always runs, and the others are exhaustive."""
    seen = Counter()
    for item in items:
        if sweep := item.get_closest_marker("sweep"):
            if seen[item.function] % sweep.kwargs["every"]:
                item.add_marker("exhaustive")
            seen[item.function] += 1


@pytest.fixture(scope="module")
def on_a_double(tmp_path_factory):
    """Workers that start from now on find the stand-in for the driver, pycuda, and the double of the runtime."""
    folder = tmp_path_factory.mktemp("double")
    plug = f"import gpu_doubles, pathlib\n    gpu_doubles.plug_into_this_process(pathlib.Path({str(folder)!r}))"
    (folder / "sitecustomize.py").write_text(f"import sys\nif 'popen_loky' in str(sys.orig_argv):\n    {plug}\n")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment_with_pycuda(folder).items():
            patch.setenv(name, value)
        patch.syspath_prepend(os.environ["PYTHONPATH"].split(os.pathsep)[0])
        paths = [folder, Path(__file__).parent, *filter(None, [os.environ.get("PYTHONPATH")])]
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
        yield machine.environment("rtx")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("served") / "notebooks"
    with trtlab_lab(root) as address:
        yield address, root


@pytest.fixture
def folder(server, tmp_path):
    (made := server[1] / tmp_path.name).mkdir()
    return made


@pytest.fixture
def page():
    errors = []
    with chromium_page() as page:
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield page
        assert "failed unexpectedly" not in page.inner_text("body")
    assert [stack for stack in errors if "blob:" in stack] == []  # the lab's own script


@pytest.fixture
def show(server, folder, page):
    def show(code, **keywords):
        open_notebook(page, *server, folder, f"import trtlab\n{code}")
        run_first_cell(page, **keywords)

    return show
