import functools

import numpy as np
import pytest
from planted import FAULTS, twins

import trtlab


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.sweep(every=3)
def test_a_planted_fault_is_caught_and_its_twin_passes(name):
    op, faulty, sound = twins(name)
    bad, good = (trtlab.scan(op, converter=each, sample=100, depth="convert") for each in (faulty, sound))
    assert bad.failures
    assert "crashed" not in set(bad.frame.status)
    assert set(good.frame.status) - {"invalid"} == {"passed"}


def test_an_exception_is_a_rejection_with_the_users_traceback():
    def refuses(network, inputs, attrs):
        raise NotImplementedError(f"axis {attrs['axis']} is not done")

    result = trtlab.check("softmax", converter=refuses)
    assert (result.status, result.message) == ("rejected", "NotImplementedError: axis -1 is not done")
    assert "in refuses" in result.traceback
    assert "convert.py" not in result.traceback


def test_returning_a_layer_gets_a_hint():
    result = trtlab.check("softmax", converter=lambda network, inputs, attrs: network.add_softmax(inputs["x"]))
    assert result.status == "rejected"
    assert "get_output(0)" in result.message


def test_a_batch_size_baked_into_the_network_fails_at_another():
    def baked(network, inputs, attrs):
        layer = network.add_shuffle(inputs["x"])
        layer.reshape_dims = (2, -1)
        return layer.get_output(0)

    assert trtlab.check("reshape", shape=[0, -1], converter=baked).status == "passed"
    result = trtlab.check("reshape", shape=[0, -1], converter=baked, dynamic=True, depth="convert")
    assert result.status == "wrong_shape"
    assert result.message.startswith(("at the min shape", "at the max shape"))


def scaled_by(factor):
    def mine(network, inputs, attrs):
        from trtlab.trt.net import Net

        return Net(network).binary("PROD", inputs["x"], factor)

    return mine


def test_redefining_a_converter_leaves_no_stale_result(tmp_path):
    path = tmp_path / "run.trtlab"
    before = trtlab.scan("scale", {"data_seed": [0, 1, 2]}, scale=2, converter=scaled_by(3.0), path=path)
    after = trtlab.scan("scale", {"data_seed": [0, 1]}, scale=2, converter=scaled_by(2.0), path=path)
    assert list(before.frame.status) == ["mismatch"] * 3
    assert list(after.frame.status) == ["passed"] * 2


def test_editing_a_helper_module_takes_effect(tmp_path, monkeypatch):
    def uses_helper(network, inputs, attrs):
        import edited_helper

        raise RuntimeError(edited_helper.WORD)

    monkeypatch.syspath_prepend(tmp_path)
    for word in ("first", "second one"):
        (tmp_path / "edited_helper.py").write_text(f"WORD = {word!r}")
        assert word in trtlab.check("scale", converter=uses_helper).message


def test_a_function_is_an_axis_beside_the_built_in_converters():
    frame = trtlab.scan("scale", {"converter": ["onnx", "native", scaled_by(3.0)]}, scale=2).frame
    assert dict(zip(frame.converter, frame.status, strict=True)) == {
        "onnx": "passed",
        "native": "passed",
        "mine": "mismatch",
    }


def test_an_ignored_attribute_is_flagged():
    op, faulty, _ = twins("scale drops bias_after_scale")
    (finding,) = trtlab.scan(op, converter=faulty, sample=20, depth="convert").explain()
    assert finding.ignored == ["bias_after_scale"]
    op, faulty, _ = twins("softmax is one axis off")
    assert not any(each.ignored for each in trtlab.scan(op, converter=faulty, depth="convert").explain())


def test_an_op_with_a_lowering():
    def lower(graph, attrs):
        return graph.node("Pow", graph.node("Abs", "x"), graph.constant(attrs["power"]))

    axes = {"power": [2.0, 0.5, -1.0], "input_shape": [(2, 3)]}
    trtlab.define_op("abs_power", axes, lower=lower, valid=lambda shapes, attrs: attrs["power"] > 0 or "too low")
    frame = trtlab.scan("abs_power").frame.sort_values("power")
    assert list(frame.status) == ["invalid", "passed", "passed"]
    assert frame.message.iloc[0] == "too low"


def test_an_op_with_a_numpy_reference():
    trtlab.define_op("times", {"k": [2.0, 3.0]}, reference=lambda inputs, attrs: np.float64(attrs["k"]) * inputs["x"])
    run = trtlab.scan("times", {"k": [2, 3], "precision": ["fp32", "fp16"]}, converter=scaled_by(2.0))
    assert set(zip(run.frame.k, run.frame.status, strict=True)) == {(2, "passed"), (3, "mismatch")}
    with pytest.raises(trtlab.UsageError, match="no ONNX lowering"):
        trtlab.check("times")


def test_a_faulty_declaration_says_what_is_wrong():
    with pytest.raises(trtlab.UsageError, match="k mixes lists and single values"):
        trtlab.define_op("times", {"k": [[1, 2], 3]}, reference=lambda inputs, attrs: inputs["x"])
    trtlab.define_op("times", {}, reference=lambda inputs, attrs: inputs["x"], valid=functools.partial(divmod))
    with pytest.raises(trtlab.UsageError, match="partial raised TypeError"):
        trtlab.check("times", converter=scaled_by(1.0))


def test_builder_settings_are_an_axis():
    builders = [None, {"optimization_level": 0}, {"workspace": 2**30, "flags": ["strict_nans"]}]
    frame = trtlab.scan("conv2d", {"builder": builders}, depth="build").frame
    assert list(frame.status) == ["passed"] * 3
    assert not frame.build_reused.any()


def test_plugins_need_classic_tensorrt():
    with pytest.raises(trtlab.UnavailableError, match="classic"):
        trtlab.check("scale", plugins=["libmine.so"], edition="rtx")


def test_a_saved_case_holds_its_model_inputs_and_engine(tmp_path):
    result = trtlab.check("conv2d", depth="build")
    folder = result.save(tmp_path / "case")
    x = np.fromfile(folder / "input_0_x.bin", np.float32).reshape(1, 4, 9, 8)
    again = trtlab.check(folder / "model.onnx", tensors={"x": x}, depth="convert")
    np.testing.assert_allclose(again.expected[0], result.expected[0])
    assert (folder / "model.engine").stat().st_size > 1000
    from polygraphy.json import load_json

    np.testing.assert_array_equal(load_json(str(folder / "inputs.json"))[0]["x"], x)
