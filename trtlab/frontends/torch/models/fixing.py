"""The compile options, decompositions and casts that cure what earlier audits of a PyTorch model found."""

from collections.abc import Iterator
from dataclasses import replace

from trtlab.core.case import Case
from trtlab.core.endings import CaseEnded
from trtlab.core.findings import Change
from trtlab.core.options import Options
from trtlab.core.status import Status
from trtlab.core.values import Config, counted
from trtlab.frontends.protocol import Failure, FixedCopy, FixOrder, Tell
from trtlab.frontends.torch import dynamo
from trtlab.frontends.torch.models.casting import narrowed, steps_to_narrow, without_idle_writes
from trtlab.frontends.torch.models.flow import node_graph
from trtlab.frontends.torch.models.lifting import surveyed
from trtlab.frontends.torch.models.opened import has_a_cure
from trtlab.frontends.torch.models.points import points_of
from trtlab.frontends.torch.models.programs import one_program
from trtlab.frontends.torch.models.record import Record, from_bytes, to_bytes
from trtlab.frontends.torch.models.replacements import REPLACEMENTS
from trtlab.judge.judging import Judge
from trtlab.trt.build import build
from trtlab.trt.edition import TensorRT
from trtlab.trt.network.evaluator import evaluate
from trtlab.trt.network.semantics.base import LayerError, Undefined

_KEPT_OUT = "torch_executed_ops"


def fix(order: FixOrder, tensorrt: TensorRT, tell: Tell) -> FixedCopy:
    """Raises InvalidCase."""
    record, options = from_bytes(order.case.subject.model or b""), dict(order.case.config["compile_options"] or {})
    steps, changes, cures = {step.name: step for step in record.steps}, [], dict[object, list[str] | None]()
    for failure in (failure for failure in order.failures if failure.finding.node in steps):
        step = steps[failure.finding.node or ""]
        if not (has_a_cure(failure.finding) or (failure.case and not order.precision)):
            continue
        tell(f"looking for the narrowest cure of {step.name}")
        key = id(failure.case) if failure.case else step.name
        if key not in cures:
            cures[key] = _ops_to_keep_out(failure, options, tensorrt)
        ops = cures[key]
        if ops is None and step.function in REPLACEMENTS and not step.is_replaced and not step.effect:
            steps[step.name] = replace(step, is_replaced=True)
            changes.append(Change(step.name, step.op, "decomposed in fixed.model, since no option keeps it whole"))
        elif ops := failure.lowered_ops if ops is None and has_a_cure(failure.finding) else ops:
            options = _keeping_out(options, ops)
            changes.append(Change(step.name, step.op, f"{', '.join(ops)} {'stay' if ops[1:] else 'stays'} in PyTorch"))
    if options.get(_KEPT_OUT) and options.get("require_full_compilation"):
        del options["require_full_compilation"]
        changes.append(Change(None, None, "Leave out require_full_compilation, which lets no op stay in PyTorch."))
    if options.get(_KEPT_OUT) and order.has_lost_its_engines:
        options.setdefault("min_block_size", 1)
    changed, narrow = replace(record, steps=list(steps.values())), set[str]()
    if order.precision:
        changed, narrow, change = _cast(without_idle_writes(changed), order, tell)
        changes.append(change)
    is_same = not narrow and changed.steps == record.steps
    model = order.case.subject.model or b"" if is_same else to_bytes(changed)
    return FixedCopy(
        replace(order.case.subject, model=model),
        list(dict.fromkeys(changes)),
        narrow,
        frozenset(),
        {"compile_options": options or None},
    )


def _cast(record: Record, order: FixOrder, tell: Tell) -> tuple[Record, set[str], Change]:
    assert order.precision
    survey = surveyed(record, points_of(record, order.case.input_sets, order.variations), tell)
    graph = node_graph(record)
    narrow = steps_to_narrow(record, graph, survey, order.precision, order.pinned, order.drifts)
    floats = [
        step
        for step in record.steps
        if any(value.dtype == "float32" and value.name in graph.data for value in step.gives)
    ]
    kept = sorted({step.function for step in floats if step.name not in narrow})
    words = f"Cast {counted(len(narrow), 'node')} of fixed.model to {order.precision}."
    words += f" Some nodes of {', '.join(kept)} stay in fp32." if kept else ""
    return narrowed(record, narrow, order.precision), narrow, Change(None, None, words)


def _keeping_out(options: Config, ops: list[str]) -> Config:
    return options | {_KEPT_OUT: sorted({*options.get(_KEPT_OUT, ()), *(f"torch.ops.{op}" for op in ops)})}


def _ops_to_keep_out(failure: Failure, options: Config, tensorrt: TensorRT) -> list[str] | None:
    """The fewest of the ops that a node is lowered to. The option takes kinds of ops, so each costs the whole model.

    None if the node passes alone, or fails even with all of them in PyTorch.
    """
    case, ops = failure.case, failure.lowered_ops
    if case is None or not _passes(case, _keeping_out(options, ops), tensorrt):
        return None
    for op in _commonest_first(failure):
        if _passes(case, _keeping_out(options, rest := [other for other in ops if other != op]), tensorrt):
            ops = rest
    return ops


def _commonest_first(failure: Failure) -> Iterator[str]:
    """A node that is lowered to one op leaves no choice."""
    if len(failure.lowered_ops) > 1:
        yield from sorted(failure.lowered_ops, key=lambda op: -failure.op_counts[op])


def _passes(case: Case, options: Config, tensorrt: TensorRT) -> bool:
    own = (case.config["compile_options"] or {}) | {_KEPT_OUT: options[_KEPT_OUT]}
    try:
        program = one_program(replace(case, config=case.config | {"compile_options": own}))
        conversion = dynamo.convert(tensorrt, program)
        if conversion.network.lacks_shapes:
            return False
        if tensorrt.edition == "rtx":  # classic TensorRT needs the GPU for that, and the next audit will tell
            build(tensorrt, conversion, program, case.settings)
        outputs = {point: evaluate(conversion.network, feed) for point, feed in program.feeds.items()}
    except (CaseEnded, LayerError, Undefined):
        return False
    judgement = Judge(program, Options()).judge(conversion.network.output_infos, dict(outputs))
    return judgement.verdict.status in (Status.PASSED, Status.UNCHECKED)
