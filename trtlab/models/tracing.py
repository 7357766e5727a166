"""Following each tensor of TensorRT's network against the truth, with both computed in step."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx

from trtlab.core.audit import Finding, FindingKind
from trtlab.core.case import Settings
from trtlab.core.dtypes import Array, Feed, is_float, widen
from trtlab.core.errors import Rejected, RunFailed
from trtlab.core.network import Layer, Network
from trtlab.core.program import Program
from trtlab.frontends.onnx.parser import parse
from trtlab.frontends.onnx.reference import RANDOM
from trtlab.judge.drift import MAX_ERRORS, Drift, drift_of
from trtlab.models.cutting import Serving, cut
from trtlab.models.errand import Errand, unshelved
from trtlab.models.flow import may_hold_masks
from trtlab.models.node_runner import NodeRunner
from trtlab.models.points import Point
from trtlab.models.stepping import Stepper
from trtlab.network.branches import Branches
from trtlab.network.evaluator import evaluate
from trtlab.network.semantics.base import LayerError, Undefined
from trtlab.trt.build import Engine

LOCAL_FUNCTIONS = "the parser fails at the model's local functions"


@dataclass(frozen=True)
class TraceOrder:
    model: Path  # tidied
    serving: Serving
    settings: Settings
    depth: str
    cuts: frozenset[str]
    against: Path | None = None  # tidied
    written: Path | None = None  # the model with its local functions, if it has any


@dataclass
class Trace:
    """At one point. The dicts go by the name of the tensor."""

    place: int
    tensors: dict[str, Drift] = field(default_factory=dict)
    misshapen: dict[str, str] = field(default_factory=dict)  # how the shape or type differs
    outputs: dict[str, Drift] = field(default_factory=dict)
    engine_outputs: dict[str, Drift] = field(default_factory=dict)  # at depth run
    engine_forces_tf32: bool = False
    empty: set[str] = field(default_factory=set)  # the outputs whose truth is all zero or has no values
    undefined: set[str] = field(default_factory=set)  # the outputs whose truth is all NaN
    with_nan: set[str] = field(default_factory=set)  # those where it has some
    findings: list[Finding] = field(default_factory=list)


@dataclass
class Traces:
    by_point: list[Trace] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def trace_model(errand: Errand, order: TraceOrder) -> Traces:
    return _Tracer(errand, order).run()


class _Truth:
    """A model with every 16-bit type widened."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph, self._runner = model.graph, NodeRunner(model, is_widened=True)
        self.ops = {name: node.op_type for node in model.graph.node for name in node.output}

    def at(self, point: Point) -> Stepper:
        feed = {name: widen(array) for name, array in point.feed.items()}
        return Stepper(self.graph, self._runner, feed, point.sizes)


class _Tracer:
    def __init__(self, errand: Errand, order: TraceOrder) -> None:
        self._errand, self._order = errand, order
        self._model = unshelved(order.model)
        self._own = _Truth(self._model)
        self._truth = _Truth(unshelved(order.against)) if order.against else self._own
        self._pairs = _output_pairs(self._model.graph, self._truth.graph)
        # Inside, the other model is the truth only where it has a tensor of the same name and operator.
        shared = {name for name, op in self._own.ops.items() if self._truth.ops.get(name) == op}
        self._is_related = 2 * len(shared) > sum(op not in ("Cast", "Constant") for op in self._truth.ops.values())
        self._followed = shared | self._pairs.keys() if self._is_related else set(self._own.ops)
        self._masks = may_hold_masks(self._model.graph) | may_hold_masks(self._truth.graph)
        self._random = {node.name for node in self._model.graph.node if node.op_type in RANDOM}
        self._branches = Branches()

    def run(self) -> Traces:
        order, traces = self._order, Traces()
        self._errand.tell("converting the whole model")
        network, program, engine = self._converted()
        if network is None:
            return traces
        for place in order.serving.usable:
            point, trace = order.serving.points[place], Trace(place)
            feed = self._feed(point, network)
            if feed is not None and (wanted := self._follow(point, network, feed, trace)):
                if order.written and not traces.by_point and not order.cuts and not self._random:
                    self._compare_as_written(program, feed, wanted, trace)
                if engine and _is_within(program, feed):
                    self._execute(engine, program, network, feed, wanted, trace)
            traces.by_point.append(trace)
        traces.notes += self._branches.notes
        if order.cuts:
            traces.notes.append("The errors leave out the nodes that can't be built: the truth stands in for those.")
        if self._random:
            traces.notes.append(f"{min(self._random)} draws random numbers, so the layers were given the truth's.")
        return traces

    def _converted(self) -> tuple[Network | None, Program, Engine | None]:
        order, bench = self._order, self._errand.bench()
        model = cut(self._model, order.cuts | self._random, order.serving.survey)
        program = order.serving.program(model)
        if not model.graph.output:
            return None, program, None
        conversion = parse(bench.tensorrt, program)
        engine = bench.build(conversion, program, order.settings, None, "run") if order.depth == "run" else None
        return conversion.network, replace(program, source=None), engine

    def _feed(self, point: Point, network: Network) -> Feed | None:
        """With the truth in place of each node that was cut out."""
        feed = dict(point.feed)
        infos = {network.tensors[index].name: network.tensors[index] for index in network.inputs}
        if missing := infos.keys() - feed.keys():
            for step in self._own.at(point).steps():
                self._errand.tell(f"computing what is left out at {point}: {step.node.name}")
                values = step.computed.values
                feed |= {name: np.asarray(values[name]) for name in missing & values.keys()}
                if infos.keys() <= feed.keys():
                    break
        if infos.keys() - feed.keys():
            return None
        with np.errstate(over="ignore"):
            return {name: feed[name].astype(info.dtype, copy=False) for name, info in infos.items()}

    def _follow(self, point: Point, network: Network, feed: Feed, trace: Trace) -> dict[str, Array]:
        """Fills in the trace, and gives the truth of the outputs."""
        truth = self._truth.at(point)
        guide = truth if self._is_related else self._own.at(point)

        def observe(layer: Layer, values: list[Array]) -> None:
            self._branches.see(layer, values)
            for index, actual in zip(layer.outputs, values, strict=False):
                name = network.tensors[index].name
                if name in self._followed and isinstance(wanted := guide.value(name), np.ndarray):
                    self._errand.tell(f"following the tensors at {point}: {len(trace.tensors):,} so far")
                    if wanted.size != actual.size or (wanted.shape != actual.shape and wanted.size > 1):
                        trace.misshapen[name] = _other_shape(wanted, actual)
                    else:
                        trace.tensors[name] = drift_of(wanted, actual, name in self._masks)

        try:
            outputs = evaluate(network, feed, observer=observe)
        except (Undefined, LayerError) as error:
            trace.findings.append(self._ending(error, point, trace))
            return {}
        wanted = {}
        for info, actual in zip(network.output_infos, outputs, strict=True):
            name = self._name_in_model(info.name)
            if name not in self._pairs:
                if self._order.cuts and name in trace.tensors and is_float(actual.dtype):
                    trace.outputs[name] = trace.tensors[name]  # it leads into a node that was cut out
            elif isinstance(value := truth.value(self._pairs[name]), np.ndarray):
                wanted[info.name] = value
                self._compare(name, value, actual, trace)
            else:
                why = next(iter(truth.failures.values()), "nothing computes it")
                message = f"at {point}, the truth has no value for the output {name}: {why}"
                trace.findings.append(Finding(FindingKind.UNCHECKED, None, message))
        return wanted

    def _name_in_model(self, output: str) -> str:
        """An output that is also an input has a suffix in the network."""
        return output if output in self._own.ops else output.removesuffix("/output")

    def _ending(self, error: Undefined | LayerError, point: Point, trace: Trace) -> Finding:
        """Why the layers give no outputs. A wrong shape on the way is the likelier cause."""
        for node in self._model.graph.node:
            for name in trace.misshapen.keys() & node.output:
                return Finding(FindingKind.WRONG, node.name, f"at {point}, {trace.misshapen[name]}")
        if isinstance(error, Undefined):
            return Finding(FindingKind.UNCHECKED, error.origin, f"at {point}, {error}")
        return Finding(FindingKind.SHAPE, error.origin, f"at {point}, TensorRT's network can't run: {error}")

    def _compare(self, name: str, wanted: Array, actual: Array, trace: Trace) -> None:
        if wanted.shape != actual.shape:
            trace.misshapen[name] = _other_shape(wanted, actual)
        elif not (is_float(wanted.dtype) and is_float(actual.dtype)) and wanted.dtype != actual.dtype:
            trace.misshapen[name] = f"it has type {actual.dtype.name}, where the truth has {wanted.dtype.name}"
        trace.outputs[name] = Drift(np.inf) if name in trace.misshapen else drift_of(wanted, actual)
        if not wanted.size or (is_float(wanted.dtype) and not wanted.any()):
            trace.empty.add(name)
        elif is_float(wanted.dtype) and not np.isfinite(wanted).any():
            trace.undefined.add(name)
        elif is_float(wanted.dtype) and np.isnan(wanted).any():
            trace.with_nan.add(name)

    def _compare_as_written(self, program: Program, feed: Feed, wanted: dict[str, Array], trace: Trace) -> None:
        """The parser expands local functions in its own way."""
        assert self._order.written
        self._errand.tell("converting the model with its local functions")
        try:
            network = parse(
                self._errand.bench().tensorrt, replace(program, source=unshelved(self._order.written))
            ).network
            outputs = dict(zip((info.name for info in network.output_infos), evaluate(network, feed), strict=True))
        except (Rejected, LayerError, Undefined) as error:
            trace.findings.append(Finding(FindingKind.REJECTED, None, f"{LOCAL_FUNCTIONS}: {error}"))
            return
        for name in outputs.keys() & wanted.keys() & trace.outputs.keys():
            drift = (
                drift_of(wanted[name], outputs[name]) if outputs[name].shape == wanted[name].shape else Drift(np.inf)
            )
            if drift != trace.outputs[name] and drift.exceeds(2 * trace.outputs[name].error + MAX_ERRORS["fp32"]):
                message = f"{LOCAL_FUNCTIONS}: the output {name} differs from that with the functions expanded"
                trace.findings.append(Finding(FindingKind.WRONG, None, message))

    def _execute(
        self, engine: Engine, program: Program, network: Network, feed: Feed, wanted: dict[str, Array], trace: Trace
    ) -> None:
        self._errand.tell(f"running the engine at {self._order.serving.points[trace.place]}")
        names = [info.name for info in network.output_infos]
        bench = self._errand.bench()
        trace.engine_forces_tf32 = bench.forces_tf32
        try:
            execution = bench.execute(engine, replace(program, feeds={"opt": feed}), names, None)
        except RunFailed as error:
            trace.findings.append(Finding(FindingKind.RUN_FAILED, None, str(error)))
            return
        for name, actual in zip(names, execution.outputs["opt"], strict=True):
            if name in wanted:
                is_alike = actual.shape == wanted[name].shape
                drift = drift_of(wanted[name], actual) if is_alike else Drift(np.inf)
                trace.engine_outputs[self._name_in_model(name)] = drift


def _is_within(program: Program, feed: Feed) -> bool:
    return all(
        np.less_equal(low, feed[name].shape).all() and np.less_equal(feed[name].shape, high).all()
        for name, (low, _, high) in program.profile.items()
        if name in feed
    )


def _other_shape(wanted: Array, actual: Array) -> str:
    return f"it has shape {list(actual.shape)}, where the truth has {list(wanted.shape)}"


def _output_pairs(graph: onnx.GraphProto, truth: onnx.GraphProto) -> dict[str, str]:
    """By name where the truth has them all, and otherwise by position."""
    names, others = ([value.name for value in side.output] for side in (graph, truth))
    return dict(zip(names, names if set(names) <= set(others) else others, strict=True))
