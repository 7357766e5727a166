"""What a test or repro gives `trtlab.check` first, and what must be defined before that."""

from typing import Any

from trtlab.core.case import names_a_function
from trtlab.core.errors import UsageError
from trtlab.core.literals import Code
from trtlab.core.origin import Origin
from trtlab.core.values import Config
from trtlab.frontends.registry import get_op
from trtlab.present.export.preamble import Preamble
from trtlab.present.export.repro import Repro


def is_traced(repro: Repro) -> bool:
    """Whether the user's function is a lambda, a module or the like, whose ATen ops must stand for it."""
    function = repro.user_op.functions.get("function") if repro.user_op else None
    return names_a_function(repro.case.op) and (function is None or bool(function.obstacle))


def registrations_of(repro: Repro) -> str:
    """The source that registers the user's converters and custom ops with Torch-TensorRT. Raises UsageError."""
    values = repro.user_op.values if repro.user_op and repro.user_op.framework else {}
    if "obstacle" in values:
        raise UsageError(f"your converters and custom ops can't be exported: {values['obstacle']}")
    return values.get("registrations", "")


def subject_of(repro: Repro, preamble: Preamble, number: int = 0) -> tuple[Any, Config]:
    """An op's name or a function, and the keywords that go with it. `number` tells a module's cases apart."""
    keywords, origin = repro.keywords(), repro.user_op
    if repro.converter:
        keywords["converter"] = preamble.define(repro.converter)
    if origin and origin.referenced_ops:
        for declared in origin.declared_ops:
            preamble.declare_op(declared)
        if origin.references:
            keywords["references"] = {op: preamble.define(own) for op, own in origin.references.items()}
    elif origin and not origin.framework:
        preamble.declare_op(origin)
    if not names_a_function(repro.case.op):
        return repro.case.op, keywords
    if origin and not is_traced(repro):
        return preamble.define(origin.functions["function"]), keywords
    if not repro.traced:
        raise UsageError(f"{repro.case.op} is too large to print. Export it as a test.")
    name = f"traced_{number}" if number else "traced"
    preamble.define(Origin(name, statements=(repro.traced.replace("traced", name, 1),)))
    params = get_op(repro.case.op).params  # the trace holds the others
    return Code(name), {key: value for key, value in keywords.items() if key in params or key not in repro.case.config}
