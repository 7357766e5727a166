"""A copy of a record that computes in 16 bits wherever its values allow."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from trtlab.core.dtypes import PRECISIONS, peak_of
from trtlab.core.findings import FP16_MAX, FP16_MIN, HEADROOM
from trtlab.core.graph import NodeGraph, Role
from trtlab.core.model import Survey
from trtlab.core.values import words
from trtlab.frontends.torch.models.flow import numbers_in
from trtlab.frontends.torch.models.record import Record, Step, Value, ref

_SUMS = words(
    "batch_norm cumsum group_norm instance_norm layer_norm log_softmax mean norm rms_norm softmax std sum var"
)
_PRODUCTS = words("addmm bmm conv1d conv2d conv3d convolution einsum embedding linear matmul mm")


def steps_to_narrow(
    record: Record, graph: NodeGraph, survey: Survey, precision: str, pinned: Collection[str], drifts: int
) -> set[str]:
    """Each time that a copy has drifted too far, a further kind of step stays in fp32."""
    with_epsilon, narrow = set[str](), set[str]()
    for step in record.steps:
        floats, node = _float_inputs(record, step), graph.named[step.name]
        if not floats or node.role is Role.MEASURES or not graph.data.intersection(node.outputs):
            continue
        tensors = [*floats, *node.outputs]
        if precision == "fp16" and _has_an_epsilon(step):
            with_epsilon.update(node.outputs)
        if precision == "fp16" and not _all_fit_fp16(record, survey, step, tensors):
            continue
        if step.name in pinned or with_epsilon.intersection(tensors) or _is_delicate(step, drifts):
            continue
        names_a_type = any(map(_is_a_type, (*step.args, *step.kwargs.values())))
        if step.target.startswith("aten.") and not names_a_type and record.overwritten.isdisjoint(tensors):
            narrow.add(step.name)
    return narrow


def _float_inputs(record: Record, step: Step) -> list[str]:
    values = map(record.values.__getitem__, step.reads)
    return [value.name for value in values if value.dtype == "float32" and value.dims is not None]


def _is_delicate(step: Step, drifts: int) -> bool:
    if drifts == 1:
        return step.function in (*_SUMS, "add")
    return drifts > 1 and step.function not in _PRODUCTS


def _has_an_epsilon(step: Step) -> bool:
    """A normalisation adds its own in fp32."""
    return step.function not in _SUMS and any(0 < abs(number) < FP16_MIN for number in numbers_in(step.args))


def _all_fit_fp16(record: Record, survey: Survey, step: Step, tensors: list[str]) -> bool:
    has_a_huge_number = any(isinstance(number, float) and abs(number) > FP16_MAX for number in numbers_in(step.args))
    return not has_a_huge_number and all(_fits_fp16(record, survey, name) for name in tensors)


def _is_a_type(argument: Any) -> bool:
    return isinstance(argument, dict) and "float" in argument.get("torch", "")


def _fits_fp16(record: Record, survey: Survey, name: str) -> bool:
    if name in record.weights:
        return peak_of(record.weights[name]) <= FP16_MAX
    seen = survey.tensors.get(name)
    return seen is not None and seen.peak * HEADROOM <= FP16_MAX and seen.least_peak >= FP16_MIN * HEADROOM


def without_idle_writes(record: Record) -> Record:
    """A step such as `relu_` becomes `relu` where nothing else reads the tensor that it writes to."""
    readers = [name for step in record.steps for name in step.reads] + record.outputs
    fresh, steps = set[str](), []
    for step in record.steps:
        target = step.reads[0] if step.effect == "write" else None
        if (
            target in fresh
            and readers.count(target or "") == 1
            and step.function in ("add", "hardtanh", "mul", "relu", "silu")
        ):
            step = replace(step, target=step.target.replace("_.", "."), effect="")
        if not step.effect:
            fresh.update(value.name for value in step.gives)
        steps.append(step)
    return replace(record, steps=steps)


def narrowed(record: Record, narrow: set[str], precision: str) -> Record:
    """The inputs and outputs keep their types. A weight is stored in each type that its readers take."""
    half = PRECISIONS[precision].name
    forms: dict[tuple[str, str], str] = {(name, value.dtype): name for name, value in record.values.items()}
    steps, weights = list[Step](), dict(record.weights)

    def form(name: str, dtype: str, reader: Step) -> str:
        if (name, dtype) not in forms:
            forms[name, dtype] = new = name if dtype == "float32" and name in record.outputs else f"{name} as {dtype}"
            if name in weights:
                weights[new] = weights[name].astype(PRECISIONS[precision])
            else:
                source = forms.get((name, "float32")) if dtype == half else forms[name, half]
                value = Value(new, dtype, record.values[name].dims)
                steps.append(
                    Step(
                        f"{new}/cast",
                        "aten.to.dtype",
                        [ref(source or name), {"torch": dtype}],
                        {},
                        [value],
                        module=reader.module,
                        source=reader.source,
                    )
                )
        return forms[name, dtype]

    for step in record.steps:
        dtype = half if step.name in narrow else "float32"
        floats = {name: form(name, dtype, step) for name in _float_inputs(record, step)}
        changed = step.with_names(floats)
        outputs = list(step.outputs)
        for place, value in enumerate(outputs if step.name in narrow else ()):
            if value and value.dtype == "float32":
                del forms[value.name, "float32"]
                forms[value.name, half] = f"{value.name} as {half}" if value.name in record.outputs else value.name
                outputs[place] = Value(forms[value.name, half], half, value.dims)
        steps.append(replace(changed, outputs=outputs))
        for value in (value for value in step.gives if value.name in record.outputs):
            form(value.name, value.dtype, step)
    read = {*record.outputs, *(name for step in steps for name in step.reads)}
    return replace(record, steps=steps, weights={name: array for name, array in weights.items() if name in read})
