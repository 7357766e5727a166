"""One case, from top to bottom. This runs in a worker."""

import hashlib
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from trtlab.core.case import Case, Subject, names_a_function
from trtlab.core.dtypes import Array, Dims, Feed
from trtlab.core.endings import BuildFailed, CaseEnded, NoOutputShape, Rejected
from trtlab.core.errors import OutOfDate, UnavailableError, UsageError
from trtlab.core.facts import fact, quoted, sentence
from trtlab.core.findings import FindingKind
from trtlab.core.network import Conversion, Layer, Network, kinds_digest
from trtlab.core.outcome import Attachments, Build, Digests, Kernel, Outcome
from trtlab.core.program import Program
from trtlab.core.status import SILENT_FAULTS, Reason, Stage, Status
from trtlab.core.task import Answer, Shipped, Task, Unchanged, first_outcome
from trtlab.core.values import encodable
from trtlab.core.verdict import Verdict, signature_of
from trtlab.frontends.registry import front_end_named, model_front_end_of
from trtlab.judge import evidence
from trtlab.judge.blame import engines_judgement, with_blame
from trtlab.judge.judging import Judge, Judgement, NoValues, Outputs, Unrounded
from trtlab.reach.recording import recording
from trtlab.reach.sources import Sources
from trtlab.trt.build import Engine
from trtlab.trt.convert import ConverterFunction, convert_with
from trtlab.trt.host import EngineHost
from trtlab.trt.kernels import with_kernels
from trtlab.trt.network.branches import Branches
from trtlab.trt.network.evaluator import Observer, evaluate
from trtlab.trt.network.products import Workload, outputs_after_fp32_products
from trtlab.trt.network.semantics.base import LayerError, Meaningless, NegativeIndex, Undefined
from trtlab.trt.shared_builds import is_fully_read


class Stages:
    """Takes a case through its stages. Each adds to `outcome`, so one that raises loses nothing of those before it."""

    def __init__(self, task: Task, host: EngineHost) -> None:
        self.task, self.host = task, host
        self.outcome = first_outcome(task, host.environment, Verdict(Reason.TRTLAB_BUG, Stage.STARTING))
        self._blank = self.outcome
        self._is_unchanged = False
        self._conversion: Conversion | None = None
        self._engine: Engine | None = None
        self._kernels: list[Kernel] | None = None  # all of the engine's
        self._program: Program | None = None
        self._function: ConverterFunction | None = None
        self.pending: deque[Callable[[], None]] = deque([self.prepare, self.expect, *self._from_converting()])

    def _from_converting(self) -> list[Callable[[], None]]:
        return [self.convert, self.build, self.evaluate, self.judge, self.execute, self.locate]

    def run(self) -> Answer:
        while self.pending:
            self.advance()
        return self.answer()

    def advance(self) -> None:
        """Does the next stage. Raises only for a fault in the user's op or in the install, which is no case's own."""
        stage = self.pending.popleft()
        try:
            stage()
        except (UsageError, UnavailableError, OutOfDate):
            raise
        except Exception as error:
            self.outcome = _ended_by(error, self.outcome, self.host.stage)
            self.pending = deque([] if stage == self.locate else [self.locate])
            if isinstance(error, Rejected | BuildFailed) and stage in (self.convert, self.build):
                self.pending.appendleft(partial(self.try_another_form, error))

    def prepare(self) -> None:
        """The front end makes a program of the case."""
        self.host.enter(Stage.PREPARING)
        task, front_end = self.task, installed_front_end(self.task)
        self._function = task.converter.open() if task.converter else None
        self._forms = front_end.prepare(task.case)
        self._program = next(self._forms)

    def expect(self) -> None:
        """The program's reference gives the expected outputs."""
        self.host.enter(Stage.REFERENCE)
        self._judge = Judge(self.program, self.task.options, self.task.case.expected)
        self.outcome = _with_reference(self._blank, self.task, self.program, self._judge)

    def convert(self) -> None:
        self.host.enter(Stage.CONVERTING)
        self._conversion = self._recorded_conversion()
        self.outcome = _with_conversion(self.outcome, self._conversion, self.task.case.is_model)
        if _is_as_before(self.task, self.outcome) and _is_fully_compared(self.network, self.program):
            self._is_unchanged = True
            self.pending.clear()
        else:
            require_shapes(self._conversion)

    def build(self) -> None:
        if self.outcome.depth == "convert":
            return
        task, settings = self.task, self.task.case.settings
        # A user's function can set what the reader does not see, so its builds are never shared.
        shared = None if task.converter else task.builds
        self._take_engine(
            self.host.build(self.conversion, self.program, settings, shared, self.outcome.depth, task.keep_files)
        )

    def _take_engine(self, engine: Engine) -> None:
        precision = self.task.case.settings.precision
        build = with_kernels(Build(engine.seconds, engine.size, engine.reused), engine.kernels, precision)
        self.outcome, self._engine, self._kernels = replace(self.outcome, build=build), engine, engine.kernels

    def try_another_form(self, refusal: Rejected | BuildFailed) -> None:
        """After a refusal, the front end may have another form of the program for the converter."""
        if isinstance(refusal, Rejected) and (program := next(self._forms, None)):
            self._program = program
            self.pending = deque([self.expect, *self._from_converting()])

    def evaluate(self) -> None:
        """Computes the network's layers in NumPy, at each point of the profile."""
        self.host.enter(Stage.EVALUATING)
        branches, self._workload = Branches(), Workload(self.network, self.program.main_feed)
        self._outputs: Outputs = {}
        for point, feed in self.program.feeds.items():
            is_timed = self.outcome.depth == "run" and not self._outputs
            self._outputs[point] = evaluated(
                self.network, feed, [branches.see, self._workload.see] if is_timed else [branches.see]
            )
        self.outcome = replace(self.outcome, notes=(*self.outcome.notes, *branches.notes))

    def judge(self) -> None:
        """Compares the layers' outputs with the expected ones. At depth run, the engine's have the last word."""
        self.host.enter(Stage.COMPARING)
        self._by_layers = self._judge.judge(self.network.output_infos, self._outputs, self._unrounded())
        if self.outcome.depth == "run":
            self.outcome = replace(self.outcome, layers_status=self._by_layers.verdict.status.value)
        else:
            self.outcome = _with_judgement(self.outcome, self.task, self._judge, self._by_layers, self._outputs)

    def execute(self) -> None:
        """At depth run: runs and times the engine, and judges its outputs."""
        if self.outcome.depth != "run":
            return
        outputs: Outputs = dict(self._executed(self.program.feeds))
        judge, by_layers = self._judge, self._by_layers
        if self.host.forces_tf32 and (lenient := judge.allowing_tf32(outputs_after_fp32_products(self.network))):
            judge, self.outcome = lenient, replace(self.outcome, notes=(*self.outcome.notes, fact("held_to_tf32")))
        # Where the layers bear their rounding, it can't be what fails the engine.
        unrounded = None if by_layers.verdict.status is Status.PASSED else self._unrounded()
        by_engine = engines_judgement(judge.judge(self.network.output_infos, outputs, unrounded), by_layers)
        self.outcome = with_blame(_with_judgement(self.outcome, self.task, judge, by_engine, outputs), by_layers)

    def locate(self) -> None:
        """Says at which nodes a fault starts.

        It comes last, however the case has ended. An op has nothing to locate, but a user's function may.
        """
        outcome, partition = self.outcome, self._conversion and self._conversion.partition
        if not partition:
            return
        verdict = outcome.verdict
        if verdict.status in SILENT_FAULTS and names_a_function(outcome.op):
            place = front_end_named(self.task.front_end).where_it_starts(self.program, self.conversion)
            verdict = replace(verdict, facts=verdict.facts + place)
        elif verdict.status in (Status.PASSED, Status.UNCHECKED) and verdict.reason is not Reason.TRTLAB_BUG:
            verdict = partition.fallback or verdict
        remarks = [
            fact("remark", text=found.message) for found in partition.findings if found.kind is FindingKind.LOST_WRITE
        ]
        self.outcome = replace(outcome, verdict=verdict, notes=(*outcome.notes, *remarks))

    def answer(self) -> Answer:
        task, outcome = self.task, self.outcome
        if self._is_unchanged or _is_refused_as_before(task, outcome):
            return Unchanged(outcome.reach)
        if task.keep_files and self._program:
            outcome = replace(outcome, attachments=replace(outcome.attachments, files=self._files()))
        keeps_evidence = task.keep_arrays or outcome.verdict.status is not Status.PASSED
        # The caller has the case's tensors and model, so they need not travel back.
        light = Case(Subject(task.case.subject.kind, task.case.op), task.case.config)
        return replace(outcome, case=light, evidence=evidence.as_data(outcome.evidence) if keeps_evidence else {})

    @property
    def program(self) -> Program:
        assert self._program
        return self._program

    @property
    def conversion(self) -> Conversion:
        assert self._conversion
        return self._conversion

    @property
    def network(self) -> Network:
        return self.conversion.network

    def _recorded_conversion(self) -> Conversion:
        """Also a converter that raises has run some of its lines."""
        if not self.task.case.is_op:
            return self._converted(self.program)
        with recording(sources_of_task(self.task)) as recorded:
            try:
                return self._converted(self.program)
            finally:
                self.outcome = replace(self.outcome, reach=recorded.reach)

    def _converted(self, program: Program) -> Conversion:
        """Raises Rejected."""
        case, tensorrt = self.task.case, self.host.tensorrt
        tensorrt.take_errors()
        if self._function is not None:
            return convert_with(self._function, tensorrt, program)
        return front_end_named(self.task.front_end).converters(case.op)[case.settings.converter](tensorrt, program)

    def _unrounded(self) -> Unrounded | None:
        if not any(info.dtype.itemsize == 2 for info in self.network.tensors):
            return None
        return lambda point: evaluated(self.network, self.program.feeds[point], rounding=False)

    def _executed(self, feeds: dict[str, Feed]) -> dict[str, list[Array]]:
        """The engine's outputs for each feed. The first is timed. Raises RunFailed."""
        assert self._engine
        names, task = [info.name for info in self.network.output_infos], self.task
        program, budget = replace(self.program, feeds=feeds), task.options.timing_budget
        if self.conversion.definition is None:
            execution = self.host.execute_parts(self._engine, self.conversion, program, budget)
        else:
            execution = self.host.execute(self._engine, program, names, budget)
        self.host.enter(Stage.COMPARING)
        timing = execution.timing
        if self._workload.bytes:  # the evaluator got to the end
            timing = replace(timing, operations=self._workload.operations, bytes=self._workload.bytes)
        build = with_kernels(self.outcome.build, execution.kernels, task.case.settings.precision)
        self.outcome = replace(self.outcome, build=build, timing=timing)
        self._kernels = execution.kernels or self._kernels
        return execution.outputs

    def _files(self) -> dict[str, bytes]:
        definition = self._conversion.definition if self._conversion else None
        inputs = [] if definition is None else map(definition.get_input, range(definition.num_inputs))
        shapes = [tensor.name for tensor in inputs if tensor.is_shape_tensor]
        files = front_end_named(self.task.front_end).files(self.program, self.outcome, shapes)
        return files | ({"model.engine": self._engine.plan} if self._engine and self._engine.plan else {})


def installed_front_end(task: Task) -> Any:
    """The task's front end, with the user's part in it."""
    front_end, payload = front_end_named(task.front_end), task.user_op.open() if task.user_op else None
    if payload is not None or front_end.is_framework or not task.case.is_op:  # so that none lingers from another scan
        front_end.install(payload)
    for subject in filter(None, (task.case.subject, task.case.against)):
        if subject.weight_files:
            model_front_end_of(task.case).allow_files(subject.weight_files)
    return front_end


def sources_of_task(task: Task) -> Sources:
    return _sources_of(task.converter, task.user_op)


@lru_cache(maxsize=16)
def _sources_of(*parts: Shipped | None) -> Sources:
    """Each scan ships its code anew, so an edited file is read again."""
    return Sources({file: text for part in parts if part for file, text in part.texts.items()})


def require_shapes(conversion: Conversion) -> None:
    if conversion.lacks_shapes:
        raise NoOutputShape(conversion.warnings or "TensorRT can infer no shape for an output")


def evaluated(
    network: Network, feed: Feed, observers: Sequence[Observer] = (), rounding: bool = True
) -> list[Array] | NoValues:
    """The outputs of a network's layers, or why there are none."""

    def show(layer: Layer, values: list[Array]) -> None:
        for observer in observers:
            observer(layer, values)

    try:
        return evaluate(network, feed, rounding, show)
    except Undefined as reason:
        shapes: list[Dims] = [array.shape for array in reason.stand_ins or ()]
        verdict = Verdict(Reason.UNDEFINED, Stage.EVALUATING, (quoted(reason),))
        return NoValues(
            verdict, shapes, isinstance(reason, Meaningless), reason.origin, isinstance(reason, NegativeIndex)
        )
    except LayerError as error:
        facts = (fact("inputs_dont_fit"), quoted(error))
        return NoValues(
            Verdict(Reason.INPUTS_DONT_FIT, Stage.EVALUATING, facts, signature_of(sentence(facts))), origin=error.origin
        )


def _ended_by(error: Exception, outcome: Outcome, stage: Stage) -> Outcome:
    trace = error.traceback if isinstance(error, CaseEnded) else "".join(traceback.format_exception(error))
    if isinstance(error, CaseEnded):
        verdict = error.verdict(stage)
        outcome = replace(outcome, notes=outcome.notes + error.notes, evidence=outcome.evidence | error.evidence)
    elif isinstance(error, MemoryError):
        verdict = Verdict(Reason.OUT_OF_MEMORY, stage, (fact("out_of_memory", doing=str(stage)),))
    else:
        bug = fact("own_bug", error=type(error).__name__, text=str(error), doing=str(stage))
        verdict = Verdict(Reason.TRTLAB_BUG, stage, (bug,), type(error).__name__)
    return replace(
        outcome, verdict=verdict, evidence=outcome.evidence | ({"traceback": encodable(trace)} if trace else {})
    )


def _is_refused_as_before(task: Task, outcome: Outcome) -> bool:
    """A case that gives no network can only be compared by its verdict."""
    earlier = task.earlier
    return bool(
        earlier
        and not outcome.digests.network
        and (outcome.verdict, outcome.digests) == (earlier.verdict, earlier.digests)
    )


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
        attachments=Attachments(expected=expected[0] if task.keep_arrays and expected else []),
    )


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


def _with_conversion(outcome: Outcome, conversion: Conversion, is_a_model: bool) -> Outcome:
    """A whole model is always judged anew, and its network takes long to hash."""
    network, notes = conversion.network, outcome.notes + conversion.notes
    if conversion.warnings and not network.lacks_shapes:
        notes += (fact("complained", text=conversion.warnings),)
    kinds = kinds_digest((layer.type, layer.params) for layer in network.layers)
    digests = Digests("" if is_a_model else network.digest, outcome.digests.expected, kinds)
    return replace(outcome, notes=notes, digests=digests, evidence={"layers": network} | conversion.evidence)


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
        usual_verdict=judgement.usual_verdict,
        notes=outcome.notes + judgement.notes,
        accuracy=judgement.accuracy(task.options.tolerance),
        evidence=outcome.evidence | shown,
        attachments=replace(outcome.attachments, outputs=next(iter(arrays.values())) if task.keep_arrays else []),
    )
