"""An exported test of the user's own code repeats its case, or is refused with the cause."""

import re
import textwrap

import pytest

import trtlab

HEAD = """
import functools
import trtlab
from trtlab.trt.net import Net

def times(network, inputs, factor):
    return Net(network).binary("PROD", inputs["x"], factor)

def export(converter):
    trtlab.scan("scale", {}, scale=2, converter=converter, depth="convert", path="run.trtlab").export_pytest("../out")
"""
# In each, the converter's text alone reads as right.
SCRIPTS = {
    "a default bound in a loop": """
        made = []
        for factor in (3.0, 2.0):
            def mine(network, inputs, attrs, factor=factor, *, by=times):
                return by(network, inputs, factor)
            made.append(mine)
        export(made[0])
    """,
    "wrappers": """
        def offset_by(offset):
            def decorate(function):
                @functools.wraps(function)
                def wrapper(network, inputs, attrs):
                    return Net(network).binary("SUM", function(network, inputs, attrs), offset)
                return wrapper
            return decorate

        @offset_by(0.0)
        def mine(network, inputs, attrs):
            return times(network, inputs, 2.0)
        export(offset_by(1.0)(mine))
    """,
    "helper modules": """
        import sys
        sys.path.append("../elsewhere")
        import helper

        def mine(network, inputs, attrs):
            import late_helper
            return times(network, inputs, helper.FACTOR + late_helper.FACTOR)
        export(mine)
    """,
    "names that tests use": """
        CASES, COMMON = [3.0], {"offset": 0.0}

        def test_factor():
            assert __file__.endswith("script.py")
            return CASES[0] + COMMON["offset"]

        def test_mine(network, inputs, attrs):
            return times(network, inputs, test_factor())
        export(test_mine)
    """,
    "an imported converter named like a test": """
        from module import test_tripled
        export(test_tripled)
    """,
}
MODULE = """
from trtlab.trt.net import Net

FACTOR = 2.0
SETTINGS = {"offset": 0.0}

def factor():
    return FACTOR + SETTINGS["offset"]

def mine(network, inputs, attrs):
    return Net(network).binary("PROD", inputs["x"], factor())

def test_tripled(network, inputs, attrs):
    return Net(network).binary("PROD", inputs["x"], 3.0)
"""


@pytest.fixture
def run_script(tmp_path, python):
    """Runs a script from a folder of its own, beside some modules."""
    files = {
        "project/module.py": MODULE,
        "project/helper.py": "from far_helper import FACTOR",
        "project/late_helper.py": "FACTOR = 2.0",
        "elsewhere/far_helper.py": "FACTOR = 1.0",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(script):
        (tmp_path / "project/script.py").write_text("import os\nos.chdir('project')" + HEAD + textwrap.dedent(script))
        return python("project/script.py")

    return run


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.exhaustive
def test_the_test_fails_as_its_case_did(run_script, python, name):
    done = run_script(SCRIPTS[name])
    assert done.returncode == 0, done.stderr
    report = python("-m", "pytest", "-q", "out").stdout
    assert "AssertionError: mismatch" in report
    assert report.splitlines()[-1].startswith("1 failed in")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("module.FACTOR = 3.0", "misses what was changed in memory"),
        ("module.SETTINGS['offset'] = 1.0", "the scan found mismatch, and the test finds passed"),
    ],
)
@pytest.mark.exhaustive
def test_a_setting_that_the_test_would_miss_stops_the_export(run_script, tmp_path, change, words):
    assert words in run_script(f"import module\n{change}\nexport(module.mine)").stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.exhaustive
def test_an_export_from_a_file_runs_none_of_its_code_and_says_so(run_script, tmp_path):
    run_script(SCRIPTS["wrappers"])
    with pytest.warns(UserWarning, match="were not tried"):
        assert trtlab.load(tmp_path / "project/run.trtlab").export_pytest(tmp_path / "again")


@pytest.mark.parametrize("standalone", [False, True])
@pytest.mark.exhaustive
def test_two_folders_of_exports_share_a_pytest_run(tmp_path, python, standalone):
    for folder, shape in (("a/regressions", [1, 1, 5, 5]), ("b/regressions", [1, 1, 7, 7])):
        result = trtlab.check("MaxPool", input_shape=shape, ceil_mode=1, strides=[2, 2], pads=[1, 1, 1, 1])
        result.export_pytest(tmp_path / folder, standalone=standalone)
    report = python("-m", "pytest", "-q").stdout
    assert report.splitlines()[-1].startswith("2 failed")
    assert ("3, 3" in report, "4, 4" in report, "5, 5" in report, "error" in report.splitlines()[-1]) == (
        True,
        True,
        True,
        False,
    )


@pytest.mark.exhaustive
def test_a_variable_that_the_test_would_miss_stops_the_export(run_script, tmp_path):
    done = run_script("""
        os.environ["MY_FACTOR"] = "3"
        def mine(network, inputs, attrs):
            return times(network, inputs, float(os.environ.get("MY_FACTOR", "2")))
        export(mine)
    """)
    assert re.search("depends on an environment variable .*MY_FACTOR", done.stderr.splitlines()[-1])
    assert not (tmp_path / "out").exists()


@pytest.mark.exhaustive
def test_an_export_says_when_its_tests_need_the_working_folder(run_script, tmp_path):
    done = run_script("""
        def mine(network, inputs, attrs):
            return times(network, inputs, 3.0 if os.path.exists("helper.py") else 2.0)
        export(mine)
    """)
    assert f"only when pytest runs in {tmp_path / 'project'}" in done.stderr
    assert (tmp_path / "out").exists()
