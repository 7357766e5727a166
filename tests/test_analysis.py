import pytest
from planted import twins

import trtlab
from trtlab import api

STRIDED = {
    "op": "ConvTranspose",
    "when": "strides > 1 and dilations > 1",
    "reason": "TensorRT limit",
    "note": "no kernel",
}


@pytest.mark.exhaustive
def test_explain_names_only_the_axes_that_matter():
    findings = trtlab.scan("ConvTranspose", sample=150, depth="build").explain()
    (finding,) = [each for each in findings if each.status == "build_failed"]
    assert sorted(finding.rule.split(" and ")) == ["dilations > 1", "strides > 1"]
    assert (finding.failing_covered, finding.passing_covered, finding.doubt) == (len(finding.cases), 0, "")


def test_explain_says_when_a_sample_is_thin():
    (finding,) = trtlab.scan("Trilu", sample=5, depth="convert").explain()
    assert "too thin" in finding.doubt


def test_shrinking_keeps_the_cause_and_drops_the_rest():
    large = {"input_shape": (2, 4, 9, 7), "strides": [3, 2], "dilations": [2, 3], "group": 2, "pads": [1, 1, 1, 1]}
    small = trtlab.check("ConvTranspose", precision="fp16", depth="build", **large).shrink()
    assert small.status == "build_failed"
    assert [small.config[name] for name in ("group", "pads", "precision")] == [None, None, "fp32"]
    assert (max(small.config["input_shape"]), max(small.config["strides"]), max(small.config["dilations"])) == (1, 2, 2)
    passing = small.nearest_passing()
    assert passing.status == "passed"
    assert sum(passing.config[name] != value for name, value in small.config.items()) == 1


def test_bisection_finds_topks_limit_in_15_builds(monkeypatch):
    calls = []
    monkeypatch.setattr(api, "check", lambda *a, real=api.check, **k: calls.append(k) or real(*a, **k))
    below, above = trtlab.bisect("TopK", "k", 1, 5000, input_shape=(1, 5000), depth="build")
    assert (below.config["k"], below.status, above.config["k"], above.status) == (3840, "passed", 3841, "build_failed")
    assert len(calls) <= 15


def test_known_failures_run_but_dont_count(deconv_run):
    run = deconv_run.with_known(
        [STRIDED, {"reason": "accuracy", "when": "dilations == unset and output_shape == unset"}]
    )
    known = run.frame[run.frame.known.notna()]
    assert set(known.status) == {"build_failed"}
    assert len(run.failures) == len(deconv_run.failures) - len(known)
    assert run.stale == ["any op where dilations == unset and output_shape == unset (accuracy)"]


@pytest.mark.parametrize(
    "when", ["__import__('os').abort()", "strides > open('x')", "strides.x == 1", "1 < strides < 3"]
)
def test_conditions_are_never_run(deconv_run, when):
    with pytest.raises(trtlab.UsageError, match="can't read the condition"):
        deconv_run.with_known([STRIDED | {"when": when}])


def test_a_misspelt_rule_is_refused(deconv_run):
    with pytest.raises(trtlab.UsageError, match="Did you mean 'VALID'"):
        deconv_run.with_known([STRIDED | {"when": "auto_pad == VAILD"}])
    for typo, hint in (
        ({"op": "Convtranspose"}, "ConvTranspose"),
        ({"when": "precision == fp23"}, "unknown precision"),
    ):
        with pytest.raises(trtlab.UsageError, match=hint):
            deconv_run.with_known([STRIDED | typo])
    assert deconv_run.with_known([STRIDED | {"op": "declared_elsewhere"}]).failures == deconv_run.failures


def test_marks_become_rules(deconv_run, tmp_path):
    run = deconv_run.save(tmp_path / "run.trtlab")
    first, second, *_ = run.failures
    run.note(first, 'a "quoted"\nnote 🐛', mark="expected")
    run.note(second, mark="fixed")
    (tmp_path / "known.toml").write_text(run.marks_as_known(), encoding="utf-8")
    known = run.with_known(tmp_path / "known.toml").frame.known.dropna()
    assert list(known.index) == [first]
    assert known[first].endswith('a "quoted"\nnote 🐛')


def test_a_replay_under_a_fixed_converter_diffs_as_fixed(tmp_path):
    op, faulty, sound = twins("scale drops bias")
    sound.__name__ = faulty.__name__
    old = trtlab.scan(op, {"bias": [0, 1, 2]}, converter=faulty, path=tmp_path / "old.trtlab")
    with pytest.raises(trtlab.UsageError, match="converters=\\[faulty\\]"):
        trtlab.load(old.path).replay()
    new = trtlab.load(old.path, converters=[sound]).replay()
    assert old.diff(new).counts == {"fixed": 2, "unchanged": 1}
    backwards = new.diff(old)
    assert list(backwards.frame.change) == ["newly failing", "newly failing", "unchanged"]
    assert "newly failing" in backwards.report(tmp_path / "diff.html").read_text()
    assert backwards.heatmap().axes


def test_a_shallower_run_fixes_nothing(deconv_run):
    assert "fixed" not in deconv_run.diff(deconv_run.replay(depth="convert")).counts


@pytest.mark.parametrize("converter", ["onnx", "native"])
def test_int8_convolution_fuses_on_sm89_and_falls_back_on_sm75(converter):
    new, old = (
        trtlab.check("conv_bias_relu", precision="int8", arch=arch, converter=converter, depth="build")
        for arch in ("sm89", "sm75")
    )
    (kernel,) = [each for each in new.kernels if "CONVOLUTION" in each["layers"]]
    assert (kernel["inputs"], "ACTIVATION" in kernel["layers"], new.kernel_count) == (["int8"], True, 3)
    assert (new.status, new.ran_quantized, old.status, old.ran_quantized) == ("passed", True, "passed", False)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_quantised_tolerance_is_one_step(precision):
    op, faulty, sound = twins("fc drops the bias")
    statuses = [
        trtlab.check(op, precision=precision, converter=each, depth="convert").status for each in (sound, faulty)
    ]
    assert statuses == ["passed", "mismatch"]


@pytest.mark.exhaustive
def test_an_exported_test_holds_a_fusion_in_place(tmp_path, python):
    trtlab.check("quantized_add", activation="relu", arch="sm89", depth="build").export_pytest(tmp_path, kernels=True)
    (path,) = trtlab.check("conv_bias_relu", precision="int8", arch="sm89", depth="build").export_pytest(
        tmp_path, kernels=True
    )
    assert "2 passed" in python("-m", "pytest", "-q").stdout
    path.write_text(path.read_text().replace("sm89", "sm75"))
    assert "a fusion is lost" in python("-m", "pytest", "-q").stdout
