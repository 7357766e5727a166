"""One case, top to bottom. This runs in a worker."""

import hashlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from trtlab.core.case import Case
from trtlab.core.dtypes import Array, Dims
from trtlab.core.errors import BuildFailed, CaseEnded, Rejected, UnavailableError, UsageError
from trtlab.core.network import Conversion, Layer, Network, kinds_digest
from trtlab.core.outcome import Attachments, Build, Digests, Outcome
from trtlab.core.program import Program
from trtlab.core.status import Reason, Stage, Status
from trtlab.core.task import Answer, Task, Unchanged, first_outcome
from trtlab.core.values import encodable
from trtlab.core.verdict import Verdict, signature_of
from trtlab.frontends.onnx.commands import commands
from trtlab.frontends.protocol import Converter
from trtlab.frontends.registry import define, front_end_of
from trtlab.frontends.torch.own_code import OwnCode
from trtlab.judge import evidence
from trtlab.judge.blame import TF32_NOTE, engines_judgement, with_blame
from trtlab.judge.judging import Judge, Judgement, NoValues, Outputs
from trtlab.network.branches import Branches
from trtlab.network.evaluator import Observer, evaluate
from trtlab.network.products import Workload, outputs_after_fp32_products
from trtlab.network.semantics.base import LayerError, Meaningless, Undefined
from trtlab.trt.bench import Bench
from trtlab.trt.build import Engine
from trtlab.trt.convert import convert_with
from trtlab.trt.kernels import with_kernels
from trtlab.trt.shared_builds import is_fully_read

Defer = Callable[[Conversion, Program], bool]
"""Says whether it will see to a case's build itself."""

Steps = Iterator[Answer | None]
"""Gives None wherever other cases may take a turn, and in the end the answer."""


def _stages(task: Task, program: Program, bench: Bench, outcome: Outcome, defer: Defer | None) -> Steps:
    """Yields the outcome as it grows, so that a stage that raises loses nothing of those before it."""
    case, options = task.case, task.options

    yield None
    bench.enter(Stage.REFERENCE)
    judge = Judge(program, options, case.expected)
    yield (outcome := _with_commands(_with_reference(outcome, task, program, judge), program, None))

    # Converting and building are one turn, since TensorRT has one log for all cases.
    yield None
    bench.enter(Stage.CONVERTING)
    bench.tensorrt.take_errors()
    conversion = _converter(task)(bench.tensorrt, program)
    network = conversion.network
    yield (outcome := _with_commands(_with_conversion(outcome, conversion), program, conversion))
    if _is_as_before(task, outcome) and _is_fully_compared(network, program):
        yield Unchanged()
        return
    if network.lacks_shapes:
        raise _NoOutputShape(conversion.warnings or "TensorRT can infer no shape for an output")

    if outcome.depth == "build" and defer and defer(conversion, program):
        yield (outcome := replace(outcome, build=Build(screened=True)))
    elif outcome.depth != "convert":
        # A user's function can set what the reader does not see, so its builds are never shared.
        engine = bench.build(conversion, program, case.settings, None if task.converter else task.builds, outcome.depth)
        yield (outcome := _with_engine(outcome, task, engine))

    yield None
    bench.enter(Stage.EVALUATING)
    branches, workload = Branches(), Workload(network, program.main_feed)
    outputs: Outputs = {}
    for point in program.feeds:
        observers = [branches.see, workload.see] if outcome.depth == "run" and not outputs else [branches.see]
        outputs[point] = _evaluate(network, program, point, observer=partial(_show, observers))
    outcome = replace(outcome, notes=(*outcome.notes, *branches.notes))
    has_halves = any(info.dtype.itemsize == 2 for info in network.tensors)
    unrounded = partial(_evaluate, network, program, rounding=False) if has_halves else None

    yield None
    bench.enter(Stage.COMPARING)
    by_layers = judge.judge(network.output_infos, outputs, unrounded)
    if outcome.depth != "run":
        yield _with_judgement(outcome, task, judge, by_layers, outputs)
        return

    yield replace(outcome, layers_status=by_layers.verdict.status.value)
    execution = bench.execute(engine, program, [info.name for info in network.output_infos], options.timing_budget)
    bench.enter(Stage.COMPARING)
    if bench.forces_tf32 and (lenient := judge.allowing_tf32(outputs_after_fp32_products(network))):
        judge, outcome = lenient, replace(outcome, notes=(*outcome.notes, TF32_NOTE))
    # Where the layers bear their rounding, it can't be what fails the engine.
    unrounded = None if by_layers.verdict.status is Status.PASSED else unrounded
    by_engine = engines_judgement(judge.judge(network.output_infos, dict(execution.outputs), unrounded), by_layers)
    build = with_kernels(outcome.build, execution.kernels, case.settings.precision)
    timing = execution.timing
    if workload.bytes:  # the evaluator got to the end
        timing = replace(timing, operations=workload.operations, bytes=workload.bytes)
    outcome = replace(outcome, build=build, timing=timing)
    yield with_blame(_with_judgement(outcome, task, judge, by_engine, dict(execution.outputs)), by_layers)


def answer_of(steps: Steps) -> Answer:
    return next(step for step in steps if step is not None)


def case_steps(task: Task, bench: Bench, defer: Defer | None = None) -> Steps:
    """Raises only UsageError and UnavailableError, for a fault in a user's op or in the install: no case's own."""
    blank = outcome = first_outcome(task, bench.environment, Verdict(Reason.TRTLAB_BUG, Stage.STARTING))
    try:
        bench.enter(Stage.PREPARING)
        if task.user_op:
            define(task.user_op.open())
        elif task.framework:
            define(OwnCode())
        for program in front_end_of(task.case).prepare(task.case):
            try:
                for step in _stages(task, program, bench, blank, defer):
                    if isinstance(step, Outcome):
                        outcome = step
                    else:
                        yield step
                break
            except Rejected as refusal:
                outcome = _ended_by(refusal, outcome, bench.stage)
    except (UsageError, UnavailableError):
        raise
    except Exception as error:
        outcome = _ended_by(error, outcome, bench.stage)
    yield _answer(task, outcome)


def _answer(task: Task, outcome: Outcome) -> Answer:
    if (
        task.earlier
        and outcome.verdict == task.earlier.verdict
        and outcome.digests == task.earlier.digests
        and not outcome.digests.network
    ):
        return Unchanged()
    keeps_evidence = task.keep_arrays or outcome.verdict.status is not Status.PASSED
    # The caller has the case's tensors and model, so they need not travel back.
    light = Case(replace(task.case.subject, model=None), task.case.config)
    return replace(outcome, case=light, evidence=evidence.as_data(outcome.evidence) if keeps_evidence else {})


class _NoOutputShape(BuildFailed):
    reason = Reason.NO_OUTPUT_SHAPE


def _ended_by(error: Exception, outcome: Outcome, stage: Stage) -> Outcome:
    trace = error.traceback if isinstance(error, CaseEnded) else "".join(traceback.format_exception(error))
    if isinstance(error, CaseEnded):
        verdict = Verdict(error.reason, stage, str(error), signature_of(str(error)))
        outcome = replace(outcome, notes=outcome.notes + error.notes, evidence=outcome.evidence | error.evidence)
    elif isinstance(error, MemoryError):
        verdict = Verdict(Reason.OUT_OF_MEMORY, stage, f"the worker ran out of memory while {stage}")
    else:
        message = f"a bug in trtlab, and no fault of TensorRT's: {type(error).__name__}: {error}, while {stage}"
        verdict = Verdict(Reason.TRTLAB_BUG, stage, message, type(error).__name__)
    return replace(
        outcome, verdict=verdict, evidence=outcome.evidence | ({"traceback": encodable(trace)} if trace else {})
    )


def _converter(task: Task) -> Converter:
    if task.converter:
        return partial(convert_with, task.converter.open())
    return front_end_of(task.case).converters(task.case.op)[task.case.settings.converter]


def _is_as_before(task: Task, outcome: Outcome) -> bool:
    """Two of a framework's converters may make one network, and only the notes tell whose it was."""
    earlier = task.earlier
    return bool(
        earlier and outcome.digests == earlier.digests and (not task.framework or outcome.notes == earlier.notes)
    )


def _is_fully_compared(network: Network, program: Program) -> bool:
    """A network's digest covers neither the names of its inputs nor the settings that the reader does not see."""
    names = [network.tensors[index].name for index in network.inputs]
    return names == [declared.name for declared in program.inputs] and is_fully_read(network)


def _show(observers: Sequence[Observer], layer: Layer, values: list[Array]) -> None:
    for observer in observers:
        observer(layer, values)


def _evaluate(
    network: Network, program: Program, point: str, rounding: bool = True, observer: Observer | None = None
) -> list[Array] | NoValues:
    try:
        return evaluate(network, program.feeds[point], rounding, observer)
    except Undefined as reason:
        shapes: list[Dims] = [array.shape for array in reason.stand_ins or ()]
        return NoValues(
            Verdict(Reason.UNDEFINED, Stage.EVALUATING, str(reason)), shapes, isinstance(reason, Meaningless)
        )
    except LayerError as error:
        message = f"the network can't run on these inputs: {error}"
        return NoValues(Verdict(Reason.INPUTS_DONT_FIT, Stage.EVALUATING, message, signature_of(message)))


def _with_reference(outcome: Outcome, task: Task, program: Program, judge: Judge) -> Outcome:
    expected = list(judge.expected.values())
    arrays = [array for outputs in expected for array in outputs]
    hasher = hashlib.blake2b(repr([array.shape for array in arrays]).encode(), digest_size=8)
    for array in arrays:
        hasher.update(array.tobytes())
    return replace(
        outcome,
        notes=(*outcome.notes, *program.notes, *judge.notes),
        digests=Digests(expected=hasher.hexdigest()),
        reference_ms=program.reference.cpu_time_ms(program.main_feed) if task.options.baseline and expected else None,
        attachments=Attachments(
            expected=expected[0] if task.keep_arrays and expected else [],
            files=front_end_of(task.case).files(program) if task.keep_files else {},
        ),
    )


def _with_commands(outcome: Outcome, program: Program, conversion: Conversion | None) -> Outcome:
    """Only a conversion tells which inputs are shapes."""
    files = outcome.attachments.files
    if "model.onnx" not in files:
        return outcome
    inputs = map(conversion.definition.get_input, range(conversion.definition.num_inputs)) if conversion else ()
    shapes = [tensor.name for tensor in inputs if tensor.is_shape_tensor]
    text = commands(files["model.onnx"], program, outcome.case.settings, outcome.environment.edition, shapes)
    return replace(outcome, attachments=replace(outcome.attachments, files=files | {"commands.txt": text.encode()}))


def _with_conversion(outcome: Outcome, conversion: Conversion) -> Outcome:
    network, notes = conversion.network, outcome.notes + conversion.notes
    if conversion.warnings and not network.lacks_shapes:
        notes += (f"TensorRT complained during conversion: {conversion.warnings}",)
    kinds = kinds_digest((layer.type, layer.params) for layer in network.layers)
    digests = Digests(network.digest, outcome.digests.expected, kinds)
    return replace(outcome, notes=notes, digests=digests, evidence={"layers": network} | conversion.evidence)


def _with_engine(outcome: Outcome, task: Task, engine: Engine) -> Outcome:
    build = with_kernels(
        Build(engine.seconds, engine.size, engine.reused), engine.kernels, task.case.settings.precision
    )
    files = outcome.attachments.files | ({"model.engine": engine.plan} if task.keep_files else {})
    return replace(outcome, build=build, attachments=replace(outcome.attachments, files=files))


def _with_judgement(outcome: Outcome, task: Task, judge: Judge, judgement: Judgement, outputs: Outputs) -> Outcome:
    arrays = {point: [] if isinstance(values, NoValues) else values for point, values in outputs.items()}
    shown: dict[str, Any] = {}
    if task.keep_arrays or judgement.verdict.status is not Status.PASSED:
        expected = judge.expected.get(judgement.point, [])
        shown = (
            evidence.of_comparison(judgement.worst)
            if judgement.worst
            else evidence.of_arrays(expected, arrays[judgement.point])
        )
    return replace(
        outcome,
        verdict=judgement.verdict,
        notes=outcome.notes + judgement.notes,
        accuracy=judgement.accuracy(task.options.tolerance),
        evidence=outcome.evidence | shown,
        attachments=replace(outcome.attachments, outputs=next(iter(arrays.values())) if task.keep_arrays else []),
    )
