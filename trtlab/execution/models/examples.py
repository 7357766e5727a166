"""Finding the smallest subgraph that shows a fault which its node alone does not."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from trtlab.core.case import Case
from trtlab.core.findings import Finding
from trtlab.core.limits import MAX_KEPT_MODEL_BYTES
from trtlab.core.model import Model, ModelParts
from trtlab.frontends.protocol import Tell
from trtlab.judge.models.subgraphs import edges_of, subgraphs_around
from trtlab.judge.models.tracing import truth_of


def example_of(
    finding: Finding, model: Model, whole: Case, parts: ModelParts, shows: Callable[[Case], bool], tell: Tell
) -> Case | None:
    """The first subgraph around the finding's node that `shows` the fault, on the values that reach it."""
    assert finding.node and finding.place is not None
    subgraphs = subgraphs_around(model.graph, model.graph.named[finding.node])
    needed = {name for nodes in subgraphs for name in edges_of(nodes)[0]}
    truths = truth_of(model, parts.points[finding.place], needed, tell)
    for nodes in subgraphs:
        reads, gives = edges_of(nodes)
        dtypes = {name: dtype for name in reads + gives if (dtype := model.dtype_of(name, parts.survey)) is not None}
        if not (truths.keys() >= set(reads) and dtypes.keys() >= {*reads, *gives}):
            continue
        with np.errstate(over="ignore"):
            values = {name: truths[name].astype(dtypes[name]) for name in reads}
        serialized, feed = model.cut_out(nodes, {name: dtypes[name] for name in gives}, values)
        config = whole.config | {"dims": None, "against": None, "input_sets": 1}
        config.pop("variations", None)
        example = Case(replace(whole.subject, model=serialized), config, input_sets=(feed,))
        if feed and example.data_bytes <= MAX_KEPT_MODEL_BYTES and shows(example):
            return example
    return None
