from dataclasses import replace

import pytest
from matplotlib.text import Text

import trtlab
from trtlab.analysis.diff import CHANGES
from trtlab.core.status import SHOWN_STATUSES
from trtlab.views.cells import make_heatmap
from trtlab.views.marks import MARKS
from trtlab.views.metrics import METRICS, scale_for


def words(figure):
    return " ".join(" ".join(each.get_text() for each in figure.findobj(Text)).split())


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_draws_and_says_where_it_came_from(deconv_run, tmp_path, metric):
    figure = deconv_run.heatmap(metric, "output_shape", "dilations", "auto_pad")
    figure.savefig(tmp_path / "map.svg")
    assert all(each in words(figure) for each in ("ConvTranspose", "TensorRT-RTX 1.", "depth build"))


def test_a_cell_shows_its_worst_case_and_its_count(deconv_run):
    cells = make_heatmap(deconv_run._table, "status", "output_shape", "dilations").cells
    shown = {place[1:]: (cell.mark, cell.count) for place, cell in cells.items()}
    assert shown["unset", "unset"] == ("passed", "4")
    assert shown["unset", "[8,8]"] == ("mismatch", "4/4")
    assert shown["[2,2]", "unset"] == ("build_failed", "4/4")


def test_every_mark_has_its_own_symbol():
    for family in (SHOWN_STATUSES, CHANGES):
        assert len({MARKS[each].symbol for each in (*family, "unsampled", "no pair")}) == len(family) + 2


def test_the_error_scale_steps_at_the_tolerance():
    scale = scale_for("error", [], is_ratio=False)
    blueness = [int(scale.colour(each)[5:], 16) - int(scale.colour(each)[1:3], 16) for each in (0, 1, 1.01, 1e9)]
    assert min(blueness[:2]) > 0 > max(blueness[2:])


def test_unchecked_is_never_drawn_as_a_pass():
    run = trtlab.scan("Relu", {"distribution": ["signed", "nonfinite"], "opset": [22]}, depth="convert")
    (cell,) = make_heatmap(run._table, "error", "opset", None).cells.values()
    assert (cell.mark, cell.value) == ("unchecked", None)


def test_no_latency_without_a_gpu_but_a_named_cpu_baseline():
    run = trtlab.scan("scale", {"bias": [1, 2]}, depth="build", baseline=True)
    assert run.frame.latency.isna().all()
    assert "measured only at depth run" in words(run.heatmap("latency"))
    assert (run.frame.ort_cpu_time > 0).all()
    assert "ONNX Runtime CPU time" in words(run.heatmap("ort_cpu_time"))


def test_a_ratio_compares_cases_that_are_otherwise_alike():
    run = trtlab.scan("conv2d", {"precision": ["fp16", "bf16"], "groups": [1, 2]}, depth="convert")
    errors = run.frame.set_index(["precision", "groups"]).max_abs_error
    cells = make_heatmap(run._table, "max_abs_error", "groups", None, ratio=("precision", "bf16", "fp16")).cells
    assert [cell.value for cell in cells.values()] == [errors["bf16", each] / errors["fp16", each] for each in (1, 2)]


def test_devices_are_never_mixed_in_a_latency_map(deconv_run):
    table = deconv_run._table
    outcomes = [replace(o, environment=replace(o.environment, gpu=f"GPU {o.id % 2}")) for o in table.outcomes]
    mixed = replace(table, outcomes=outcomes)
    assert make_heatmap(mixed, "latency", "bias", "dilations").facet == "device"
    with pytest.raises(trtlab.UsageError, match="several kinds of GPU"):
        make_heatmap(mixed, "latency", "bias", "dilations", "auto_pad")


def test_a_wrong_axis_is_named(deconv_run):
    with pytest.raises(trtlab.UsageError, match="Did you mean 'dilations'"):
        deconv_run.heatmap(x="dilation")
