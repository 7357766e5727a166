"""Using a panel without a browser: reading the page that it draws, and sending what a browser would."""

import itertools
import json
import time

from bs4 import BeautifulSoup

_SERIALS = itertools.count(1)


def words(element):
    return " ".join(element.get_text(" ").split())


class Screen:
    def __init__(self, widget, name="Ada"):
        self.widget, self.name = widget, name

    @property
    def page(self):
        return BeautifulSoup(json.loads(self.widget._frame.value)["html"], "html.parser")

    def text(self, selector=None):
        return " ".join(map(words, self.page.select(selector))) if selector else words(self.page)

    def _send(self, act, *values):
        self.widget._handle_custom_msg({"act": act, "values": values, "serial": next(_SERIALS)}, [])
        assert "failed unexpectedly" not in self.text(), self.text(".error")
        return self

    def _usable(self, selector):
        found = self.page.select(selector)
        return [each for each in found if not each.has_attr("disabled") and not each.find_parent(inert=True)]

    def click(self, text, within=""):
        """The button with this text or, failing that, the first that holds it."""
        buttons = self._usable(f"{within} button")
        exact = [each for each in buttons if text in (words(each), each.get("aria-label"))]
        matching = exact or [each for each in buttons if text in words(each)]
        assert matching, f"no button {text!r} in: {self.text()}"
        if matching[0].get("type") != "submit":
            return self._send(matching[0]["data-act"])
        form = matching[0].find_parent("form")
        return self._send(form["data-act"], *([self.name] if form.select("[data-name]") else []))

    def tab(self, name):
        return self.click(name, "nav")

    def click_cell(self, status, index=0):
        cell = self._usable(f'.trt-cell[data-mark="{status}"]')[index]
        return self._send(cell.find_parent(attrs={"data-act": True})["data-act"], cell["data-value"])

    def control(self, label):
        for each in self._usable("input, select, textarea"):
            title = each.find_parent("label") and each.find_parent("label").find("span")
            if each.get("aria-label") == label or (title and words(title).startswith(label)):
                return each
        raise AssertionError(f"no control {label!r} in: {self.text()}")

    def set(self, label, value=True):
        control = self.control(label)
        if control.name == "select":
            assert value in [option["value"] for option in control.select("option")], control
        self._send(control["data-act"], control["value"] if control.get("type") == "radio" else value)
        return self._send(control["data-commit"], value) if control.has_attr("data-commit") else self

    def note(self, text):
        return self.set("Note", text).click("Add note")

    def scan(self, button="Scan"):
        self.click(button, ".trt-scan-bar" if button == "Scan" else "")
        self.widget.wait(120)
        assert not self.text(".error")
        return self.widget.run

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.text()
            time.sleep(0.02)
