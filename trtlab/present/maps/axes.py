"""A run's axes as a map shows them: each case's position on each, with a long axis cut into bins."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.core.values import label
from trtlab.store.table import Table

_MAX_UNSORTED = 12  # a short axis keeps the order that it was given in
_MAX_CODE = 2**16

AxisNames = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    labels: list[str]
    values: list[Any]  # for a bin, its label
    codes: Array  # for each case, the position of its label

    def binned(self, most: int, cuts: Collection[Any] = ()) -> "Axis":
        """The axis with neighbouring values joined into at most `most` bins.

        A bin also ends after each value of `cuts`.
        """
        count = len(self.labels)
        if count <= most:
            return self
        wanted = [position + 1 for position, value in enumerate(self.values) if value in cuts][: most // 3]
        even = most - len(wanted)
        starts = sorted({*(count * number // even for number in range(even)), *wanted} - {count})
        labels = [
            self.labels[start] if end == start + 1 else f"{self.labels[start]}…{self.labels[end - 1]}"
            for start, end in zip(starts, [*starts[1:], count], strict=True)
        ]
        return Axis(self.name, labels, list(labels), np.searchsorted(starts, self.codes, "right") - 1)


def axis_of(table: Table, name: str, rows: Array) -> Axis:
    """A map's axis for the cases at the positions `rows` of the table. Values that none of them has are left out."""
    declared = list(table.axes[name])
    if all(type(value) in (int, float) for value in declared) and len(declared) > _MAX_UNSORTED:
        declared.sort()
    positions = {label(value): position for position, value in enumerate(declared)}
    used, codes = np.unique(
        np.array([positions[text] for text in table.labels(name)], np.int64)[rows], return_inverse=True
    )
    values = [declared[position] for position in used]
    return Axis(name, list(map(label, values)), values, codes)


def combined(axes: Sequence[Axis], count: int) -> Array:
    """For each of `count` cases, a number that orders its combination of values, the first axis outermost."""
    codes = np.zeros(count, np.int64)
    for axis in axes:
        if codes.max(initial=0) * len(axis.labels) > _MAX_CODE:
            codes = np.unique(codes, return_inverse=True)[1]
        codes = codes * len(axis.labels) + axis.codes
    return codes
