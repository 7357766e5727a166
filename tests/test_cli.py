import json
from pathlib import Path

import pytest

import trtlab
from trtlab.cli import main
from trtlab.cli.notebooks import copy_notebooks
from trtlab.frontends.torch import install

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "tests/data/onnx"
SPEC = 'op = "conv2d"\ndepth = "convert"\n[fixed]\ngroups = 2\n[grid]\nprecision = ["fp16"]\nstrides = [[2, 1]]\n'


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(each) for each in arguments])
        return status, "".join(capsys.readouterr())

    return run


def test_check_gives_a_line_per_model_and_an_exit_status(cli):
    good, bad = MODELS / "trilu_upper_given.onnx", MODELS / "trilu_default_upper.onnx"
    status, output = cli("check", good, bad, "--json")
    lines = [json.loads(line) for line in output.splitlines()]
    assert (status, [(each["file"], each["status"]) for each in lines]) == (
        1,
        [(str(good), "passed"), (str(bad), "mismatch")],
    )
    assert cli("check", good)[0] == 0
    status, output = cli("check", "missing.onnx", good)
    assert (status, "passed" in output, "missing.onnx" in output) == (2, True, True)


def test_the_main_job(cli):
    status, output = cli("scan", "Trilu", "--sample", 30, "--depth", "convert", "-o", "run.trtlab")
    assert (status, "upper is unset" in output) == (1, True)
    assert cli("export", "run.trtlab", "-o", "tests")[0] == cli("report", "run.trtlab", "-o", "run.html")[0] == 0
    assert cli("export", "run.trtlab", "-o", "tests")[0] == 2
    assert cli("replay", "run.trtlab", "-o", "again.trtlab")[0] == 1
    status, output = cli("diff", "run.trtlab", "again.trtlab")
    assert (status, "still failing" in output) == (0, True)


def test_known_issues_dont_fail_the_exit_status(cli):
    Path("known.toml").write_text('[[issue]]\nop = "Trilu"\nwhen = "upper == unset"\nreason = "converter gap"\n')
    status, output = cli(
        "scan", "Trilu", "--sample", 20, "--depth", "convert", "--known", "known.toml", "-o", "run.trtlab"
    )
    assert (status, "known" in output, trtlab.load("run.trtlab").failures) == (0, True, [])


def test_set_fixes_a_value_or_makes_an_axis(cli):
    cli(
        "scan",
        "dropout",
        "--set",
        "precision=fp16,BF16",
        "--set",
        "input_shape=[3]",
        "--depth",
        "convert",
        "-o",
        "r.trtlab",
    )
    frame = trtlab.load("r.trtlab").frame
    assert (len(frame), set(frame.precision), set(frame.input_shape)) == (20, {"fp16", "bf16"}, {(3,)})


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + SPEC,
        SPEC.replace("\n", "\r\n"),
        SPEC.replace('["fp16"]', '"FP16"'),
        SPEC.replace("[[2, 1]]", "[2, 1]"),
        SPEC.replace("[fixed]\n", ""),
    ],
)
def test_a_spec_loads_as_people_type_it(cli, typed):
    Path("spec.toml").write_bytes(typed.encode())
    assert cli("scan", "spec.toml", "-o", "run.trtlab")[0] == 0
    (row,) = trtlab.load("run.trtlab").frame.itertuples()
    assert (row.precision, row.strides, row.groups) == ("fp16", (2, 1), 2)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (SPEC.replace("[grid]", "[gird]"), "Did you mean 'grid'"),
        (SPEC.replace("strides", "stride"), "Did you mean 'strides'"),
        (SPEC.replace("fp16", "pf16"), "unknown precision 'pf16'"),
        (SPEC + "sample = 3\n", "sample must stand above"),
        (SPEC.replace('"conv2d"', "conv2d"), "line 1"),
        (SPEC.replace("groups = 2", "groups = 3"), "no case is valid"),
    ],
)
def test_a_mistake_in_a_spec_is_named(cli, typed, words):
    Path("spec.toml").write_text(typed)
    status, output = cli("scan", "spec.toml")
    assert (status, words in output) == (2, True), output


@pytest.mark.parametrize("spec", sorted((ROOT / "data/specs").glob("*.toml")), ids=lambda path: path.name)
@pytest.mark.exhaustive
def test_the_example_specs_scan(cli, spec):
    status, _ = cli("scan", spec, "--sample", 8, "--depth", "convert", "-o", "run.trtlab")
    run = trtlab.load("run.trtlab")
    assert status == (1 if run.failures else 0)
    assert "passed" in set(run.frame.status)


def test_doctor_and_ops(cli):
    assert "depth: " in cli("doctor")[1]
    assert "pool2d" in cli("ops")[1]
    assert "ceil_mode" in cli("ops", "MaxPool")[1]


def test_edited_notebooks_are_never_overwritten(tmp_path):
    first, second, *_ = copy_notebooks(tmp_path)
    first.write_text("mine")
    second.unlink()
    copy_notebooks(tmp_path)
    assert (first.read_text(), second.exists()) == ("mine", True)


def test_a_converters_prints_are_shown_and_the_builders_are_not(python):
    script = """import trtlab
def chatty(network, inputs, attrs):
    print("converting")
    return network.add_identity(inputs["x"]).get_output(0)
print(trtlab.check("Clip", precision="bf16", min=-1).status, trtlab.check("scale", converter=chatty).status)"""
    done = python("-c", script)
    assert (done.stdout, done.stderr) == ("passed passed\n", "converting\n")


def test_import_and_help_load_nothing_heavy(python):
    script = "import sys, trtlab, trtlab.cli; trtlab.cli.parser().format_help(); print('numpy' in sys.modules)"
    assert python("-c", script).stdout.strip() == "False"


@pytest.mark.skipif(install.is_installed(), reason="this is about an install without the extra")
def test_without_the_torch_extra_its_ops_say_what_to_install_and_its_runs_open(python):
    script = f"""import sys, trtlab
for subject in ("torch.roll", "torch.logit", lambda x: x):
    try:
        trtlab.check(subject)
    except trtlab.UnavailableError as error:
        print("trtlab[torch]" in str(error))
run = trtlab.load({str(Path(__file__).parent / "data/torch.trtlab")!r})
trtlab.Lab(run), run.explain(), run.export_pytest("tests")
print("aten_ops_roll" in run.report("r.html").read_text(), "torch" in sys.modules)"""
    done = python("-c", script)
    assert done.stdout.split() == ["True"] * 4 + ["False"], done.stderr
    assert "1 skipped" in python("-m", "pytest", "-q", "tests").stdout


def test_a_summary_says_why_a_case_is_unchecked(cli):
    scanned = cli(
        "scan", "Relu", "--set", "distribution=nonfinite", "--sample", 8, "--depth", "convert", "-o", "r.trtlab"
    )
    for _, output in (scanned, cli("explain", "r.trtlab")):
        assert "what RELU does with NaN" in output


def test_a_second_export_names_the_flag_that_allows_it(cli):
    cli("scan", "Trilu", "--sample", 9, "--depth", "convert", "-o", "run.trtlab")
    assert cli("export", "run.trtlab", "-o", "tests")[0] == 0
    assert "with --overwrite" in cli("export", "run.trtlab", "-o", "tests")[1]
