"""In a user's function of several ops, the op at which wrong values start."""

from contextlib import suppress

from trtlab.core.dtypes import Array
from trtlab.core.facts import Facts
from trtlab.core.network import Conversion, Layer, Network
from trtlab.core.program import Program
from trtlab.frontends.torch.dynamo import place_facts
from trtlab.frontends.torch.models.record import Record
from trtlab.frontends.torch.models.truth import Stepper, widened
from trtlab.judge.drift import MAX_ERRORS, drift_of
from trtlab.trt.network.evaluator import evaluate
from trtlab.trt.network.semantics.base import LayerError, Undefined


def where_it_starts(program: Program, conversion: Conversion) -> Facts:
    """A wrong converter shows best without rounding, and an overflow only with it."""
    record = program.source.record
    if record is None or conversion.partition is None:
        return ()
    for rounding in (False, True) if record.has_halves else (False,):
        wrong = _wrong_values(program, record, conversion.network, conversion.partition.names, rounding)
        for step in record.steps:
            if wrong.intersection(value.name for value in step.gives):
                return place_facts(step)
    return ()


def _wrong_values(
    program: Program, record: Record, network: Network, names: dict[int, str], rounding: bool
) -> set[str]:
    # Even without rounding, a constant has only the digits of its type.
    dtypes = {value.dtype for value in record.values.values()}
    limit = MAX_ERRORS["bf16" if "bfloat16" in dtypes else "fp16" if "float16" in dtypes else "fp32"]
    wrong: set[str] = set()
    for feed in program.feeds.values():
        truth = Stepper(widened(record), dict(zip((value.name for value in record.inputs), feed.values(), strict=True)))

        def observe(layer: Layer, arrays: list[Array], truth: Stepper = truth) -> None:
            for index, actual in zip(layer.outputs, arrays, strict=False):
                wanted = truth.value(names[index]) if index in names else None
                if wanted is not None and (wanted.shape != actual.shape or drift_of(wanted, actual).exceeds(limit)):
                    wrong.add(names[index])

        with suppress(LayerError, Undefined):
            evaluate(network, feed, rounding, observe)
    return wrong
