"""What a saved case and a standalone test ask of trtexec, Polygraphy and the driver."""

import ctypes
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import trtlab
from trtlab.execution.scans.request import make_request
from trtlab.execution.workers import machine
from trtlab.frontends.registry import is_valid
from trtlab.space.latency_grids import LATENCY_GRIDS

# As samples/common/sampleOptions.cpp of TensorRT 10 parses them.
TRTEXEC_FLAGS = {
    *("--onnx", "--stronglyTyped", "--noTF32", "--loadInputs", "--builderOptimizationLevel", "--memPoolSize"),
    *("--minShapes", "--optShapes", "--maxShapes", "--shapes"),
}
CASES = {
    "dynamic": {"op": "Conv", "dynamic": True, "precision": "tf32", "builder": {"workspace": 2**28}},
    "shape tensor": {"op": "Reshape", "shape": [4, 6], "other_inputs": "runtime", "builder": {"optimization_level": 1}},
}


def saved_commands(folder, **case):
    trtlab.check(**case).save(folder)
    return (folder / "commands.txt").read_text().splitlines()


def flags_of(line):
    return dict(word.partition("=")[::2] for word in shlex.split(line)[1:])


def test_trtexec_gets_the_cases_shapes_and_settings(tmp_path):
    dynamic, shaped = (flags_of(saved_commands(tmp_path / name, **case)[0]) for name, case in CASES.items())
    assert dynamic.keys() | shaped.keys() == TRTEXEC_FLAGS
    assert ("--noTF32" in dynamic, dynamic["--maxShapes"], dynamic["--shapes"]) == (False, "'X':3x4x7x8", "'X':1x4x7x8")
    assert shaped["--optShapes"] == "'shape':4x6"
    assert (tmp_path / "dynamic" / dynamic["--loadInputs"].partition(":")[2]).stat().st_size == 4 * 4 * 7 * 8
    assert saved_commands(tmp_path / "bf16", op="Relu", precision="bf16")[1].startswith("# Polygraphy can't")


@pytest.mark.parametrize("name", CASES)
def test_polygraphy_runs_the_line_as_far_as_this_machine_allows(name, tmp_path):
    line = saved_commands(tmp_path, **CASES[name])[1]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(line, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "Finished engine building" in done.stdout, done.stdout + done.stderr
    assert (done.returncode == 0) == (machine.environment().deepest == "run")


def standalone(folder, op):
    (path,) = trtlab.check(op, depth="convert").export_pytest(folder / op, standalone=True)
    return runpy.run_path(str(path))


def test_a_standalone_test_allows_for_tf32_and_finds_the_driver_on_windows(tmp_path, monkeypatch):
    product, plain = standalone(tmp_path, "MatMul"), standalone(tmp_path, "Relu")
    assert product["TOLERANCE"] == 200 * plain["TOLERANCE"]
    loaded = []
    monkeypatch.setattr(ctypes, "CDLL", lambda name: loaded.append(name) or SimpleNamespace(cuInit=lambda flags: 0))
    monkeypatch.setattr(sys, "platform", "win32")
    plain["cuda"]("cuInit", 0)
    assert loaded == ["nvcuda.dll"]


@pytest.mark.parametrize("op", LATENCY_GRIDS)
def test_every_case_of_a_latency_grid_is_valid(op):
    request = make_request(op, trtlab.default_grid(op, latency=True), {})
    assert all(map(is_valid, request.cases()))
