"""ONNX's own node cases, from the installed onnx package."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.dtypes import Array
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import runtime_inputs


def _array(value: Any) -> Array | None:
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OUSc":
        return None
    return np.asarray(value)


def conformance_cases(settings: Config) -> Iterator[Case]:
    """The cases on plain numeric tensors, each with the outputs that ONNX publishes for it."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases  # takes seconds, as it computes every case

        tests = collect_testcases(None)
    for test in tests:
        model, (inputs, outputs) = test.model, (test.data_sets or [((), ())])[0]
        values = [array for array in map(_array, (*inputs, *outputs)) if array is not None]
        if model is None or len(values) < len(inputs) + len(outputs):
            continue
        if not all(value.type.HasField("tensor_type") for value in (*model.graph.input, *model.graph.output)):
            continue
        nodes = model.graph.node
        op = nodes[0].op_type if len(nodes) == 1 else "(expanded)" if "expanded" in test.name else "(several)"
        tensors = {value.name: array for value, array in zip(runtime_inputs(model.graph), values, strict=False)}
        # Many cases feed at run time what any exporter would make a constant.
        config = settings | {"node": test.name, "freeze": True}
        yield Case(Subject(Kind.NODE, op, model.SerializeToString()), config, tensors, values[len(inputs) :])
