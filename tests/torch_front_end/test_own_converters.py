"""Each test is a notebook in a real kernel, or a script, as what is registered belongs to a whole process."""

import re
import shutil
import textwrap

import nbformat
import pytest
from nbclient import NotebookClient
from notebooks_run import NOTEBOOKS, executed_twice

import trtlab
from trtlab.frontends.torch import install

IMPORTS = """
import torch, trtlab
trtlab.import_torch_tensorrt()
import tensorrt as trt
from torch_tensorrt.dynamo.conversion import ConverterPriority, dynamo_tensorrt_converter
from torch_tensorrt.dynamo.conversion.converter_utils import enforce_tensor_types
aten = torch.ops.aten
"""
RELU = """
@dynamo_tensorrt_converter(aten.relu.default, capability_validator=lambda node, settings: {accepts})
@enforce_tensor_types({{0: (trt.ITensor,)}})
def my_relu(ctx, target, args, kwargs, name):
    return ctx.net.add_activation(args[0], trt.ActivationType.{kind}).get_output(0)
"""
TWICE = """
@torch.library.custom_op("mine::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2

@twice.register_fake
def _(x):
    return torch.empty_like(x)
"""
TWICE_CONVERTER = """
@dynamo_tensorrt_converter(torch.ops.mine.twice.default)
def convert_twice(ctx, target, args, kwargs, name):
    return ctx.net.add_elementwise(args[0], args[0], trt.ElementWiseOperation.{kind}).get_output(0)
"""


def in_a_kernel(folder, *cells):
    """What each cell that prints anything printed."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(textwrap.dedent(cell)) for cell in cells])
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    outputs = ([each.text for each in cell.outputs if each.get("name") == "stdout"] for cell in notebook.cells)
    return ["".join(texts).strip() for texts in outputs if texts]


@pytest.mark.exhaustive
def test_red_edit_green_in_one_kernel_and_the_exported_test_keeps_its_converter(tmp_path, python):
    scan = """
        run = trtlab.scan("torch.relu", {"data_seed": SEEDS}, depth="convert", path="run.trtlab", workers=1)
        result = run.result(run.frame.index[-1])
        print(*run.frame.status, *result.notes)"""
    printed = in_a_kernel(
        tmp_path,
        IMPORTS,
        RELU.format(accepts=True, kind="TANH") + "SEEDS = [0, 1]",
        scan,
        'print(result.aten_ops[0]["converter"], result.aten_ops[0]["place"])',
        'run.export_pytest("red")',
        RELU.format(accepts=True, kind="RELU") + "SEEDS = [2]",
        scan,
        RELU.format(accepts=False, kind="TANH"),
        scan,
        "del my_relu",
        scan,
    )
    assert printed[0].startswith("mismatch mismatch Outside trtlab, my_relu needs priority")
    assert printed[1] == "my_relu a notebook cell:1"
    assert printed[2].startswith("passed Outside")  # the two red results are no longer true, and have gone
    assert printed[3].startswith("passed Your converter my_relu was not used")
    assert printed[4] == "passed"
    trtlab.check("torch.relu").export_pytest(tmp_path / "red")
    assert "2 failed, 1 passed" in python("-m", "pytest", "-q", "red").stdout


@pytest.mark.exhaustive
def test_converters_of_one_name_and_of_none_are_all_under_test(tmp_path):
    several = """
        import functools
        def wrong(ctx, target, args, kwargs, name, kind=trt.ActivationType.RELU):
            return ctx.net.add_activation(args[0], kind).get_output(0)
        for op in (aten.tanh.default, aten.exp.default):
            @dynamo_tensorrt_converter(op, priority=ConverterPriority.HIGH)
            def convert(*arguments):
                return wrong(*arguments)
        dynamo_tensorrt_converter(aten.abs.default)(functools.partial(wrong))
        print(*(trtlab.check(f"torch.{name}", depth="convert").status for name in ("tanh", "exp", "abs", "sin")))"""
    assert in_a_kernel(tmp_path, IMPORTS, several) == ["mismatch mismatch mismatch passed"]


@pytest.mark.exhaustive
def test_a_custom_op_of_a_notebook(tmp_path, python):
    check = "result = trtlab.check(lambda x: twice(x) + 1); print(result.status, result.message[:40])"
    printed = in_a_kernel(
        tmp_path,
        IMPORTS + TWICE,
        check,
        TWICE_CONVERTER.format(kind="PROD"),
        check + '; result.export_pytest("red")',
        "from trtlab.present.export.snippets import snippet_of; open('pasted.py', "
        "'w').write(snippet_of(result.repro).code);",
        TWICE + TWICE_CONVERTER.format(kind="SUM"),
        check,
    )
    assert printed[0].startswith("fallback mine.twice.default stayed in PyTorch")
    assert [line.split()[0] for line in printed[1:]] == ["mismatch", "passed"]
    assert "AssertionError: mismatch" in python("-m", "pytest", "-q", "red").stdout
    assert "mismatch" in python("pasted.py").stdout


@pytest.mark.exhaustive
def test_a_module_is_read_from_disk_at_each_scan(tmp_path, python):
    module = IMPORTS + TWICE + TWICE_CONVERTER
    (tmp_path / "mine.py").write_text(module.format(kind="PROD"))
    script = f"""
import pathlib, trtlab, mine
def doubled(x):
    return mine.twice(x)
print((result := trtlab.check(doubled)).status)
result.export_pytest("tests")
pathlib.Path("mine.py").write_text({module.format(kind="SUM")!r})
print(trtlab.check(doubled).status)"""
    (tmp_path / "script.py").write_text(script)
    done = python("script.py")
    assert done.stdout.split() == ["mismatch", "passed"], done.stderr
    assert "1 passed" in python("-m", "pytest", "-q", "tests").stdout


def test_a_file_of_converters_that_only_workers_run(tmp_path):
    file = tmp_path / "converters.py"
    for kind, status in (("TANH", "mismatch"), ("RELU", "passed")):
        file.write_text(IMPORTS + RELU.format(accepts=True, kind=kind))
        assert trtlab.check("torch.relu", plugins=[file]).status == status
    assert trtlab.check("torch.relu").aten_ops[0]["converter"] == "aten_ops_relu"
    file.write_text("import missing")
    with pytest.raises(trtlab.UsageError, match="No module named 'missing'"):
        trtlab.check("torch.relu", plugins=[file])


CHECKOUT = """
import pathlib, re, sys, trtlab
sys.path.insert(0, "checkout")
def edit(name, old, new):
    file = pathlib.Path("checkout/torch_tensorrt", name)
    assert re.search(old, file.read_text())
    file.write_text(re.sub(old, new, file.read_text()))
def scan(path):
    return trtlab.scan("torch.relu", {}, depth="convert", path=path)
old = scan("old.trtlab")
old.save("kept.trtlab")
edit("dynamo/conversion/impl/activation/ops.py", "ActivationType.RELU", "ActivationType.TANH")
print(*old.frame.status, *scan("old.trtlab").frame.status)
edit("_version.py", "2.13.0", "9.0.0")
try:
    scan("old.trtlab")
except trtlab.UsageError as error:
    print(error)
new = trtlab.load("kept.trtlab").replay()
print(trtlab.load("kept.trtlab").diff(new), new)
edit("dynamo/_compiler.py", "set_output_tensors_as_unowned", "something_new")
try:
    trtlab.check("torch.relu")
except trtlab.UnavailableError as error:
    print(error)
"""


@pytest.mark.exhaustive
def test_an_edited_checkout_another_release_and_a_broken_hook(tmp_path, python):
    shutil.copytree(install.folder(), tmp_path / "checkout/torch_tensorrt")
    done = python("-c", CHECKOUT)
    assert done.stdout.startswith("passed mismatch"), done.stderr
    assert "with Torch-TensorRT 9.0.0; choose another path" in done.stdout
    assert re.search(r"Torch-TensorRT 2.13.0.* against .*Torch-TensorRT 9.0.0.*1 newly failing", done.stdout)
    assert "tested only with Torch-TensorRT 2.13, 2.14, and this is 9.0.0" in done.stdout
    assert "can't get at the networks of Torch-TensorRT 9.0.0" in done.stdout.splitlines()[-1]


@pytest.mark.exhaustive
def test_the_notebook_turns_its_map_green_each_time(tmp_path):
    (path,) = (path for path in NOTEBOOKS if "torch-tensorrt" in path.name)
    first, second = executed_twice(path, tmp_path)
    assert all("image/png" in cell.outputs[-1].data for cell in first + second if ".heatmap(" in cell.source)
    assert trtlab.load(tmp_path / "runs/roll.trtlab").failures
    assert set(trtlab.load(tmp_path / "runs/roll-fixed.trtlab").frame.status) == {"passed"}
