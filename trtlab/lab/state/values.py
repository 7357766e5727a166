"""The values that one parameter takes in a grid."""

import inspect
import sys
from contextlib import suppress
from typing import Any

from trtlab.api import converter_names
from trtlab.core.case import names_a_function
from trtlab.core.errors import UsageError
from trtlab.core.values import label
from trtlab.lab.state.part import Part
from trtlab.space.op import Op
from trtlab.space.params import BOOL, FLAG
from trtlab.space.settings import BUILT_IN_CONVERTERS, DYNAMIC, USUAL_SHAPE
from trtlab.space.typed import typed_values

_NETWORK_NAMES = ("network", "net", "ctx")


def _notebook() -> dict[str, Any]:
    return vars(sys.modules["__main__"]).copy()


def own_name(name: str) -> str:
    """A run adds a number to the name of a converter that is named like a built-in one."""
    plain_name = name.removesuffix("_2")
    return plain_name if plain_name in BUILT_IN_CONVERTERS and name not in _notebook() else name


def has_converter(name: str) -> bool:
    with suppress(UsageError):
        return bool(notebook_converter(name))
    return False


def notebook_converter(name: str) -> Any:
    """The notebook's function of this name, as it is defined now. Raises UsageError."""
    function = _notebook().get(own_name(name))
    if not inspect.isfunction(function):
        raise UsageError(f"the notebook defines no function {name}")
    try:
        inspect.signature(function).bind("network", "inputs", "attrs")
    except TypeError:
        raise UsageError(
            f"a converter is called as {name}(network, inputs, attrs), and this one takes {inspect.signature(function)}"
        ) from None
    return function


def notebook_function(name: str) -> Any:
    """The notebook's function of this name, with or without its brackets."""
    found = _notebook().get(name.removesuffix("()"))
    return found if inspect.isfunction(found) else None


def name_in_notebook(value: Any) -> str | None:
    return next((name for name, held in _notebook().items() if held is value and not name.startswith("_")), None)


def notebook_converters() -> dict[str, Any]:
    """Those that look like one, to offer unasked."""
    return {
        name: function
        for name, function in _notebook().items()
        if inspect.isfunction(function)
        and name == function.__name__
        and function.__code__.co_argcount == 3
        and function.__code__.co_varnames[0] in _NETWORK_NAMES
    }


class Values(Part):
    """Fixed, it has one value, which a pick replaces. Varied, it is an axis that each pick joins or leaves."""

    def __init__(self, op: Op, name: str, chosen: list[Any]) -> None:
        super().__init__(other="")
        self._op, self.name, self.param = op, name, op.param(name)
        self.chosen = chosen
        self.varies = len(chosen) > 1
        self._as_axis = chosen if self.varies else list(self.param.values)
        self._met = list(chosen)

    @property
    def offered(self) -> dict[str, Any]:
        """The values to choose from, by label."""
        param = self.param
        values = [*param.values[:1], param.default, *param.values, *(() if param.values else param.choices)]
        if self.name == "converter":
            values = [*converter_names(self._op.name), *notebook_converters()]
        elif param.value_type in (BOOL, DYNAMIC, FLAG):
            values += [param.parse(self.name, flag) for flag in (0, 1)]
        return {label(value): value for value in (*values, *self._met)}

    def words_for(self, offered: str) -> str:
        is_assumed = self.name == "input_shape" and offered == label(None) and names_a_function(self._op.name)
        return f"{label(USUAL_SHAPE)}, assumed" if is_assumed else offered

    @property
    def labels(self) -> list[str]:
        return list(map(label, self.chosen))

    @property
    def is_changed(self) -> bool:
        return self.chosen != [self.param.default]

    def _choose(self, labels: list[str]) -> None:
        self.chosen = [value for key, value in self.offered.items() if key in labels]
        if self.name == "converter":
            self._met += self.chosen

    def pick(self, picked: str) -> None:
        if not self.varies:
            self._choose([picked])
        elif self.labels == [picked]:
            raise UsageError("keep at least one value")
        else:
            self._choose(list({*self.labels} ^ {picked}))

    def vary(self) -> None:
        if not self.varies:
            self.varies = True
            self._choose([*self.labels, *map(label, self._as_axis)])

    def fix(self) -> None:
        if self.varies:
            self.varies, self._as_axis = False, self.chosen
            default = label(self.param.default)
            self._choose([default if default in self.labels else self.labels[0]])

    def add(self, text: str) -> None:
        """Take typed values. They join an axis, and replace a fixed value."""
        with self.taking("other", text):
            if text.strip():
                self.take([self._parsed(value) for value in typed_values(text, self.param)])
            self.fields["other"] = ""

    def take(self, values: list[Any]) -> None:
        self._met += values
        self._choose([*(self.labels if self.varies else ()), *map(label, values)])
        self.varies |= len(self.chosen) > 1

    def _parsed(self, value: Any) -> Any:
        if self.name == "converter" and value not in BUILT_IN_CONVERTERS and str(value) in _notebook():
            notebook_converter(value)
            return value
        try:
            return self._op.parse(self.name, value)
        except UsageError as error:
            hint = " For your own, define the function in the notebook first." if self.name == "converter" else ""
            raise UsageError(f"{error}{hint}") from None
