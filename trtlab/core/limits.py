"""Stated limits. Input past one is refused before anything is allocated."""

MAX_TENSOR_ELEMENTS = 2**28
MAX_CASES = 1_000_000
MAX_PROTO_BYTES = 2**31 - 1  # protobuf's own limit on one message
MEMORY_PER_MODEL_BYTE = 4  # a model beyond that is refused unless the machine has this many times its size
MAX_KEPT_MODEL_BYTES = 2**26  # of a failing node and its inputs, in the run file
MAX_KEPT_INPUT_BYTES = 2**29  # of the inputs of an audit
MAX_KEPT_PASS_BYTES = 2**23  # the same for a node that passes in an audit
