"""A record as a program for Torch-TensorRT: a lifted node to be judged as an op is, or a model to be traced."""

from dataclasses import replace

import numpy as np

from trtlab.core.case import Case
from trtlab.core.dtypes import Feed, Shape
from trtlab.core.endings import InvalidCase
from trtlab.core.program import Input, ModelRules, Program, Unjudged
from trtlab.core.values import Config
from trtlab.frontends.torch.calls import TorchCall
from trtlab.frontends.torch.models.points import resized, shape_at
from trtlab.frontends.torch.models.record import Record, from_bytes
from trtlab.frontends.torch.models.running import RecordModule, exported
from trtlab.frontends.torch.program import TorchSource, declared_outputs
from trtlab.frontends.torch.reference import EagerReference


def _profile(record: Record) -> dict[str, tuple[Shape, Shape, Shape]]:
    low, best, high = ({name: span[place] for name, span in record.ranges.items()} for place in range(3))
    dynamic = (value for value in record.inputs if any(isinstance(size, str) for size in value.dims or ()))
    return {value.name: (shape_at(value, low), shape_at(value, best), shape_at(value, high)) for value in dynamic}


def _inputs(record: Record) -> list[Input]:
    return [
        Input(
            value.name, value.numpy_dtype, tuple(None if isinstance(size, str) else size for size in value.dims or ())
        )
        for value in record.inputs
    ]


def _source(record: Record, config: Config, is_whole: bool) -> TorchSource:
    return TorchSource(
        TorchCall(RecordModule, None, {}), config, *exported(record), given_record=record, is_whole=is_whole
    )


def whole_program(record: Record, config: Config) -> Program:
    sizes = {name: span[1] for name, span in record.ranges.items()}
    feed = {
        value.name: np.broadcast_to(np.zeros((), value.numpy_dtype), shape_at(value, sizes)) for value in record.inputs
    }
    source = _source(record, config, is_whole=True)
    return Program(source, _inputs(record), [], {"opt": feed}, Unjudged(), _profile(record), model_rules=ModelRules())


def one_program(case: Case) -> Program:
    """A node, or a model that is compared value by value. Raises InvalidCase."""
    record = from_bytes(case.subject.model or b"")
    feed = {value.name: case.tensors[value.name].astype(value.numpy_dtype) for value in record.inputs}
    reference = EagerReference(RecordModule(record, is_tagged=False), feed)
    feeds, profile = {"given": feed}, _profile(record)
    for corner, place in (("min", 0), ("max", 2)) if profile else ():
        other: Feed = {
            name: resized(array, profile[name][place]) if name in profile else array for name, array in feed.items()
        }
        try:
            reference.run(other)
        except InvalidCase:  # indices that were cut or repeated need not fit
            continue
        if any(other[name].shape != array.shape for name, array in feed.items()):
            feeds[corner] = other
    source = _source(record, case.config, is_whole=not record.is_node)
    if profile and isinstance(source.traced, Exception):  # alone, export may not tell how its sizes hang together
        record = replace(
            record, ranges={}, inputs=[replace(value, dims=list(feed[value.name].shape)) for value in record.inputs]
        )
        source, feeds, profile = _source(record, case.config, not record.is_node), {"given": feed}, {}
    outputs = declared_outputs(source, case.settings.precision == "tf32")
    rules = ModelRules(is_whole=not record.is_node, may_overflow=record.is_node)
    return Program(source, _inputs(record), outputs, feeds, reference, profile, model_rules=rules)
