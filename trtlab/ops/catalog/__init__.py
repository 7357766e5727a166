"""PaddlePaddle's ops, with its attribute names and inference-time meaning."""

from trtlab.ops.catalog import activation, conv, fused, linear, movement, pointwise, pool

CATALOG = {op.name: op for family in (linear, conv, pool, pointwise, activation, movement, fused) for op in family.OPS}
