from dataclasses import replace
from pathlib import Path

import pytest
from matplotlib.text import Text

import trtlab
from trtlab.analysis.diff import CHANGES
from trtlab.core.outcome import COLUMNS
from trtlab.core.status import SHOWN_STATUSES
from trtlab.present.maps.mapping import MapRequest, make_heatmap
from trtlab.present.maps.marks import MARKS
from trtlab.present.maps.metrics import METRICS, scale_for


def words(figure):
    return " ".join(" ".join(each.get_text() for each in figure.findobj(Text)).split())


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_draws_and_says_where_it_came_from(deconv_run, tmp_path, metric):
    figure = deconv_run.heatmap(metric, "output_shape", "dilations", "auto_pad")
    figure.savefig(tmp_path / "map.svg")
    assert all(each in words(figure) for each in ("ConvTranspose", "TensorRT-RTX 1.", "depth build"))


def map_of(run, *arguments, **keywords):
    return make_heatmap(run.table, MapRequest(*arguments, **keywords))


@pytest.fixture(scope="module")
def pool_run():
    return trtlab.scan("AveragePool", sample=300, depth="convert")


def test_a_cell_shows_the_share_of_each_status(deconv_run):
    shares = [
        {part.name: part.count for part in cell.segments}
        for cell in map_of(deconv_run, "status", "output_shape", []).cells.values()
    ]
    counts = deconv_run.frame.groupby(deconv_run.frame.output_shape.astype(str), dropna=False).status.value_counts()
    assert sorted(count for share in shares for count in share.values()) == sorted(counts)
    assert all(len(share) > 1 for share in shares)


def test_the_default_map_sets_the_causes_apart_in_few_cells(pool_run):
    heatmap = map_of(pool_run)
    assert len(heatmap.x.keys) * len(heatmap.y.keys) <= 150
    assert {"ceil_mode", "dilations"} <= set(heatmap.axes)
    pure = [cell for cell in heatmap.cells.values() if len(cell.segments) == 1]
    assert sum(cell.total for cell in pure) > 0.8 * len(pool_run)
    shown = words(pool_run.heatmap())
    assert all(rule in shown for rule in pool_run.causes.rule)
    assert shown.count("TensorRT-RTX 1.") == 1


def test_an_axis_that_explains_nothing_is_left_out():
    run = trtlab.scan("Trilu", {"upper": [None, 0, 1], "data_seed": range(4)}, input_shape=[3, 3], depth="convert")
    assert map_of(run).axes == ("upper",)


def test_a_row_with_no_valid_case_is_left_out():
    run = trtlab.scan("conv2d", {"groups": [1, 7], "data_seed": [0, 1]}, input_shape=[1, 4, 5, 5], depth="convert")
    assert map_of(run, x="data_seed", y="groups").y.keys == [("1",)]


def test_causes_can_be_hidden_or_shown_alone(pool_run):
    causes = pool_run.causes
    refusals = list(causes.cause[causes.status == "rejected"])
    left = [case.status for cell in map_of(pool_run, hide=refusals).cells.values() for case in cell.cases]
    assert set(left) == {"passed", "wrong_shape"}
    (dilated,) = causes.cause[causes.rule == "dilations > 1"]
    assert map_of(pool_run, cause=dilated).axes == ("dilations",)
    with pytest.raises(trtlab.UsageError, match="cause"):
        pool_run.heatmap(cause="Z")


def test_named_axes_nest(pool_run):
    heatmap = map_of(pool_run, x=["ceil_mode", "dilations"], y="strides")
    assert (heatmap.x.axes, heatmap.y.axes) == (("ceil_mode", "dilations"), ("strides",))
    assert [span for _, _, span in heatmap.x.spans(0)] == [3, 3]


def test_passing_and_failing_errors_stay_apart_in_a_cell():
    run = trtlab.scan("Trilu", {"upper": [None, 1]}, input_shape=[3, 3], precision="fp16", depth="convert")
    (cell,) = map_of(run, "error", [], []).cells.values()
    failing, passing = (segment.value for segment in cell.segments)
    assert failing > 1 >= passing


def test_a_time_map_says_what_drives_it():
    run = trtlab.load(Path(__file__).parents[1] / "data" / "conv2d-latency.trtlab")
    heatmap = map_of(run, "latency")
    assert heatmap.remarks[0].split()[0] in heatmap.axes
    assert "of the spread" in heatmap.remarks[0]
    for cell in heatmap.cells.values():
        times = run.frame.latency[[case.id for case in cell.cases]].dropna()
        assert cell.value is None or cell.value == pytest.approx(times.median() * METRICS["latency"].factor)


def test_a_large_sparse_grid_is_binned(tmp_path):
    run = trtlab.scan("scale", {"scale": range(1, 121), "bias": range(120)}, sample=50, depth="convert")
    heatmap = map_of(run, x="scale", y="bias")
    assert len(heatmap.x.keys) * len(heatmap.y.keys) <= 150
    assert sum(cell.total for cell in heatmap.cells.values()) == 50
    assert "…" in run.report(tmp_path / "sparse.html", x="scale", y="bias").read_text()
    assert run.report(tmp_path / "default.html").exists()


def test_an_atlas_shows_the_worst_ops_first_and_folds_the_passing_ones():
    run = trtlab.atlas(["Sigmoid", "Softmax", "Trilu"], sample=30, depth="convert", progress=False)
    heatmap = map_of(run)
    assert heatmap.y.keys == [("Trilu",), ("Softmax",)]
    assert "upper is unset" in heatmap.captions["Trilu",]
    assert "Sigmoid" in heatmap.remarks[0]


def test_a_map_without_values_has_no_colour_bar():
    run = trtlab.scan("MaxPool", {"data_seed": [0, 1]}, dilations=[2, 2], depth="convert")
    assert map_of(run, "error").scale is None


def test_every_mark_has_its_own_symbol():
    for family in (SHOWN_STATUSES, CHANGES):
        assert len({MARKS[each].symbol for each in (*family, "no pair")}) == len(family) + 1


def test_the_error_scale_steps_at_the_tolerance():
    scale = scale_for("error", [], is_ratio=False)
    blueness = [int(scale.colour(each)[5:], 16) - int(scale.colour(each)[1:3], 16) for each in (0, 1, 1.01, 1e9)]
    assert min(blueness[:2]) > 0 > max(blueness[2:])


def test_unchecked_is_never_drawn_as_a_pass():
    run = trtlab.scan("Relu", {"distribution": ["signed", "nonfinite"], "opset": [22]}, depth="convert")
    (cell,) = map_of(run, "error", "opset", []).cells.values()
    assert "unchecked" in [segment.name for segment in cell.segments if segment.value is None]


def test_no_latency_without_a_gpu_but_a_named_cpu_baseline():
    run = trtlab.scan("scale", {"bias": [1, 2]}, depth="build", baseline=True)
    assert run.frame.latency.isna().all()
    assert "measured only at depth run" in words(run.heatmap("latency"))
    assert (run.frame.ort_cpu_time > 0).all()
    assert "ONNX Runtime CPU time" in words(run.heatmap("ort_cpu_time"))


def test_a_ratio_compares_cases_that_are_otherwise_alike():
    run = trtlab.scan("conv2d", {"precision": ["fp16", "bf16"], "groups": [1, 2]}, depth="convert")
    errors = run.frame.set_index(["precision", "groups"]).max_abs_error
    cells = map_of(run, "error", "groups", [], ratio=("precision", "bf16", "fp16")).cells
    assert [cell.value for cell in cells.values()] == [errors["bf16", each] / errors["fp16", each] for each in (1, 2)]


def test_a_ratio_keeps_the_flags_of_its_times():
    table = trtlab.load(Path(__file__).parents[1] / "data" / "conv2d-latency.trtlab").table
    request = MapRequest("latency", ratio=("precision", "fp16", "fp32"))
    heatmap = make_heatmap(table, request)
    for cell in heatmap.cells.values():
        if cell.value is not None and all(COLUMNS["launch_bound"](case) for case in cell.cases):
            assert "†" in cell.segments[0].mark.symbol
    assert "† bound by launch cost." in heatmap.remarks


def test_devices_are_never_mixed_in_a_latency_map(deconv_run):
    table = deconv_run.table
    outcomes = [replace(o, environment=replace(o.environment, gpu=f"GPU {o.id % 2}")) for o in table.outcomes]
    mixed = replace(table, outcomes=outcomes)
    assert make_heatmap(mixed, MapRequest("latency", "bias", "dilations")).facet.axes == ("device",)
    with pytest.raises(trtlab.UsageError, match="several kinds of GPU"):
        make_heatmap(mixed, MapRequest("latency", "bias", "dilations", "auto_pad"))


@pytest.mark.parametrize("axes", [{"x": 3}, {"x": [["bias"]]}, {"facet": ["bias", "auto_pad"]}])
def test_axes_of_the_wrong_form_are_refused(deconv_run, axes):
    with pytest.raises(trtlab.UsageError):
        deconv_run.heatmap(**axes)


def test_a_wrong_axis_is_named(deconv_run):
    with pytest.raises(trtlab.UsageError, match="Did you mean 'dilations'"):
        deconv_run.heatmap(x="dilation")
