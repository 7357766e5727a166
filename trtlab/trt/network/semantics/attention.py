"""Attention, rotary embedding and the key/value cache."""

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.trt.network.semantics.base import Arguments, Undefined, computes, moves, require_broadcast, require_fit
from trtlab.trt.network.semantics.reduction import softmax_along


def _require_padded(args: Arguments, *names: str) -> None:
    if any(args[name] == "PACKED_NHD" for name in names):
        raise Undefined("the evaluator does not cover packed sequences")


@computes("ATTENTION_OUTPUT")
def attention(args: Arguments) -> Array:
    query, key, value, mask, lengths, quantize_scale = args.inputs
    _require_padded(args, "query_form", "key_value_form")
    if quantize_scale is not None:
        raise Undefined("the evaluator does not cover quantized attention")
    require_fit(query.shape[1] % key.shape[1] == 0, "the key's heads don't divide the query's")
    require_fit(query.shape[-1] == key.shape[-1] and key.shape[:-1] == value.shape[:-1], "query, key and value differ")
    require_broadcast(query.shape[:1], key.shape[:1])
    key, value = (array.repeat(query.shape[1] // array.shape[1], 1) for array in (key, value))
    scores = query @ key.swapaxes(-1, -2)
    rows, columns = np.indices(scores.shape[-2:], sparse=True)
    if lengths is not None and (lengths > key.shape[2]).any():
        raise Undefined("a length is greater than that of the keys")
    used = scores.shape[-1] if lengths is None else lengths.reshape(-1, 1, 1, 1)
    allowed = columns < used
    if args["causal_kind"] != "NONE":
        allowed = allowed & (columns <= rows + (used - len(rows) if args["causal_kind"] == "LOWER_RIGHT" else 0))
    if mask is not None:
        require_broadcast(scores.shape, mask.shape)
        allowed, scores = (allowed & mask, scores) if mask.dtype == bool else (allowed, scores + mask)
    if (~allowed & (np.isnan(scores) | np.isposinf(scores))).any():
        raise Undefined("TensorRT does not document whether a mask hides a score that is NaN or infinite")
    if args["norm_op"] == "NONE":
        return np.where(allowed, scores, 0) @ value
    scores = np.where(allowed, scores, -np.inf)
    if np.isneginf(scores).all(-1).any():
        raise Undefined("TensorRT does not document attention for a query that may see no key")
    return softmax_along(scores, -1) @ value


@computes("ROTARY_EMBEDDING")
def rotary_embedding(args: Arguments) -> Array:
    x, positions = args.x, args.input(3)
    half = (args["rotary_embedding_dim"] or x.shape[-1]) // 2
    if positions is not None and ((positions < 0) | (positions >= len(args.inputs[1]))).any():
        raise Undefined("a position lies outside the rotary embedding's cache")
    cos, sin = ((cache if positions is None else cache[positions])[:, None, :, :half] for cache in args.inputs[1:3])
    require_broadcast((*x.shape[:-1], half), cos.shape, sin.shape)
    if args["interleaved"]:
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    else:
        first, second = slice(0, half), slice(half, 2 * half)
    y = x.copy()
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., first] * sin + x[..., second] * cos
    return y


@moves("KV_CACHE_UPDATE")
def kv_cache_update(args: Arguments) -> Array:
    _require_padded(args, "update_form")
    cache, update, starts = args.x.copy(), args.inputs[1], args.inputs[2]
    require_fit(len(cache) == len(update) == len(starts), "cache, update and indices differ in batch size")
    for batch, start in enumerate(starts):
        if start >= cache.shape[2]:  # TensorRT ignores it
            continue
        if not 0 <= start <= cache.shape[2] - update.shape[2]:
            raise Undefined("a cache update lies partly outside the cache")
        cache[batch, :, start : start + update.shape[2]] = update[batch]
    return cache
