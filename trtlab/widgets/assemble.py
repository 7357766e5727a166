"""The panel in which a grid is put together."""

import inspect
import sys
from functools import partial
from typing import Any

import ipywidgets

from trtlab import api
from trtlab.core.errors import UsageError
from trtlab.core.values import Config
from trtlab.export.literals import Call, Code, source
from trtlab.frontends.registry import converter_names, get_op, op_names
from trtlab.scans.preview import preview
from trtlab.scans.request import Request, make_request
from trtlab.space.params import BOOL, Param
from trtlab.space.settings import BUILT_IN_CONVERTERS, DYNAMIC, SETTINGS
from trtlab.space.typed import typed_values
from trtlab.views import html
from trtlab.widgets.basics import Panel, View, button, number_in, row, text_field
from trtlab.widgets.values import Values

DEFAULT_SAMPLE = 200
_MAIN_SETTINGS = ("precision", "converter", "dynamic")


def notebook_converters() -> dict[str, Any]:
    """The notebook's functions that take (network, inputs, attrs), as they are defined now."""
    functions = {name: each for name, each in vars(sys.modules["__main__"]).copy().items() if inspect.isfunction(each)}
    return {
        name: each
        for name, each in functions.items()
        if name == each.__name__
        and each.__code__.co_argcount == 3
        and each.__code__.co_varnames[0] in ("network", "net")
    }


def _suggestions(param: Param) -> list[Any]:
    flags = [False, True] if param.value_type in (BOOL, DYNAMIC) else []
    return [
        *param.values[:1],
        param.default,
        *param.values,
        *flags,
        *(param.choices if not param.values else ()),
    ]


class Assemble(Panel):
    """Pick an op and the values of its parameters. The controls come from the op's declaration."""

    def __init__(self, op: str = "MaxPool") -> None:
        super().__init__()
        self.controls: dict[str, Values] = {}
        self._op = get_op(op)
        self.picker = ipywidgets.Combobox(
            options=op_names(),
            description="Op",
            placeholder="type to search",
            style={"description_width": "initial"},
        )
        self.sample = text_field("Sample", str(DEFAULT_SAMPLE), 130, "all")
        self._about, self._status, self._messages, self._output = View(), View(), View(), View()
        columns = {"grid_template_columns": "repeat(auto-fill, minmax(400px, 1fr))", "grid_gap": "0 12px"}
        self._main, self._more = ipywidgets.GridBox(layout=columns), ipywidgets.GridBox(layout=columns)
        self._check = button("Check this case", self.check, self._messages)
        show_code = button("Show as code", lambda: self._output.show("code", self.code()), self._messages)
        self.children = [
            row(self.picker, self._about),
            self._main,
            ipywidgets.Accordion([self._more], titles=["More settings"]),
            row(self.sample, self._check, show_code),
            self._status,
            self._messages,
            self._output,
        ]
        self.select(op)
        self.picker.observe(self._picked, "value")
        self.sample.observe(self._refresh, "value")

    def _picked(self, _: Any) -> None:
        typed, names = self.picker.value.strip(), op_names()
        self.picker.options = names  # the notebook may have declared more
        with self._about.reporting():
            if typed in names and get_op(typed) is not self._op:
                self.select(typed)
            elif typed not in names and any(typed.lower() in each.lower() for each in names):
                self._about.say(f"Pick one from the list. Below: {self._op.name}.")
            else:
                self._about.say(get_op(typed).summary)

    def select(self, op: str, grid: dict[str, list[Any]] | None = None, **fixed: Any) -> None:
        """Show an op with its default grid, or with the given grid and fixed values."""
        self._op = get_op(op)
        chosen = {name: [value] for name, value in self._op.defaults.items()}
        chosen |= self._op.default_grid if grid is None else grid
        chosen |= {name: [value] for name, value in fixed.items()}
        old = list(self.controls.values())
        self.controls = {name: self._control(name, param, chosen[name]) for name, param in self._op.params.items()}
        main = [
            name
            for name, param in self._op.params.items()
            if name in _MAIN_SETTINGS
            or param.values
            or name in fixed
            or name in (grid or ())
            or (name not in SETTINGS and not param.optional and param.default is not None)
        ]
        self._main.children = [self.controls[name] for name in main]
        self._more.children = [control for name, control in self.controls.items() if name not in main]
        for control in old:
            control.layout.close()
            control.close()
        self.picker.value = op
        self._about.say(self._op.summary)
        self._refresh()

    def _control(self, name: str, param: Param, chosen: list[Any]) -> Values:
        offered = _suggestions(param)
        if name == "converter":
            offered = [*converter_names(self._op.name), *notebook_converters()]
        control = Values(
            name,
            f"{param.doc} Takes {param.value_type.expected}.".strip(),
            offered,
            chosen,
            partial(self._parse, name),
        )
        control.observe(self._refresh, ["chosen", "error"])
        return control

    def _parse(self, name: str, text: str) -> list[Any]:
        functions = notebook_converters() if name == "converter" else {}
        values = typed_values(text, self._op.params[name])
        return [each if isinstance(each, str) and each in functions else self._op.parse(name, each) for each in values]

    def _arguments(self, function: Any) -> tuple[Config, Config]:
        """The grid, and the fixed values that aren't defaults. `function` stands in for a converter's name."""
        chosen = {name: control.values for name, control in self.controls.items()}
        chosen["converter"] = [each if each in BUILT_IN_CONVERTERS else function(each) for each in chosen["converter"]]
        fixed = {
            name: values[0]
            for name, values in chosen.items()
            if values != [self._op.defaults[name]] and len(values) == 1
        }
        return {name: values for name, values in chosen.items() if len(values) > 1}, fixed

    def _function(self, name: str) -> Any:
        if name not in notebook_converters():
            raise UsageError(f"the notebook no longer defines {name}")
        return notebook_converters()[name]

    def request(self) -> Request:
        """Raises UsageError."""
        for control in self.controls.values():
            if control.is_mistyped:
                raise UsageError(f"correct or clear what is typed for {control.name} first")
        return make_request(self._op.name, *self._arguments(self._function), sample=number_in(self.sample, int))

    def code(self) -> str:
        """The call that repeats this scan."""
        sample = self.request().sample
        grid, fixed = self._arguments(Code)
        return source(
            Call(
                "trtlab.scan",
                (self._op.name,),
                {"grid": grid, **fixed, **({"sample": sample} if sample else {})},
            )
        )

    def check(self) -> None:
        """Judge the one case, or the grid's first valid one."""
        request = self.request()
        config = preview(request).example.config
        result = api.check(
            self._op.name,
            **config | {"converter": request.code.converters.get(config["converter"], config["converter"])},
        )
        self._output.html = str(html.case_html(result._repro, result.evidence, []))

    def _refresh(self, _: Any = None) -> None:
        self._output.html = self._messages.html = ""
        self.controls["converter"].offer(list(notebook_converters()))
        with self._status.reporting():
            request = self.request()
            seen = preview(request)
            self._check.description = "Check this case" if request.grid_size == 1 else "Check one case"
            self._status.say(seen.text, "" if seen.valid else "warning")
