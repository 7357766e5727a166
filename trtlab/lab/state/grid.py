"""The op and grid that are being assembled."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from markupsafe import Markup

from trtlab import api
from trtlab.api import Preview, Request, Scope, find_op, get_op, make_request, op_names, preview, takes_functions
from trtlab.core.case import names_a_function, op_name_of
from trtlab.core.errors import TrtlabError, UsageError
from trtlab.core.literals import Call, Code, source
from trtlab.core.options import check_count
from trtlab.core.values import Config, upper_first
from trtlab.lab.state.part import Memo, Part
from trtlab.lab.state.values import (
    Values,
    has_converter,
    name_in_notebook,
    notebook_converter,
    notebook_function,
    own_name,
)
from trtlab.space.latency_grids import LATENCY_GRIDS
from trtlab.space.op import Op
from trtlab.space.settings import BUILT_IN_CONVERTERS, RESERVED_NAMES, SETTINGS

DEFAULT_SAMPLE = 200
_MAIN_AXES = 3
_MAIN_SETTINGS = ("precision", "converter")
_MAX_SUGGESTIONS = 12


class Grid(Part):
    """Follows the op's name as it is typed, and keeps what was chosen for each op."""

    def __init__(self, op: str | Callable[..., Any] = "MaxPool") -> None:
        super().__init__(op="", sample=str(DEFAULT_SAMPLE), argument="")
        self.functions = {op_name_of(op): op} if callable(op) else {}  # those that the notebook may have no name for
        op = op_name_of(op) if callable(op) else op
        self.sample_seed = 0
        self.shows_code = False
        self._controls: dict[Op, dict[str, Values]] = {}
        self._main: dict[Op, list[str]] = {}
        self._preview = Memo()
        self._checked: tuple[object, Markup] | None = None
        self.select(op)

    @property
    def _op_name(self) -> str:
        return self.fields["op"].strip()

    @property
    def op(self) -> Op | None:
        with suppress(TrtlabError):
            return find_op(self._op_name)
        return None

    @property
    def why_no_op(self) -> str:
        try:
            return "" if find_op(self._op_name) or not self._op_name else f"No op is called {self._op_name}."
        except TrtlabError as error:  # such as a PyTorch function, where PyTorch is not installed
            return upper_first(str(error))

    def copy(self) -> "Grid":
        copy = Grid()
        copy.functions, copy.sample_seed = dict(self.functions), self.sample_seed
        if self.op:
            copy.select(self.op.name, {name: list(control.chosen) for name, control in self.controls.items()})
        copy.fields |= self.fields
        return copy

    @property
    def suggestions(self) -> list[str]:
        if takes_functions() and notebook_function(self._op_name):
            return [f"{self._op_name}()"]
        typed, names = self._op_name.lower(), op_names()
        near = get_close_matches(typed, [name.lower() for name in names], 5, 0.55)
        found = [name for key in near for name in names if name.lower() == key]
        return list(dict.fromkeys([*(name for name in names if typed in name.lower()), *found]))[:_MAX_SUGGESTIONS]

    @property
    def controls(self) -> dict[str, Values]:
        """Raises UsageError while the op's name is unknown."""
        op = get_op(self._op_name)
        if op not in self._controls:
            self.select(op.name)
        return self._controls[op]

    def select(self, op: str, grid: dict[str, list[Any]] | None = None, **fixed: Any) -> None:
        """Show an op with its default grid, or with the given grid and fixed values."""
        found = get_op(op)
        axes = found.default_grid if grid is None else grid
        chosen = {name: [value] for name, value in (found.defaults | fixed).items()}
        chosen |= {name: values for name, values in axes.items() if name not in fixed}
        further = [name for name in self._parameters(found)[1:] if name not in found.params]
        chosen = {name: [None] for name in further} | chosen
        params = found.params_in(chosen)
        self._controls[found] = {name: Values(found, name, chosen[name]) for name in params}
        # Attributes and inputs tell more than sizes do, and the more values one has, the more it can go wrong.
        varied = [name for name in params if (len(chosen[name]) > 1 or name in further) and name not in _MAIN_SETTINGS]
        varied.sort(key=lambda name: (params[name].role not in ("attribute", "input"), -len(chosen[name])))
        # A function has no grid, so its input's shape is the first thing to choose.
        shape = ["input_shape"] if names_a_function(found.name) else []
        self._main[found] = list(dict.fromkeys([*shape, *varied[:_MAIN_AXES], *_MAIN_SETTINGS]))
        self.fields["op"] = op

    def _function(self, name: str) -> Any:
        return notebook_function(name) or self.functions.get(name)

    def _subject(self) -> str | Callable[..., Any]:
        """Raises UsageError."""
        name = self._op_name
        if not name.endswith("()"):
            return name
        function = self._function(name)
        if function is None:
            raise UsageError(f"the notebook defines no function {name[:-2]}")
        return function

    def _parameters(self, op: Op) -> list[str]:
        function = self._function(op.name) if op.name.endswith("()") else None
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values() if function else ()
        names = [
            parameter.name
            for parameter in parameters
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        return [f"{name}_" if name in RESERVED_NAMES else name for name in names]

    def add_argument(self, name: str) -> None:
        """Adds an argument that a PyTorch function's default grid lacks."""
        with self.taking("argument", name):
            if self.op and (name := name.strip()):
                self.controls.setdefault(name, Values(self.op, name, [self.op.param(name).default]))
                self._main[self.op] = list(dict.fromkeys([*self._main[self.op], name]))
            self.fields["argument"] = ""

    def take(self, scope: Scope) -> None:
        """Show the grid of a scan."""
        op = get_op(scope.title)
        axes, fixed = (
            {name: values[name] for name in values if name in op.params or op.any_attribute}
            for values in (scope.axes, scope.fixed)
        )
        self.select(op.name, axes, **fixed)
        self.fields["sample"], self.sample_seed = str(scope.sample or "all"), scope.sample_seed

    @property
    def sections(self) -> tuple[list[Values], list[Values], list[Values]]:
        """The controls that are in view, the op's others, and the other settings. None moves as it is changed."""
        controls, op = self.controls, get_op(self._op_name)
        rest = [control for name, control in controls.items() if name not in self._main[op]]
        of_op = [control for control in rest if control.name not in SETTINGS or control.param.values]
        of_op.sort(key=lambda control: not control.param.values)
        return [controls[name] for name in self._main[op]], of_op, [control for control in rest if control not in of_op]

    def fix_the_folded(self) -> None:
        for control in (control for section in self.sections[1:] for control in section):
            control.fix()

    @property
    def has_latency_grid(self) -> bool:
        return self.op is not None and self.op.name in LATENCY_GRIDS

    def take_latency_grid(self) -> None:
        assert self.op
        self.select(self.op.name, LATENCY_GRIDS[self.op.name])

    def reset(self) -> None:
        self.select(self._op_name)

    @property
    def state(self) -> object:
        """Changes with anything that changes the scan."""
        controls = self.controls.values() if self.op else ()
        return self.op, self.fields["sample"], self.sample_seed, [control.labels for control in controls]

    def _arguments(self, function: Callable[[str], Any]) -> tuple[Config, Config]:
        """The grid, and the fixed values that aren't defaults. `function` stands in for a converter's name."""
        controls = self.controls
        for control in controls.values():
            if control.problems:
                raise UsageError(f"correct or clear what is typed for {control.name} first")
        chosen = {name: control.chosen for name, control in controls.items()}
        # Where the notebook has a converter named like a built-in one, the name means the notebook's.
        built_in = {name for name in BUILT_IN_CONVERTERS if not has_converter(name)}
        chosen["converter"] = [name if name in built_in else function(name) for name in chosen["converter"]]
        fixed = {
            name: values[0]
            for name, values in chosen.items()
            if len(values) == 1 and values != [controls[name].param.default]
        }
        return {name: values for name, values in chosen.items() if len(values) > 1}, fixed

    @property
    def _sample(self) -> int | None:
        if self.fields["sample"].strip().lower() in ("", "all"):
            return None
        sample = self.integer("sample", "the sample, unless it is all,")
        check_count("the sample", sample)
        return sample

    def request(self) -> Request:
        """Raises UsageError."""
        grid, fixed = self._arguments(notebook_converter)
        return make_request(self._subject(), grid, fixed, sample=self._sample, sample_seed=self.sample_seed)

    @property
    def preview(self) -> Preview:
        """Raises UsageError."""
        request = self.request()
        return self._preview.get(self.state, lambda: preview(request))

    def toggle_code(self) -> None:
        self.shows_code = not self.shows_code

    def code(self, **options: Any) -> str:
        """The call that repeats this scan."""
        grid, fixed = self._arguments(lambda name: Code(own_name(name)))
        sampling = {"sample": self._sample, "sample_seed": self.sample_seed}
        keywords = {"grid": grid, **fixed, **{name: value for name, value in sampling.items() if value}, **options}
        if not names_a_function(self._op_name):
            return source(Call("trtlab.scan", (self._op_name,), keywords))
        subject = self._subject()
        if name := name_in_notebook(subject):
            return source(Call("trtlab.scan", (Code(name),), keywords))
        if inspect.isfunction(subject) and subject.__name__.isidentifier():
            return source(Call("trtlab.scan", (Code(subject.__name__),), keywords))
        call = source(Call("trtlab.scan", (Code("subject"),), keywords))
        return f"subject = ...  # the {self._op_name[:-2]} that you gave to the lab\n{call}"

    def check(self, options: Config) -> None:
        """Judge the one case, or the grid's first valid one."""
        request, config = self.request(), self.preview.example.config
        converter = request.code.converters.get(config["converter"], config["converter"])
        result = api.check(self._subject(), **config | {"converter": converter} | options)
        self._checked = (self.state, options), result.html()

    def checked(self, options: Config) -> Markup | None:
        """The checked case, until the grid or the options change."""
        return self._checked[1] if self._checked and self._checked[0] == (self.state, options) else None
