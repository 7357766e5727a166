"""Scan specs: the arguments of `scan` as a TOML file."""

from dataclasses import fields
from typing import Any

from trtlab.core.errors import UsageError, unknown
from trtlab.core.files import PathLike, read_toml, user_path
from trtlab.core.options import Options
from trtlab.frontends.registry import get_op

_CALL_KEYS = ("op", "grid", "fixed", "sample", "sample_seed", "workers", "known", "screen")


def _unset(value: Any) -> Any:
    """TOML has no None."""
    if isinstance(value, list):
        return [_unset(item) for item in value]
    return None if isinstance(value, str) and value.lower() == "unset" else value


def read_spec(path: PathLike) -> dict[str, Any]:
    """Keywords for `scan`. Raises UsageError."""
    spec = read_toml(path)
    try:
        if not isinstance(spec.get("op"), str):
            strays = [key for key in spec if key.lower().startswith("op") and key not in ("op", "opset")]
            raise (unknown("key", strays[0], ["op"]) if strays else UsageError('it needs an op, such as op = "conv2d"'))
        valid = [*_CALL_KEYS, *(option.name for option in fields(Options)), *get_op(spec["op"]).params]
        for key in spec.keys() - set(valid):
            raise unknown("key", key, valid)
        for table in ("grid", "fixed"):
            if not isinstance(spec.get(table, {}), dict):
                raise UsageError(f"{table} must be a table, under the heading [{table}]")
        if not isinstance(spec.get("known", ""), str | list | dict):
            raise UsageError('known must be a file of known issues, such as known = "known.toml"')
        fixed = spec.pop("fixed", {})
        for key in fixed.keys() & spec.keys():
            raise UsageError(f"{key} is given twice")
        for key in (fixed.keys() | spec.get("grid", {}).keys()) & set(_CALL_KEYS):
            raise UsageError(f"{key} must stand above the first [table] heading")
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    keywords = {key: _unset(value) for key, value in (spec | fixed).items()}
    if "grid" in spec:
        keywords["grid"] = {key: _unset(values) for key, values in spec["grid"].items()}
    if isinstance(spec.get("known"), str):
        keywords["known"] = user_path(path).parent / user_path(spec["known"])
    return keywords
