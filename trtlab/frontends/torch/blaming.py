"""In a user's function of several ops, the op at which wrong values start."""

from contextlib import suppress

from trtlab.core.dtypes import Array
from trtlab.core.facts import Facts
from trtlab.core.network import Conversion, Layer
from trtlab.core.program import Program
from trtlab.frontends.torch.dynamo import place_facts
from trtlab.frontends.torch.models.truth import Stepper, widened
from trtlab.judge.drift import MAX_ERRORS, drift_of
from trtlab.trt.network.evaluator import evaluate
from trtlab.trt.network.semantics.base import LayerError, Undefined


def where_it_starts(program: Program, conversion: Conversion) -> Facts:
    record = program.source.record
    if record is None or conversion.partition is None:
        return ()
    names, wrong = conversion.partition.names, set[str]()
    for feed in program.feeds.values():
        truth = Stepper(widened(record), dict(zip((value.name for value in record.inputs), feed.values(), strict=True)))

        def observe(layer: Layer, arrays: list[Array], truth: Stepper = truth) -> None:
            for index, actual in zip(layer.outputs, arrays, strict=False):
                wanted = truth.value(names[index]) if index in names else None
                if wanted is not None and (
                    wanted.shape != actual.shape or drift_of(wanted, actual).exceeds(MAX_ERRORS["fp32"])
                ):
                    wrong.add(names[index])

        with suppress(LayerError, Undefined):
            evaluate(conversion.network, feed, rounding=False, observer=observe)
    first = next((step for step in record.steps if wrong.intersection(value.name for value in step.gives)), None)
    return place_facts(first) if first else ()
