"""Each blocker has a place and a small test, the rest is still checked, and a part can be taken alone."""

import numpy as np
import onnx
import pytest
from test_audit import audit, found
from test_models import model

import trtlab
from trtlab.cli import main
from trtlab.core.errors import FileTaken, UsageError
from trtlab.judge.outputs import Standard, output_drift

WEIGHTS = "float[2, 2, 1] w = {0.5, 1, -1, 0.25}, float[2] b = {1, 2}"
DIMS = {"t": (4, 16)}


def chain(name, source, length):
    """Harmless nodes from the tensor `source` to the tensor `name`."""
    tensors = [source, *(f"{name}{step}" for step in range(length - 1)), name]
    ops = ("Tanh", "Neg", "Softsign")
    return " ".join(f"[to_{new}] {new} = {ops[step % 3]}({tensors[step]})" for step, new in enumerate(tensors[1:]))


def plus_zeros(name, source):
    return f"""[conv_{name}] {name}c = Conv({source}, w, b) [shape_{name}] {name}s = Shape({name}c)
        [zeros_{name}] {name}z = ConstantOfShape({name}s) [add_{name}] {name} = Add({name}c, {name}z)"""


def repeated(swapped=False):
    """Three times a blocker of four nodes, among many others. Swapped, it is not as the table of faults has it."""
    body = [chain("a", "x", 20), plus_zeros("p", "a"), chain("d", "p", 9), plus_zeros("q", "d"), plus_zeros("r", "q")]
    text = f"g (float[1, 2, t] x) => (float[1, 2, t] y) <{WEIGHTS}> {{ {' '.join(body)} {chain('y', 'r', 12)} }}"
    for name in "pqr" if swapped else "":
        text = text.replace(f"Add({name}c, {name}z)", f"Add({name}z, {name}c)")
    return model(text)


@pytest.mark.parametrize("swapped", [False, True])
def test_a_failure_of_the_whole_is_one_finding_with_its_repeats_and_a_small_test(swapped, here, python):
    result = audit(repeated(swapped), dims=DIMS)
    (finding,) = result.findings
    assert (finding.kind, finding.nodes) == ("build_failed", ["add_p", "add_q", "add_r"])
    assert "add_q, add_r" in finding.message and "fix` rewrites" in finding.advice
    assert result.errors["y"] < 1e-5 and "44 of its 53 nodes" in repr(result)
    assert audit(repeated(swapped), dims=DIMS).findings == result.findings
    assert result.result("add_r").status == "build_failed"
    result.run.export_pytest("tests")
    (small,) = here.glob("tests/*.onnx")
    assert [node.op_type for node in onnx.load(small).graph.node] == ["Conv", "Shape", "ConstantOfShape", "Add"]
    assert "1 failed" in python("-m", "pytest", "-q", "tests").stdout
    assert trtlab.fix(repeated(swapped), dims=DIMS, progress=False).status == "passed"


def test_a_known_pattern_that_builds_is_no_blocker():
    text = f"""g (float[1, 2, 8] x) => (float[1, 2, 8] y, int64[3, n] z) <{WEIGHTS}>
        {{ {plus_zeros("y", "x")} [where] z = NonZero(y) }}"""
    assert [node for kind, node in found(audit(text)) if kind != "unchecked"] == ["where"]


def test_nodes_that_were_built_in_the_model_are_not_built_again():
    result = audit(repeated(), dims=DIMS)
    assert result.result("to_a").outcome.is_screened and set(result.run.frame.depth) == {"build"}
    assert result.result("add_p").status == "build_failed"
    assert result.run.table.by_node["add_p"].build.engine_size  # it was left out of the model, and builds alone


HALVES = f"""g (float[1, 2, t] x) => (float[1, 2, m] y) <{WEIGHTS}, int64 first = {{0}}, int64 two = {{2}}> {{
    {chain("a", "x", 8)} top = ReduceMax<axes = [0, 1], keepdims = 0>(a) big = Abs(top) [where] places = NonZero(big)
    flat = Gather(places, first) picked = Gather<axis = 2>(a, flat) {chain("d", "picked", 6)}
    c = Conv(d, w, b) {chain("y", "c", 6)} }}"""
X = {"x": np.random.default_rng(0).standard_normal((1, 2, 9)).astype(np.float32)}


def test_the_parts_that_an_audit_names_pass_alone(here, capsys):
    onnx.save(model(HALVES), "net.onnx")
    np.savez("x.npz", **X)
    flags = [
        note.partition("give ")[2].split() for note in audit(here / "net.onnx", tensors=X).notes if "A part" in note
    ]
    assert [own[0] for own in flags] == ["--end", "--start"]
    for own in flags:
        assert main(["audit", "net.onnx", "--inputs", "x.npz", *own]) == 0
    assert "net.onnx from " in capsys.readouterr().out


def test_a_part_gets_the_values_and_sizes_that_reach_it(here):
    onnx.save(model(HALVES), "net.onnx")
    fixed = trtlab.fix("net.onnx", "tail.onnx", start="d", tensors=X, dims=DIMS, precision="fp16", progress=False)
    assert fixed.status == "passed" and 1e-5 < fixed.audit.errors["y"] < 1e-2
    written = onnx.load("tail.onnx").graph
    assert [value.name for value in written.input] == ["d"] and "NonZero" not in str(written)
    part = audit(here / "net.onnx", start="d", end="c", tensors=X, dims=DIMS)
    assert part.status == "passed" and list(part.errors) == ["c"]
    (given,) = part.arguments["tensors"]
    assert given["d"].shape == (1, 2, 9) and np.abs(given["d"]).max() < 1
    assert audit(here / "net.onnx", **part.arguments).errors == part.errors
    with pytest.raises(FileTaken):  # that is the fix of a part, and not of the whole or of another part
        trtlab.fix("net.onnx", "tail.onnx", start="c", tensors=X, progress=False)
    trtlab.fix("net.onnx", "tail.onnx", start="d", tensors=X, progress=False)


@pytest.mark.parametrize(
    ("ends", "words"),
    [
        ({"start": "pickd"}, "picked"),
        ({"start": "d", "end": "a"}, "computed from d"),
        ({"start": "d", "end": "d"}, "both"),
        ({"end": 3}, "name of a tensor"),
    ],
)
def test_a_part_that_is_none_is_refused(ends, words):
    with pytest.raises(UsageError, match=words):
        audit(HALVES, tensors=X, **ends)


def test_an_output_that_rounding_makes_chaotic_blames_no_node():
    text = """g (float[64, 64] x, float[64, 64] v) => (float[64, 64] y) <float k = {1e7}>
        { p = MatMul(x, v) q = Mul(p, k) y = Sin(q) }"""
    assert audit(text).status == "unchecked"


def test_a_repeated_batch_holds_a_long_signal_no_closer_than_one_item():
    wave = np.sin(np.arange(4000) / 7).reshape(1, 1, -1)
    noisy, standard = wave + np.random.default_rng(0).normal(0, 3e-3, wave.shape), Standard(0.01)
    assert not output_drift(wave.repeat(2, 0), noisy.repeat(2, 0), standard).exceeds(0.01)
    noisy[..., 11] = 0
    assert output_drift(wave.repeat(2, 0), noisy.repeat(2, 0), standard).exceeds(0.01)
