from pathlib import Path

import onnx
import pytest
from installs import installed
from screen import Screen
from test_models import model

import trtlab
from trtlab.cli import main

pytestmark = pytest.mark.usefixtures("here")
GOOD, BAD = "Trilu<upper = 1>", "Trilu"


def scanned(name, *nodes, size=4):
    """A chain of unnamed nodes."""
    body = " ".join(f"v{at + 1} = {node}(v{at})" for at, node in enumerate(nodes))
    Path(name).mkdir()
    graph = f"g (float[{size}, {size}] v0) => (float[{size}, {size}] v{len(nodes)}) {{ {body} }}"
    onnx.save(model(graph), f"{name}/model.onnx")
    return trtlab.scan_model(f"{name}/model.onnx", depth="convert", path=f"{name}.trtlab")


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        (["Neg", GOOD], ["Abs", "Neg", BAD], {"newly failing": 1, "only in new": 1, "unchanged": 1}),
        (["Neg", GOOD], [BAD, "Neg", GOOD], {"newly failing": 1, "unchanged": 2}),
        ([BAD, "Neg"], [BAD, "Neg", BAD], {"newly failing": 1, "unchanged": 1}),
        ([BAD, "Neg", GOOD], [GOOD, "Neg", BAD], {"still failing": 1, "unchanged": 2}),
        (["Neg", BAD], ["Abs", "Neg", BAD], {"only in new": 1, "still failing": 1, "unchanged": 1}),
        (["Neg", BAD], ["Abs", "Neg", GOOD], {"fixed": 1, "only in new": 1, "unchanged": 1}),
    ],
)
def test_unnamed_nodes_are_known_by_what_they_compute(old, new, counts):
    assert scanned("old", *old).diff(scanned("new", *new)).counts == counts
    assert main(["diff", "old.trtlab", "new.trtlab"]) == ("newly failing" in counts)


def test_nodes_are_known_again_at_other_sizes():
    changes = scanned("old", "Neg", BAD).diff(scanned("new", "Abs", "Neg", BAD, size=5))
    assert changes.counts == {"only in new": 1, "still failing": 1, "unchanged": 1}


def test_a_diff_names_its_runs_and_warns_of_other_subjects(deconv_run, capsys):
    trtlab.scan("Abs", sample=2, depth="convert", path="abs.trtlab")
    main(["diff", "abs.trtlab", str(deconv_run.path), "-o", "diff.html"])
    printed = capsys.readouterr().out
    assert "Old: abs.trtlab. New: deconv.trtlab." in printed
    assert "The subjects differ" in printed
    assert "The subjects differ" in Path("diff.html").read_text()


@pytest.mark.exhaustive
def test_an_upgrade_between_two_real_releases(python):
    scan = "-m trtlab scan GridSample --set opset=20 --sample 24 --depth build -o old.trtlab"
    assert python(*scan.split(), PYTHONPATH=str(installed("older-tensorrt"))).returncode == 1
    screen = Screen(trtlab.Lab("old.trtlab")).note("wrong in 1.5")
    new = screen.tab("Compare").scan("Replay 24 cases")
    assert "Old: old.trtlab TensorRT-RTX 1.5" in screen.text(".trt-sides")
    assert "New: old-replay.trtlab TensorRT-RTX 1.7" in screen.text(".trt-sides")
    assert "It became" in screen.click("Fixed").click("Old: mismatch").text(".trt-opened")
    old = trtlab.load("old.trtlab")
    fixed = old.diff(new).frame.query("change == 'fixed'")
    assert set(old.frame["mode"][fixed.old_case]) >= {"linear", "cubic"}
    assert set(new.frame.status[fixed.new_case]) == {"passed"}
    assert list(new.notes.text) == ["wrong in 1.5"]
    assert (main(["diff", "old.trtlab", "old-replay.trtlab"]), main(["diff", "old-replay.trtlab", "old.trtlab"])) == (
        0,
        1,
    )
    screen.tab("Saved runs").click("old.trtlab")
    assert screen.tab("Assemble").scan().path.name == "GridSample.trtlab"


def test_a_named_node_that_starts_to_fail_is_new_although_another_stops():
    def scan(failing):
        nodes = [f"[{name}] v{at + 1} = {BAD if name == failing else GOOD}(v{at})" for at, name in enumerate("abc")]
        graph = f"g (float[4, 4] v0) => (float[4, 4] v3) {{ {' '.join(nodes)} }}"
        return trtlab.scan_model(model(graph), depth="convert")

    assert "newly failing" in scan("b").diff(scan("c")).counts


def test_runs_with_no_case_in_common_say_what_parts_them():
    old, new = (trtlab.scan("Abs", {}, precision=precision, depth="convert") for precision in ("fp32", "fp16"))
    assert "They differ in precision" in repr(old.diff(new))
