"""From a case of a declared op to its ONNX program."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtlab.dtypes import FLOAT32, PRECISIONS, Array, DType, Shape, is_float
from trtlab.errors import InvalidCase, UsageError, first_line, require, unknown
from trtlab.limits import MAX_TENSOR_ELEMENTS
from trtlab.ops.case import Case, Program
from trtlab.ops.data import Tensor, fill
from trtlab.ops.graph import Dims, Graph
from trtlab.ops.op import Op, Shapes
from trtlab.ops.params import Config

IR_VERSION = 10
# Constants up to this size may be shapes or indices, whose values shape inference needs.
_SMALL_CONSTANT = 64
_ONNX_NOISE = re.compile(r"\[\w+\] |Inference error\(s\): |\(op_type:[^)]*\):? ?|,? ?==> Context.*")


@dataclass(frozen=True)
class Plan:
    """A valid case before any data is drawn: cheap enough to make for every candidate of a sample."""

    tensors: dict[str, Tensor]
    points: dict[str, Shapes]
    model: onnx.ModelProto

    @property
    def output_shapes(self) -> list[Dims | None]:
        return [dims_of(output) for output in self.model.graph.output]


def dims_of(value: onnx.ValueInfoProto) -> Dims | None:
    """A value's shape, or None where even the rank is unknown."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    # Some exporters write -1 for a dynamic size.
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim
    )


def check_size(name: str, shape: Dims | None) -> None:
    elements = math.prod(size or 1 for size in shape or ())
    require(
        elements <= MAX_TENSOR_ELEMENTS,
        f"{name} would have {elements:,} elements; the limit is {MAX_TENSOR_ELEMENTS:,}",
    )


def infer(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with types and shapes filled in. Raises InvalidCase if ONNX finds it unsound."""
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise InvalidCase(_ONNX_NOISE.sub("", first_line(error))) from None


def element_type(config: Config) -> DType:
    name = config["input_dtype"]
    return PRECISIONS.get(config["precision"], FLOAT32) if name in (None, "float32") else np.dtype(name)


def plan(op: Op, case: Case) -> Plan:
    """Check a case and lay out its program. Raises InvalidCase."""
    config = case.config
    newest = onnx.defs.onnx_opset_version()
    require(op.min_opset <= config["opset"] <= newest, f"{op.name} needs an opset from {op.min_opset} to {newest}")
    tensors = _tensors(op, case)
    points = _profile_points(op, case, tensors)
    for name, tensor in tensors.items():
        check_size(name, max((shapes[name] for shapes in points.values()), key=math.prod))
        require(tensor.value is None or tensor.value.shape == tensor.shape, f"{name} does not fit the profile")
    model = infer(_model(op, config, tensors, points))
    for output in model.graph.output:
        require(
            all(dim.dim_value >= 0 for dim in output.type.tensor_type.shape.dim),
            "an output's size is negative",
        )
        check_size("the output", dims_of(output))
    return Plan(tensors, points, model)


def lower(op: Op, case: Case) -> Program:
    """The program of a case, with its data. Raises InvalidCase."""
    config, planned = case.config, plan(op, case)
    constants = {name: _draw(name, each, config) for name, each in planned.tensors.items() if each.constant}
    graph = planned.model.graph
    for declared in [each for each in graph.input if each.name in constants]:
        graph.initializer.append(numpy_helper.from_array(constants[declared.name], declared.name))
        graph.value_info.append(declared)
        graph.input.remove(declared)
    runtime = {name: each for name, each in planned.tensors.items() if not each.constant}
    feeds: dict[str, dict[str, Array]] = {}
    tried: list[Shapes] = []
    for point, shapes in planned.points.items():
        if shapes not in tried:
            tried.append(shapes)
            feeds[point] = {n: _draw(n, replace(each, shape=shapes[n]), config) for n, each in runtime.items()}
    profile = {}
    if "min" in planned.points:
        low, best, high = (planned.points[point] for point in ("min", "opt", "max"))
        profile = {name: (low[name], best[name], high[name]) for name in runtime if low[name] != high[name]}
    notes = list(filter(None, [op.note and op.note(config, tried[0])]))
    if config["dynamic"] and not profile:
        notes.append("No other batch size is valid for this config, so its shapes are static.")
    return Program(planned.model, feeds, profile, constants, op.attrs(config), tuple(notes), op.reference)


def _draw(name: str, tensor: Tensor, config: Config) -> Array:
    return fill(name, tensor, tensor.dtype or element_type(config), config["distribution"], config["data_seed"])


def _tensors(op: Op, case: Case) -> dict[str, Tensor]:
    """The op's tensors, with those that the user gave put in."""
    tensors = op.tensors(case.config)
    for name, value in case.tensors.items():
        if name not in tensors and name not in op.aliases.values():
            raise unknown(f"{op.name} tensor", name, tensors)
        declared = tensors.get(name, Tensor(value.shape, constant=True))
        dtype = declared.dtype
        if name not in tensors and not is_float(value.dtype):
            dtype = value.dtype
        tensors[name] = replace(declared, shape=value.shape, value=value, dtype=dtype)
    profile = case.config["dynamic"]
    for alias, (_, best, _) in profile.items() if isinstance(profile, dict) else ():
        name = op.tensor_name(alias)
        if name not in tensors or tensors[name].constant:
            raise unknown("runtime input", alias, [n for n, each in tensors.items() if not each.constant])
        if tensors[name].value is None:
            tensors[name] = replace(tensors[name], shape=best)
    return tensors


def _profile_points(op: Op, case: Case, tensors: dict[str, Tensor]) -> dict[str, Shapes]:
    """The shapes of all tensors at each point to check."""
    config, main = case.config, {name: tensor.shape for name, tensor in tensors.items()}
    op.rule(config, main)
    if not config["dynamic"]:
        return {"opt": main}
    reason = None
    for low, best, high in _candidate_profiles(op, case, tensors, main):
        points = {"opt": best, "min": low, "max": high}
        try:
            for point, shapes in points.items():
                _check_point(op, config, tensors, point, shapes)
        except InvalidCase as error:
            reason = reason or error
        else:
            return points if best == main else {"given": main, **points}
    if config["dynamic"] is True or reason is None:
        return {"opt": main}
    raise reason


def _check_point(op: Op, config: Config, tensors: dict[str, Tensor], point: str, shapes: Shapes) -> None:
    try:
        op.rule(config, shapes)
        infer(_model(op, config, tensors, {point: shapes}))
    except InvalidCase as error:
        raise InvalidCase(f"at the {point} shape: {error}") from None


def _candidate_profiles(op: Op, case: Case, tensors: dict[str, Tensor], main: Shapes) -> Iterator[list[Shapes]]:
    """Profiles to try, best first. Inputs that the user left out follow the first one where they must."""
    runtime = [name for name, tensor in tensors.items() if not tensor.constant]
    if not runtime:
        return
    first, dynamic = runtime[0], case.config["dynamic"]
    if dynamic is True:
        if not main[first]:
            return
        batch, *rest = main[first]
        smallest = [min(1, batch), batch] if op.batch_may_shrink else [batch]
        wishes = [{first: [(n, *rest) for n in (low, batch, 2 * batch + 1)]} for low in smallest]
    else:
        wishes = [{op.tensor_name(name): [tuple(each) for each in shapes] for name, shapes in dynamic.items()}]
    for wish in wishes:
        for name, (low, _, high) in wish.items():
            inside = len(low) == len(main[name]) and all(
                a <= b <= c for a, b, c in zip(low, main[name], high, strict=True)
            )
            require(inside, f"the shape {main[name]} of {name} is outside its profile")
        named = [{name: shapes[point] for name, shapes in wish.items()} for point in range(3)]
        if first in wish:
            yield [{**main, **_same_batch(main, runtime, each[first]), **each} for each in named]
            yield [{**main, **_derived(op, case, runtime, each[first]), **each} for each in named]
        yield [{**main, **each} for each in named]


def _same_batch(main: Shapes, runtime: list[str], shape: Shape) -> Shapes:
    batch = main[runtime[0]][:1]
    return {name: shape[:1] + main[name][1:] for name in runtime if batch and main[name][:1] == batch}


def _derived(op: Op, case: Case, runtime: list[str], shape: Shape) -> Shapes:
    try:
        derived = op.tensors({**case.config, "input_shape": list(shape)})
    except InvalidCase:
        return {}
    return {name: derived[name].shape for name in runtime if name in derived and name not in case.tensors}


def _model(op: Op, config: Config, tensors: dict[str, Tensor], points: dict[str, Shapes]) -> onnx.ModelProto:
    """The op's graph. Large constants stand as inputs, so that nothing is drawn or copied yet."""
    dims: dict[str, Dims] = {}
    for name in tensors:
        sizes = zip(*(shapes[name] for shapes in points.values()), strict=False)
        dims[name] = tuple(each[0] if len(set(each)) == 1 else None for each in sizes)
    graph = Graph(dims, element_type(config), config["opset"])
    outputs = op.lower(graph, config)
    inputs = []
    for name, tensor in tensors.items():
        dtype = tensor.dtype or graph.dtype
        if tensor.constant and tensor.value is not None and tensor.value.size <= _SMALL_CONSTANT:
            graph.initializers.append(numpy_helper.from_array(_draw(name, tensor, config), name))
        else:
            shape = [f"{name}_{axis}" if size is None else size for axis, size in enumerate(dims[name])]
            inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape))
    names = [outputs] if isinstance(outputs, str) else outputs
    names = [name if name not in tensors else graph.node("Identity", name) for name in names]
    results = [helper.make_empty_tensor_value_info(name) for name in names]
    body = helper.make_graph(graph.nodes, op.name, inputs, results, graph.initializers)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", graph.opset)], ir_version=IR_VERSION)


def implied_config(op: Op, fixed: Config, tensors: dict[str, Array]) -> Config:
    """What the user's tensors and profile say about the parameters that they left out."""
    implied = op.sizes_from({name: each.shape for name, each in tensors.items()}) if op.sizes_from else {}
    main = op.tensor_name("x")
    profiles = fixed["dynamic"] if isinstance(fixed.get("dynamic"), dict) else {}
    for name, (_, best, _) in profiles.items():
        if op.tensor_name(name) == main:
            implied["input_shape"] = best
    if main in tensors:
        shape, dtype = list(tensors[main].shape), tensors[main].dtype
        if fixed.get("input_shape", shape) != shape:
            raise UsageError(f"input_shape is {fixed['input_shape']} but the tensor {main} has shape {shape}")
        implied["input_shape"] = shape
        # float64 is what NumPy makes unasked, so it follows `precision` as float32 does.
        if dtype not in (FLOAT32, np.float64) and not (is_float(dtype) and "precision" in fixed):
            implied["input_dtype"] = op.parse("input_dtype", dtype.name)
    return {name: value for name, value in implied.items() if name in op.params}
