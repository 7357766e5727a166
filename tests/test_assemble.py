import sys

import pytest
from screen import Screen

import trtlab
from trtlab.frontends.onnx.operators import DECLARED
from trtlab.frontends.paddle.front_end import CATALOG
from trtlab.widgets import Assemble, Explore, ScanBar

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.exhaustive
def test_every_op_gets_controls_from_its_declaration(monkeypatch):
    monkeypatch.setattr("trtlab.execution.scans.preview._BUDGET_SECONDS", 0)
    panel = Assemble()
    for name in [*CATALOG, *DECLARED]:
        panel.select(name)
        assert panel.request().axes == trtlab.default_grid(name), name
        assert not Screen(panel).text(".error"), name


def test_three_axes_are_in_view_and_the_folded_ones_are_named():
    screen = Screen(Assemble("ConvTranspose"))
    assert len(screen.page.select(".trt-alone > .trt-param")) == 3 + len(["precision", "converter"])
    assert "also varies group, output_padding" in screen.text("summary")
    screen.click("Fix the folded axes")
    assert len(screen.widget.request().axes) == 3


def test_a_fixed_value_is_replaced_and_an_axis_is_joined():
    screen = Screen(Assemble("Trilu"))
    screen.click("Fix upper").click("0", "[data-param=upper]").click("1", "[data-param=upper]")
    assert screen.widget.request().fixed["upper"] == 1
    screen.click("Vary upper").click("0", "[data-param=upper]")
    assert screen.widget.request().axes["upper"] == [None, 1]


def test_each_op_keeps_its_grid_while_another_is_tried():
    screen = Screen(Assemble("Trilu")).set("Other values of k", "77")
    screen.set("Op", "Relu").set("Op", "Trilu")
    assert 77 in screen.widget.request().axes["k"]


@pytest.mark.parametrize(
    ("op", "name", "text", "words"),
    [
        ("conv2d", "strides", "2, x(", "can't read"),
        ("conv2d", "precision", "fp61", "fp16"),
        ("conv2d", "groups", "1.5", "an integer"),
        ("conv2d", "groups", "range(1, 9, by=2)", "range(start, stop, step)"),
        ("conv2d", "groups", "9**9**9", "can't read"),
        ("conv2d", "converter", "mine", "define the function in the notebook"),
        ("MaxPool", "outputs", "0", "from 1 up"),
        ("MaxPool", "ceil_mode", "7", "0 or 1"),
    ],
)
def test_bad_input_is_told_beside_its_control_and_stops_the_scan(op, name, text, words):
    screen = Screen(Assemble(op))
    before = screen.widget.request().values(name)
    screen.set(f"Other values of {name}", text)
    assert words in screen.text(f"[data-param={name}] .error")
    with pytest.raises(trtlab.UsageError, match=name):
        screen.widget.request()
    assert screen.set(f"Other values of {name}", "").widget.request().values(name) == before


def test_what_the_fields_suggest_is_accepted():
    screen = Screen(Assemble("Relu")).set("Other values of data_seed", "range(0,9,step=4)").set("Sample", "All")
    example = screen.control("Other values of builder")["title"]
    screen.set("Other values of builder", example[example.index("{") : example.index("}") + 1])
    request = screen.widget.request()
    assert (request.axes["data_seed"], request.fixed["builder"]["workspace"], request.sample) == (
        [0, 4, 8],
        2**30,
        None,
    )


def test_one_case_shows_its_layers_until_the_grid_changes():
    panel = Assemble()
    panel.select("pad", {})
    screen = Screen(panel).click("Check one case")
    assert "[2, 3, 3, 5]" in screen.text()
    assert "SLICE" in screen.text()
    screen.set("Other values of paddings", "[1, 1]")
    assert "is invalid: paddings must be 8 numbers" in screen.text()
    assert "SLICE" not in screen.text()


def test_a_notebook_converter_is_offered_and_looked_up_at_each_scan(monkeypatch):
    screen = Screen(trtlab.Lab("softmax", depth="convert", sample=3))
    for word in ("first", "second"):

        def mine(ctx, inputs, attrs, *, word=word):
            raise ValueError(word)

        monkeypatch.setattr(sys.modules["__main__"], "mine", mine, raising=False)
        screen.tab("Assemble").click("mine", "[data-param=converter]")
        assert set(screen.scan().frame.message) == {f"ValueError: {word}"}
    monkeypatch.setattr(sys.modules["__main__"], "short", lambda ctx: None, raising=False)
    assert "this one takes (ctx)" in screen.tab("Assemble").set("Other values of converter", "short").text(".error")


def test_the_panels_work_alone():
    assemble, explore = Assemble("Trilu"), Explore()
    bar = Screen(ScanBar(assemble, explore.show, depth="convert"))
    Screen(assemble).set("Sample", "30")
    assert len(bar.scan("Scan 30 cases")) == len(explore.run) == 30
    assert "1 cause" in Screen(explore).text()
    assert "Scan 40 cases" in Screen(assemble).set("Sample", "40").text() + bar.text()
    bar.widget.start(assemble.request())
    assert len(bar.widget.wait(60)) == len(explore.run) >= 40
