"""HTML fragments that the lab and the report share. Jinja escapes every value."""

import base64
import math
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from trtlab.core.outcome import Outcome
from trtlab.core.values import label
from trtlab.export.repro import Repro
from trtlab.runs.notes import Note, latest_mark
from trtlab.runs.table import Table, value_of
from trtlab.space.settings import SETTINGS
from trtlab.views.error_map import error_png
from trtlab.views.marks import MARKS, RANKS, ink_on
from trtlab.views.metrics import Scale, number

_SHOWN_ROWS, _SHOWN_COLUMNS = 8, 7
_GRADIENT_STOPS = 24


def asset(name: str) -> str:
    return (files("trtlab.views") / "templates" / name).read_text(encoding="utf-8")


def _gradient(scale: Scale) -> str:
    spaced = (np.geomspace if scale.log else np.linspace)(scale.low, scale.high, _GRADIENT_STOPS)
    return ", ".join(
        f"{scale.colour(v)} {i / len(spaced):.1%} {(i + 1) / len(spaced):.1%}" for i, v in enumerate(spaced)
    )


@cache
def environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("trtlab.views")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {"label": label, "number": number, "ink": ink_on, "gradient": _gradient}
    templates.globals |= {"MARKS": MARKS, "latest_mark": latest_mark}
    return templates


def fragment(macro: str, *arguments: Any, **keywords: Any) -> Markup:
    return getattr(environment().get_template("parts.html").module, macro)(*arguments, **keywords)


def worst_first(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return sorted(outcomes, key=lambda each: (RANKS[each.shown_status], -(each.error or 0), each.id))


def case_title(table: Table, outcome: Outcome) -> str:
    """What sets a case apart from the others of its run."""
    if not outcome.case.is_op:
        alike = len(outcome.config.get("nodes", [None])) - 1
        return f"{outcome.op} {outcome.case.node}" + (f" and {alike} like it" if alike else "")
    names = table.scans[-1].scope.grids.get(outcome.op) or [
        name for name, values in table.axes.items() if len(values) > 1
    ]
    values = [
        f"{name}={label(value)}" for name in names if (value := value_of(outcome, name)) is not None and name != "op"
    ]
    return " ".join(([outcome.op] if "op" in table.axes else []) + values) or outcome.op


def figures_of(outcome: Outcome) -> list[str]:
    figures = []
    if outcome.error is not None and math.isfinite(outcome.error):
        figures.append(f"error {outcome.error:.3g} of the tolerance (max abs {outcome.accuracy.max_abs_error:.3g})")
    if outcome.timing.median_ms is not None:
        flags = [name.replace("_", " ") for name in ("noisy", "launch_bound") if getattr(outcome.timing, name)]
        details = ", ".join([f"p95 {(outcome.timing.p95_ms or 0) * 1000:.3g}", *flags])
        figures.append(f"latency {outcome.timing.median_ms * 1000:.4g} µs ({details})")
    if outcome.build.seconds is not None:
        figures.append(f"built in {outcome.build.seconds * 1000:.0f} ms{' (reused)' if outcome.build.reused else ''}")
    if outcome.reference_ms is not None:
        figures.append(f"ONNX Runtime on the CPU {outcome.reference_ms * 1000:.3g} µs")
    return figures


def _values(
    crop: dict[str, Any], worst: list[int] | None, ratios: dict[str, Any] | None, limit: float
) -> dict[str, Any]:
    """A small matrix of a cropped tensor around its worst value, each with whether it is wrong."""
    window, origin = crop["window"], crop["origin"]
    centre = [at - start for at, start in zip(worst or origin, origin, strict=True)]
    index: list[Any] = centre[:-2]
    for at, length, most in zip(centre[-2:], window[-2:], (_SHOWN_ROWS, _SHOWN_COLUMNS)[-len(window) :], strict=False):
        first = max(min(at - most // 2, length - most), 0)
        index.append(slice(first, min(first + most, length)))

    def matrix(values: list[Any]) -> list[list[Any]]:
        return np.atleast_2d(np.array(values, object).reshape(window)[tuple(index)]).tolist() if values else []

    values = matrix(crop["values"])
    wrong = matrix([each > limit for each in ratios["values"]] if ratios else [False] * len(crop["values"]))
    rows = [
        [(f"{v:.5g}" if isinstance(v, float) else v, w) for v, w in zip(*pair, strict=True)]
        for pair in zip(values, wrong, strict=True)
    ]
    places = zip(index, origin, strict=True)
    where = [f"{i.start + start}:{i.stop + start}" if isinstance(i, slice) else str(i + start) for i, start in places]
    return {"shape": crop["shape"], "where": ", ".join(where), "rows": rows}


def case_html(repro: Repro, evidence: dict[str, Any], notes: list[Note]) -> Markup:
    outcome, limit = repro.outcome, repro.options.tolerance
    config = outcome.case.parameters
    hidden = () if outcome.case.is_op else ("attributes", "freeze", "nodes", "inputs")
    shown = {name: value for name, value in config.items() if value is not None and name not in hidden}
    if outcome.case.node_attributes is not None:
        shown |= {f"input {index}": summary for index, summary in enumerate(config["inputs"]) if summary}
    tensors = {
        side: _values(evidence[side], evidence.get("worst"), evidence.get("ratios"), limit)
        for side in ("expected", "actual")
        if side in evidence
    }
    picture = None
    if ratios := evidence.get("error_map"):
        zoom = max(2, min(16, 200 // len(ratios), 240 // len(ratios[0])))
        picture = {"png": base64.b64encode(error_png(ratios, limit)).decode(), "width": zoom * len(ratios[0])}
    return fragment(
        "case",
        outcome,
        attributes={name: value for name, value in shown.items() if name not in SETTINGS},
        settings={
            name: value
            for name, value in shown.items()
            if name in SETTINGS and (value != SETTINGS[name].default or name in ("precision", "converter", "opset"))
        },
        figures=figures_of(outcome),
        evidence=evidence,
        tensors=tensors,
        picture=picture,
        snippet=repro.snippet(),
        notes=notes,
    )
