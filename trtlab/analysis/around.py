"""From a model's node to a case of its operator, so that the grid around it can be scanned."""

from typing import Any

from trtlab.core.errors import UsageError
from trtlab.core.outcome import Outcome
from trtlab.core.values import Config
from trtlab.frontends.registry import get_op, model_front_end_of


def scan_arguments(outcome: Outcome) -> Config:
    if outcome.case.node_attributes is None:
        raise UsageError("only a node of a scanned model has a grid around it")
    get_op(outcome.op)  # a custom node has no grid
    keywords = model_front_end_of(outcome.case).op_keywords(outcome.case)
    grid = grid_around(outcome.op, keywords)
    return {"op": outcome.op, "grid": grid, **{name: value for name, value in keywords.items() if name not in grid}}


def grid_around(op_name: str, keywords: Config) -> dict[str, list[Any]]:
    """The operator's attributes as axes, each starting from the node's own value, and the opset."""
    op = get_op(op_name)
    axes = {name: list(param.values) for name, param in op.params.items() if param.role == "attribute" and param.values}
    axes["opset"] = [op.defaults["opset"]]
    grid = {
        name: [keywords.get(name), *(value for value in values if value != keywords.get(name))]
        for name, values in axes.items()
    }
    return {name: values for name, values in grid.items() if len(values) > 1}
