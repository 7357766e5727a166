"""A scan says what it did not reach of a converter, refining goes after that, and mutants tell a weak grid."""

import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import tensorrt_rtx as trt
from jupyter import chromium_page
from results import rows
from screen import Screen

import trtlab
from trtlab.analysis.reaching.drafts import case_of
from trtlab.cli import main
from trtlab.execution.scans.request import make_request

QUIET = {"depth": "convert", "progress": False}
ALPHAS = {"alpha": [0.1, 0.5, 2.0]}


def activation(network, x, alpha):
    layer = network.add_activation(x, trt.ActivationType.LEAKY_RELU)
    layer.alpha = alpha
    return layer.get_output(0)


def unchanged(network, x):
    return network.add_identity(x).get_output(0)  # a helper that only the rare branch calls


def near_ten(network, inputs, attrs):
    if 9 < attrs["alpha"] < 11:
        return unchanged(network, inputs["x"])  # rare
    return activation(network, inputs["x"], attrs["alpha"])


def capped(network, inputs, attrs):
    alpha = attrs["alpha"]
    if alpha > 1:
        alpha = 1.0  # our secret sauce
    return activation(network, inputs["x"], alpha)


def wide(network, inputs, attrs):
    if inputs["x"].shape and inputs["x"].shape[-1] % 32 == 0:
        return unchanged(network, inputs["x"])  # rare
    return activation(network, inputs["x"], attrs["alpha"])


def cube(network, inputs, attrs):
    shape = tuple(inputs["x"].shape)
    if len(shape) == 5 and len(set(shape)) == 1 and attrs["alpha"] < -1:
        return unchanged(network, inputs["x"])  # rare
    return activation(network, inputs["x"], attrs["alpha"])


def whole_window(network, inputs, attrs):
    x, kernel = inputs["x"], tuple(attrs["kernel_shape"])
    if kernel == tuple(x.shape)[2:]:
        axes = (1 << len(x.shape)) - 4
        return network.add_reduce(x, trt.ReduceOperation.SUM, axes, True).get_output(0)  # rare
    layer = network.add_pooling_nd(x, trt.PoolingType.AVERAGE, kernel)
    layer.stride_nd = attrs["strides"] or [1] * len(kernel)
    return layer.get_output(0)


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return first + next(place for place, line in enumerate(lines) if words in line)


def place(function, words):
    return f"test_coverage.py:{line_of(function, words)}"


def test_no_failures_comes_with_what_was_not_reached(here, capsys):
    run = trtlab.scan("LeakyRelu", ALPHAS, converter=near_ten, path="run.trtlab", **QUIET)
    unreached = [place(unchanged, "add_identity"), place(near_ten, "# rare")]
    for shown in (run, trtlab.load("run.trtlab")):
        frame = shown.coverage
        assert [
            f"{Path(file).name}:{line}" for file, line in frame[frame.cases == 0][["file", "line"]].values
        ] == unreached
        assert (set(frame.cases), set(frame.failing), len(frame)) == ({0, 3}, {0}, 7)
        assert re.findall(r"test_coverage.py:\d+", repr(shown.explain())) == unreached
    assert main(["explain", "run.trtlab", "--min-coverage", "66"]) == 0
    assert unreached[1] in capsys.readouterr().out
    assert main(["explain", "run.trtlab", "--min-coverage", "67"]) == 1
    assert unreached[1] in run.report("run.html").read_text()
    assert unreached[1] in Screen(trtlab.Lab(run)).text(".trt-causes")


def test_a_branch_with_no_lines_of_its_own_counts():
    run = trtlab.scan("LeakyRelu", {"alpha": [2.0]}, converter=capped, **QUIET)
    assert run.coverage.cases.all() and run.coverage_percent < 100
    assert f"{place(capped, 'if alpha')} never goes on to" in repr(run.explain())


def test_a_gate_on_coverage_needs_a_converter_in_python(here):
    assert main(["scan", "Relu", "--sample", "2", "--depth", "convert", "--min-coverage", "50"]) == 2


def test_a_cause_points_to_its_own_lines_and_a_line_to_its_cases():
    run = trtlab.scan("LeakyRelu", ALPHAS, converter=capped, **QUIET)
    assert run.explain()[0].lines == [place(capped, "sauce")]
    assert list(run.where(line=place(capped, "sauce")).frame.alpha) == [2.0]
    assert run.coverage.set_index("line").failing[line_of(capped, "if alpha")] == 1


def test_a_converter_that_raises_has_run_its_lines_up_to_there():
    def refusing(network, inputs, attrs):
        if attrs["alpha"] > 1:
            raise NotImplementedError
        return activation(network, inputs["x"], attrs["alpha"])

    run = trtlab.scan("LeakyRelu", ALPHAS, converter=refusing, **QUIET)
    assert run.coverage_percent == 100 and run.explain()[0].lines == [place(refusing, "raise")]


MODULE = """
import tensorrt_rtx as trt

def convert(network, inputs, attrs):
    import edited_helpers
    layer = network.add_activation(inputs["x"], trt.ActivationType.LEAKY_RELU)
    layer.alpha = edited_helpers.slope(attrs)
    return layer.get_output(0)
"""
HELPERS = "def slope(attrs):\n    return attrs['alpha']\n"


@pytest.fixture
def edited(here, monkeypatch):
    monkeypatch.syspath_prepend(here)
    Path("edited_converter.py").write_text(MODULE)
    Path("edited_helpers.py").write_text(HELPERS)
    return importlib.reload(importlib.import_module("edited_converter")).convert


def test_an_edit_that_changes_no_result_changes_the_coverage(edited):
    first = trtlab.scan("LeakyRelu", ALPHAS, converter=edited, path="run.trtlab", **QUIET)
    assert first.coverage_percent == 100 and first.mutants(progress=False).file.nunique() == 2
    Path("edited_helpers.py").write_text(
        HELPERS.replace("    return", "    if not attrs:\n        return 0\n    return")
    )
    with pytest.raises(trtlab.UsageError, match="changed since the scan"):
        first.mutants(progress=False)
    second = trtlab.scan("LeakyRelu", {"alpha": [0.1]}, converter=edited, path="run.trtlab", **QUIET)
    assert rows(second) == rows(first)
    assert "edited_helpers.py:3" in repr(second.explain()) and set(second.coverage.cases) == {0, 3}
    assert second.as_of(1).coverage_percent == 100


def test_a_source_that_is_not_the_running_codes_is_not_shown(edited):
    Path("edited_converter.py").write_text("\n\n" + MODULE)
    run = trtlab.scan("LeakyRelu", ALPHAS, converter=edited, **QUIET)
    assert "NOT known" in repr(run.explain()) and not run.coverage.file.str.endswith("edited_converter.py").any()


PLAIN_POOL = {"pads": None, "auto_pad": None, "ceil_mode": None, "dilations": None}


@pytest.mark.parametrize(
    ("op", "converter", "fixed"),
    [
        ("LeakyRelu", near_ten, {}),
        ("LeakyRelu", wide, {}),
        ("LeakyRelu", cube, {}),
        ("AveragePool", whole_window, PLAIN_POOL),
    ],
)
def test_refining_finds_a_fault_beyond_the_grid(op, converter, fixed):
    run = trtlab.scan(op, converter=converter, sample=40, **fixed, **QUIET)
    assert place(converter, "# rare") not in [line for cause in run.explain() for line in cause.lines]
    refined = run.refine(40, progress=False)
    assert len(refined) == 80
    assert "mismatch" in set(refined.where(line=place(converter, "# rare")).frame.status)
    assert all(refined.frame[name].isna().all() for name in fixed)


def test_refining_keeps_what_the_user_fixed_and_lists_what_it_cannot_reach():
    run = trtlab.scan("LeakyRelu", {"input_shape": [[2, 3]]}, alpha=0.5, converter=near_ten, **QUIET)
    refined = run.refine(20, progress=False)
    assert set(refined.frame.alpha) == {0.5} and place(near_ten, "# rare") in repr(refined.explain())


def test_a_parameter_that_was_no_axis_becomes_one():
    refined = trtlab.scan("LeakyRelu", ALPHAS, converter=wide, **QUIET).refine(20, progress=False)
    assert refined.failures and "input_shape" in refined.cells(x="input_shape", y="alpha")


def survivors(run):
    frame = run.mutants(progress=False)
    return set(frame[~frame.caught].change)


def test_a_mutant_survives_a_weak_grid_and_not_a_strong_one():
    def plain(network, inputs, attrs):
        layer = network.add_activation(inputs["x"], trt.ActivationType.LEAKY_RELU)
        if attrs["alpha"] != 0:
            layer.alpha = attrs["alpha"]
        return layer.get_output(0)

    weak = trtlab.scan("LeakyRelu", {"alpha": [0.0]}, converter=plain, **QUIET)
    assert "drop `layer.alpha = attrs['alpha']`" in survivors(weak)
    strong = trtlab.scan("LeakyRelu", {"alpha": [0.0, 1.0, -1.0, 0.5]}, converter=plain, **QUIET)
    assert survivors(strong) == set()
    assert {change.split()[0] for change in strong.mutants(progress=False).change} == {"drop", "flip", "change", "swap"}
    assert trtlab.scan("LeakyRelu", ALPHAS, converter=plain, **QUIET).failures == []  # no mutant has stayed behind


SIGNED = """
import tensorrt_rtx as trt

def convert(network, inputs, attrs):
    if attrs["alpha"] == 1:
        return network.add_identity(inputs["x"]).get_output(0)
    layer = network.add_activation(inputs["x"], trt.ActivationType.LEAKY_RELU)
    layer.alpha = attrs["alpha"]
    return layer.get_output(0)
"""


def test_a_small_suite_catches_what_the_whole_run_does(here, monkeypatch, python):
    monkeypatch.syspath_prepend(here)
    Path("covered.py").write_text(SIGNED)
    grid = {"alpha": [0.0, 0.5, 1.0, 2.0, 3.0], "input_shape": [[4], [2, 3], [2, 3, 4]]}
    run = trtlab.scan("LeakyRelu", grid, converter=importlib.import_module("covered").convert, **QUIET)
    assert run.export_pytest("none") == []
    run.export_pytest("suite", cover=True)
    count = int(re.search(r"(\d+) passed", python("-m", "pytest", "-q", "suite").stdout)[1])
    assert 2 <= count <= 4
    Path("covered.py").write_text(SIGNED.replace("== 1", "== 2"))
    assert "1 failed" in python("-B", "-m", "pytest", "-q", "suite").stdout


def test_a_report_holds_the_users_source_only_with_data(here):
    def raising(network, inputs, attrs):
        return capped(network, inputs, attrs) if attrs["alpha"] > 0.2 else 1 / len("")  # our secret sauce

    run = trtlab.scan("LeakyRelu", ALPHAS, converter=raising, **QUIET)
    page = run.report("plain.html").read_text()
    assert "sauce" not in page and "add_activation" not in page and place(capped, "sauce") in page
    assert "our secret sauce" in run.report("full.html", with_data=True).read_text()


def test_a_click_on_a_line_filters_the_labs_map():
    screen = Screen(trtlab.Lab(trtlab.scan("LeakyRelu", ALPHAS, converter=capped, **QUIET)))
    assert len(screen.page.select(".trt-map .trt-cell")) == 3
    assert len(screen.click("secret sauce", ".trt-listing").page.select(".trt-map .trt-cell")) == 1
    assert len(screen.click("secret sauce", ".trt-listing").page.select(".trt-map .trt-cell")) == 3


@pytest.mark.browser
def test_a_click_on_a_line_dims_the_other_cells_of_a_report(tmp_path):
    report = trtlab.scan("LeakyRelu", ALPHAS, converter=capped, **QUIET).report(tmp_path / "r.html", with_data=True)
    with chromium_page() as page:
        page.goto(report.as_uri())
        first_map = page.locator("#heatmaps ~ .trt-columns .trt-heatmap").first
        page.locator(".trt-line", has_text="secret sauce").click()
        assert first_map.locator(".trt-dimmed").count() == 2
        assert "mismatch" in page.locator("#detail").inner_text()
        page.locator(".trt-line", has_text="secret sauce").click()
        assert first_map.locator(".trt-dimmed").count() == 0


def shifting(network, inputs, attrs):
    dividend, divisor = inputs["A"], inputs["B"]
    if divisor.size == 1 and divisor.item() > 100:
        return unchanged(network, dividend)  # rare
    weights = network.add_constant((1,) * len(dividend.shape), divisor.reshape(1).copy()).get_output(0)
    return network.add_elementwise(dividend, weights, trt.ElementWiseOperation.DIV).get_output(0)


def test_refining_changes_the_value_of_a_constant():
    fixed = {"broadcast": "scalar", "other_inputs": "constant", "precision": "fp32", "input_dtype": "float32"}
    run = trtlab.scan("Div", {"input_shape": [[2, 3]]}, converter=shifting, **fixed, **QUIET).refine(10, progress=False)
    rare = run.where(line=place(shifting, "# rare"))
    assert rare.result(rare.failures[0]).again().status == "mismatch"


def by_one(network, inputs, attrs):
    dividend, divisor = inputs["A"], inputs["B"]
    value = divisor.item() if isinstance(divisor, np.ndarray) and divisor.size == 1 else None
    if value == 37:
        return unchanged(network, dividend)  # rare
    raise NotImplementedError


def test_refining_makes_an_input_a_constant_of_one_value():
    grid = {"broadcast": ["none", "scalar"], "other_inputs": ["runtime", "constant"], "input_shape": [[2, 3], [4]]}
    run = trtlab.scan("Div", grid, converter=by_one, input_dtype="float32", **QUIET).refine(10, progress=False)
    assert "mismatch" in set(run.where(line=place(by_one, "# rare")).frame.status)


def test_refining_counts_the_size_of_a_dynamic_output():
    case = make_request("Resize", {}, {"input_shape": [1, 2, 4, 6], "dynamic": "all"}, None).case_at(())
    assert case_of(case.config | {"sizes": [1, 2, 8, 8], "scales": None}, case, 2**13)
    assert not case_of(case.config | {"sizes": [60, 2, 900, 900], "scales": None}, case, 2**13)


def refined_statuses(op, converter, grid, **fixed):
    run = trtlab.scan(op, grid, converter=converter, **fixed, **QUIET).refine(10, progress=False)
    return set(run.where(line=place(converter, "# rare")).frame.status)


def right_unless_steep(network, inputs, attrs):
    x, alpha = inputs["x"], attrs["alpha"]
    if len(x.shape) == 5 and x.shape[2] == 11:
        sloped = activation(network, x, alpha)  # rare
        return network.add_elementwise(x, sloped, trt.ElementWiseOperation.MAX).get_output(0)
    return activation(network, x, alpha)


def test_refining_looks_within_a_branch_for_the_cases_that_it_gets_wrong():
    assert "mismatch" in refined_statuses("LeakyRelu", right_unless_steep, {"alpha": [0.1, 0.5]})


def one_dynamic_axis(network, inputs, attrs):
    shape = tuple(inputs["x"].shape)
    if len(shape) == 4 and shape[2] == -1 and shape.count(-1) == 1:
        return unchanged(network, inputs["x"])  # rare
    return activation(network, inputs["x"], attrs["alpha"])


def test_refining_makes_single_axes_dynamic():
    grid = {"alpha": [0.1], "input_shape": [[2, 3, 4, 5], [2, 3]]}
    assert "mismatch" in refined_statuses("LeakyRelu", one_dynamic_axis, grid)


def opaque(network, inputs, attrs):
    kinds = [object() for _ in range(9)]
    if kinds[len(inputs["x"].shape)] is kinds[5]:
        return unchanged(network, inputs["x"])  # rare
    return activation(network, inputs["x"], attrs["alpha"])


def test_refining_goes_on_where_a_condition_shows_nothing_to_aim_at():
    assert "mismatch" in refined_statuses("LeakyRelu", opaque, {"alpha": [0.1], "input_shape": [[2, 3, 4, 5], [2, 3]]})


def test_a_draft_with_dynamic_axes_and_no_input_is_dropped():
    case = make_request("Concat", {}, {}, None).case_at(())
    assert case_of(case.config | {"num_inputs": 0, "dynamic axes": [0]}, case, 2**13) is None


def greedy(network, inputs, attrs):
    if attrs["alpha"] > 100:
        np.empty(2**31, np.uint8)  # rare
    return activation(network, inputs["x"], attrs["alpha"])


@pytest.mark.exhaustive
def test_a_probe_that_would_take_gigabytes_is_dropped():
    run = trtlab.scan("LeakyRelu", ALPHAS, converter=greedy, **QUIET).refine(4, progress=False)
    rare = run.where(line=place(greedy, "# rare"))
    assert not len(rare) and not run.failures


def opaque_when_steep(network, inputs, attrs):
    if attrs["alpha"] > 1:
        fill = network.add_fill(inputs["x"].shape, trt.FillOperation.RANDOM_UNIFORM, trt.float32)  # rare
        return fill.get_output(0)
    return activation(network, inputs["x"], attrs["alpha"])


def test_lines_that_only_unchecked_cases_ran_are_named():
    run = trtlab.scan("LeakyRelu", ALPHAS, converter=opaque_when_steep, **QUIET)
    assert list(run.frame.status).count("unchecked") == 1
    assert f"Only unchecked cases ran {place(opaque_when_steep, '# rare')}" in repr(run.explain())


def test_a_refused_call_does_not_print_the_users_weights():
    def misspelt(network, inputs, attrs):
        return network.add_constant("shape", inputs["B"])

    weights = np.full((2, 3), 0.8125, np.float32)
    result = trtlab.check(
        "Add", input_shape=[2, 3], other_inputs="constant", tensors={"B": weights}, converter=misspelt
    )
    assert result.status == "rejected" and "add_constant" in result.message
    assert "0.8125" not in repr(result) + result.message
