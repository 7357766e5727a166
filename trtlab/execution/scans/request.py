"""A user's call, checked and turned into cases."""

import itertools
import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from trtlab.core.case import Case, Kind, name_of, op_name_of
from trtlab.core.dtypes import Array
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import UsageError
from trtlab.core.limits import MAX_CASES
from trtlab.core.options import check_count
from trtlab.core.values import Config, plain
from trtlab.execution.user_code import UserCode
from trtlab.frontends.registry import FRONT_ENDS, check_converter, front_end_of, get_op, is_valid
from trtlab.space import sampling
from trtlab.space.given import UnfitValues, as_tensors, implied_config
from trtlab.space.op import Op
from trtlab.space.params import LIST_TYPES
from trtlab.space.settings import BUILT_IN_CONVERTERS
from trtlab.store.scan import Scope

_IDLE_CHANCE = 0.25  # of sampling a case, for each attribute that it varies to no effect
DEFAULT_GRID_SAMPLE = 1000  # a larger default grid is sampled unless the call gives `sample`


def grid_size(axes: Mapping[str, list[Any]]) -> int:
    return math.prod(map(len, axes.values()))


@dataclass(frozen=True, eq=False)
class Request:
    """A grid of one op. Functions stand in configs by name."""

    op: Op
    fixed: Config
    axes: dict[str, list[Any]]
    tensors: dict[str, Array] = field(default_factory=dict)
    code: UserCode = field(default_factory=UserCode)
    sample: int | None = None
    sample_seed: int = 0

    @property
    def grid_size(self) -> int:
        return grid_size(self.axes)

    @property
    def count(self) -> int:
        return min(self.grid_size, self.sample or self.grid_size)

    def values(self, setting: str) -> list[Any]:
        return self.axes.get(setting, [self.fixed.get(setting, self.op.defaults[setting])])

    def case_at(self, point: sampling.Point) -> Case:
        varied = {name: values[index] for (name, values), index in zip(self.axes.items(), point, strict=True)}
        return self.op.case(self.fixed | varied, self.tensors)

    def is_valid(self, point: sampling.Point) -> bool:
        return is_valid(self.case_at(point))

    def _interest(self, point: sampling.Point) -> float:
        if not self.op.idle:
            return 1
        config = self.case_at(point).config
        return _IDLE_CHANCE ** sum(
            name in self.axes and config[name] != self.axes[name][0] for name in self.op.idle(config)
        )

    def cases(self) -> Iterator[Case]:
        sizes = [len(values) for values in self.axes.values()]
        return map(self.case_at, sampling.sample(sizes, self.count, self.sample_seed, self.is_valid, self._interest))

    @cached_property
    def scope(self) -> Scope:
        return Scope(
            self.op.name,
            Kind.OP,
            self.axes,
            self.fixed,
            grid_size=self.grid_size,
            sample=self.sample,
            sample_seed=self.sample_seed,
            converters=self.code.origins,
            user_ops=self.code.op_origins([self.op.name]),
        )


def make_request(
    op: str | Op | Callable[..., Any],
    grid: Mapping[str, Any] | None,
    keywords: Mapping[str, Any],
    tensors: Mapping[str, Any] | None = None,
    sample: int | None = None,
    sample_seed: int = 0,
) -> Request:
    """Raises UsageError for any name or value that is wrong."""
    op_function = op if callable(op) else None
    if not isinstance(op, Op):
        op = get_op(op_name_of(op) if callable(op) else op)
    if sample is not None:
        check_count("sample", sample)
    check_count("sample_seed", sample_seed, least=0)
    if grid is not None and not isinstance(grid, Mapping):
        raise UsageError(f"grid must be a dict from names to lists of values, not {grid!r:.80}")
    parser = _Parser(op, (grid or {}).get("converter"))
    arrays = {op.operand_name(name): value for name, value in as_tensors(tensors).items()}
    fixed = {name: parser.value(name, value) for name, value in keywords.items()}
    axes = {name: parser.axis(name, values) for name, values in (grid or {}).items()}
    if both := fixed.keys() & axes.keys():
        raise UsageError(f"{', '.join(sorted(both))} is both fixed by a keyword and an axis of the grid")
    implied = implied_config(
        op, fixed | ({"precision": None} if "precision" in axes and op.any_attribute else {}), arrays
    )
    if arrays and (clash := implied.keys() & axes.keys() - {"input_dtype"}):
        raise UsageError(f"{', '.join(sorted(clash))} can't be an axis, because the given tensors fix it")
    fixed = {name: value for name, value in implied.items() if name not in axes} | fixed
    if op.whole_calls and (arrays or any(op.param(name).role != "setting" for name in fixed.keys() - {op.whole_calls})):
        fixed.setdefault(op.whole_calls, None)
    if grid is None:
        axes = {name: values for name, values in op.default_grid.items() if name not in fixed}
        if sample is None and grid_size(axes) > DEFAULT_GRID_SAMPLE:
            sample = DEFAULT_GRID_SAMPLE
    request = Request(
        op,
        fixed,
        axes,
        arrays,
        UserCode(parser.converters, [op_function] if op_function is not None else []),
        sample and int(sample),
        int(sample_seed),
    )
    if request.count > MAX_CASES:
        raise UsageError(f"this scan has {request.count:,} cases; the limit is {MAX_CASES:,}. Give a smaller sample.")
    for converter in request.values("converter"):
        if converter not in parser.converters:
            check_converter(op.name, converter)
    first = request.case_at((0,) * len(axes))
    for front_end in FRONT_ENDS:
        front_end.check_request(first, op_function if front_end.claims(op.name) else None, parser.converters.values())
    _check_tensors(request)
    return request


def _check_tensors(request: Request) -> None:
    """A tensor that is misnamed, or that the one case's type can't hold, is the caller's mistake and not a case's."""
    case = request.case_at((0,) * len(request.axes))
    try:
        front_end_of(case).output_shapes(case)
    except UnfitValues as error:
        if request.tensors and request.grid_size == 1:
            raise UsageError(str(error)) from None
    except InvalidCase:
        pass


class _Parser:
    def __init__(self, op: Op, converter_axis: Any) -> None:
        self._op = op
        # Users often call a function of theirs `fixed`. It keeps that name unless the grid has trtlab's too.
        has_both = isinstance(converter_axis, Collection) and "fixed" in [str(item).lower() for item in converter_axis]
        self._reserved = {name for name in BUILT_IN_CONVERTERS if name != "fixed" or has_both}
        self.converters: dict[str, Any] = {}

    def value(self, name: str, value: Any) -> Any:
        if name != "converter" or not callable(value):
            return self._op.parse(name, value)
        own = name_of(value)
        candidates = (own if number == 1 else f"{own}_{number}" for number in range(1, len(self.converters) + 3))
        unique = next(
            n for n in candidates if n.lower() not in self._reserved and self.converters.get(n, value) is value
        )
        self.converters[unique] = value
        return unique

    def axis(self, name: str, values: Any) -> list[Any]:
        values = list(itertools.islice(values, MAX_CASES + 1)) if isinstance(values, Iterator) else values
        if isinstance(values, Sized) and not isinstance(values, str | np.ndarray) and len(values) > MAX_CASES:
            raise UsageError(f"the axis {name} has {len(values):,} values; the limit is {MAX_CASES:,}")
        values = plain(sorted(values, key=repr) if isinstance(values, set) else values)
        if values == []:
            raise UsageError(f"the axis {name} has no values")
        # A lone value, even one that is itself a list, is an axis of one.
        is_one_list = isinstance(values, list) and self._op.param(name).value_type in LIST_TYPES
        if not isinstance(values, list) or (
            is_one_list and all(isinstance(item, int | float | str) for item in values)
        ):
            values = [values]
        parsed = (self.value(name, value) for value in values)
        return list({json.dumps(value): value for value in parsed}.values())
