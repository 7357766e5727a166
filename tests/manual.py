"""Following a page of the manual as a reader would: its Python in a real kernel, and its commands in bash."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import nbformat
import numpy as np
import onnx
from installs import installed
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# A text block straight after a block of code is its output, in which "..." stands for anything.
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
READERS_MODEL = """<ir_version: 10, opset_import: ["": 22]>
    g (float[batch, seq, 4] x) => (float[batch, seq, 4] y) { gate = Sigmoid(x)  y = Mul(x, gate) }"""
# Drawing PyTorch's samples of all its functions takes minutes.
WITH_FEW_FUNCTIONS = """import sys, trtlab.cli, trtlab.frontends.torch.opinfo as opinfo
opinfo.names = lambda: ["abs", "roll", "scatter", "where"]
sys.exit(trtlab.cli.main(sys.argv[1:]))"""


def stock(folder):
    """With the files that the manual expects its reader to have."""
    onnx.save(onnx.parser.parse_model(READERS_MODEL), folder / "model.onnx")
    for seed, name in enumerate("ab"):
        np.savez(folder / f"{name}.npz", x=np.random.default_rng(seed).normal(size=(2, 8, 4)).astype(np.float32))


def follow(page, folder):
    """Returns how many examples it ran."""
    stock(folder)
    # The README's make targets have tests of their own.
    examples = [example for example in EXAMPLE.findall(page.read_text()) if not example[1].startswith("make ")]
    client = NotebookClient(nbformat.v4.new_notebook(), timeout=300, resources={"metadata": {"path": folder}})
    with client.setup_kernel():
        for language, code, shown in examples:
            printed = _run_cell(client, code) if language == "python" else run_commands(code, folder)
            assert not shown or _matches(shown, printed), f"{page.name}:\n{code}\ngives:\n{printed}"
    return len(examples)


def _matches(shown, printed):
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(pattern, " ".join(printed.split()))


def _run_cell(client, code):
    client.nb.cells.append(cell := nbformat.v4.new_code_cell(code))
    client.execute_cell(cell, len(client.nb.cells) - 1)
    printed = [output.text for output in cell.outputs if output.get("name") == "stdout"]
    shown = [output.data["text/plain"] for output in cell.outputs if output.output_type == "execute_result"]
    return "".join(printed + shown)


def _as_tested(line):
    command, _, comment = line.partition("  # ")
    if re.match(r"trtlab atlas( torch)? -", command):  # all ops, which takes minutes
        command += " --sample 1"
    if command.startswith("trtlab conformance torch"):
        command = command.replace("trtlab", shlex.join(["python", "-c", WITH_FEW_FUNCTIONS]), 1)
    if older := re.fullmatch(r"pip install --quiet --target old (.*)", command):  # make test has run it already
        assert f"pip install --quiet --target $@ {older[1]}" in (ROOT / "Makefile").read_text()
        command = f"ln -s {installed('older-tensorrt')} old"
    return f"{command} && exit 1 || test $? = 1" if comment.startswith("exits with 1") else command


def run_commands(code, folder):
    """Each must exit with 0, or with 1 where its comment says so. Returns their stdout."""
    script = "\n".join(map(_as_tested, code.splitlines()))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    out, errors = folder / "stdout.log", folder / "stderr.log"  # a pipe would wait for the background jobs
    with out.open("w") as stdout, errors.open("w") as stderr:
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=folder, env=env, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        assert shell.wait(600) == 0, f"{code}\n{out.read_text()}\n{errors.read_text()[-3000:]}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
    return out.read_text()
