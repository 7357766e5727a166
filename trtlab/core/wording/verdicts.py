"""The parts of a case's message."""

SENTENCES = {
    "quoted": "{text}",
    "stored": "{text}",  # a whole sentence from a run file that is older than facts
    # Where.
    "at_shapes": "at the {point} shape {shapes:listed}: ",
    "in_output": "output {output}: ",
    "in_node": "{node}: ",
    # What.
    "wrong_count": "{wrong} of {size} values are wrong; ",
    "worst_value": "at {place} expected {expected}, got {actual}",
    "worst_place": "the worst is at {place}",
    "some_value": "the worst value is wrong",
    "times_tolerance": " ({ratio:.3g} times the tolerance)",
    "output_count": "the network has {actual} outputs, expected {expected}",
    "output_type": "{output:output} has type {actual}, expected {expected}",
    "output_shape": "{output:output} has shape {actual}, expected {expected}",
    "output_overflows": (
        "{output:output} overflows {dtype}: {count} of {size} values become infinite, as they reach {peak:.3g}"
    ),
    "all_nan": "{output:output} is all NaN, in the reference too",
    "zeros_pass": "{output:output} is so near zero that zeros would pass as well",
    "inputs_dont_fit": "the network can't run on these inputs: ",
    "out_of_memory": "the worker ran out of memory while {doing}",
    "too_slow": "no result after {seconds:g} s, while {doing}",
    "died": "the worker died with {signal} while {doing}",
    "killed": "the worker died with {signal} (as when memory runs out) while {doing}",
    "vanished": "the worker died while {doing}",
    "dask_workers_died": "every Dask worker that took this case died",
    "own_bug": "a bug in trtlab, and no fault of TensorRT's: {error}: {text}, while {doing}",
    # What follows from it.
    "last_words": ": {text}",
    "symptom": "; {output:output} is {detail}",
    "lost_accuracy": "; the layers match without their 16-bit rounding, so this is lost accuracy",
    "cancelling_inputs": "; these inputs cancel so far that rounding alone can do that, so try others",
    "follows_onnx": "; TensorRT follows ONNX here: {reason}",
    "no_second_opinion": "; nothing gives the values of {output:output} at that shape",
    "not_compared": "; no values were compared, as ",
    "converter_at_fault": "; the layers are wrong too, so the converter is at fault",
    "builder_at_fault": "; the layers are right, so the builder or a kernel is at fault",
    "more_findings": "; and {count:counted other failure}",
}
