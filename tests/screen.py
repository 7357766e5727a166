"""Using a panel without a browser: reading the page that it draws, and sending what a browser would."""

import itertools
import json
import time

from bs4 import BeautifulSoup

_SERIALS = itertools.count(1)


def words(element):
    return " ".join(element.get_text(" ").split())


class Screen:
    def __init__(self, widget, name="Ada", browser=""):
        self.widget, self.name, self.browser = widget, name, browser
        widget._frame.observe(lambda change: self._take(change.new), "value")
        self._take(widget._frame.value)
        self._send("")

    def _take(self, value):
        frame = json.loads(value)
        if frame["browser"] in (None, self.browser):
            self._html = frame["html"]

    @property
    def page(self):
        return BeautifulSoup(self._html, "html.parser")

    def text(self, selector=None):
        return " ".join(map(words, self.page.select(selector))) if selector else words(self.page)

    def _send(self, act, *values, quiet=False):
        message = {"act": act, "values": values, "serial": next(_SERIALS), "browser": self.browser, "quiet": quiet}
        self.widget._handle_custom_msg(message, [])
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
        return self.press(matching[0])

    def press(self, button):
        if button.get("type") == "submit":
            return self._submit(button.find_parent("form"))
        if button.has_attr("data-act"):
            return self._send(button["data-act"], *([self.name] if button.has_attr("data-signed") else []))
        return self._send(button.find_parent(attrs={"data-act": True})["data-act"], button["data-value"])

    def _submit(self, form):
        return self._send(form["data-act"], *([self.name] if form.select("[data-name]") else []))

    def enter(self, label):
        return self._submit(self.control(label).find_parent("form"))

    def tab(self, name):
        return self.click(name, "nav")

    def click_cell(self, status, index=0):
        return self.press(self._usable(f'.trt-cell[data-mark="{status}"]')[index])

    def control(self, label):
        for each in self._usable("input, select, textarea"):
            title = each.find_parent("label") and each.find_parent("label").find("span")
            if each.get("aria-label") == label or (title and words(title).startswith(label)):
                return each
        raise AssertionError(f"no control {label!r} in: {self.text()}")

    def set(self, label, value=True):
        return self.fill(self.control(label), value)

    def fill(self, control, value):
        if control.name == "select":
            assert value in [option["value"] for option in control.select("option")], control
        is_typed = control.name == "textarea" or control.get("type") == "text"
        self._send(control["data-act"], control["value"] if control.get("type") == "radio" else value, quiet=is_typed)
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
