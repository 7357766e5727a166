"""What a reader should know of a case or a scan, whatever its verdict."""

# These say that some values were left out, which `--strict` does not accept.
LEFT_OUT = {
    "branch_not_taken": "The {branch} branch of {node} was not taken, so its values are NOT checked.",
    "branch_cannot_run": (
        "The {branch} branch of {node} is not taken and can't run on these inputs, "
        "so it is NOT checked from {first} on."
    ),
    "body_cannot_run": "The body of {node} can't run on these inputs, so it is NOT checked from {first} on.",
    "nodes_skipped": (
        "{count:counted node} NOT checked, from {first} on, because no reference could compute their inputs. "
        "Other dims or tensors may help, or shapes saved in the file."
    ),
    "cases_hit_bugs": "{count:counted case} NOT checked, such as case {case}: {message}",
    "audit_not_replayed": "The model as a whole is NOT checked, as the run does not hold it. Audit it again.",
    "stored_gap": "{text}",
}

SENTENCES = LEFT_OUT | {
    # The program and its inputs.
    "fed_as_infinity": "Some values of {tensor} are too large for {dtype}, and are fed as infinity or NaN.",
    "stays_static": "No other batch size is valid for this config, so its shapes are static.",
    "held_to_own_types": (
        "In 16 bits, eager PyTorch is itself far from its fp32 result, and TensorRT was held to those 16-bit values. "
        "An audit holds a module to fp32, and finds where it overflows."
    ),
    "filled_in": "Filled in: {values:listed}.",
    "assumed_sizes": "Assumed sizes: {sizes:sizes}. Set others with dims.",
    "assumed_ranges": "Tried {tried:listed}. Give the sizes that you will serve in dims.",
    "outside_profile": "In {point}, {symbol} is {size}, so an engine for {low} to {high} would refuse it.",
    "shapes_compared": (
        "TensorRT's shapes were compared with ONNX's at {count:counted size} of {symbol}, from {low} to {high}."
    ),
    "drawn_inputs": (
        "The values of {tensors:listed} are drawn at random. Ranges, and so overflow and error, "
        "need real inputs to be trusted."
    ),
    "frozen": "Frozen to constants: {tensors:listed}.",
    "inference_objects": "ONNX Runtime runs it, although ONNX's shape inference objects: {text}",
    "undocumented_opset": (
        "Opset {opset} is beyond the {first} to {last} that TensorRT's parser supports, "
        "so it may ignore what is particular to that opset."
    ),
    # The reference.
    "evaluator_stands_in": "ONNX Runtime can't run this program, so ONNX's reference evaluator stands in.",
    "drawn_after": "No reference runs {node}, so the nodes after it get drawn values.",
    "truth_stands_in": "The errors leave out the nodes that can't be built: the truth stands in for those.",
    "share_compared": "The values of {count:,} of its {total:counted node} ({share:percent}) were compared.",
    "part_builds": "A part of {count:counted node} holds no lasting blocker. To audit or fix it alone, give {ends}",
    "random_node": "{node} draws random numbers, so the layers were given the truth's.",
    "amplifies_rounding": "fp32's own rounding moves {output} by {share:percent}. That much is not counted.",
    "nan_in_reference": "Some of the outputs' values are NaN, in the reference too.",
    # Quantisation.
    "from_the_float_model": "The errors include the cost of its {count:counted Q/DQ pair}.",
    "from_the_file": "TensorRT's layers are within {error:percent} of what the file says.",
    "weights_stored": (
        "What rounding cost the {count:counted weight} that the file stores quantised is NOT counted. "
        "For that, give the float model as against."
    ),
    "weights_unmatched": "The other model has no twin of {count:counted quantised weight}, whose cost is unknown.",
    "activations_guessed": (
        "By their ranges, {count:,} of the pairs stand for a Relu or Clip, which the float model was given. "
        "To be sure of that, give the float model as against."
    ),
    "output_steps": "The output {output} is quantised, and the scale for that is NOT checked.",
    "ran_quantized": "Of its convolutions and matrix products, {count:,} of {total:,} ran in {dtype}.",
    # The converter.
    "options_ignored": "This Torch-TensorRT ignores {names:listed}: a network has the types of its module.",
    "shape_assumed": "Drew {names:listed} with the shape {shape}, as no input_shape was given.",
    "nodes_vouched": "{count:,} nodes were right within the model, and so needed no case of their own.",
    "remark": "Warning: {text}.",
    "complained": "TensorRT complained during conversion: {text}",
    "rewrite_needs": "To rewrite {node}, {need}.",
    "float64_narrowed": "TensorRT narrows float64 to fp32, which is accepted.",
    "untested_release": "trtlab is tested only with Torch-TensorRT {tested:listed}, and this is {release}.",
    "converter_declined": "Your converter {name} was not used, as it declined this {op}.",
    "converter_shadowed": "Outside trtlab, {name} needs priority=ConverterPriority.HIGH to go before the built-in one.",
    "converters_unused": "None of your converters was used, as lowering leaves no op of theirs.",
    # How far it went, and how closely it was held.
    "not_built": "At depth convert, no engine was built.",
    "other_arch": "An engine for {arch} is not run on this {gpu_arch} GPU.",
    "layers_only": (
        "The figures come from TensorRT's layers, evaluated on the CPU. They leave out the kernels' own accumulation "
        "and fusion, which only depth run shows."
    ),
    "loose_tolerance": "With the tolerance that you set, zeros would pass as well.",
    "deep_rounding": (
        "Single values differ by the 16-bit rounding of many layers; the relative L2 error is {error:.2g}."
    ),
    "held_to_tf32": (
        "TensorRT-RTX multiplies fp32 as TF32, so the engine is held to TF32's tolerance, and the layers to fp32's."
    ),
    "tf32_sized": "The error is as small as TF32's would be, although TF32 is off.",
    "only_engine_right": "The engine is right although its layers, evaluated in NumPy, are not.",
}
