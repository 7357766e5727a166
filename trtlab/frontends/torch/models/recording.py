"""From an ExportedProgram to a record of it."""

import operator
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree

from trtlab.core.endings import InvalidCase, require
from trtlab.frontends.torch.models.record import Record, Step, Value, copy_step, graph_data, ref
from trtlab.frontends.torch.tensors import inner_dtype, numpy_dtype, shared_array
from trtlab.reach.sources import INSTALLED, TRTLAB

_FRAME = re.compile(r'File "(.*?)", line (\d+)')
_NO_SOURCES = (str(Path(torch.__file__).parent), TRTLAB, "<")
_NUMBER_TYPES = {"bool": bool | torch.SymBool, "int64": int | torch.SymInt, "float64": float | torch.SymFloat}
_CHECKS = ("_assert", "sym_constrain_range")  # Torch-TensorRT removes them too
IDLE_AUTOCAST = (
    "its autocast for a GPU does nothing on the CPU, so only fp32 would be judged. "
    "Export it on a GPU and give that program, or take autocast out and give a precision"
)
_DRAWING_SWITCHES = ("train", "training", "p", "dropout", "dropout_p")


def record_of(program: Any) -> Record:
    """Its dynamic sizes have PyTorch's names, and no ranges yet. Raises InvalidCase."""
    signature, held = program.graph_signature, dict(program.state_dict) | program.constants
    recorder, inputs, weights, buffers = _Recorder(_output_names(program)), [], {}, {}
    for spec, node in zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
        if spec.target is not None:
            require(isinstance(held.get(spec.target), torch.Tensor), f"{spec.target} is no tensor")
            weights[node.name], buffers[node.name] = shared_array(held[spec.target]), spec.target
        elif isinstance(node.meta["val"], torch.Tensor):
            inputs.append(_value(node.name, node.meta["val"]))
        else:
            require(not isinstance(node.meta["val"], torch.SymInt), f"the input {node.name} is a number that may vary")
            recorder.arguments[node] = node.meta["val"]
            continue
        recorder.arguments[node] = ref(node.name)
    results = recorder.add(program.graph_module)
    record, results = _with_final_values(Record(inputs, recorder.steps, [], weights), results)
    written: dict[str, str] = {}
    for spec, result in zip(signature.output_specs, results, strict=True):
        if isinstance(result, dict) and record.values[result["ref"]].dims is not None:
            record.outputs.append(result["ref"])
            written |= {result["ref"]: spec.target} if spec.target else {}
    steps = list(record.steps)
    for name in (name for name in (*(value.name for value in inputs), *weights) if name in record.overwritten):
        steps.append(_new_values(record.values[name], after := f"new {buffers.get(name, name)}"))
        record.outputs.append(after)
        written[after] = buffers.get(name, name)
    require(record.outputs, "it returns no tensor")
    ends = [*inputs, *(record.values[name] for name in record.outputs if name in record.values)]
    require(not any(value.is_complex for value in ends), "it takes or returns complex values; use torch.view_as_real")
    read = {*record.outputs, *(name for step in steps for name in step.reads)}
    weights = {name: array for name, array in weights.items() if name in read}
    return Record(
        inputs, steps, list(dict.fromkeys(record.outputs)), weights, written=written, call=_call_of(program, results)
    )


def _with_final_values(record: Record, results: list[Any]) -> tuple[Record, list[Any]]:
    """A value stands for a tensor as it is made. One that is returned after a later write needs a step of its own."""
    returned: set[str] = {result["ref"] for result in results if isinstance(result, dict)}
    made, last_writes = {*record.weights, *(value.name for value in record.inputs)}, dict[str, Step]()
    for step in record.steps:
        if step.effect == "write":
            root = record.roots[step.reads[0]]
            last_writes |= {name: step for name in made & returned if record.roots[name] == root}
        made.update(value.name for value in step.gives)
    # The name that the user knows goes to the final values. An input or a buffer must keep its own.
    computed = {value.name for step in record.steps for value in step.gives}
    earlier = {name: f"{name} as made" for name in last_writes.keys() & computed}
    final = {name: name if name in earlier else f"{name} as returned" for name in last_writes}
    steps = [step.with_names(earlier) for step in record.steps] if earlier else list(record.steps)
    for name, write in sorted(last_writes.items()):
        source, value = ref(earlier.get(name, name)), replace(record.values[name], name=final[name])
        steps.append(
            Step(f"{name}/final", "python.result", [source], {}, [value], False, write.module, write.source, "view")
        )
    results = [ref(final[own["ref"]]) if isinstance(own, dict) and own["ref"] in final else own for own in results]
    return Record(record.inputs, steps, [], record.weights), results


def _new_values(written: Value, name: str) -> Step:
    """Shows what a buffer holds in the end. No caller sees a scalar's rank there, so that becomes a vector."""
    if written.dims:
        return copy_step(written, name)
    return Step(f"{name}/copy", "aten.reshape.default", [ref(written.name), [1]], {}, [Value(name, written.dtype, [1])])


def _call_of(program: Any, results: list[Any]) -> dict[str, Any]:
    """Empty where PyTorch can't write down how the arguments or results nest."""
    specs = zip(program.graph_signature.output_specs, results, strict=True)
    arguments = [
        ref(spec.arg.name) if isinstance(spec.arg, torch.export.graph_signature.TensorArgument) else spec.arg.value
        for spec in program.graph_signature.input_specs
        if spec.target is None
    ]
    with suppress(NotImplementedError, TypeError):
        return {
            "takes": _pytree.treespec_dumps(program.call_spec.in_spec),
            "gives": _pytree.treespec_dumps(program.call_spec.out_spec),
            "arguments": arguments,
            "names": program.module_call_graph[0].signature.forward_arg_names,
            "results": [result for spec, result in specs if spec.target is None],
        }
    return {}


def _output_names(program: Any) -> dict[Any, str]:
    """For each node that is returned, what a user would call it: logits, output or output[1]."""
    specs = zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
    nodes = [node for spec, node in specs if spec.target is None]
    labels = ["output"] if len(nodes) == 1 else [f"output[{place}]" for place in range(len(nodes))]
    with suppress(Exception):  # the user's own class of results may refuse these numbers
        nested = _pytree.tree_unflatten(range(len(nodes)), program.call_spec.out_spec)
        paths = [_pytree.keystr(path) for path, _ in _pytree.tree_flatten_with_path(nested)[0]]
        labels = [re.sub(r"\['(\w+)'\]", r".\1", f"output{path}").removeprefix("output.") for path in paths]
    taken = {node.name for node in program.graph.nodes if node.op != "output"}
    return {node: label for node, label in zip(nodes, labels, strict=False) if label not in taken}


def _value(name: str, example: Any) -> Value:
    if isinstance(example, torch.Tensor):
        dims = [size if isinstance(size, int) else _size(size) for size in example.shape]
        return Value(name, inner_dtype(example.dtype).name, dims)
    dtype = next((dtype for dtype, kind in _NUMBER_TYPES.items() if isinstance(example, kind)), None)
    require(dtype, f"{name} is a {type(example).__name__}, and no tensor or number")
    return Value(name, str(dtype), None)


def _size(size: Any) -> int | str:
    return int(size.node.expr) if size.node.expr.is_number else str(size.node.expr)


def with_whole_stacks() -> AbstractContextManager[Any]:
    """Around an export, which by itself keeps only the frames of functions that are named `forward`."""
    real, settings = (
        torch.fx.proxy.TracerBase._filter_traceback_frames,
        SimpleNamespace(_record_forward_stack_traces_only=False),
    )
    return mock.patch.object(
        torch.fx.proxy.TracerBase, "_filter_traceback_frames", lambda _, stack: real(settings, stack)
    )


def source_of(node: Any) -> str | None:
    """The innermost line of the user's own code or, in a model from a library, of that library's."""
    frames = [
        frame for frame in _FRAME.findall(node.meta.get("stack_trace") or "") if not frame[0].startswith(_NO_SOURCES)
    ]
    own = [frame for frame in frames if not frame[0].startswith(INSTALLED)]
    if not frames:
        return None
    file, line = (own or frames)[-1]
    path = Path(file)
    return f"{'cell-' if path.parent.name.startswith('ipykernel_') else ''}{path.name}:{line}"


def module_of(node: Any) -> str | None:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return paths[-1] or None if paths else None


def _target_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"python.{target.__name__}"


def _effect(target: Any) -> str:
    arguments = target._schema.arguments if isinstance(target, torch._ops.OpOverload) else ()
    alias = arguments[0].alias_info if arguments else None
    return "" if alias is None else "write" if alias.is_write else "view"


def _draws(node: Any) -> bool:
    """PyTorch tags every op that may draw. Dropout, attention and their like do so only in training."""
    if not isinstance(node.target, torch._ops.OpOverload):
        branches = [own for own in node.all_input_nodes if own.op == "get_attr"]
        graphs = [getattr(getattr(node.graph.owning_module, own.target), "graph", None) for own in branches]
        return any(_draws(inner) for graph in graphs if graph for inner in graph.nodes)
    if torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    declared = node.target._schema.arguments
    arguments = {argument.name: argument.default_value for argument in declared}
    arguments |= dict(zip(arguments, node.args, strict=False)) | node.kwargs
    return not any(arguments.get(name) == 0 for name in _DRAWING_SWITCHES)


def _is_only_a_context(node: Any) -> bool:
    """A block under no_grad or autocast. Its steps are recorded as any others, with autocast's casts spelt out."""
    return getattr(node.target, "__name__", "") in ("wrap_with_set_grad_enabled", "wrap_with_autocast")


def _tensors_in(node: Any) -> list[Any]:
    return [leaf for leaf in _pytree.tree_leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]


def _autocast_type(node: Any) -> Any:
    """The type in which an op under autocast has computed; None for one that takes its inputs as they are."""
    results = [tensor.dtype for tensor in _tensors_in(node) if tensor.is_floating_point()]
    arguments = _pytree.tree_leaves((node.args, node.kwargs))
    names_its_type = any(isinstance(argument, torch.dtype) for argument in arguments)
    is_plain = isinstance(node.target, torch._ops.OpOverload) and not _effect(node.target) and not names_its_type
    return results[0] if results and is_plain and node.target is not torch.ops.aten.type_as.default else None


class _Recorder:
    def __init__(self, names: dict[Any, str]) -> None:
        self._names, self._taken = names, set[str]()
        self._autocasts = False
        self.steps: list[Step] = []
        self.arguments: dict[Any, Any] = {}  # what stands for each node among a step's arguments

    def add(self, module: Any) -> list[Any]:
        """Records the calls of a graph whose placeholders are known already, and returns its results."""
        self._taken |= {node.name for node in module.graph.nodes if node.op == "placeholder"}
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self.arguments[node] = getattr(module, node.target)
            elif node.op != "call_function" or any(check in str(node.target) for check in _CHECKS):
                continue
            elif node.target is operator.getitem:
                self.arguments[node] = self.arguments[node.args[0]][node.args[1]]
            elif _is_only_a_context(node):
                self._inline(node)
            else:
                self._add_step(node)
        return self._encoded(_pytree.tree_leaves(module.graph.output_node().args))

    def _inline(self, node: Any) -> None:
        place = next(place for place, argument in enumerate(node.args) if getattr(argument, "op", "") == "get_attr")
        body, operands = self.arguments[node.args[place]], self._encoded(node.args[place + 1 :])
        self.arguments.update(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
        outside = self._autocasts
        if node.target.__name__ == "wrap_with_autocast":
            device, _, self._autocasts = node.args[:3]
            devices = {tensor.device.type for own in node.all_input_nodes for tensor in _tensors_in(own)}
            require(not self._autocasts or not devices or device in devices, IDLE_AUTOCAST)
        self.arguments[node] = self.add(body)
        self._autocasts = outside

    def _casts_for(self, node: Any) -> dict[Any, Any]:
        """Adds the casts that autocast has made for a node, and gives what then stands for each cast input."""
        dtype, casts = _autocast_type(node) if self._autocasts else None, {}
        for source in node.all_input_nodes if dtype else ():
            example = source.meta.get("val")
            if torch.is_tensor(example) and example.dim() and example.is_floating_point() and example.dtype != dtype:
                value = replace(_value(self._free(f"{source.name}_cast"), example), dtype=numpy_dtype(dtype).name)
                arguments, place = [self.arguments[source], self._encoded(dtype)], (module_of(node), source_of(node))
                self.steps.append(Step(value.name, "aten.to.dtype", arguments, {}, [value], False, *place))
                casts[source] = ref(value.name)
        return casts

    def _free(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _add_step(self, node: Any) -> None:
        example, name = node.meta.get("val"), self._free(node.name)
        is_tuple = isinstance(example, list | tuple)
        if is_tuple:
            outputs = list(self._picked(node, example))
        else:
            outputs = [None if example is None else _value(self._names.get(node, name), example)]
        refs = [value and ref(value.name) for value in outputs]
        self.arguments[node] = refs if is_tuple else refs[0]
        casts = self._casts_for(node)
        kwargs = {key: self._encoded(value, casts) for key, value in node.kwargs.items()}
        about = (is_tuple, module_of(node), source_of(node), _effect(node.target))
        target, args = _target_name(node.target), self._encoded(node.args, casts)
        self.steps.append(Step(name, target, args, kwargs, outputs, *about, draws=_draws(node)))

    def _picked(self, node: Any, examples: Any) -> Iterator[Value | None]:
        pickers = {user.args[1]: user for user in node.users if user.target is operator.getitem and user.users}
        for place, example in enumerate(examples):
            picker = pickers.get(place)
            yield picker and _value(self._names.get(picker) or self._free(picker.name), example)

    def _encoded(self, argument: Any, casts: dict[Any, Any] | None = None) -> Any:
        if isinstance(argument, torch.fx.Node):
            known = (casts or {}).get(argument) or self.arguments[argument]
            return {"graph": graph_data(_branch(known))} if isinstance(known, torch.fx.GraphModule) else known
        if isinstance(argument, list | tuple):
            return [self._encoded(item, casts) for item in argument]
        if isinstance(argument, torch.dtype | torch.layout | torch.memory_format):
            return {"torch": str(argument).removeprefix("torch.")}
        if isinstance(argument, torch.device):
            return {"torch": "cpu"}
        if argument is None or isinstance(argument, bool | int | float | str):
            return argument
        raise InvalidCase(f"an op has an argument of type {type(argument).__name__}")


def _branch(module: Any) -> Record:
    """The graph within an op such as `torch.cond`."""
    recorder, placeholders = _Recorder({}), module.graph.find_nodes(op="placeholder")
    recorder.arguments |= {node: ref(node.name) for node in placeholders}
    results = recorder.add(module)
    return Record(
        [_value(node.name, node.meta["val"]) for node in placeholders],
        recorder.steps,
        [result["ref"] for result in results],
    )
