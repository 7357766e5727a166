"""Rules for reductions, products and normalisations."""

from collections.abc import Sequence

import numpy as np

from trtlab.core.dtypes import FLOAT32
from trtlab.frontends.onnx.rewrites.site import RewriteRule, Site

_OF_ONE_VALUE = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}


def _has_no_axes(site: Site) -> bool:
    return not site.attrs.get("axes") and (not site.input(1) or site.dims(site.input(1)) == (0,))


def _over_no_axes(site: Site) -> str | None:
    if not site.attrs.get("noop_with_empty_axes") or not _has_no_axes(site):
        return None
    if site.op == "ReduceSumSquare":
        return site.node("Mul", site.x, site.x)
    return site.node(_OF_ONE_VALUE[site.op], site.x)


def _shifted_log_sum_exp(site: Site, x: str, axes: Sequence[int]) -> tuple[str, str]:
    """The largest value, and the log of the summed exponentials of what is left after subtracting it."""
    most = np.finfo(site.wide).max  # infinity minus itself would be NaN
    largest = site.with_axes("ReduceMax", x, axes)
    if site.opset < 8:  # Max and Min don't broadcast yet
        largest = site.node("Clip", largest)  # whose bounds are the finite range of fp32
    else:
        largest = site.node("Max", largest, site.constant(-most, site.wide))
        largest = site.node("Min", largest, site.constant(most, site.wide))
    powers = site.node("Exp", site.node("Sub", x, largest))
    return largest, site.node("Log", site.with_axes("ReduceSum", powers, axes))


def _log_softmax(site: Site) -> str:
    if site.opset >= 13:
        axes = [site.attrs.get("axis", -1)]
    else:
        axes = list(range(site.attrs.get("axis", 1) % site.rank(site.x), site.rank(site.x)))
    x = site.widened(site.x)
    largest, log_sum = _shifted_log_sum_exp(site, x, axes)
    return site.narrowed(site.node("Sub", site.node("Sub", x, largest), log_sum))


def _log_sum_exp(site: Site) -> str | None:
    if site.dtype(site.x).kind in "iu" or not site.rank(site.x):
        return None
    if not _has_no_axes(site):
        axes = site.attrs.get("axes") or site.needed_value(site.input(1)).tolist()
    elif site.attrs.get("noop_with_empty_axes"):
        return None
    else:
        axes = range(site.rank(site.x))
    kept = site.node("Add", *_shifted_log_sum_exp(site, site.widened(site.x), axes))
    return site.narrowed(kept if site.attrs.get("keepdims", 1) else site.with_axes("Squeeze", kept, axes))


def _as_a_row(site: Site) -> str | None:
    if len(site.dims(site.x) or ()) != 1:
        return None
    return site.with_axes("Squeeze", site.again(site.with_axes("Unsqueeze", site.x, [0]), axis=1), [0])


def _moments(site: Site, x: str, axes: Sequence[int]) -> tuple[str, str, str]:
    """The mean, `x` without it, and the variance."""
    mean = site.with_axes("ReduceMean", x, axes)
    centred = site.node("Sub", x, mean)
    return mean, centred, site.with_axes("ReduceMean", site.node("Mul", centred, centred), axes)


def _standard_deviation(site: Site, variance: str) -> str:
    return site.node("Sqrt", site.node("Add", variance, site.constant(site.attrs.get("epsilon", 1e-5), site.wide)))


def _one_group(site: Site) -> str | None:
    if site.attrs["num_groups"] != 1:
        return None
    rank = site.rank(site.x)
    _, centred, variance = _moments(site, site.widened(site.x), range(1, rank))
    by_channel = site.constant([-1] + [1] * (rank - 2))
    scale, bias = (site.node("Reshape", site.widened(site.input(slot)), by_channel) for slot in (1, 2))
    scaled = site.node("Mul", site.node("Div", centred, _standard_deviation(site, variance)), scale)
    return site.narrowed(site.node("Add", scaled, bias))


def _layer_statistics(site: Site) -> list[str] | None:
    if len(site.original.output) == 1:
        return None
    y = site.again(*site.original.input)
    if not site.is_read(1) and not site.is_read(2):
        return [y]
    rank = site.rank(site.x)
    mean, _, variance = _moments(site, site.widened(site.x), range(site.attrs.get("axis", -1) % rank, rank))
    statistics = [mean, site.node("Reciprocal", _standard_deviation(site, variance))]
    stash_type = site.attrs.get("stash_type", 1)
    if stash_type != 1 or site.wide != FLOAT32:
        statistics = [site.node("Cast", name, to=stash_type) for name in statistics]
    return [y, *statistics]


def _with_epsilon(site: Site) -> str | None:
    if "epsilon" not in site.attrs:
        return None
    _, centred, variance = _moments(site, site.widened(site.x), site.attrs.get("axes", [0, 2, 3]))
    divisor = site.node("Add", site.node("Sqrt", variance), site.constant(site.attrs["epsilon"], site.wide))
    return site.narrowed(site.node("Div", centred, divisor))


def _unused_addend(site: Site) -> str | None:
    known = site.value(site.input(2))
    if site.attrs.get("beta", 1) != 0 or not site.input(2) or (known is not None and np.isfinite(known).all()):
        return None
    return site.again(site.x, site.input(1), site.constant([0], site.dtype(site.x)))  # old opsets require a C


RULES = [
    RewriteRule(("gemm-unused-addend",), "replaced C by zero", _unused_addend),
    RewriteRule(("reduce-no-axes",), "applied what is left of the reduction", _over_no_axes),
    RewriteRule(("log-softmax-underflow",), "subtracted the log of the sum", _log_softmax),
    RewriteRule(("log-sum-exp-overflow",), "subtracted the largest value, and summed in fp32", _log_sum_exp),
    RewriteRule(("rank-1",), "added an axis around it", _as_a_row),
    RewriteRule(("one-group",), "normalised in separate nodes", _one_group),
    RewriteRule(("layer-norm-statistics",), "computed those that are read in separate nodes", _layer_statistics),
    RewriteRule(("mvn-epsilon",), "normalised in separate nodes", _with_epsilon),
]
