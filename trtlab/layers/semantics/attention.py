"""Attention, rotary embedding and the key/value cache."""

import numpy as np

from trtlab.dtypes import Array
from trtlab.layers.semantics.base import Call, Undefined, computes, moves
from trtlab.layers.semantics.reduction import softmax_along


def _require_padded(call: Call, *names: str) -> None:
    if any(call[name] == "PACKED_NHD" for name in names):
        raise Undefined("the evaluator does not cover packed sequences")


@computes("ATTENTION_OUTPUT")
def attention(call: Call) -> Array:
    query, key, value, mask, lengths, quantize_scale = call.inputs
    _require_padded(call, "query_form", "key_value_form")
    if quantize_scale is not None:
        raise Undefined("the evaluator does not cover quantized attention")
    key, value = (each.repeat(query.shape[1] // each.shape[1], 1) for each in (key, value))
    scores = query @ key.swapaxes(-1, -2)
    rows, columns = np.indices(scores.shape[-2:], sparse=True)
    used = scores.shape[-1] if lengths is None else lengths.reshape(-1, 1, 1, 1)
    allowed = columns < used
    if call["causal_kind"] != "NONE":
        allowed = allowed & (columns <= rows + (used - len(rows) if call["causal_kind"] == "LOWER_RIGHT" else 0))
    if mask is not None:
        allowed, scores = (allowed & mask, scores) if mask.dtype == bool else (allowed, scores + mask)
    if call["norm_op"] == "NONE":
        return np.where(allowed, scores, 0) @ value
    scores = np.where(allowed, scores, -np.inf)
    if np.isneginf(scores).all(-1).any():
        raise Undefined("TensorRT does not document attention for a query that may see no key")
    return softmax_along(scores, -1) @ value


@computes("ROTARY_EMBEDDING")
def rotary_embedding(call: Call) -> Array:
    x, positions = call.x, call.input(3)
    half = (call["rotary_embedding_dim"] or x.shape[-1]) // 2
    cos, sin = ((each if positions is None else each[positions])[:, None, :, :half] for each in call.inputs[1:3])
    if call["interleaved"]:
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    else:
        first, second = slice(0, half), slice(half, 2 * half)
    y = x.copy()
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., first] * sin + x[..., second] * cos
    return y


@moves("KV_CACHE_UPDATE")
def kv_cache_update(call: Call) -> Array:
    _require_padded(call, "update_form")
    cache, update, starts = call.x.copy(), call.inputs[1], call.inputs[2]
    for batch, start in enumerate(starts):
        if not 0 <= start <= cache.shape[2] - update.shape[2]:
            raise Undefined("a cache update writes past the cache")
        cache[batch, :, start : start + update.shape[2]] = update[batch]
    return cache
