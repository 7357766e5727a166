"""Classic TensorRT's libraries need a GPU, but its real bindings load against empty ones, and tell their names."""

import ast
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorrt_rtx
from binding_names import SETTINGS, names_of, settings_of
from installs import installed
from packaging.requirements import Requirement

from trtlab.core.case import Settings
from trtlab.core.errors import UnavailableError
from trtlab.core.network import Conversion
from trtlab.trt.build import build
from trtlab.trt.edition import TensorRT
from trtlab.trt.network.reader import _AT_DEFAULT, _ATTENTION_SETTINGS, _ATTENTION_TENSORS, _BLOCKED, _CLASSES

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "trtlab"
SOURCES = [
    *(path for path in PACKAGE.glob("trt/*.py") if path.stem not in ("driver", "timing", "gpu_lock")),
    *PACKAGE.glob("frontends/paddle/*_native.py"),
    *(
        PACKAGE / name
        for name in (
            "trt/network/reader.py",
            "trt/network/weights.py",
            "frontends/onnx/parser.py",
            "execution/stages.py",
        )
    ),
    PACKAGE / "frontends/onnx/standalone.py.txt",
]
# trtlab reaches these only under TensorRT-RTX.
RTX_ONLY = {
    *("ComputeCapability", "num_compute_capabilities", "set_compute_capability"),
    *("EngineValidity", "INVALID", "engine_header_size", "get_engine_validity"),
    *("CudaGraphStrategy", "DISABLED", "cuda_graph_strategy"),
    *("DynamicShapesKernelSpecializationStrategy", "EAGER", "dynamic_shapes_kernel_specialization_strategy"),
    *("create_runtime_config", "set_execution_context_allocation_strategy"),
}
# And these only in a network that has an attention layer.
OF_ATTENTION = {"IAttentionOutputLayer", "attention", "causal", "decomposable"}
# The reader takes these settings for unset where a release lacks them.
LATER = {"causal_kind", "key_value_form", "key_value_lengths", "query_form", "update_form"}
# And without these, the parser gets a model with its weights in it.
LATER |= {"load_initializer", "load_model_proto", "parse_model_proto"}
BOUND_AT_LOAD = ("getNvOnnxParserVersion", "getBuilderPluginRegistry", "getPluginRegistry", "initLibNvInferPlugins")
RTX = names_of(tensorrt_rtx)


def compile_library(path, *functions):
    source = "".join(f"void {function}() {{}}" for function in functions)
    subprocess.run(["gcc", "-shared", "-x", "c", "-", "-o", path], input=source.encode(), check=True)


@pytest.fixture(scope="module", params=["10.8.0.43", "10.16.1.11", "11.4.0.106"])
def classic(request, tmp_path_factory):
    bindings, empty = installed("classic-bindings") / request.param, tmp_path_factory.mktemp("libraries")
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        compile_library(empty / f"lib{name}.so.{request.param[:2]}", *BOUND_AT_LOAD)
    env = os.environ | {"LD_LIBRARY_PATH": str(empty), "PYTHONPATH": str(bindings)}
    return json.loads(subprocess.check_output([sys.executable, ROOT / "tests/binding_names.py"], env=env))


def nodes(kind):
    return [
        (path.name, node)
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, kind)
    ]


def by_last_name(names):
    grouped = {}
    for name, overloads in ((name, own) for name, own in names.items() if name != SETTINGS):
        grouped.setdefault(name.removesuffix(".__init__").rpartition(".")[2], []).extend(overloads or ())
    return grouped


def test_every_name_in_use_exists(classic):
    own, rtx = by_last_name(classic), by_last_name(RTX)
    used = {node.attr for _, node in nodes(ast.Attribute)}
    assert len(used & own.keys()) > 100
    excused = RTX_ONLY | LATER | (set() if "IAttention" in classic else OF_ATTENTION)
    assert (used & rtx.keys()) - own.keys() - excused == set()
    dotted = {ast.unparse(node).partition("trt.")[2] for _, node in nodes(ast.Attribute)} - {""}
    paths = {path for path in dotted if ")" not in path and "__" not in path and not excused & {*path.split(".")}}
    assert len(paths) > 30 and paths - classic.keys() == set()


def test_every_call_fits_a_signature(classic):
    own, checked, unfit = by_last_name(classic), 0, []
    for file, call in nodes(ast.Call):
        name = getattr(call.func, "attr", "")
        is_python_too = any(hasattr(builtin, name) for builtin in (str, list, dict, set, Path))
        is_own = ast.unparse(call.func).removesuffix(f".{name}") in ("self", "self._driver", "driver", "net")
        is_own |= ast.unparse(call.func).startswith("_Reader(")
        if (
            not own.get(name)
            or is_own
            or is_python_too
            or any(isinstance(argument, ast.Starred) for argument in call.args)
        ):
            continue
        keywords, count = {keyword.arg for keyword in call.keywords}, len(call.args) + len(call.keywords)
        checked += 1
        if not any(least <= count <= len(names) and keywords <= set(names) for names, least in own[name]):
            unfit.append(f"{file}: {ast.unparse(call)}")
    assert checked > 80 and unfit == []


# Why the reader has no need of a setting.
UNNEEDED = {
    "it changes no value": {"name", "metadata", "decomposable"},
    "the tensors show it": {"set_input", "to_type", "indices_type", "set_output_type", "reset_output_type"},
    "it sets others that are read": {"padding_nd", "causal"},
    "a strongly typed network refuses it": {"precision", "reset_precision", "compute_precision"},
    "it counts only in forms that the evaluator leaves undefined": {
        "query_lengths",
        "update_lengths",
        "normalization_quantize_to_type",
    },
}
NOT_EVALUATED = {"IMoELayer", "IDistCollectiveLayer"}  # a case with such a layer is unchecked


def unread_settings(settings):
    read = {
        name: {*own.split(), *(["block_shape"] if kind in _BLOCKED else ())} for kind, (name, own) in _CLASSES.items()
    }
    read["IAttention"] = {*_ATTENTION_SETTINGS, *_ATTENTION_TENSORS, "causal_kind"}
    known = set(_AT_DEFAULT).union(*UNNEEDED.values())
    return {
        f"{name}.{own}"
        for name in settings.keys() - NOT_EVALUATED
        for own in set(settings[name]) - known - read.get(name, set())
    }


def test_no_setting_of_a_layer_goes_unread(classic):
    assert unread_settings(settings_of(tensorrt_rtx)) | unread_settings(classic[SETTINGS]) == set()
    assert unread_settings({"IGatherLayer": ["axis", "wraps"]}) == {"IGatherLayer.wraps"}


def test_the_reader_finds_each_layers_class_and_settings(classic):
    missing = {
        f"{name}.{setting}"
        for kind, (name, settings) in _CLASSES.items()
        for setting in settings.split()
        if f"LayerType.{kind}" in classic and f"{name}.{setting}" not in classic
    }
    if "IAttention" in classic:
        missing |= {name for name in (*_ATTENTION_SETTINGS, *_ATTENTION_TENSORS) if f"IAttention.{name}" not in classic}
    assert {name.rpartition(".")[2] for name in missing} <= LATER


def double(classic, owner, **members):
    assert all(f"{owner}{name}" in classic for name in members)
    return SimpleNamespace(**members)


def test_a_plugin_library_that_tensorrt_refuses_is_an_error(classic, tmp_path):
    library = tmp_path / "plugins.so"
    compile_library(library, "getCreators")
    tensorrt = TensorRT("rtx")
    registry = double(classic, "IPluginRegistry.", load_library=lambda path: tensorrt._errors.append("no creator"))
    tensorrt.edition = "tensorrt"
    tensorrt.trt = double(classic, "", init_libnvinfer_plugins=lambda *_: True, get_plugin_registry=lambda: registry)
    with pytest.raises(UnavailableError, match=r"plugins\.so: no creator"):
        tensorrt.load_plugins((str(library),))


def test_each_build_starts_from_the_timings_of_those_before(classic, tmp_path):
    caches = []
    config = double(
        classic,
        "IBuilderConfig.",
        clear_flag=lambda flag: None,
        create_timing_cache=lambda data: double(classic, "ITimingCache.", serialize=lambda: data + b"tactic,"),
        set_timing_cache=lambda cache, ignore_mismatch: caches.append(cache),
        get_timing_cache=lambda: caches[-1],
    )
    builder = double(
        classic,
        "Builder.",
        create_builder_config=lambda: config,
        create_optimization_profile=lambda: None,
        build_serialized_network=lambda *_: memoryview(b"plan"),
    )
    conversion = Conversion(builder, SimpleNamespace(num_inputs=0, num_layers=0, get_input=None), None, "")
    for _ in range(2):
        build(TensorRT("rtx"), conversion, None, Settings("fp32", "onnx", None, {}), tmp_path / "timings")
    assert (tmp_path / "timings").read_bytes() == b"tactic,tactic,"


@pytest.mark.parametrize(
    ("system", "machine", "release", "has_rtx"),
    [
        ("linux", "x86_64", "6.8.0", True),
        ("linux", "aarch64", "6.11.0-nvidia", True),
        ("linux", "aarch64", "5.15.148-tegra", False),
        ("win32", "AMD64", "11", True),
        ("darwin", "arm64", "24.0.0", False),
    ],
)
def test_what_each_platform_installs(system, machine, release, has_rtx):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    platform = {"sys_platform": system, "platform_machine": machine, "platform_release": release}
    wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"]["tensorrt"])
    names = {each.name for each in wanted if not each.marker or each.marker.evaluate(platform)}
    assert ("tensorrt-rtx" in names, "pycuda" in names) == (has_rtx, False)
