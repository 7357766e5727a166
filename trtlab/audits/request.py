"""What the user asks of an audit, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx

from trtlab.core.dtypes import Array
from trtlab.core.errors import InvalidCase, UsageError, unknown
from trtlab.core.options import Options, check_number, take_options
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import runtime_inputs
from trtlab.frontends.onnx.model import model_config
from trtlab.frontends.onnx.tidying import tidied
from trtlab.models.points import Range, input_sets, ranges_of
from trtlab.models.reading import ModelSource, is_model, load_model, model_name

_SETTINGS = ("precision", "arch", "builder", "distribution", "data_seed")
STEP_TIMEOUT = 600.0  # for one step, such as building the whole model


@dataclass(frozen=True)
class AuditRequest:
    model: ModelSource
    title: str
    ranges: dict[str, Range]
    sets: list[dict[str, Array]]
    settings: Config
    against: ModelSource | None = None
    max_error: float | None = None

    @property
    def truth_in_words(self) -> str:
        return "the same model in fp32" if self.against is None else model_name(self.against)

    def truth_for(self, model: onnx.ModelProto) -> onnx.ModelProto | None:
        """The other model, tidied. Raises UsageError unless it can stand for this one."""
        if self.against is None:
            return None
        name = model_name(self.against)
        try:
            other = tidied(load_model(self.against))
        except InvalidCase as error:
            raise UsageError(f"{name}: {error}") from None
        ours, theirs = (sorted(value.name for value in runtime_inputs(proto.graph)) for proto in (model, other))
        if not set(theirs) <= set(ours):
            raise UsageError(f"{name} takes the inputs {', '.join(theirs)}, but {self.title} takes {', '.join(ours)}")
        ours, theirs = ([value.name for value in proto.graph.output] for proto in (model, other))
        if not set(ours) <= set(theirs) and len(ours) != len(theirs):
            raise UsageError(f"{name} gives the outputs {', '.join(theirs)}, but {self.title} gives {', '.join(ours)}")
        return other


def audit_options(keywords: dict[str, Any]) -> Options:
    """Remove the options from a call's keywords."""
    for name in keywords.keys() & {"rtol", "atol", "tolerance"}:
        raise UsageError(f"a whole model is judged by max_error, and not by {name}")
    keywords["timeout"] = keywords.get("timeout") or STEP_TIMEOUT
    return take_options(keywords)


def audit_request(
    model: ModelSource, dims: Any, tensors: Any, against: Any, max_error: Any, settings: Mapping[str, Any]
) -> AuditRequest:
    """Raises UsageError."""
    for given in (model,) if against is None else (model, against):
        if not is_model(given) and not isinstance(given, str):
            raise UsageError(f"a model is a path or a ModelProto, not {type(given).__name__}")
    for name in settings.keys() - set(_SETTINGS):
        raise unknown("keyword", name, [*_SETTINGS, "dims", "tensors", "against", "max_error", *vars(Options())])
    if max_error is not None:
        check_number("max_error", max_error)
    config = model_config(settings)
    return AuditRequest(model, model_name(model), ranges_of(dims), input_sets(tensors), config, against, max_error)
