"""The pieces that every panel is made of."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import traitlets

from trtlab.core.errors import TrtlabError, UsageError
from trtlab.views import html

HERE = Path(__file__).parent


class View(anywidget.AnyWidget):
    """HTML that is replaced in place, so that redrawing makes no new widget."""

    _esm = (HERE / "view.js").read_text(encoding="utf-8")
    _css = html.asset("style.css") + (HERE / "lab.css").read_text(encoding="utf-8")
    html = traitlets.Unicode().tag(sync=True)

    def __init__(self, on_pick: Callable[[int], None] | None = None, **keywords: Any) -> None:
        super().__init__(**keywords)
        if on_pick:
            self.on_msg(lambda _, content, __: on_pick(content["pick"]))

    def show(self, macro: str, *arguments: Any) -> None:
        self.html = str(html.fragment(macro, *arguments))

    def say(self, text: str | None, kind: str = "") -> None:
        self.show("message", text, kind)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show an error here. In a callback it would otherwise vanish into Jupyter's log."""
        self.html = ""
        try:
            yield
        except (TrtlabError, OSError) as error:
            self.say(str(error), "error")
        except Exception as error:
            self.say(f"trtlab failed unexpectedly with {type(error).__name__}: {error}", "error")


class Panel(ipywidgets.VBox):
    def __init__(self) -> None:
        super().__init__()
        self.add_class("trt-panel")


def row(*children: ipywidgets.Widget) -> ipywidgets.HBox:
    return ipywidgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center", "grid_gap": "2px 10px"})


def button(text: str, action: Callable[[], Any], messages: View, primary: bool = False) -> ipywidgets.Button:
    def clicked(_: Any) -> None:
        with messages.reporting():
            action()

    made = ipywidgets.Button(description=text, button_style="primary" if primary else "", layout={"width": "auto"})
    made.on_click(clicked)
    return made


def _look(description: str, width: int | None) -> dict[str, Any]:
    size = f"{width}px" if width else "auto"
    return {"description": description, "style": {"description_width": "initial"}, "layout": {"width": size}}


def text_field(description: str, value: str = "", width: int = 260, placeholder: str = "") -> ipywidgets.Text:
    return ipywidgets.Text(value, placeholder=placeholder, **_look(description, width))


def dropdown(description: str, options: Any = (), width: int | None = None) -> ipywidgets.Dropdown:
    return ipywidgets.Dropdown(options=options, **_look(description, width))


def checkbox(description: str) -> ipywidgets.Checkbox:
    return ipywidgets.Checkbox(indent=False, **_look(description, None))


def set_options(control: ipywidgets.Dropdown, options: list[Any], value: Any) -> None:
    if list(control.options) != options:
        control.options = options
    control.value = value


def show_if(widget: ipywidgets.Widget, shown: object) -> None:
    widget.layout.display = None if shown else "none"


def number_in(field: ipywidgets.Text, kind: type) -> Any:
    """A field's number, or None if it is blank. Number widgets would correct bad input silently."""
    try:
        return kind(field.value) if field.value.strip() else None
    except ValueError:
        expected = "a whole number" if kind is int else "a number"
        raise UsageError(f"{field.description.lower()} must be {expected}, not {field.value!r}") from None


def path_in(field: ipywidgets.Text) -> Path:
    if not field.value.strip():
        raise UsageError(f"{field.description} needs a path")
    return Path(field.value.strip()).expanduser()
