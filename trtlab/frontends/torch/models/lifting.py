"""One pass over a PyTorch model at each point, which also lifts each distinct step into a case of its own."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.dtypes import Feed, is_float
from trtlab.core.endings import InvalidCase
from trtlab.core.graph import NodeGraph, Role
from trtlab.core.model import ModelParts, Point, Survey
from trtlab.core.values import Config
from trtlab.frontends.protocol import Tell
from trtlab.frontends.torch.models.cutting import Ranges, alone, as_an_input
from trtlab.frontends.torch.models.record import Record, Step, refs_in, to_bytes
from trtlab.frontends.torch.models.running import function_of
from trtlab.frontends.torch.models.truth import Stepper

# They give their input back, and lowering leaves nothing of them.
_IDLE = ("alias", "contiguous", "detach", "dropout", "lift_fresh_copy", "result")


def surveyed(record: Record, points: list[Point], tell: Tell) -> Survey:
    survey = Survey()
    for place, point in enumerate(points):
        for name, array in point.feed.items():
            survey.note(place, name, array)
        stepper = Stepper(record, point.feed)
        for number, (step, read, given) in enumerate(stepper.steps(), 1):
            tell(f"running the model at {point}: node {number:,} of {len(record.steps):,}")
            for name, array in given.items():
                survey.note(place, name, array)
            is_spoilt = any(not survey.tensors[name].is_finite for name in given)
            if (
                is_spoilt
                and _are_finite(read)
                and any(np.isinf(array).any() for array in given.values() if array.itemsize == 2)
            ):
                survey.overflows.setdefault(step.name, place)
        survey.failures.append(stepper.failures)
        survey.ties |= stepper.ties
    return survey


def _are_finite(arrays: Feed) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values() if is_float(array.dtype))


def node_cases(
    record: Record, graph: NodeGraph, parts: ModelParts, settings: Config, among: Collection[str], tell: Tell
) -> list[Case]:
    """A case for each distinct step on data that is first met `among` these, with the values that reach it."""
    cases: dict[str, Case] = {}
    passed_over: set[str] = set()
    for number, (step, read, given) in enumerate(Stepper(record, parts.points[parts.survey.best].feed).steps(), 1):
        tell(f"lifting node {number:,} of {len(record.steps):,}")
        feed = {
            name: array for name, array in read.items() if name in graph.data and record.values[name].dims is not None
        }
        gives_tensors = given and all(value.dims is not None for value in step.gives)
        if (
            not (feed and gives_tensors)
            or graph.named[step.name].role in (Role.MEASURES, Role.DRAWS)
            or _is_idle(record, step)
            or any(record.values[name].is_complex for name in (*read, *given))
        ):
            continue
        ranges: Ranges = {}
        # A constant that follows from the sizes fits just this point.
        is_steady = all(
            parts.survey.tensors[name].is_steady for name in (read.keys() - feed.keys()) & parts.survey.tensors.keys()
        )
        is_dynamic = is_steady and all(parts.survey.tensors[name].dims is not None for name in feed)
        inputs = {
            name: as_an_input(record.values[name], parts, ranges)
            if is_dynamic
            else replace(record.values[name], dims=list(array.shape))
            for name, array in feed.items()
        }
        lifted = replace(alone(record, [step], list(given), read, inputs), ranges=ranges, is_node=True)
        about = _described(lifted, read)
        signature = repr(
            [
                step.target,
                step.is_replaced,
                about,
                list(map(bool, step.outputs)),
                [value.dims for value in inputs.values()],
                _are_finite(feed),
            ]
        )
        if signature in passed_over or (signature not in cases and step.name not in among):
            passed_over.add(signature)
            continue
        if signature not in cases:
            config: Config = (
                settings | {"dims": None, "node": step.name, "nodes": [], "opset": None, "outputs": len(given)} | about
            )
            tensors = {name: np.array(array, order="C") for name, array in feed.items()}
            cases[signature] = Case(Subject(Kind.NODE, step.op, to_bytes(lifted)), config, tensors)
        cases[signature].config["nodes"].append(step.name)
    return list(cases.values())


def _is_idle(record: Record, step: Step) -> bool:
    keeps_its_type = step.function == "to" and record.values[step.reads[0]].dtype == step.gives[0].dtype
    return step.function in _IDLE or keeps_its_type


def _described(lifted: Record, read: Feed) -> Config:
    """The arguments that are no tensors under their names in the op's schema, and a summary of the others."""
    step = lifted.steps[-1]
    try:
        names = [argument.name for argument in function_of(replace(step, is_replaced=False))._schema.arguments]
    except (AttributeError, InvalidCase):  # torch.cond and its like have no schema
        names = []
    arguments = dict(zip(names, step.args, strict=False)) | step.kwargs
    attributes = {name: _plain(value) for name, value in arguments.items() if not list(refs_in(value))}
    inputs = [
        {"shape": list(read[name].shape), "dtype": read[name].dtype.name, "constant": name in lifted.weights}
        for name in read
        if name in lifted.values
    ]
    return {"attributes": attributes if names else {"graph": step.name}, "inputs": inputs}


def _plain(argument: Any) -> Any:
    return argument.get("torch") if isinstance(argument, dict) else argument
