"""The two proofs of the rewrites, on a sample for the tests or on whole grids for benchmarks/rewrites.py."""

import onnx

import trtlab
from trtlab.core.endings import InvalidCase
from trtlab.core.options import Options
from trtlab.core.program import NoReference
from trtlab.core.status import Reason
from trtlab.execution.scans.request import grid_size, make_request
from trtlab.frontends.onnx.reference import OnnxReference
from trtlab.frontends.onnx.rewrites import rewrite
from trtlab.frontends.onnx.tidying import tidied
from trtlab.frontends.registry import front_end_of, get_op
from trtlab.judge.expectation import Expectation

HALVES = {"precision": ["fp32", "fp16", "bf16"]}
NEED_FIXED_SIZES = ("AveragePool", "ConvTranspose", "Hardmax", "LpPool", "MaxPool", "Resize")  # in some of their forms
# Each is the op's default grid with these axes. Left out are the forms that the docs list as not rewritten.
GRIDS = {
    **{op: {} for op in ("AveragePool", "Softmax", "Hardmax", "ArgMax", "ArgMin", "Selu", "Swish", "Attention", "Pad")},
    **{op: {} for op in ("ReduceL1", "ReduceL2", "ReduceLogSum", "HannWindow", "BlackmanWindow", "QuantizeLinear")},
    **dict.fromkeys(("LpPool", "GlobalLpPool", "ConvTranspose", "Mean", "Clip", "Mod", "LogSoftmax"), HALVES),
    **dict.fromkeys(("ReduceLogSumExp", "GroupNormalization", "LayerNormalization", "DequantizeLinear"), HALVES),
    "MaxPool": {"outputs": [None, 1]},
    "ReduceSumSquare": {"distribution": ["signed", "positive"]},  # large integers overflow, which nothing defines
    "Trilu": {},
    "Gemm": {"beta": [0.0, 0.5], "distribution": ["nonfinite", "signed"]},
    "Dropout": {"distribution": ["nonfinite", "signed"], "opset": [22, 12, 10]},
    "RNN": {},
    "GRU": {},
    "LSTM": {"clip": [None], "input_forget": [None, 0]},
    "SpaceToDepth": {"mode": ["CRD", None], "opset": [28], "input_dtype": ["float32", "int32"]},
    "HammingWindow": {"opset": [29, 22]},
    "MeanVarianceNormalization": {"epsilon": [0.5, None], "opset": [29]},
    "Resize": {"coordinate_transformation_mode": ["tf_half_pixel_for_nn"], "opset": [11]},
}


def grid_of(op, sample):
    """Large grids are taken whole only in fp32."""
    is_static = op in NEED_FIXED_SIZES or sample > 1000
    grid = trtlab.default_grid(op) | GRIDS[op] | ({"dynamic": [False]} if is_static else {})
    return grid | {"precision": ["fp32"]} if sample > grid_size(grid) > 20_000 else grid


def through_tensorrt(op, sample, depth):
    return trtlab.scan(op, grid_of(op, sample), converter="fixed", sample=sample, depth=depth, progress=False)


def across_forms(op):
    """The op's grid in every opset that changed it or what its rules write, and in every type."""
    types = ["float32", "float16", "float64", "int8", "uint8", "int32", "int64"]
    opsets = {7, 8, 9, 10, 11, 12, 13, 18, 21, 24, *GRIDS[op].get("opset", ())}
    forms = {"opset": sorted(opset for opset in opsets if opset >= get_op(op).min_opset)}
    return (
        grid_of(op, 0)
        | forms
        | ({"input_dtype": types, "precision": ["fp32"]} if "input_dtype" in get_op(op).params else {})
    )


def differences_in_the_reference(op, sample, is_across_forms=False):
    """How many cases are rewritten, and the configs of those whose outputs then differ by more than the tolerance."""
    count, differing = 0, []
    for case in make_request(
        op, across_forms(op) if is_across_forms else grid_of(op, sample), {}, sample=sample
    ).cases():
        try:
            program = next(front_end_of(case).prepare(case))
            feed = program.main_feed
            wanted = program.reference.run(feed)
        except (InvalidCase, NoReference):
            continue
        if is_across_forms and program.reference.onnx_runtimes_outputs(feed) is None:
            continue  # ONNX's evaluator would stand in, which has faults of its own
        model = tidied(program.source)
        if not rewrite(model, lambda node: True).changes:
            continue
        count += 1
        onnx.checker.check_model(model)
        outputs = OnnxReference(model, keeps_casts=False).run(feed)
        is_equal = [own.shape for own in outputs] == [own.shape for own in wanted]
        is_equal = is_equal and Expectation(program, Options(), feed, wanted, False).measure(outputs).passes
        if not is_equal and not any(program.reference.deviations(feed)):
            differing.append(case.config)
    return count, differing


def own_bugs(run):
    """Such cases are `unchecked`, so a sweep that only looks for failures would miss them."""
    return [outcome.verdict.message for outcome in run.table.outcomes if outcome.verdict.reason is Reason.TRTLAB_BUG]
