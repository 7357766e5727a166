"""The options of a call: how cases are judged, as opposed to what they are."""

import math
import os
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from trtlab.core.environment import DEPTHS, DRIVERS, EDITIONS
from trtlab.core.errors import UsageError, unknown
from trtlab.core.files import user_path

DEFAULT_TIMEOUT = 120.0


@dataclass(frozen=True)
class Options:
    depth: str | None = None  # None: the deepest that the machine allows
    edition: str | None = None
    driver: str | None = None
    rtol: float | None = None
    atol: float | None = None
    tolerance: float = 1.0  # multiplies the tolerance
    timeout: float = DEFAULT_TIMEOUT
    baseline: bool = False  # also time ONNX Runtime on the CPU
    plugins: tuple[str, ...] = ()
    timing_budget: float = 1.0  # the seconds for which a latency may be measured, if its median is not stable sooner

    def __post_init__(self) -> None:
        for name, valid in (("depth", DEPTHS), ("edition", EDITIONS), ("driver", DRIVERS)):
            value = getattr(self, name)
            if value is not None and str(value).lower() not in valid:
                raise unknown(name, value, valid)
            object.__setattr__(self, name, value and value.lower())
        for name in ("rtol", "atol"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), zero_allowed=True)
        libraries = [self.plugins] if isinstance(self.plugins, str | os.PathLike) else self.plugins
        object.__setattr__(self, "plugins", tuple(os.path.abspath(user_path(library)) for library in libraries))
        check_number("tolerance", self.tolerance)
        check_number("timeout", self.timeout)
        check_number("timing_budget", self.timing_budget)
        if self.timing_budget > max(self.timeout / 2, Options.timing_budget):
            raise UsageError(f"a timing_budget of {self.timing_budget:g} s needs a timeout of twice that or more")

    @property
    def libraries(self) -> tuple[str, ...]:
        """The plugins for TensorRT."""
        return tuple(path for path in self.plugins if path not in self.scripts)

    @property
    def scripts(self) -> tuple[str, ...]:
        """The plugins for Torch-TensorRT: Python files that register converters."""
        return tuple(path for path in self.plugins if path.endswith(".py"))

    def judges_like(self, other: "Options") -> bool:
        """Whether the two differ at most in depth and in what suits a machine."""
        names = ("rtol", "atol", "tolerance", "baseline", "plugins")
        return all(getattr(self, name) == getattr(other, name) for name in names)


def take_options(keywords: dict[str, Any]) -> Options:
    """Remove the options from a call's keywords. None stands for the default."""
    given = {field.name: keywords.pop(field.name) for field in fields(Options) if field.name in keywords}
    return Options(**{name: value for name, value in given.items() if value is not None})


def check_number(name: str, value: object, zero_allowed: bool = False) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise UsageError(f"{name} must be a number, not {value!r}")
    if value < 0 or (value == 0 and not zero_allowed):
        raise UsageError(f"{name} must be {'0 or more' if zero_allowed else 'above 0'}, not {value!r}")


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}")
