"""What a grid holds, told before it is scanned."""

import itertools
import random
import time
from dataclasses import dataclass

from trtlab.core.case import Case
from trtlab.core.dtypes import Dims
from trtlab.core.endings import InvalidCase
from trtlab.core.values import counted
from trtlab.execution.scans.request import Request
from trtlab.frontends.registry import front_end_of

_BUDGET_SECONDS = 0.15  # it runs on every click
_MAX_LISTED = 20_000


@dataclass(frozen=True)
class Preview:
    text: str
    valid: int
    example: Case  # the first valid case, or else the first
    to_scan: str  # as in "144 cases"


def _shape_in_words(shape: Dims | None) -> str:
    if shape is None:
        return "?"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def preview(request: Request) -> Preview:
    """Counts valid cases while the budget lasts, and estimates their number beyond it."""
    sizes, total, rng = [len(values) for values in request.axes.values()], request.grid_size, random.Random(0)
    first = (0,) * len(sizes)
    if total <= _MAX_LISTED:
        points = iter(rng.sample(list(itertools.product(*map(range, sizes))), total))
    else:
        points = (tuple(map(rng.randrange, sizes)) for _ in itertools.count())
    deadline, seen, valid = time.monotonic() + _BUDGET_SECONDS, 0, []
    for point in points:
        seen += 1
        if request.is_valid(point):
            valid.append(point)
        if time.monotonic() > deadline:
            break
    example = request.case_at(first if request.is_valid(first) else min(valid, default=first))
    try:
        shapes = front_end_of(example).output_shapes(example)
        outputs = ", ".join(map(_shape_in_words, shapes))
        verdict = f"gives {outputs if any(shapes) or shapes == [()] else 'what its reference returns'}"
    except InvalidCase as reason:
        verdict = f"is invalid: {reason}"
    if total == 1:
        return Preview(f"1 case. It {verdict}.", len(valid), example, "1 case")
    count = f"{len(valid):,}" if seen == total else f"about {float(f'{len(valid) / seen * total:.2g}'):,.0f}"
    to_scan = counted(request.count, "case")
    if request.count < total and seen == total:  # a sample takes only valid cases
        to_scan = counted(min(request.count, len(valid)), "case")
    elif request.count < total and len(valid) / seen * total < 2 * request.count:
        to_scan = f"up to {to_scan}"
    return Preview(
        f"The grid has {total:,} cases, {count} of them valid. The first {verdict}.", len(valid), example, to_scan
    )
