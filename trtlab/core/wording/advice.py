"""What to change. A finding that names no remedy gets the one of its kind."""

_CAST = "`trtlab fix --precision` finds what must stay fp32."
_REQUANTISE = "Quantise the float model again as symmetric int8 Q/DQ, with no zero points."

SENTENCES = {
    "for_malformed": "No runtime accepts this. Export the model again, or correct the node.",
    "for_crashed": "Raise the timeout if the model is large. Otherwise export this node's test, for NVIDIA.",
    "for_rejected": "Replace it by other operators when you export, or split the model here.",
    "for_build_failed": "Scan the grid around this node for a form that builds, or split the model here.",
    "for_run_failed": "Run `trtlab doctor`, and try a smaller profile.",
    "for_shape": (
        "A size is baked in, or a table is too short. Export again with these dimensions dynamic, "
        "or serve only the sizes that work."
    ),
    "for_wrong": "TensorRT computes something else here. Scan the grid around this node for a form that passes.",
    "for_overflow": f"Keep this node and what reads its result in fp32, or use bf16. {_CAST}",
    "for_nan": f"Keep this node in fp32. {_CAST}",
    "for_underflow": f"Keep this node and what reads its result in fp32, or use bf16. {_CAST}",
    "for_drift": f"Keep this node and the ones before it in fp32. {_CAST}",
    "for_unchecked": "Give real inputs of these sizes, or check this part on a GPU.",
    "for_headroom": f"Try more inputs, or keep this node in fp32. {_CAST}",
    "for_round_trip": "Remove both casts: they cost accuracy and gain nothing.",
    "for_sizes": "Serve only the sizes that work, or export again so that all do.",
    "for_nan_in_truth": (
        "Check your inputs. If the model was cast, an epsilon may have become zero: audit it against the original."
    ),
    "for_inexact": "The error is small. It matters only if an output exceeds its limit.",
    "for_older_tensorrt": "PyTorch writes such an If for squeeze(dim): use indexing or reshape in its place.",
    # What fix can do.
    "because": "TensorRT {fault}.",
    "tool_does": "{tool} {fault}.",
    "workaround": "As a workaround, {text}.",
    "raise_opset": "Export at opset {needed} or later. `trtlab fix` raises the opset where it can.",
    "cast_with_care": f"That does no harm in fp32. If you cast the model, {_CAST}",
    "fix_rewrites": "`trtlab fix` rewrites this.",
    "fix_needs": "For `trtlab fix` to rewrite it, {need}.",
    "fix_expands": "`trtlab fix` expands the functions.",
    "set_decomposable": "Or set decomposable.",
    "smaller_mask": f"Keep the mask in fp32, or use -1e4 in place of the lowest float. {_CAST}",
    "stale_cast": "A conversion to 16 bits often leaves a stale Cast. `trtlab fix --precision` casts the model anew.",
    "fix_excludes": "`trtlab fix` finds the compile options that keep it in PyTorch.",
    "fix_replaces_or_excludes": "`trtlab fix` keeps it in PyTorch, or decomposes it anew if lowering is at fault.",
    # The partition.
    "for_fallback": "Each such op may split an engine in two.",
    "harmless_rank": "No output differs, as the value is broadcast.",
    "for_lost_write": "Only a first call is right. Take the state as an input, and return the new state.",
    "write_a_converter": "To join the engines, write it with other ops, or register a converter for it.",
    "other_arguments": "To join the engines, give it arguments that the validator takes, or register a converter.",
    "make_static": "To join the engines, make the sizes that reach it static.",
    "stop_keeping_out": "That is as the options ask. Without it there, the engines would join.",
    "fails_in_lowering": (
        "Lowering fails before any op can be kept in PyTorch. Compute this outside the module that you compile, "
        "or with other ops."
    ),
    "smaller_blocks": "A smaller min_block_size gives it to TensorRT.",
    "lower_min_block_size": "If the model has few ops, set min_block_size=1 in compile_options.",
    # Quantisation and plugins.
    "for_quantization": "Leave the costliest layers in float. `trtlab fix` takes out as few pairs as it can.",
    "recalibrate": "Calibrate it again on inputs like these. `trtlab fix` does that.",
    "give_calibration_inputs": "Give real inputs, like those that the model was calibrated on.",
    "give_the_float_model": "Give the float model as against.",
    "for_unfused": "It costs accuracy and gains no speed, so take it out.",
    "quantise_both": "Quantise both inputs of that node, or neither.",
    "no_kernel_fits": "TensorRT has no quantised kernel for these sizes, settings and GPU, so take the pair out.",
    "scales_in_16_bits": "Give the pair a 16-bit scale in place of the Cast. `trtlab fix --precision` does that.",
    "for_plugin": "At depth run, the plugin itself is compared with the reference.",
    "nothing_to_do": "Nothing needs to be done.",
    "give_references": "To judge the rest of the model through it, give its maths in references.",
    "mend_or_refer": "Mend that node first. For a plugin, give its maths in references.",
    # By the operator.
    "rtx_alone": "This refusal is TensorRT-RTX's alone: classic TensorRT documents support for it.",
    "requantise": _REQUANTISE,
    "dynamic_quantisation": f"This is dynamic quantisation, which TensorRT lacks. {_REQUANTISE}",
    "fused_quantisation": f"This is quantisation by fused operators, which TensorRT lacks. {_REQUANTISE}",
    "use_a_mask": "Use Where with a mask, or TopK, whose sizes don't depend on the data.",
    "select_outside": "End the model before it, and select the boxes outside the engine.",
    "count_from_the_start": "Add the length of the axis to each negative index.",
    "give_axes": "Give it its axes: without them, the rank depends on the sizes.",
    "smaller_k": "TensorRT takes a k of at most 3840.",
    "unoptimised_model": (
        "This operator is ONNX Runtime's own. Use the model as it was before ONNX Runtime optimised it."
    ),
    "give_plugin": "This operator needs a plugin. Give it in plugins, or replace it by standard operators.",
    "rtx_has_no_plugins": (
        "This operator needs a plugin. TensorRT-RTX has no plugins, so use classic TensorRT, "
        "or replace it by standard operators."
    ),
    "classic_plugin": "{op} is a plugin of classic TensorRT. TensorRT-RTX has no plugins, so use classic TensorRT.",
    "zero_scale": (
        "The scale is not positive in {count:counted channel}: {channels:listed}. "
        "Calibration gives 0 where all weights are zero, and any positive scale serves there."
    ),
    "requantise_weights": "Calibrate again with a least scale above zero.",
    "reorder_inputs": "Give the inputs in that order when you export.",
    "check_shapes": "Its inputs don't fit each other at any size that was tried. Check their shapes and order.",
    # By TensorRT's message.
    "only_16_bit_products": "This GPU multiplies only 16-bit matrices. Use `trtlab fix --precision fp16`.",
    "make_constant": "Make that input a constant when you export.",
    "unbounded_size": (
        "TensorRT bounds only the sizes that follow from shapes and integer inputs. If a float input decides a size, "
        "make it a constant. Otherwise split the model there, and give the size to the second half as an integer."
    ),
    "cast_inputs": "Cast its inputs to a type that it takes, such as float32, and cast the result back.",
    "unequal_branches": (
        "TensorRT builds both branches for every size in the profile, and needs equal shapes from them. "
        "PyTorch writes such an If for squeeze(dim) on a dynamic size: use indexing or reshape in its place."
    ),
    # By the circumstances.
    "mend_faults": "Mend those first, and audit again.",
    "mend_blockers": "Mend the blockers first.",
    "try_another_tensorrt": "Mend any other blockers first. If it stays, try another TensorRT, or split the model.",
    "compare_weights": "Check that both models have the same weights, and take the same inputs.",
    "models_may_differ": (
        "The two models may differ here. If an audit without the other finds this too, TensorRT is wrong."
    ),
    "long_sums_in_fp32": "The kernels accumulate or fuse differently. Keep long sums in fp32.",
    "for_ties": "Give inputs on which it meets no equal values, or sort with stable=True.",
    "give_real_inputs": "Give real inputs.",
    "give_sizes": "These sizes were assumed. Give sizes that suit each other in dims, or real inputs.",
    "input_in_fp32": "The input {tensor} loses digits as {dtype}. Keep it and this node in fp32, or centre it first.",
    "export_all_outputs": "Export or convert the model again with all of its outputs.",
    "serve_whole_sizes": "Serve sizes that the scale divides evenly, or check the others on a GPU.",
    "scale_input": "Scale that input, or make it fp32.",
}
