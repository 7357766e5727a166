"""A seeded random walk through the lab, by two people. It never loses a tab, a note or a result, and never lies."""

import random
import re
from pathlib import Path

import onnx
import pytest
from screen import Screen, words
from test_models import MASKED, model

import trtlab

TYPED = {
    "Op": ["Trilu", "Abs", "torch.m", "Trillu", ""],
    "Sample": ["6", "12", "10,20", "0", "lots"],
    "Cases for each": ["2", "-1", "x"],
    "Ops": ["Abs, Trilu", "Nope"],
    "Model file": ["model.onnx", "gone.onnx", "run.trtlab"],
    "File": ["run.trtlab", "copy.trtlab", "gone", "model.onnx", "'copy.trtlab'"],
}
ANYWHERE = ["", "3", "0.5", "[2,", "<b>", "a/b", "'quoted'", "x" * 300, "\0", "-1"]
# These only take long, or reach outside the folder's runs.
AVOIDED = re.compile(r"Sizes for latency|Scan 100 more|recorded run|Full screen|PNG|SVG|Delete|Merge")
WAYS_BACK = {"Assemble": "Op", "Model": "Model file", "Atlas": "Ops", "Saved runs": "File"}


class Walk:
    def __init__(self, seed):
        self.rng, self.notes, self.results = random.Random(seed), set(), {}
        self.open("run.trtlab")

    def open(self, subject):
        lab = trtlab.Lab(subject, depth="convert", sample=8)
        self.screens = [Screen(lab, name, name) for name in ("Ada", "Ben")]

    def step(self):
        screen, chance = self.rng.choice(self.screens), self.rng.random()
        if chance < 0.02:
            self.finish()
            self.open(self.rng.choice([None, *self.results]))
        elif chance < 0.12 and screen._usable("textarea[aria-label=Note]"):
            self.write_a_note(screen)
        elif chance < 0.4 and (controls := screen._usable("select[data-act], input[data-act]")):
            self.change(screen, self.rng.choice(controls))
        else:
            self.click(screen)
        self.check(screen)

    def write_a_note(self, screen):
        text = f"note {self.rng.random()}"
        if not screen.note(text).text(".trt-draft .error"):
            self.notes.add((screen.name, text))

    def change(self, screen, control):
        if control.name == "select":
            value = self.rng.choice(control.select("option"))["value"]
        elif control["type"] == "text":
            label = control.find_parent("label")
            value = self.rng.choice(TYPED.get(label and words(label), ANYWHERE))
        else:
            value = self.rng.random() < 0.5
        screen.fill(control, value)

    def click(self, screen):
        area = self.rng.choice(["nav", "header", ".trt-scan-bar", ".trt-foot", ".trt-page", "[role=dialog]", ""])
        buttons = screen._usable(f"{area} button") or screen._usable("button")
        button = self.rng.choice([button for button in buttons if not AVOIDED.search(words(button))] or [None])
        is_long = button and re.match(r"Scan (up to )?([\d,]{3,})", words(button))
        if button and not is_long:
            screen.press(button)

    def check(self, screen):
        with screen.widget._lock:
            screen._send("")
            page, run = screen.page, screen.widget.run
            tab = words(page.select_one("[role=tab][aria-selected=true]"))
            assert tab not in WAYS_BACK or page.select("[role=dialog]") or screen.control(WAYS_BACK[tab])
            heading, badge = page.select_one(".trt-open h4"), page.select_one(".trt-verdict .trt-badge")
            is_as_saved = "tolerance" not in screen.text(".trt-in-force") and not page.select(".trt-open .trt-chip")
            if tab == "Explore" and heading and badge and is_as_saved:
                assert words(badge) == run.result(int(words(heading).split()[1])).status

    def finish(self):
        for screen in self.screens:
            screen._send("").widget.wait(120)
        runs = {path: trtlab.load(path) for path in Path().rglob("*.trtlab") if path.is_file()}
        for path, run in runs.items():
            cases = {outcome.identity: outcome.id for outcome in run.table.outcomes if outcome.case.is_op}
            assert self.results.get(path, {}).items() <= cases.items()
            self.results[path] = cases
        assert self.results.keys() <= runs.keys()
        assert self.notes <= {
            note for run in runs.values() for note in zip(run.notes.author, run.notes.text, strict=True)
        }


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize("seed", range(8))
def test_a_random_walk_loses_nothing(here, deconv_run, seed):
    for name in ("run", "copy"):
        deconv_run.save(f"{name}.trtlab")
    onnx.save(model(MASKED), "model.onnx")
    walk = Walk(seed)
    walk.finish()
    for _ in range(150):
        walk.step()
    walk.finish()
