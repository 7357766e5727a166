"""The parts of a finding's message."""

SENTENCES = {
    "at_point": "at {point}, ",
    # The file.
    "dangling_input": "it reads {tensor}, which nothing in the model gives",
    "circular_input": "it reads {tensor}, which is computed from this node's own output",
    "repeated_output": "it gives {tensor}, which exists already",
    "missing_output": "nothing in the model gives its output {tensor}",
    "type_conflict": "",  # marks a quoted objection as being to the types of a node's inputs
    # Blockers.
    "size_from_data": " (a size is computed from data at {node})",
    "somewhere": " (somewhere from {first} to {last})",
    "rest_unbuilt": "the rest of the model could not be built, so its values are NOT checked",
    "local_functions": "the parser fails at the model's local functions: ",
    "differs_expanded": "the output {output} differs from that with the functions expanded",
    # Sizes.
    "cannot_run": "the model can't run at {point}: ",
    "cannot_run_between": "the model can't run at {point}, within the profile: ",
    "cannot_run_drawn": "it can't run at {point}, on values that are not yours: ",
    "cannot_run_assumed": "it can't run at {point}: ",
    "undeclared_size": "axis {axis} of the output {output} is declared as {symbol}, but is {actual} at {expected}",
    "other_shape": "it has shape {actual}, where the truth has {expected}",
    "other_type": "it has type {actual}, where the truth has {expected}",
    "of_output": "the output {output}: ",
    # Values.
    "runtimes_disagree": "the two runtimes disagree: ",
    "input_overflows": "in {point}, {tensor} reaches {peak:.3g}, beyond {dtype}",
    "beyond_fp16": "its values reach {peak:.3g}, beyond fp16's 65504",
    "harmless": ", although that does no harm here",
    "near_fp16": "its values reach {peak:.3g}, so {room:.2g} times as much would overflow fp16",
    "new_non_finite": "{count:,} of its values are {what}, and the truth's are not",
    "mask_overflows": "; {node} has turned a huge mask value into infinity",
    "constant_overflows": "a huge constant becomes infinite, so ",
    "flushed": "{share:percent} of its values become zero in {dtype}, so ",
    "gives_non_finite": "{node} gives values that are {what}",
    "error_jumps": "the error jumps here from {start:percent} to {end:percent}; ",
    "error_builds_up": "the error builds up, and most here, from {start:percent} to {end:percent}; ",
    "output_off": "the output {output} is off by {error:percent}, where {limit:percent} is allowed",
    "output_not_finite": "the output {output} is not finite, and the truth is",
    "engine_only": " in the engine, although its layers are right",
    "round_trip": "it rounds fp32 to {precision}, and {node} casts that back unused",
    "nan_in_truth": "it gives NaN, which reaches the output {output} in the truth too",
    # What could not be checked.
    "no_truth": "there is no truth for it: ",
    "no_truth_of_output": "the truth has no value for the output {output}: ",
    "never_finite": "the output {output} has no finite value, in the truth too",
    "all_zero": "every output is zero in the truth, so a pass proves nothing",
    "output_not_compared": "the output {output} could not be compared",
    "not_followed": "its tensors can't be followed: ",
}
