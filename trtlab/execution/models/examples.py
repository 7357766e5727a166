"""Finding the smallest subgraph that shows a fault which its node alone does not."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.graph import Node
from trtlab.core.limits import MAX_KEPT_MODEL_BYTES
from trtlab.core.model import Model, ModelParts
from trtlab.frontends.protocol import Tell
from trtlab.judge.models.subgraphs import edges_of
from trtlab.judge.models.tracing import truth_of


def example_of(
    subgraphs: Sequence[Sequence[Node]],
    place: int,
    model: Model,
    whole: Case,
    parts: ModelParts,
    shows: Callable[[Case], bool],
    tell: Tell,
    keeps_sizes: bool = False,
) -> Case | None:
    """The first of some subgraphs that `shows` a fault, on the values that reach it at the point `place`.

    With `keeps_sizes`, each is first tried with the dynamic sizes that it has in the model.
    """
    needed = {name for nodes in subgraphs for name in edges_of(nodes)[0]}
    truths = truth_of(model, parts.points[place], needed, tell)
    for nodes, profile in itertools.product(subgraphs, (parts, None) if keeps_sizes else (None,)):
        reads, gives = edges_of(nodes)
        dtypes = {name: dtype for name in reads + gives if (dtype := model.dtype_of(name, parts.survey)) is not None}
        if not (truths.keys() >= set(reads) and dtypes.keys() >= {*reads, *gives}):
            continue
        if sum(truths[name].size * dtypes[name].itemsize for name in reads) > MAX_KEPT_MODEL_BYTES:
            continue
        with np.errstate(over="ignore"):
            values = {name: truths[name].astype(dtypes[name]) for name in reads}
        serialized, feed, dims = model.cut_out(nodes, {name: dtypes[name] for name in gives}, values, profile)
        config = whole.config | {"dims": dims or None, "against": None, "input_sets": 1}
        config.pop("variations", None)
        example = Case(Subject(Kind.MODEL, whole.op, serialized), config, input_sets=(feed,))
        if feed and example.data_bytes <= MAX_KEPT_MODEL_BYTES and shows(example):
            return example
    return None
