import numpy as np
import onnx
import pytest

import trtlab
from trtlab.cli import main

HEAD = '<ir_version: 8, opset_import: ["": 17, "acme": 1]>'
MASKED = """g (int64[batch, 4] ids) => (float[batch, 16] y) <float[3, 4] table = {1,2,3,4,5,6,7,8,9,1,2,3}> {
    [embed] a = Gather(table, ids)  [first] b = Relu(a)  [second] c = Relu(b)  [mask] d = Trilu(c)
    [measure] s = Shape(d)  zero = Constant<value = int64[1] {0}>()  rest = Constant<value = int64[1] {-1}>()
    [pick] n = Gather(s, zero)  [join] target = Concat<axis = 0>(n, rest)  [flatten] y = Reshape(d, target) }"""


def model(graph, head=HEAD):
    return onnx.parser.parse_model(head + graph)


def test_scan_model_names_the_node_at_fault():
    frame = trtlab.scan_model(model(MASKED), dims={"batch": 3}).frame.set_index("node")
    assert list(frame.index[frame.status != "passed"]) == ["mask"]
    assert frame.nodes["first"] == ("first", "second")
    assert "[3, -1]" in frame.inputs["flatten"][1]


def test_the_grid_around_a_node_holds_a_config_that_works():
    run = trtlab.scan_model(model(MASKED), depth="convert")
    frame = trtlab.scan(**run.around(run.failures[0]), depth="convert").frame
    assert set(frame[frame.upper == 1].status) == {"passed"}
    assert set(frame.input_shape) == {(1, 4, 4)}
    for case in run.frame.index:
        assert "passed" in set(trtlab.scan(**run.around(case), sample=20, depth="convert").frame.status)


def test_a_failing_node_exports_as_a_failing_test(tmp_path, python):
    trtlab.scan_model(model(MASKED), depth="convert").export_pytest(tmp_path)
    assert "1 failed" in python("-m", "pytest", "-q").stdout


def test_default_sizes_are_stated_and_given_inputs_are_used():
    assert "batch at 1 and 2" in trtlab.check(model(MASKED)).notes[0]
    result = trtlab.check(model(MASKED), tensors={"ids": np.full((5, 4), 2)})
    assert result.expected[0][4, :4].tolist() == [9, 1, 2, 3]
    with pytest.raises(trtlab.UsageError, match="Did you mean 'batch'"):
        trtlab.check(model(MASKED), dims={"bacth": 2})


def test_an_old_opset_with_weights_among_the_inputs():
    old = model(
        "g (float[2] x, float[2] w = {1, 2}) => (float[2] y) {y = Add(x, w)}", '<ir_version: 3, opset_import: ["": 7]>'
    )
    assert trtlab.check(old).status == "passed"
    assert list(trtlab.scan_model(old).frame.status) == ["passed"]


def test_a_custom_op_is_named_and_holds_up_only_what_follows():
    custom = model("g (float[2] x) => (float[2] y) {a = Relu(x) b = acme.Twist(a) [after] y = Neg(b)}")
    assert "needs a plugin" in trtlab.check(custom).findings[0].advice
    run = trtlab.scan_model(custom)
    assert dict(zip(run.frame.op, run.frame.status, strict=True)) == {"Relu": "passed", "Twist": "rejected"}
    assert "NOT checked, from after on" in repr(run)


def test_a_branch_that_reads_outer_values():
    branch = """g (float[3] x, bool c) => (float[3] y) { a = Neg(x)
        y = If(c) <then_branch = t () => (float[3] p) {p = Relu(a)},
                   else_branch = e () => (float[3] q) {q = Abs(x)}> }"""
    for condition in (True, False):
        assert set(trtlab.scan_model(model(branch), tensors={"c": condition}).frame.status) == {"passed"}


@pytest.fixture
def external(tmp_path):
    weighty = model("g (float[400] x) => (float[400] y) {y = Add(x, w)}")
    weighty.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(400, dtype=np.float32), "w"))
    path = tmp_path / "inner/model.onnx"
    path.parent.mkdir()
    onnx.save(weighty, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_weights_load(external):
    assert trtlab.check(external).expected[0][-1] > 390
    (external.parent / "weights.bin").unlink()
    with pytest.raises(trtlab.UsageError, match="external weights"):
        trtlab.check(external)


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_weights_stay_in_the_models_folder(external, how):
    outside = (external.parent / "weights.bin").rename(external.parents[1] / "weights.bin")
    (external.parent / "link.bin").symlink_to(outside)
    edited = onnx.load(external, load_external_data=False)
    location = {"relative": "../weights.bin", "absolute": str(outside), "link": "link.bin"}[how]
    edited.graph.initializer[0].external_data[0].value = location
    external.write_bytes(edited.SerializeToString())
    with pytest.raises(trtlab.UsageError, match="external weights"):
        trtlab.check(external)


def test_a_model_past_the_limit_is_refused_unread(external):
    edited = onnx.load(external, load_external_data=False)
    edited.graph.initializer[0].dims[0] = 2**40
    external.write_bytes(edited.SerializeToString())
    with pytest.raises(trtlab.UsageError, match="the limit is"):
        trtlab.check(external)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", model(MASKED).SerializeToString()[:100]])
def test_a_corrupt_file_is_named(tmp_path, content):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(trtlab.UsageError, match=r"bad\.onnx"):
        trtlab.scan_model(tmp_path / "bad.onnx")


def test_rescanning_a_mended_model_drops_its_old_nodes(tmp_path):
    path = tmp_path / "run.trtlab"
    assert trtlab.scan_model(model(MASKED), path=path, depth="convert").failures
    mended = model(MASKED.replace("Trilu(c)", "Trilu<upper = 1>(c)"))
    run = trtlab.scan_model(mended, path=path, depth="convert")
    assert (run.failures, run.frame.node.is_unique) == ([], True)


def test_an_undefined_value_counts_only_if_it_reaches_an_output():
    head = "g (float[3] x) => (int64[3] y) <float zero = {0}> {l = Log(x) i = Cast<to = 7>(l) j = Cast<to = 7>(x) "
    feed = {"x": [0.0, 3.0, 30.0]}
    assert trtlab.check(model(head + "c = Greater(x, zero) y = Where(c, i, j)}"), tensors=feed).status == "passed"
    assert trtlab.check(model(head + "c = Greater(x, zero) y = Where(c, j, i)}"), tensors=feed).status == "unchecked"


def test_an_overflow_or_all_nan_is_no_pass():
    casting, feed = (
        model("g (float[2] x) => (float[2] y) {[down] h = Cast<to = 10>(x) y = Cast<to = 1>(h)}"),
        {"x": [1, 1e6]},
    )
    assert trtlab.check(casting, tensors=feed).status == "mismatch"
    run = trtlab.scan_model(casting, tensors=feed)
    assert run.frame.node[run.failures[0]] == "down"
    assert (
        trtlab.check(model("g (float[2] x) => (float[2] y) {y = Log(x)}"), tensors={"x": [-1, -2]}).status
        == "unchecked"
    )


def test_a_deep_16_bit_model_is_judged_as_a_whole():
    steps = " ".join(f"m{n} = Sinh(t{n}) t{n + 1} = Atan(m{n})" for n in range(40))
    deep = model(f"g (float16[64, 64] t0) => (float16[64, 64] t40) {{ {steps} }}")
    assert trtlab.check(deep, depth="convert").status == "passed"
    result = trtlab.check(deep, depth="convert", freeze=True)
    assert result.status == "passed" and "relative L2" in result.notes[-1]


def test_a_lifted_node_keeps_its_symbolic_sizes():
    run = trtlab.scan_model(model(MASKED), dims={"batch": 3}, depth="convert")
    assert "[-1, 4, 4]" in str(run.result(run.failures[0]).layers)


def test_a_type_error_names_its_node():
    mixed = model("g (float[2] x) => (float[2] y) {h = Cast<to = 10>(x) [mix] y = Add(x, h)}")
    assert trtlab.check(mixed).message.startswith("mix: ")


def test_the_commands_tell_what_cannot_run_and_can_be_strict(here):
    onnx.save(
        model("g (float[n, 4] x) => (float[4] y) <int64[1] s = {4}> {a = Relu(x) y = Reshape(a, s)}"), "baked.onnx"
    )
    assert [main(["scan", "baked.onnx", "--dims", f"n={size}"]) for size in (1, 2)] == [0, 2]
    assert main(["scan", "baked.onnx", "--dims", "n=2,n=1"]) == 2
    onnx.save(model("g (float[4] x) => (float[4] y) {y = RandomNormalLike(x)}"), "random.onnx")
    for command in ("check", "scan"):
        assert [main([command, "random.onnx", *flag]) for flag in ([], ["--strict"])] == [0, 1]
