"""The trtexec and Polygraphy commands that repeat a case from its saved files."""

import shlex
from collections.abc import Collection

import onnx

from trtlab.core.case import Settings
from trtlab.core.dtypes import Shape
from trtlab.core.outcome import Outcome
from trtlab.core.program import Program
from trtlab.frontends.onnx.case_files import stems_of
from trtlab.frontends.onnx.error_models import has_products
from trtlab.frontends.onnx.graph import dims_of
from trtlab.frontends.onnx.weights import embedded
from trtlab.judge.tolerance import BASE

_POINTS = ("min", "opt", "max")
_LOOSENESS = 4  # Polygraphy has no rule for sums


def model_files(program: Program, outcome: Outcome, shape_inputs: Collection[str]) -> dict[str, bytes]:
    """The model, and the commands that run it. TensorRT takes the values of `shape_inputs` for shapes."""
    text = _commands(program, outcome.case.settings, outcome.environment.edition, shape_inputs)
    return {"model.onnx": embedded(program.source).SerializeToString(), "commands.txt": text.encode()}


def _commands(program: Program, settings: Settings, edition: str, shape_inputs: Collection[str]) -> str:
    model = program.source
    ranges, feed = _ranges(model, program, shape_inputs), program.main_feed
    trtexec = shlex.join(_trtexec(ranges, {name: f"{stem}.bin" for name, stem in stems_of(feed).items()}, settings))
    types = {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
    if any(onnx.helper.tensor_dtype_to_np_dtype(code).kind == "V" for code in types if code):
        return f"{trtexec}\n# Polygraphy can't feed or compare types that NumPy lacks, such as bf16.\n"
    precisions = [output.error.precision for output in program.outputs]
    if edition == "rtx" and has_products(model.graph):
        precisions.append("tf32")  # it is always on there
    tolerance = _LOOSENESS * max((BASE.get(precision, 0) for precision in precisions), default=0)
    choice = "POLYGRAPHY_USE_TENSORRT_RTX=1 " if edition == "rtx" else ""
    return f"{trtexec}\n{choice}{shlex.join(_polygraphy(ranges, tolerance, settings))}\n"


def _ranges(model: onnx.ModelProto, program: Program, shape_inputs: Collection[str]) -> dict[str, tuple[Shape, ...]]:
    """Min, opt, max and the saved one. For an input that is a shape, both tools take its values in their place."""
    ranges: dict[str, tuple[Shape, ...]] = {}
    for declared in (value for value in model.graph.input if value.name in program.main_feed):
        name, array = declared.name, program.main_feed[declared.name]
        if name in shape_inputs:
            ranges[name] = (tuple(array.ravel().tolist()),) * 4
        elif None in (dims_of(declared) or ()):
            ranges[name] = (*program.profile.get(name, (array.shape,) * 3), array.shape)
    return ranges


def _trtexec(ranges: dict[str, tuple[Shape, ...]], files: dict[str, str], settings: Settings) -> list[str]:
    # --stronglyTyped is needed by TensorRT 10, and accepted by 11.
    words = ["trtexec", "--onnx=model.onnx", "--stronglyTyped"]
    if settings.precision != "tf32":
        words.append("--noTF32")
    if files:
        words.append("--loadInputs=" + ",".join(f"'{name}':{file}" for name, file in files.items()))
    for point, flag in enumerate(("minShapes", "optShapes", "maxShapes", "shapes") if ranges else ()):
        shapes = (f"'{name}':{'x'.join(map(str, sizes[point]))}" for name, sizes in ranges.items())
        words.append(f"--{flag}={','.join(shapes)}")
    if "optimization_level" in settings.builder:
        words.append(f"--builderOptimizationLevel={settings.builder['optimization_level']}")
    if "workspace" in settings.builder:
        words.append(f"--memPoolSize=workspace:{settings.builder['workspace']}B")
    return words


def _polygraphy(ranges: dict[str, tuple[Shape, ...]], tolerance: float, settings: Settings) -> list[str]:
    words = ["polygraphy", "run", "model.onnx", "--trt", "--onnxrt", "--strongly-typed", "--load-inputs", "inputs.json"]
    if settings.precision == "tf32":
        words.append("--tf32")
    words += ["--rtol", f"{tolerance:g}", "--atol", f"{tolerance:g}"]
    for point, word in enumerate(_POINTS if ranges else ()):
        words += [
            f"--trt-{word}-shapes",
            *(f"{name}:[{','.join(map(str, sizes[point]))}]" for name, sizes in ranges.items()),
        ]
    if "optimization_level" in settings.builder:
        words += ["--builder-optimization-level", str(settings.builder["optimization_level"])]
    if "workspace" in settings.builder:
        words += ["--pool-limit", f"workspace:{settings.builder['workspace']}"]
    return words
