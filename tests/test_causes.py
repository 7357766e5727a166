import shutil
from pathlib import Path

import pytest
from planted import twins, with_both

import trtlab


def scan(op, grid=None, **keywords):
    return trtlab.scan(op, grid, depth="convert", progress=False, **keywords)


@pytest.fixture(scope="module")
def clip_run():
    return scan("Clip", {"min": [2, None], "precision": ["fp32", "bf16"]}, max=1, input_shape=[16])


@pytest.fixture(scope="module")
def deconv_sample():
    return scan("ConvTranspose", sample=400)


def test_two_faults_with_one_status_are_two_causes(clip_run):
    assert sorted(clip_run.causes["count"]) == [1, 2]
    frame = clip_run.frame
    assert frame.cause.isna().tolist() == (frame.status == "passed").tolist()
    assert frame[frame["min"] == 2].cause.nunique() == 1


def test_a_rule_may_relate_two_parameters():
    run = scan("Clip", {"min": [-1, 0, 1, 2], "max": [-1, 0, 1, 2]}, input_shape=[16])
    assert run.causes.rule.tolist() == ["min > max"]


def test_conv_transpose_has_a_few_causes_with_short_rules(deconv_sample):
    causes = deconv_sample.causes
    assert 4 <= len(causes) <= 6
    assert all(len(rule.replace(" or ", " and ").split(" and ")) <= 3 for rule in causes.rule)
    assert "auto_pad is VALID and output_padding is set" in causes.rule.tolist()
    assert causes["count"].sum() == len(deconv_sample.failures)
    assert [deconv_sample.result(case).cause for case in causes.example] == causes.cause.tolist()


def test_the_operands_that_the_builder_prints_do_not_split_a_cause():
    run = trtlab.scan("ConvTranspose", precision="bf16", dynamic=False, sample=40, depth="build", progress=False)
    assert run.causes["count"].tolist() == [40]


def test_a_filter_keeps_the_letters(deconv_sample):
    part = deconv_sample.where(auto_pad="VALID").frame.cause.dropna()
    assert part.tolist() == deconv_sample.frame.cause[part.index].tolist()


def test_two_planted_faults_are_two_causes():
    op, both = with_both("batch_norm drops epsilon", "batch_norm drops data_layout")
    rules = scan(op, converter=both, sample=200).causes.query("status == 'mismatch'").rule
    assert sorted(("epsilon" in rule, "data_layout" in rule) for rule in rules) == [(False, True), (True, False)]


def test_a_thin_sample_says_so():
    assert "too thin" in str(scan("MaxPool", sample=6).explain())


def test_shrinking_stays_within_its_cause(deconv_sample):
    for cause in deconv_sample.causes.itertuples():
        shrunk = deconv_sample.result(deconv_sample.frame.query("cause == @cause.cause").index[-1]).shrink()
        covering = [{"op": "ConvTranspose", "when": cause.rule, "reason": "converter gap"}]
        again = scan("ConvTranspose", {}, known=covering, **shrunk.config)
        assert (shrunk.status, again.failures) == (cause.status, [])


def test_a_cause_becomes_a_known_issue(clip_run, tmp_path):
    first = clip_run.causes.cause.iloc[0]
    (tmp_path / "known.toml").write_text(clip_run.causes_as_known(first))
    left = clip_run.with_known(tmp_path / "known.toml").failures
    assert left == clip_run.frame.dropna(subset="cause").query("cause != @first").index.tolist()


def test_an_export_has_a_file_for_each_cause(clip_run, tmp_path):
    texts = [path.read_text() for path in clip_run.export_pytest(tmp_path) if path.name.startswith("test_")]
    assert len(texts) == 2
    assert all(any(rule in text for text in texts) for rule in clip_run.causes.rule)


def test_a_diff_says_what_became_of_each_cause():
    op, faulty, sound = twins("scale drops bias")
    old = scan(op, sample=40, converter=faulty)
    sound.__name__ = sound.__qualname__ = faulty.__name__
    causes = old.diff(scan(op, sample=40, converter=sound)).causes
    assert causes.change.tolist() == ["fixed"]


def test_a_released_run_gets_causes_and_patterns(tmp_path):
    for source in (Path(__file__).parent / "data" / "released").glob("*.trtlab"):
        frame = trtlab.load(shutil.copy(source, tmp_path)).frame
        assert frame.cause[frame.status.isin(["mismatch", "wrong_shape", "rejected"])].notna().all()
        assert frame.pattern[frame.status == "mismatch"].notna().all()


def test_refine_adds_new_valid_cases_to_the_run_file(tmp_path):
    run = scan("AveragePool", sample=40, path=tmp_path / "pool.trtlab")
    run.note(run.frame.index[0], "keep me")
    refined = run.refine(60, progress=False)
    assert len(refined) == len(trtlab.load(run.path)) == 100
    assert set(run.frame.index) < set(refined.frame.index)
    assert "invalid" not in refined.frame.status.tolist()
    assert (refined.frame.status == "wrong_shape").sum() >= (run.frame.status == "wrong_shape").sum()
    assert "keep me" in refined.to_csv(tmp_path / "pool.csv").read_text()


def test_refine_reaches_values_that_are_valid_only_together():
    run = scan("LpPool", sample=10, sample_seed=5, dynamic=False)
    assert {len(shape) for shape in run.frame.input_shape} == {4}
    assert {len(shape) for shape in run.refine(30, progress=False).frame.input_shape} == {3, 4, 5}


def test_refine_stops_at_the_end_of_the_grid():
    run = scan("Trilu", {"upper": [None, 0, 1], "data_seed": [0, 1]}, sample=4)
    assert len(run.refine(50, progress=False)) == 6
    with pytest.raises(trtlab.UsageError):
        run.refine(-1)
