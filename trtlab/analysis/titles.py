"""A plain title for a cause."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence

from trtlab.analysis.splitting import PATTERNS_WITH_A_FIGURE, look_of
from trtlab.core.facts import quotation
from trtlab.core.outcome import Outcome
from trtlab.core.status import Pattern, Reason

_MAX_LENGTH = 76
_LAYER_NAME = re.compile(r"\[\w+\]-\[\S+\]-\[\S+\]: ")  # Torch-TensorRT's would fill a title
_WEIGHTS: dict[str, float] = {
    "": 0,
    Pattern.OTHER: 0.5,
    Pattern.EDGES: 0.3,  # in a small tensor, everything is at an edge
}
_OF_PATTERN = {
    Pattern.SCALED: "Values scaled",
    Pattern.OFFSET: "Values off by a constant",
    Pattern.SHIFTED: "Values shifted",
    Pattern.REVERSED: "Values reversed",
    Pattern.TRANSPOSED: "Values transposed",
    Pattern.PERMUTED: "Values in the wrong order",
    Pattern.EDGES: "Wrong at the borders",
    Pattern.NON_FINITE: "Stray NaN or infinity",
    Pattern.ROUNDING: "Accuracy lost to 16-bit rounding",
    Pattern.OTHER: "Wrong values",
}
_OF_REASON = {
    Reason.OUTPUT_COUNT: "Wrong number of outputs",
    Reason.OUTPUT_TYPE: "Wrong output type",
    Reason.INPUTS_DONT_FIT: "The network can't take its inputs",
    Reason.OUT_OF_MEMORY: "Runs out of memory while {stage}",
    Reason.DIED: "Crashes while {stage}",
    Reason.TOO_SLOW: "Times out while {stage}",
    Reason.ENGINE_FAILED: "Does not run: {message}",
    Reason.BUILDER_REFUSED: "Does not build: {message}",
    Reason.NO_OUTPUT_SHAPE: "Has no output shape: {message}",
    Reason.CONVERTER_REFUSED: "Refused: {message}",
}


def commonest_look(outcomes: Sequence[Outcome]) -> str:
    """Small or degenerate cases hide a pattern, so one that a good part shows beats having none."""
    counts = Counter(map(look_of, outcomes))
    return max(sorted(counts), key=lambda look: counts[look] * _WEIGHTS.get(look, 1))


def title_of(outcomes: Sequence[Outcome]) -> str:
    """The first outcome has the commonest look."""
    verdict = outcomes[0].verdict
    if faults := [finding for finding in outcomes[0].findings if finding.is_fault]:
        more = f", and {len(faults) - 1:,} more" if faults[1:] else ""
        return textwrap.shorten(f"The model fails: {faults[0].title}{more}", _MAX_LENGTH, placeholder="…")
    if verdict.symptom:
        alike = [outcome.verdict.symptom for outcome in outcomes if outcome.pattern == verdict.symptom.pattern]
        has_one_figure = verdict.symptom.pattern in PATTERNS_WITH_A_FIGURE and len(set(alike)) == 1
        title = f"Values {verdict.symptom.detail}" if has_one_figure else _OF_PATTERN[verdict.symptom.pattern]
        return f"{title}, from the engine only" if outcomes[0].blame == "builder" else title
    if verdict.reason is Reason.OUTPUT_SHAPE:
        is_usual = 4 * sum(outcome.verdict.signature == verdict.signature for outcome in outcomes) >= 3 * len(outcomes)
        return f"The output {verdict.signature}" if is_usual and verdict.signature else "Wrong shape"
    message = _LAYER_NAME.sub("", quotation(verdict.facts).split("; ")[0])  # TensorRT's first complaint
    title = _OF_REASON[verdict.reason].format(stage=verdict.stage, message=message)
    return textwrap.shorten(title, _MAX_LENGTH, placeholder="…")
