"""A case's `compile_options` as keywords for `torch_tensorrt.dynamo.compile`."""

import inspect
from typing import Any

from trtlab.core.errors import UsageError, unknown
from trtlab.core.facts import Facts, fact
from trtlab.core.values import Config
from trtlab.frontends.torch.arguments import as_argument
from trtlab.frontends.torch.hooks import hooks

# Earlier releases had these. `compile` takes any keyword, so all others are refused here as slips.
_FORMER = ("enabled_precisions", "use_explicit_typing")
_DEPRECATED = ("debug", "make_refittable", "refit", "truncate_long_and_double")
_SETS = ("torch_executed_ops", "autocast_excluded_ops", "autocast_excluded_nodes", "enabled_precisions")


def keywords_of(options: Config | None) -> dict[str, Any]:
    """Raises UsageError."""
    known = inspect.signature(hooks().compile).parameters
    for name in (options or {}).keys() - {*known, *_FORMER, *_DEPRECATED}:
        raise unknown("compile option", name, known)
    if (level := (options or {}).get("optimization_level")) not in (None, *range(6)):  # the builder would ignore it
        raise UsageError(f"optimization_level must be from 0 to 5, not {level!r}")
    keywords = {name: as_argument(name, value) for name, value in (options or {}).items()}
    return keywords | {name: set(keywords[name]) for name in _SETS if isinstance(keywords.get(name), tuple)}


def notes_on(options: Config | None) -> Facts:
    known = inspect.signature(hooks().compile).parameters
    ignored = [name for name in options or () if name in _FORMER and name not in known]
    return (fact("options_ignored", names=ignored),) if ignored else ()
