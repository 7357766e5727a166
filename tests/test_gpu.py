"""Real engines on a real GPU: pytest -m gpu."""

import importlib.util

import numpy as np
import pytest

import trtlab
from trtlab.frontends.paddle.front_end import CATALOG

pytestmark = pytest.mark.gpu


def test_an_engine_gives_the_reference_values_and_a_latency():
    result = trtlab.check("conv2d", precision="fp16", depth="run")
    assert (result.status, result.layers_status) == ("passed", "passed")
    np.testing.assert_allclose(result.outputs[0], result.expected[0], atol=1e-2)
    assert 0 < result.latency <= result.latency_p95
    assert result.cuda_graph
    assert result.compile_time > 0
    assert any("CONVOLUTION" in kernel["layers"] for kernel in result.kernels)


def test_fp32_products_are_not_rounded_to_tf32():
    result = trtlab.check("conv2d", depth="run")
    if result.environment.caveat and result.blame == "builder":
        pytest.xfail(f"on a GPU that it does not support, TensorRT-RTX uses TF32 regardless: {result.message}")
    assert result.status == "passed", result.message


@pytest.mark.parametrize("converter", ["onnx", "native"])
def test_catalog_engines_agree_with_their_layers(converter):
    run = trtlab.atlas(list(CATALOG), sample=4, converter=converter, depth="run", progress=False)
    frame = run.frame.query("status != 'rejected' and precision != 'fp32'")  # fp32 has the test above
    assert len(frame) > 45
    assert set(frame.status) == set(frame.layers_status) == {"passed"}, run.explain()


@pytest.mark.parametrize("op", ["scale", "conv2d", "concat", "fc"])
def test_one_engine_runs_at_three_batch_sizes(op):
    result = trtlab.check(op, dynamic=True, precision="fp16", depth="run")
    assert result.status == "passed", result.message
    assert result.latency > 0


def test_a_converter_fault_is_blamed_on_the_converter():
    result = trtlab.check("ConvTranspose", strides=[2, 2], output_shape=[8, 8], depth="run")
    assert (result.status, result.blame) == ("mismatch", "converter")


def test_a_shape_tensor_is_bound_on_the_host():
    result = trtlab.check("Reshape", shape=[4, 6], other_inputs="runtime", depth="run")
    assert result.status == "passed", result.message


def test_an_output_whose_size_depends_on_the_data():
    settings = {"max_output_boxes_per_class": [3], "iou_threshold": [0.3], "score_threshold": [0.4]}
    result = trtlab.check("NonMaxSuppression", depth="run", **settings)
    if result.status == "build_failed":
        pytest.skip(f"this TensorRT builds no NMS: {result.message}")
    assert result.status == "passed", result.message


def test_an_integer_overflow_is_no_failure():
    assert trtlab.check("Pow", input_dtype="int32", distribution="large", depth="run").status == "unchecked"


def test_latency_follows_the_work():
    small, large = (trtlab.check("scale", scale=2, input_shape=[n], depth="run") for n in (16, 2**25))
    assert large.latency > 3 * small.latency
    assert not large.launch_bound


@pytest.mark.parametrize("op", ["quantized_add", "conv_bias_relu"])
def test_int8_runs_quantised_within_a_step(op):
    result = trtlab.check(op, precision="int8", depth="run")
    if result.environment.caveat and result.status == "build_failed":
        pytest.xfail(f"TensorRT-RTX does not support this GPU: {result.message}")
    assert result.status == "passed", result.message
    assert result.ran_quantized


@pytest.mark.skipif(not importlib.util.find_spec("pycuda"), reason="pycuda is not installed")
def test_pycuda_gives_what_cuda_bindings_gives():
    first, second = (trtlab.check("conv2d", depth="run", driver=each) for each in ("pycuda", "cuda-bindings"))
    np.testing.assert_array_equal(first.outputs[0], second.outputs[0])
    assert first.latency > 0
    assert not first.cuda_graph


def test_standalone_tests_compare_values(tmp_path, python):
    trtlab.check("Trilu").export_pytest(tmp_path / "bad", standalone=True)
    trtlab.check("Trilu", upper=1).export_pytest(tmp_path / "good", standalone=True)
    assert "1 failed, 2 passed" in python("-m", "pytest", "-q", "bad").stdout
    assert "3 passed" in python("-m", "pytest", "-q", "good").stdout
