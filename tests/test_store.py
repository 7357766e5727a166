import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from results import rows

import trtlab

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(("op", "seed"), [("pool2d", 1), ("Slice", 2), ("Clip", 3), ("ConvTranspose", 4)])
def test_save_then_load_is_the_identity(tmp_path, op, seed):
    run = trtlab.scan(op, sample=30, sample_seed=seed, depth="convert")
    loaded = trtlab.load(run.save(tmp_path / "copy.trtlab").path)
    pd.testing.assert_frame_equal(run.frame, loaded.frame)
    for case in run.frame.index:
        config = loaded.result(case).config
        fresh = trtlab.check(op, depth="convert", **config)
        assert (fresh.config, fresh.status, fresh.error) == (config, run.result(case).status, run.result(case).error)


def test_format_1_opens_whole(tmp_path):
    run = trtlab.load(shutil.copy(ROOT / "tests/data/format-1.trtlab", tmp_path))
    assert run.frame.status.value_counts().to_dict() == {"mismatch": 1, "passed": 1, "build_failed": 2}
    (case,) = run.frame.index[run.frame.status == "mismatch"]
    assert run.result(case).layers[0]["type"] == "DECONVOLUTION"
    assert run.result(case).evidence["expected"]["shape"] == [1, 4, 8, 8]
    assert "crops the wrong side" in run.report(tmp_path / "report.html").read_text()
    assert "np.load" in run.export_pytest(tmp_path)[0].read_text()


def test_widening_an_axis_computes_only_the_new_cases(tmp_path):
    path = tmp_path / "run.trtlab"
    first = trtlab.scan("scale", {"bias": [1, 2]}, path=path).frame
    wider = trtlab.scan("scale", {"bias": [1, 2, 3]}, path=path).frame
    pd.testing.assert_frame_equal(wider.loc[first.index], first)
    assert len(wider) == 3
    stricter = trtlab.scan("scale", {"bias": [1, 2, 3]}, path=path, rtol=1e-6)
    assert sorted(rows(stricter)) == [4, 5, 6]


def test_another_grid_adds_to_a_run_and_another_op_is_refused(tmp_path):
    path = tmp_path / "run.trtlab"
    trtlab.scan("scale", {"bias": [1, 2]}, path=path, depth="convert")
    run = trtlab.scan("scale", {"scale": [3, 4]}, precision="fp16", path=path, depth="convert")
    assert len(run) == 4
    assert len(run.where(precision="fp16", bias=0)) == 2
    with pytest.raises(trtlab.UsageError, match="holds a scan of scale"):
        trtlab.scan("pad", path=path)
    assert len(trtlab.load(path)) == 4


def test_other_tensors_are_another_case(tmp_path):
    for value in (1, 2):
        run = trtlab.scan("scale", {}, tensors={"x": np.full(3, value, np.float32)}, path=tmp_path / "run.trtlab")
    assert len(run) == 2


def test_identical_networks_are_built_once():
    frame = trtlab.scan("softmax", {"data_seed": range(6)}, depth="build").frame
    assert frame.build_reused.sum() == 5
    assert frame.build_time.nunique() == 1


def test_a_run_opens_without_tensorrt(deconv_run, tmp_path, python):
    script = f"""import sys; sys.modules["tensorrt_rtx"] = sys.modules["tensorrt"] = None
import trtlab
run = trtlab.load({str(deconv_run.path)!r}); lab = trtlab.Lab(run)
print(len(run.explain()), "It became" in lab._frame.value, run.report("r.html"))
try: trtlab.check("scale")
except trtlab.UnavailableError as error: print(error)"""
    lines = python("-c", script).stdout.splitlines()
    assert lines[0].split()[1:] == ["True", "r.html"]
    assert "not installed" in lines[1]
