"""A known issue hides the failures that it names, and no others."""

import math

import pytest
from screen import Screen
from test_models import MASKED, model

import trtlab
from trtlab.cli import main


@pytest.mark.parametrize(
    ("issue", "hint"),
    [
        ({"when": "precison != fp32"}, "Did you mean 'precision'"),
        ({"when": "precision != fp23"}, "unknown precision"),
        ({"when": "strides != 2"}, "a list of integers"),
        ({"when": {"strids": [2, 2]}, "op": "ConvTranspose"}, "Did you mean 'strides'"),
        ({"when": "element_type != flaot32"}, "Did you mean 'float32'"),
        ({"when": "rank != four"}, "compared with numbers"),
        ({"when": "converter != onxx"}, "Did you mean 'onnx'"),
        ({"op": "maxpool"}, "Did you mean 'MaxPool'"),
        ({"op": "conv_transpose"}, "Did you mean 'ConvTranspose'"),
        ({"op": "convtranspos"}, "Did you mean 'ConvTranspose'"),
        ({"op": ["MaxPool"]}, "one op's name"),
    ],
)
def test_a_slip_is_refused(deconv_run, issue, hint):
    with pytest.raises(trtlab.UsageError, match=hint):
        deconv_run.with_known([issue | {"reason": "accuracy"}])
    with pytest.raises(trtlab.UsageError, match=hint):
        trtlab.scan("ConvTranspose", {}, known=[issue | {"reason": "accuracy"}])


def test_a_clause_on_another_ops_parameter_hides_nothing(deconv_run):
    for when in ("ceil_mode != 1", "ceil_mode == unset"):
        assert deconv_run.with_known([{"reason": "accuracy", "when": when}]).failures == deconv_run.failures


def test_an_op_that_is_nowhere_is_pointed_out(deconv_run):
    assert "names my_op" in repr(deconv_run.with_known([{"reason": "accuracy", "op": "my_op"}]))


def test_an_attribute_that_a_node_lacks_is_unset():
    known = [{"reason": "converter gap", "op": "Trilu", "when": "upper == unset"}]
    assert trtlab.scan_model(model(MASKED), depth="convert", known=known).frame.known.notna().sum() == 1


@pytest.mark.parametrize("value", [-math.inf, math.inf, math.nan])
def test_marks_on_values_that_are_not_finite_become_rules(tmp_path, value):
    def refuses(network, inputs, attrs):
        raise ValueError

    run = trtlab.scan("pad", {"pad_value": [value, 1.0]}, converter=refuses, depth="convert")
    (marked,) = run.frame.index[run.frame.pad_value != 1]
    run.note(marked, mark="bug")
    (tmp_path / "known.toml").write_text(run.marks_as_known())
    assert set(run.failures) - set(run.with_known(tmp_path / "known.toml").failures) == {marked}


def test_known_must_be_a_file_or_tables(tmp_path, capsys):
    (tmp_path / "spec.toml").write_text('op = "scale"\nknown = 3\n')
    assert main(["scan", str(tmp_path / "spec.toml")]) == 2
    assert "known must be a file" in capsys.readouterr().err
    with pytest.raises(trtlab.UsageError, match="known issues must be"):
        trtlab.scan("scale", known=3)


def test_the_lab_takes_known_issues(here):
    assert trtlab.Lab("MaxPool", known=[]).run is None
    lab = trtlab.Lab("Trilu", known=[{"reason": "converter gap", "when": "upper == unset"}], sample=9, depth="convert")
    run = Screen(lab).scan()
    assert (len(run), run.failures, run.frame.known.notna().any()) == (9, [], True)


def ident(network, inputs, attrs):
    return inputs["x"]


@pytest.mark.parametrize("when", ["converter != idnet", "not converter in [onnx, idnet]"])
def test_a_slip_in_a_converters_name_hides_nothing(when):
    known = [{"reason": "accuracy", "when": when}]
    with pytest.raises(trtlab.UsageError, match="Did you mean 'ident'"):
        trtlab.scan("softmax", {}, converter=ident, known=known)
    with pytest.raises(trtlab.UsageError, match="Did you mean 'ident'"):
        trtlab.scan("softmax", {}, converter=ident, depth="convert").with_known(known)


@pytest.mark.parametrize(
    ("issue", "words"),
    [
        ({"op": "Softmax"}, "Softmax, which is another op than this run's softmax"),
        ({"when": "converter == idnet"}, "the converter idnet, which is not in this run"),
        ({"when": "converter != theirs"}, "the converter theirs, which is not in this run"),
    ],
)
def test_a_name_that_may_be_another_runs_is_pointed_out(issue, words):
    known = [issue | {"reason": "accuracy"}]
    assert words in repr(trtlab.scan("softmax", {}, converter=ident, depth="convert", known=known))


def test_a_causes_issue_does_not_cover_another_refusal_of_its_cases(tmp_path):
    def refusing(complaint):
        def convert(network, inputs, attrs):
            raise NotImplementedError(complaint.format(**attrs))

        return convert

    def scan(complaint, biases, **options):
        return trtlab.scan("scale", {"bias": biases}, converter=refusing(complaint), depth="convert", **options)

    known = tmp_path / "known.toml"
    known.write_text(scan("no bias of {bias}", [1, 2]).causes_as_known())
    assert not trtlab.load(scan("no bias of {bias}", [3, 4], known=known, path=tmp_path / "run.trtlab").path).failures
    other = scan("out of weights", [1, 2], known=known, path=tmp_path / "other.trtlab")
    assert len(other.failures) == len(trtlab.load(other.path).failures) == 2
    typed = [{"reason": "converter gap", "message": "bias of 3"}]
    assert len(scan("no bias of {bias}", [3, 4], known=typed).failures) == 1
