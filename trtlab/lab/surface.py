"""A widget that draws a template from the lab's state, and hands each click back to that state."""

import hashlib
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

import anywidget
import comm
import ipywidgets
import jinja2
import traitlets
from markupsafe import Markup

from trtlab.api import TRIAGE_MARKS, cancel_job, op_names, takes_functions
from trtlab.core.errors import words_for
from trtlab.core.files import short
from trtlab.lab.state import converters
from trtlab.lab.state.lens import NO_AXIS
from trtlab.lab.state.noting import CLEAR
from trtlab.lab.state.part import Message, Part
from trtlab.lab.state.scanning import DEPTH_WORDS
from trtlab.lab.state.values import notebook_converters
from trtlab.lab.wording import in_the_labs_words
from trtlab.present.maps.metrics import CLASS_METRICS, METRICS, why_none
from trtlab.present.pages import html

_HERE = Path(__file__).parent
_SCRIPTS = ("idiomorph.min.js", "focus.js", "kernel.js", "surface.js")


def _read(*names: str) -> str:
    return "\n".join((_HERE / name).read_text(encoding="utf-8") for name in names)


@dataclass(frozen=True)
class Attempt:
    value: Any = None
    error: str = ""


def _attempt(derive: Callable[..., Any], *arguments: Any) -> Attempt:
    """For templates: what can't be derived from the state now shows as a message in its place."""
    try:
        return Attempt(derive(*arguments))
    except Exception as error:
        return Attempt(error=words_for(error))


@cache
def _templates() -> jinja2.Environment:
    shared = html.environment()
    assert shared.loader
    templates = shared.overlay(loader=jinja2.ChoiceLoader([jinja2.PackageLoader("trtlab.lab"), shared.loader]))
    templates.filters = shared.filters | {
        "short": short,
        "time": datetime.fromtimestamp,
        "zip": zip,
    }
    templates.globals = shared.globals | {
        "attempt": _attempt,
        "converters": converters,
        "getattr": getattr,
        "in_the_labs_words": in_the_labs_words,
        "notebook_converters": notebook_converters,
        "takes_functions": takes_functions,
        "op_names": op_names,
        "why_none": why_none,
        "CLASS_METRICS": CLASS_METRICS,
        "CLEAR": CLEAR,
        "DEPTH_WORDS": DEPTH_WORDS,
        "METRICS": METRICS,
        "NO_AXIS": NO_AXIS,
        "TRIAGE_MARKS": TRIAGE_MARKS,
    }
    return templates


def _cancel(opened: Any, message: dict[str, Any]) -> None:
    """Is called on a thread of its own while a cell runs, so it leaves the drawing to the job's follower."""
    cancel_job(message["content"]["data"]["job"])
    opened.close()


@dataclass
class View:
    """A widget as one browser has it."""

    state: dict[str, Any]  # what its template reads
    browser: str | None = None  # None while any may show it
    actions: dict[str, partial[None]] = field(default_factory=dict)
    speakers: list[Part] = field(default_factory=list)  # the parts whose messages are on screen
    answered: int = 0  # the browser's last message that the frame has taken in
    html: str = ""


class Surface(anywidget.AnyWidget):
    """In a template, `act(part.method, *arguments)` gives the name under which the browser can call that.

    Only what is on screen can be called. A control's value, if it has one, comes as a further argument.
    """

    _esm = "\n".join([*map(html.asset, html.MODEL_SCRIPTS), _read(*_SCRIPTS)])
    _css = html.asset("style.css") + _read("lab.css")
    # An anywidget that takes over two seconds to start drops all later messages, so a plain widget carries them.
    _frame = traitlets.Instance(ipywidgets.Label).tag(sync=True, **ipywidgets.widget_serialization)

    def __init__(self, template: str, lock: threading.RLock, **state: Any) -> None:
        super().__init__(_frame=ipywidgets.Label())
        self._template, self._lock, self._views = template, lock, [View(state)]
        self.on_msg(lambda _, content, __: self._receive(content))
        comm.get_comm_manager().register_target("trtlab.cancel", _cancel)

    def after_each_draw(self, action: Callable[[], None]) -> None:
        self._frame.observe(lambda _: action(), "value")

    def _view_for(self, browser: str) -> View:
        return self._views[0]

    def _receive(self, content: dict[str, Any]) -> None:
        with self._lock:
            view = self._view_for(content.get("browser", ""))
            if action := view.actions.get(content.get("act", "")):
                if not content.get("quiet"):  # as typing and resizing are
                    for part in view.speakers:
                        part.message = None
                with action.func.__self__.acting():  # type: ignore[attr-defined]
                    action(*content["values"])
            view.answered = content["serial"] or view.answered
            self._answer(view)

    def _answer(self, view: View) -> None:
        self._draw_view(view)

    def _draw(self) -> None:
        with self._lock:
            for view in self._views:
                self._draw_view(view)

    def _draw_view(self, view: View) -> None:
        actions: dict[str, partial[None]] = {}
        speakers: list[Part] = []

        def act(method: Any, *arguments: Any) -> str:
            described = repr([method.__self__.serial, method.__name__, arguments])
            name = hashlib.blake2b(described.encode(errors="backslashreplace"), digest_size=6).hexdigest()
            actions[name] = partial(method, *arguments)
            return name

        def message_of(part: Part) -> Message | None:
            if part.message:
                speakers.append(part)
            return part.message

        template = _templates().get_template(self._template)
        drawn = _attempt(partial(template.render, act=act, message_of=message_of, **view.state))
        if drawn.error:  # the last frame stays, so that the user can click a way out
            page = html.fragment("message", drawn.error, "error") + Markup(view.html)
        else:
            page, view.html, view.actions, view.speakers = drawn.value, drawn.value, actions, speakers
        self._frame.value = json.dumps({"html": page, "answered": view.answered, "browser": view.browser})
