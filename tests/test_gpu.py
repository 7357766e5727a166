"""Real engines on a real GPU: pytest -m gpu."""

import pytest

import trtlab
from trtlab.api.selftest.checks import CHECKS, NotRun
from trtlab.execution.workers import machine

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_of_the_selftest(name):
    try:
        assert CHECKS[name].run(machine.environment())
    except NotRun as reason:
        pytest.skip(str(reason))


def test_native_converters_agree_with_their_layers():
    ops = ["conv2d", "pool2d", "fc", "elementwise", "softmax", "pad"]
    run = trtlab.atlas(ops, sample=4, converter="native", depth="run", progress=False)
    assert set(run.frame.status) == set(run.frame.layers_status) == {"passed"}, run.explain()


def test_an_integer_overflow_is_no_failure():
    assert trtlab.check("Pow", input_dtype="int32", distribution="large", depth="run").status == "unchecked"


def test_an_int8_convolution_runs_quantised():
    result = trtlab.check("conv_bias_relu", precision="int8", depth="run")
    if result.status == "build_failed":
        pytest.skip(result.message)
    assert (result.status, result.ran_quantized) == ("passed", True), result.message


def test_standalone_tests_compare_values(tmp_path, python):
    trtlab.check("Trilu").export_pytest(tmp_path / "bad", standalone=True)
    trtlab.check("Conv").export_pytest(tmp_path / "good", standalone=True)
    assert "1 failed, 2 passed" in python("-m", "pytest", "-q", "bad").stdout
    assert "3 passed" in python("-m", "pytest", "-q", "good").stdout
