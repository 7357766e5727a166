"""A part of a model, named by the tensors at which it starts and ends, as a model of its own."""

import re
from collections.abc import Sequence
from dataclasses import replace

import onnx

from trtlab.core.case import Case, Subject
from trtlab.core.dtypes import Feed
from trtlab.core.errors import UsageError, unknown
from trtlab.core.model import ModelParts, Point
from trtlab.frontends.onnx.graph import forget_inner_types, runtime_inputs
from trtlab.frontends.onnx.models.cutting import declared, dims_in_profile
from trtlab.frontends.onnx.models.flow import node_graph
from trtlab.frontends.onnx.models.node_runner import NodeRunner
from trtlab.frontends.onnx.models.points import choose_points
from trtlab.frontends.onnx.models.reading import check_case
from trtlab.frontends.onnx.models.stepping import Stepper
from trtlab.frontends.onnx.models.survey import survey
from trtlab.frontends.onnx.tidying import prune, tidied
from trtlab.frontends.onnx.weights import subject_of
from trtlab.frontends.protocol import Tell
from trtlab.judge.models.tracing import values_in

_OWN_SIZE = re.compile(r"size\d+")


def part_of(case: Case, start: Sequence[str], end: Sequence[str], tell: Tell) -> Case:
    """The whole model is run, which gives the part's inputs their values and their sizes.

    The case may also hold inputs and sizes for the part itself. Raises UsageError or InvalidCase.
    """
    model = _opened(case.subject, start, end)
    graph, ranges = node_graph(model.graph), case.config["dims"] or {}
    symbols = {dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim}
    own_ranges = {name: span for name, span in ranges.items() if _OWN_SIZE.fullmatch(name) and name not in symbols}
    own_sets = [given for given in case.input_sets if given.keys() & start]
    whole = replace(
        case,
        config=case.config | {"dims": {name: span for name, span in ranges.items() if name not in own_ranges}},
        input_sets=tuple(given for given in case.input_sets if not given.keys() & start),
    )
    check_case(whole)
    points, _ = choose_points(model, whole.config["dims"], whole.input_sets)
    runner = NodeRunner(model, is_widened=False)
    parts = ModelParts(points, survey(tell, model, points, runner))
    for name in (*start, *end):
        if name not in parts.survey.tensors or parts.survey.tensors[name].dims is None:
            raise UsageError(f"a part can't start or end at {name}, as running the model gives it no one rank")

    def inputs_at(point: Point) -> Feed:
        inner = values_in(Stepper(model.graph, runner, point.feed, point.sizes).keep(start), graph, start)
        return {name: array for name, array in point.feed.items() if name not in point.drawn} | inner

    sets = [*map(inputs_at, points[: len(whole.input_sets)]), *own_sets]
    dims, found = dims_in_profile(model.graph, inputs_at(points[parts.survey.best]), parts)
    inputs = [declared(name, parts.survey.tensors[name], dims[name]) for name in start]
    outputs = [declared(name, parts.survey.tensors[name], None) for name in end]
    part = _between(model, inputs, outputs)
    names = {value.name: value for value in runtime_inputs(part.graph)}
    for name in (name for name in start if name not in names):
        raise UsageError(f"nothing that the part gives is computed from {name}")
    for given in own_sets:
        _widen(found, given, names)
    used = {dim.dim_param for value in names.values() for dim in value.type.tensor_type.shape.dim}
    kept = {name: span for name, span in ranges.items() if name in used or name in own_ranges}
    sizes = {name: span for name, span in found.items() if name in used} | kept
    title = " ".join([case.op, *(f"{word} {', '.join(own)}" for word, own in (("from", start), ("to", end)) if own)])
    against = case.against and subject_of(_between(_opened(case.against, start, end), inputs, outputs), case.against)
    result = Case(
        subject_of(part, replace(case.subject, name=title)),
        case.config | {"dims": sizes or None, "start": list(start), "end": list(end), "input_sets": len(sets)},
        input_sets=tuple({name: array for name, array in given.items() if name in names} for given in sets),
        against=against,
    )
    check_case(result)
    return result


def _opened(subject: Subject, start: Sequence[str], end: Sequence[str]) -> onnx.ModelProto:
    model = tidied(onnx.ModelProto.FromString(subject.model or b""))
    computed = [name for node in model.graph.node for name in node.output]
    for name in {*start, *end}.difference(computed):
        raise unknown(f"tensor that a node of {subject.name} gives", name, computed)
    for name in set(start).intersection(end):
        raise UsageError(f"a part can't both start and end at {name}")
    return model


def _widen(ranges: dict[str, list[int]], given: Feed, inputs: dict[str, onnx.ValueInfoProto]) -> None:
    for name in given.keys() & inputs.keys():
        for dim, size in zip(inputs[name].type.tensor_type.shape.dim, given[name].shape, strict=False):
            if span := ranges.get(dim.dim_param):
                span[0], span[2] = min(span[0], size), max(span[2], size)


def _between(
    whole: onnx.ModelProto, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
) -> onnx.ModelProto:
    """Without `outputs`, it ends at those of the model that follow from the `inputs`."""
    model, flow, start = onnx.ModelProto(), node_graph(whole.graph), {value.name for value in inputs}
    model.CopyFrom(whole)
    graph, following = model.graph, flow.downstream(start) - start
    ends = outputs or [value for value in whole.graph.output if value.name in following]
    graph.ClearField("output")
    graph.output.extend(ends)
    for node in graph.node:  # one may give other tensors too, which the part still needs
        node.output[:] = [f"{name}/unread" if name in start else name for name in node.output]
    graph.ClearField("input")
    prune(graph)
    read = node_graph(graph).readers
    graph.input.extend(value for value in (*runtime_inputs(whole.graph), *inputs) if value.name in read)
    forget_inner_types(graph)
    return model
