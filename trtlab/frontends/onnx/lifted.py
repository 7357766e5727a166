"""What a lifted node's model says of the model that it came from. It travels with the node into exported tests."""

import json
from dataclasses import asdict, dataclass, field

import onnx

from trtlab.core.dtypes import Shape

_KEY = "trtlab.lifted"


@dataclass(frozen=True)
class Context:
    profile: dict[str, tuple[Shape, Shape, Shape]] = field(default_factory=dict)  # of the inputs whose sizes vary
    makes_a_mask: bool = False  # it overflows to minus infinity, and the model takes no harm from that


def set_context(model: onnx.ModelProto, context: Context) -> None:
    if context != Context():
        model.metadata_props.add(key=_KEY, value=json.dumps(asdict(context)))


def context_of(model: onnx.ModelProto) -> Context:
    stored = json.loads(next((entry.value for entry in model.metadata_props if entry.key == _KEY), "{}"))
    profile = {
        name: (tuple(low), tuple(best), tuple(high)) for name, (low, best, high) in stored.get("profile", {}).items()
    }
    return Context(profile, stored.get("makes_a_mask", False))
