"""Scanning into a run again: no stale result stays, and no work goes."""

import os
import shutil
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from results import rows
from test_models import MASKED, model

import trtlab
from trtlab.core.options import Options
from trtlab.execution.scans.request import make_request
from trtlab.execution.scans.scanner import Scanner
from trtlab.store.run_file import Store
from trtlab.trt.net import Net

SEEDS = {"data_seed": [0, 1, 2]}
TIMES = """
from trtlab.trt.net import Net

def times(network, inputs, attrs):
    return Net(network).binary("PROD", inputs["x"], {})
"""


def statuses(converter, path, grid=SEEDS, depth="convert"):
    return set(trtlab.scan("scale", grid, scale=2, converter=converter, path=path, depth=depth).frame.status)


def test_an_edit_to_a_module_that_is_imported_late_and_indirectly(tmp_path, monkeypatch):
    def converter(network, inputs, attrs):
        import importlib

        return Net(network).binary("PROD", inputs["x"], importlib.import_module("late_outer").factor())

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "late_outer.py").write_text("def factor():\n    import late_inner\n    return late_inner.FACTOR\n")
    for factor, status in ((2.0, "passed"), (3.0, "mismatch"), (2.0, "passed")):
        (tmp_path / "late_inner.py").write_text(f"FACTOR = {factor}")
        assert statuses(converter, tmp_path / "run.trtlab") == {status}


def test_an_edit_to_a_file_that_the_converter_reads(tmp_path, monkeypatch):
    def converter(network, inputs, attrs):
        return Net(network).binary("PROD", inputs["x"], float(Path("factor.txt").read_text()))

    monkeypatch.chdir(tmp_path)
    for factor, status in (("2", "passed"), ("3", "mismatch"), ("none", "rejected")):
        Path("factor.txt").write_text(factor)
        assert statuses(converter, "run.trtlab") == {status}


@pytest.mark.parametrize("edited", ["installed_converter", "installed_helper"])
@pytest.mark.exhaustive
def test_an_edit_to_an_installed_package(tmp_path, python, edited):
    packages = tmp_path / "packages"
    (packages / "mine-1.dist-info").mkdir(parents=True)
    (packages / "mine-1.dist-info/RECORD").write_text("installed_converter.py,,\ninstalled_helper.py,,\n")
    (packages / "installed_helper.py").write_text("FACTOR = 2.0\n")
    (packages / "installed_converter.py").write_text(
        "import installed_helper\n" + TIMES.format("installed_helper.FACTOR")
    )
    edit = "FACTOR = 3.25" if edited == "installed_helper" else TIMES.format(3.25)
    script = f"""import pathlib, trtlab, installed_converter
for _ in range(2):
    print(*trtlab.scan("scale", {{}}, scale=2, converter=installed_converter.times, path="run.trtlab").frame.status)
    pathlib.Path("packages/{edited}.py").write_text({edit!r})"""
    done = python("-c", script, PYTHONPATH=str(packages))
    assert done.stdout.split() == ["passed", "mismatch"], done.stderr


@pytest.mark.exhaustive
def test_editing_only_the_grid_keeps_results_and_notes(tmp_path, python):
    script = TIMES.format(3.0) + (
        "import trtlab\nrun = trtlab.scan('scale', {{'data_seed': {}}}, scale=2, converter=times, path='run.trtlab')\n"
    )
    (tmp_path / "script.py").write_text(script.format([0, 1]) + "run.note(1, 'mine')")
    python("script.py")
    before = trtlab.load(tmp_path / "run.trtlab").frame
    (tmp_path / "script.py").write_text("# moved down a line\n" + script.format([1, 2]))
    python("script.py")
    run = trtlab.load(tmp_path / "run.trtlab")
    assert sorted(run.frame.data_seed) == [0, 1, 2]
    assert list(run.frame.build_time[before.index]) == list(before.build_time)  # not built again
    assert "mine" in run.to_csv(tmp_path / "run.csv").read_text()


def scaled_by(factor):
    def mine(network, inputs, attrs):
        return Net(network).binary("PROD", inputs["x"], factor)

    return mine


def test_a_changed_result_outside_the_grid_is_judged_again_if_it_has_notes(tmp_path):
    path = tmp_path / "run.trtlab"
    run = trtlab.scan("scale", SEEDS, scale=2, converter=scaled_by(3.0), path=path)
    run.note(run.frame.index[run.frame.data_seed == 2][0], "look here")
    run = trtlab.scan("scale", {"data_seed": [0]}, scale=2, converter=scaled_by(2.0), path=path)
    assert dict(zip(run.frame.data_seed, run.frame.status, strict=True)) == {0: "passed", 2: "passed"}
    assert "look here" in run.to_csv(tmp_path / "run.csv").read_text()


def test_an_edited_reference_takes_effect(tmp_path):
    for factor, status in ((2, "passed"), (3, "mismatch")):
        trtlab.define_op("times", {}, reference=lambda inputs, attrs, factor=factor: inputs["x"] * factor)
        run = trtlab.scan("times", converter=scaled_by(2.0), path=tmp_path / "run.trtlab", depth="convert")
        assert set(run.frame.status) == {status}


@pytest.mark.parametrize("size", [3, 4])
def test_new_tensors_replace_a_failure_and_take_its_notes(tmp_path, size):
    def scan(x):
        return trtlab.scan("Trilu", {}, tensors={"x": x}, path=tmp_path / "run.trtlab", depth="convert")

    failing = scan(np.ones((3, 3)))
    failing.note(failing.failures[0], "these inputs")
    run = scan(np.eye(size))
    assert list(run.frame.status) == ["passed"]
    assert "these inputs" in run.to_csv(tmp_path / "run.csv").read_text()


def test_cases_that_differ_only_in_tensors_are_told_apart(tmp_path):
    for x in (np.eye(3), np.ones((3, 3))):
        run = trtlab.scan("Trilu", {}, tensors={"x": x}, path=tmp_path / "run.trtlab", depth="convert")
    assert run.frame.tensors.nunique() == 2
    assert run.diff(run.replay()).counts == {"still failing": 1, "unchanged": 1}


@pytest.mark.parametrize("alias", ["sub/../old.trtlab", "link.trtlab", "hard.trtlab", "~/old.trtlab"])
def test_a_replay_never_writes_into_its_source(deconv_run, tmp_path, monkeypatch, alias):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    old = deconv_run.save("old.trtlab")
    Path("link.trtlab").symlink_to("old.trtlab")
    Path("hard.trtlab").hardlink_to("old.trtlab")
    with pytest.raises(trtlab.UsageError, match="path of its own"):
        old.replay(alias)


def test_a_model_of_the_same_name_from_another_folder_is_refused(tmp_path):
    other = model("g (float[2] x) => (float[2] y) {y = Abs(x)}")
    for folder, content in (("a", model(MASKED)), ("b", other)):
        (tmp_path / folder).mkdir()
        onnx.save(content, tmp_path / folder / "model.onnx")
    count = len(trtlab.scan_model(tmp_path / "a/model.onnx", path=tmp_path / "a/run.trtlab", depth="convert"))
    with pytest.raises(trtlab.UsageError, match=r"holds a scan of .*a/model\.onnx"):
        trtlab.scan_model(tmp_path / "b/model.onnx", path=tmp_path / "a/run.trtlab", depth="convert")
    assert len(trtlab.load(tmp_path / "a/run.trtlab")) == count
    # A folder that has moved with its run, and whose model was then edited, is still the same.
    moved = Path(shutil.move(tmp_path / "a", tmp_path / "moved"))
    onnx.save(other, moved / "model.onnx")
    assert len(trtlab.scan_model(moved / "model.onnx", path=moved / "run.trtlab", depth="convert")) == 1


def test_a_nodes_notes_outlive_a_scan_at_other_sizes(tmp_path):
    run = trtlab.scan_model(model(MASKED), dims={"batch": 2}, path=tmp_path / "run.trtlab", depth="convert")
    run.note(run.failures[0], "the mask")
    run = trtlab.scan_model(model(MASKED), dims={"batch": 3}, path=tmp_path / "run.trtlab", depth="convert")
    assert "the mask" in run.to_csv(tmp_path / "run.csv").read_text()


def test_of_scans_that_start_together_only_one_subject_gets_the_file(tmp_path):
    scanners = [Scanner(make_request(op, {}, {}), Options(depth="convert")) for op in ("scale", "pad", "fc", "softmax")]
    start, began = threading.Barrier(len(scanners)), []

    def begin(scanner, path):
        store = Store(path, create=True)
        start.wait()
        try:
            scanner.begin(store)
        except trtlab.UsageError:
            return
        began.append(path)

    paths = [tmp_path / f"{turn}.trtlab" for turn in range(10)]
    for path in paths:
        threads = [threading.Thread(target=begin, args=(scanner, path)) for scanner in scanners]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert began == paths


def attention(decomposable):
    def mine(network, inputs, attrs):
        import tensorrt_rtx as trt

        layer = network.add_attention(*inputs.values(), trt.AttentionNormalizationOp.SOFTMAX, False)
        layer.decomposable = decomposable
        return layer.get_output(0)

    return mine


def test_a_setting_that_the_reader_misses_leaves_no_stale_pass(tmp_path):
    def reference(inputs, attrs):
        weights = np.exp(inputs["q"] @ inputs["k"].swapaxes(-1, -2))
        return weights / weights.sum(-1, keepdims=True) @ inputs["v"]

    def scan(decomposable, seeds, depth="build"):
        grid, path = {"data_seed": seeds}, tmp_path / "run.trtlab"
        frame = trtlab.scan("attend", grid, converter=attention(decomposable), path=path, depth=depth).frame
        return dict(zip(frame.data_seed, frame.status, strict=True))

    trtlab.define_op("attend", {"input_shape": [(1, 2, 5, 7)]}, inputs=["q", "k", "v"], reference=reference)
    assert scan(True, [0, 1]) == {0: "passed", 1: "passed"}
    assert scan(False, [0]) == {0: "build_failed", 1: "build_failed"}
    assert scan(False, [2], "convert") == {0: "build_failed", 1: "build_failed", 2: "passed"}


def no_output_shape(network, inputs, attrs):
    layer = network.add_shuffle(inputs["x"])
    layer.reshape_dims = (7, 11)
    return layer.get_output(0)


def names_an_address(network, inputs, attrs):
    raise NotImplementedError(f"can't convert {inputs['x']} at {time.time_ns()}")


@pytest.mark.parametrize(("converter", "status"), [(no_output_shape, "build_failed"), (names_an_address, "rejected")])
def test_editing_only_the_grid_hides_no_failure(tmp_path, converter, status):
    for seeds in ([0, 1], [2]):
        run = trtlab.scan("scale", {"data_seed": seeds}, converter=converter, path=tmp_path / "run", depth="convert")
    assert list(run.frame.status) == [status] * 3


def test_editing_only_the_grid_hides_no_crash_of_the_builder(tmp_path):
    def crashes_later(network, inputs, attrs):
        import os

        import trtlab.trt.host

        trtlab.trt.host.build = lambda *arguments: os._exit(1)
        return inputs["x"]

    for seeds in ([0], [1]):
        run = trtlab.scan("scale", {"data_seed": seeds}, converter=crashes_later, path=tmp_path / "run", workers=1)
    assert list(run.frame.status) == ["crashed"] * 2


def test_an_unrelated_model_with_the_same_graph_name_is_refused(tmp_path):
    def scan(body):
        return trtlab.scan_model(model("g (float[2, 2] x) => (float[2, 2] y) " + body), path=path, depth="convert")

    path = tmp_path / "run.trtlab"
    run = scan("{y = Trilu(x)}")
    run.note(run.frame.index[0], "keep me")
    with pytest.raises(trtlab.UsageError, match="another g, with mostly other nodes"):
        scan("{y = Relu(x)}")
    edited = scan("{r = Relu(x)  y = Trilu(r)}")
    assert sorted(edited.frame.op) == ["Relu", "Trilu"]
    assert "keep me" in edited.to_csv(tmp_path / "run.csv").read_text()


def test_a_replay_of_some_nodes_leaves_the_others(tmp_path):
    graph = model("g (float[2, 2] x) => (float[2, 2] y) {a = Relu(x)  b = Abs(a)  c = Neg(b)  y = Trilu(c)}")
    source, _ = (trtlab.scan_model(graph, path=tmp_path / name, depth="convert") for name in ("source", "target"))
    run = source.where(op="Trilu").replay(tmp_path / "target")
    assert sorted(run.frame.op) == sorted(run.table.axes["op"]) == ["Abs", "Neg", "Relu", "Trilu"]


def test_cases_and_notes_outlive_a_change_of_an_ops_axes(tmp_path):
    def scan(axes, values):
        trtlab.define_op("times", axes, reference=lambda inputs, attrs: inputs["x"] * attrs["k"])
        return trtlab.scan("times", {"k": values}, converter=scaled_by(2.0), path=tmp_path / "run", depth="convert")

    run = scan({"k": [2, 3, 4]}, [2, 3, 4])
    for k in (2, 3):
        run.note(run.frame.index[run.frame.k == k][0], f"about {k}")
    for axes in ({"k": [2], "more": [0, 1]}, {"k": [2]}):
        run = scan(axes, [2])
        frame = pd.read_csv(run.to_csv(tmp_path / "run.csv", overwrite=True)).sort_values("k")
        assert list(frame.status) == ["passed", "mismatch", "mismatch"]
        assert list(frame.notes.fillna("")) == ["about 2", "about 3", ""]


SETTINGS = """
import types
FACTOR = 2.0
TABLE = {"factor": 1.0}
space = types.SimpleNamespace(factor=1.0)
class Tuning:
    factor = 1.0
def factor():
    return FACTOR * TABLE["factor"] * space.factor * Tuning.factor * 1.0
"""


def test_a_setting_that_was_changed_in_memory_takes_effect(tmp_path, python):
    (tmp_path / "helper.py").write_text(SETTINGS)
    script = TIMES.format("helper.factor()") + textwrap.dedent("""
        import pathlib, helper, trtlab
        def scan():
            print(*trtlab.scan("scale", {}, scale=2, converter=times, path="run", depth="convert").frame.status)
        for holder, name in ((helper, "FACTOR"), (helper.space, "factor"), (helper.Tuning, "factor")):
            before = getattr(holder, name)
            for value in (3.0, before):
                setattr(holder, name, value)
                scan()
        helper.TABLE["factor"] = 0.5
        scan()
        file = pathlib.Path("helper.py")
        file.write_text(file.read_text().replace("FACTOR = 2.0", "FACTOR = 4.0"))
        scan()
    """)
    done = python("-c", script)
    assert done.stdout.split() == ["mismatch", "passed"] * 4, done.stderr


def test_a_changed_environment_variable_takes_effect(tmp_path, monkeypatch):
    def converter(network, inputs, attrs):
        return Net(network).binary("PROD", inputs["x"], float(os.environ.get("MY_FACTOR", "2")))

    assert statuses(converter, tmp_path / "run.trtlab", {}) == {"passed"}
    monkeypatch.setenv("MY_FACTOR", "3")
    assert statuses(converter, tmp_path / "run.trtlab", {}) == {"mismatch"}
    monkeypatch.delenv("MY_FACTOR")
    assert statuses(converter, tmp_path / "run.trtlab", {}) == {"passed"}


@pytest.mark.parametrize("changed", [{}, {"rtol": 0.1}, {"timeout": 50}])
def test_a_shallower_scan_hides_no_build_failure(deconv_run, tmp_path, changed):
    grid, path = deconv_run.table.scans[-1].scope.axes, deconv_run.save(tmp_path / "run.trtlab").path
    again = trtlab.scan("ConvTranspose", grid, strides=[2, 2], depth="convert", path=path, **changed)
    assert again.table.counts == deconv_run.table.counts
    assert (rows(again) == rows(deconv_run)) == ("rtol" not in changed)


def test_a_shallower_scan_hides_no_crash_in_building_a_converters_network(tmp_path):
    def crashes_later(network, inputs, attrs):
        import os

        import trtlab.trt.host

        trtlab.trt.host.build = lambda *arguments: os._exit(1)
        return inputs["x"]

    for depth in ("build", "convert"):
        run = trtlab.scan("scale", {}, converter=crashes_later, path=tmp_path / "run", depth=depth, workers=1)
        assert list(run.frame.status) == ["crashed"]
