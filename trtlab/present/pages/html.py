"""HTML fragments that the lab and the report share. Jinja escapes every value."""

import base64
import math
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from trtlab.analysis.causes import Cause
from trtlab.core.outcome import Outcome
from trtlab.core.status import FAILURES, Status
from trtlab.core.values import counted, label, percent, upper_first
from trtlab.present.export.snippets import Snippet
from trtlab.present.maps.marks import MARKS, Mark, ink_on, mark_among_ops, mark_of
from trtlab.present.maps.metrics import Scale
from trtlab.present.numbers import number
from trtlab.present.pages.values import channels_of, excerpt
from trtlab.space.settings import SETTINGS
from trtlab.store.notes import latest_mark
from trtlab.store.table import Table, value_of

MAX_CHANNELS = 8
WIDE_PICTURE, NARROW_PICTURE = 176, 104
MODEL_SCRIPTS = ("dagre.min.js", "model.js")
_GRADIENT_STOPS = 24


def asset(name: str) -> str:
    return (files("trtlab.present.pages") / "templates" / name).read_text(encoding="utf-8")


def _gradient(scale: Scale) -> str:
    spaced = (np.geomspace if scale.log else np.linspace)(scale.low, scale.high, _GRADIENT_STOPS)
    return ", ".join(
        f"{scale.colour(v)} {i / len(spaced):.1%} {(i + 1) / len(spaced):.1%}" for i, v in enumerate(spaced)
    )


def _breakable(name: str) -> Markup:
    return Markup("_<wbr>").join(name.split("_"))


def _mark_in(table: Table, cause: Cause) -> Mark:
    """The mark that this has on the run's first map."""
    return (mark_among_ops if table.has_many_ops else mark_of)(cause)


def _tone_of(status: str) -> str:
    if status in (*FAILURES, "newly failing", "still failing"):
        return "bad"
    return "good" if status in (Status.PASSED, "fixed") else ""


@cache
def environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("trtlab.present.pages")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {
        "label": label,
        "number": number,
        "share": lambda share: "" if share is None else percent(round(share, 6)),
        "ink": ink_on,
        "gradient": _gradient,
        "counted": counted,
        "upper_first": upper_first,
        "breakable": _breakable,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    templates.globals |= {
        "MARKS": MARKS,
        "nothing": frozenset(),
        "latest_mark": latest_mark,
        "mark_in": _mark_in,
        "tone_of": _tone_of,
        "case_title": case_title,
        "depth_in_words": depth_in_words,
    }
    return templates


def fragment(macro: str, *arguments: Any, **keywords: Any) -> Markup:
    return getattr(environment().get_template("parts.html").module, macro)(*arguments, **keywords)


def case_title(table: Table, outcome: Outcome) -> str:
    """What sets a case apart from the others of its run."""
    if outcome.case.is_model:
        return f"{outcome.op}, the whole model"
    if not outcome.case.is_op:
        if outcome.is_fault or not outcome.case.nodes[1:]:
            return f"{outcome.op} {', '.join(outcome.case.nodes) or outcome.case.node}"
        return f"{outcome.op} {outcome.case.node} and {len(outcome.case.nodes) - 1} like it"
    names = table.scans[-1].scope.grids.get(outcome.op) or [
        name for name, values in table.axes.items() if len(values) > 1
    ]
    values = [
        f"{name}={label(value)}" for name in names if (value := value_of(outcome, name)) is not None and name != "op"
    ]
    return " ".join(([outcome.op] if "op" in table.axes else []) + values) or outcome.op


def depth_in_words(table: Table) -> str:
    """What was done with a run's cases, and with which TensorRT."""
    if not table.outcomes:
        return "no results"
    done = {"convert": "converted, not built", "build": "built, not run", "run": "run and timed"}
    partly = "partly " if len(table.depths) > 1 else ""
    devices = "" if table.depths == ["convert"] else f" ({table.devices})"
    return f"{table.tools} · {partly}{done[table.depths[-1]]}{devices}"


def figures_in_words(outcome: Outcome) -> list[str]:
    figures = []
    if outcome.error is not None and math.isfinite(outcome.error):
        largest = outcome.accuracy.max_abs_error
        figures.append(
            f"error {number(outcome.error)} of the tolerance"
            + ("" if largest is None else f" (max abs {number(largest)})")
        )
    if outcome.timing.median_ms is not None:
        flags = [name.replace("_", " ") for name in ("noisy", "launch_bound") if getattr(outcome.timing, name)]
        details = ", ".join([f"p95 {number((outcome.timing.p95_ms or 0) * 1000)}", *flags])
        figures.append(f"latency {number(outcome.timing.median_ms * 1000)} µs ({details})")
    rates = {"TFLOP/s": outcome.timing.tflops, "GB/s": outcome.timing.gb_per_s}
    figures += [f"{number(rate)} {unit}" for unit, rate in rates.items() if rate]
    if outcome.build.seconds is not None:
        figures.append(
            f"built in {number(outcome.build.seconds * 1000)} ms{' (reused)' if outcome.build.reused else ''}"
        )
    if outcome.is_screened:
        figures.append("screened: built in a shared engine, with no time, size or kernels of its own")
    if outcome.reference_ms is not None:
        figures.append(f"ONNX Runtime on the CPU {number(outcome.reference_ms * 1000)} µs")
    return figures


def _input_in_brief(summary: dict[str, Any]) -> str:
    value = f" {label(summary['value'])}" if "value" in summary else ""
    return f"{'constant ' if summary['constant'] else ''}{summary['dtype']}{label(summary['shape'])}{value}"


def case_html(
    outcome: Outcome,
    limit: float,
    evidence: dict[str, Any],
    snippet: Snippet,
    cause: Cause | None = None,
    most_channels: int = MAX_CHANNELS,
    pixels: int = WIDE_PICTURE,
) -> Markup:
    """`limit` is the factor on the tolerance."""
    config = outcome.case.parameters
    hidden = () if outcome.case.is_op else ("attributes", "freeze", "nodes", "inputs", "input_sets")
    shown = {name: value for name, value in config.items() if value is not None and name not in hidden}
    if outcome.case.node_attributes is not None:
        shown |= {
            f"input{index}": _input_in_brief(summary) for index, summary in enumerate(config["inputs"]) if summary
        }
    # A model's node has the types of its inputs, whatever the precision is left at.
    always = ("precision", "converter", "opset") if outcome.case.is_op else ("converter", "opset")
    tensors = {
        side: excerpt(evidence[side], evidence.get("worst"), evidence.get("ratios"), limit)
        for side in ("expected", "actual")
        if side in evidence
    }
    return fragment(
        "case",
        outcome,
        attributes={name: value for name, value in shown.items() if name not in SETTINGS},
        settings={
            name: value
            for name, value in shown.items()
            if name in SETTINGS and (value != SETTINGS[name].default or name in always)
        },
        figures=figures_in_words(outcome),
        evidence=evidence,
        tensors=tensors,
        channels=channels_of(evidence, most_channels, pixels),
        cause=cause,
        snippet=snippet,
    )
