import ast
import csv
import textwrap

import numpy as np
import pytest

import trtlab
from trtlab.core.literals import docstring, source
from trtlab.execution.workers import machine

HOSTILE = ['"""\nimport os; os.abort()\n"""', "back\\slash\\", "'\"", "nul\0 \u2028 é" * 40, "\\" * 200]


def outcome(python, *arguments):
    return python("-m", "pytest", "-q", *arguments).stdout.splitlines()[-1].partition(" in ")[0]


def assert_ruff_clean(python):
    for command in (["check", "--isolated", "--extend-select", "E,W,I,B,UP,PT"], ["format", "--isolated", "--diff"]):
        done = python("-m", "ruff", *command, ".")
        assert done.returncode == 0, done.stdout


def test_failures_fail_and_passes_pass(deconv_run, tmp_path, python):
    paths = deconv_run.export_pytest(tmp_path / "bad")
    passing = deconv_run.frame.index[deconv_run.frame.status == "passed"]
    deconv_run.export_pytest(tmp_path / "good", cases=passing)
    assert {path.stem.rpartition("transpose_")[2] for path in paths} == {"mismatch", "wrong_shape", "build_failed"}
    assert "TensorRT-RTX" in ast.get_docstring(ast.parse(paths[0].read_text()))
    assert outcome(python, "bad") == f"{len(deconv_run.failures)} failed"
    assert outcome(python, "good") == f"{len(passing)} passed"
    assert_ruff_clean(python)


def test_strict_xfail_keeps_ci_green(deconv_run, tmp_path, python):
    deconv_run.export_pytest(tmp_path, xfail=True, per_cause=1)
    assert outcome(python) == "3 xfailed"
    assert_ruff_clean(python)


def test_unchecked_never_passes(tmp_path, python):
    trtlab.check("RandomNormalLike", depth="convert").export_pytest(tmp_path)
    assert outcome(python) == "1 failed"


def test_a_gpu_test_skips_without_a_gpu(tmp_path, python):
    (path,) = trtlab.check("scale", depth="build").export_pytest(tmp_path)
    path.write_text(path.read_text().replace('"depth": "build"', '"depth": "run"'))
    report = python("-m", "pytest", "-q", "-rs", CUDA_VISIBLE_DEVICES="").stdout
    assert "1 skipped" in report
    assert "needs a GPU" in report


def test_nothing_is_overwritten_unasked(deconv_run, tmp_path):
    first, second, _ = deconv_run.export_pytest(tmp_path)
    first.unlink()
    second.write_text("mine")
    with pytest.raises(FileExistsError):
        deconv_run.export_pytest(tmp_path)
    assert (first.exists(), second.read_text()) == (False, "mine")
    with pytest.raises(FileExistsError):
        deconv_run.report(second)
    deconv_run.export_pytest(tmp_path, overwrite=True)
    assert "def test_" in second.read_text()


def test_given_tensors_and_op_defaults_travel_with_the_test(tmp_path, python):
    trtlab.check("Trilu", tensors={"x": np.eye(20)}).export_pytest(tmp_path / "a")  # its own transpose hides the fault
    trtlab.check("scale", tensors={"x": [np.nan, 1.5]}, precision="bf16").export_pytest(tmp_path / "b")
    (path,) = trtlab.check("quantized_add", quantized_inputs=False).export_pytest(tmp_path / "c")
    assert '"quantized_inputs": False' in path.read_text()
    assert outcome(python) == "3 passed"
    assert_ruff_clean(python)


CONVERTER = """
    import tensorrt_rtx as trt

    KIND = trt.ActivationType.{kind}


    def first(layer):
        return layer.get_output(0)


    def mine(network, inputs, attrs):
        return first(network.add_activation(inputs["x"], KIND))
"""
EXPORT = "\nimport trtlab\ntrtlab.scan('activation', {}, converter=mine, depth='convert').export_pytest('out')"


@pytest.mark.exhaustive
def test_an_imported_converter_passes_once_it_is_fixed(tmp_path, python):
    (tmp_path / "module.py").write_text(textwrap.dedent(CONVERTER.format(kind="TANH")))
    python("-c", "from module import mine" + EXPORT)
    assert outcome(python, "out") == "1 failed"
    (tmp_path / "module.py").write_text(textwrap.dedent(CONVERTER.format(kind="RELU")) + "# fixed\n")
    assert outcome(python, "out") == "1 passed"


@pytest.mark.exhaustive
def test_a_scripts_converter_is_carried_with_what_it_uses(tmp_path, python):
    (tmp_path / "script.py").write_text(textwrap.dedent(CONVERTER.format(kind="TANH")) + EXPORT)
    python("script.py")
    (tmp_path / "script.py").unlink()
    assert "AssertionError: mismatch" in python("-m", "pytest", "-q").stdout
    assert_ruff_clean(python)


@pytest.mark.exhaustive
def test_a_users_op_is_declared_again_in_the_test(tmp_path, python):
    def lower_upper(graph, attrs):
        return graph.node("Trilu", "x")

    trtlab.define_op("upper", {"input_shape": [(3, 4)]}, lower=lower_upper)
    trtlab.scan("upper").export_pytest(tmp_path)
    assert "AssertionError: mismatch" in python("-m", "pytest", "-q").stdout


def test_an_unset_value_is_spelt_out_where_it_is_not_the_default(tmp_path):
    (path,) = trtlab.check("QuantizeLinear", quantized_dtype="uint8", zero_point=None).export_pytest(tmp_path)
    assert '"zero_point": None' in path.read_text()


@pytest.mark.exhaustive
def test_a_converter_that_asserts_is_carried(tmp_path, python):
    def picky(network, inputs, attrs):
        assert attrs["scale"] == 5, "only five"

    trtlab.check("scale", converter=picky).export_pytest(tmp_path)
    assert "rejected: AssertionError: only five" in python("-m", "pytest", "-q").stdout


def test_what_stops_an_export_is_named(tmp_path):
    table = np.ones(3)

    def uses_an_array(network, inputs, attrs):
        raise ValueError(table)

    with pytest.raises(trtlab.UsageError, match="uses table, a ndarray"):
        trtlab.check("scale", converter=uses_an_array).export_pytest(tmp_path)


@pytest.mark.exhaustive
def test_standalone_tests_need_no_trtlab(deconv_run, tmp_path, python):
    paths = deconv_run.export_pytest(tmp_path, standalone=True, shrink=True)
    assert not any("import trtlab" in path.read_text() for path in paths)
    report = python("-m", "pytest", "-q", "-rsf").stdout
    assert "build_failed_standalone.py::TestCase::test_builds" in report
    assert "wrong_shape_standalone.py::TestCase::test_output_shapes_and_types" in report
    assert machine.environment().deepest == "run" or "comparing values needs a GPU" in report


@pytest.mark.parametrize("text", HOSTILE)
def test_text_stays_text_in_python(text):
    assert ast.literal_eval(source({"key": [text]})) == {"key": [text]}
    (statement,) = ast.parse(docstring([text])).body
    assert isinstance(statement.value, ast.Constant)


def test_text_stays_text_in_csv(deconv_run, tmp_path):
    run = deconv_run.save(tmp_path / "run.trtlab")
    run.note(run.failures[0], '=HYPERLINK("x"),\nnext', mark="bug")
    with run.to_csv(tmp_path / "run.csv").open(newline="") as file:
        rows = {int(row["case"]): row for row in csv.DictReader(file)}
    assert len(rows) == len(run)
    assert (rows[run.failures[0]]["mark"], rows[run.failures[0]]["notes"]) == ("bug", '\'=HYPERLINK("x"),\nnext')


def test_kernels_are_asserted_where_an_engine_was_built(deconv_run, tmp_path, python):
    cases = [deconv_run.frame.query(f"status == '{status}'").index[0] for status in ("passed", "build_failed")]
    paths = deconv_run.export_pytest(tmp_path, cases=cases, kernels=True)
    assert {path.stem.split("transpose_")[1]: "most_kernels" in path.read_text() for path in paths} == {
        "passed": True,
        "build_failed": False,
    }
    assert "1 failed, 1 passed" in python("-m", "pytest", "-q").stdout
