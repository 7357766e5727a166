"""Bringing a user's model into the form that the rest expects: no local functions, named nodes, sorted."""

import itertools
from collections.abc import Collection, Iterable

import onnx
import onnx.inliner

from trtlab.core.endings import InvalidCase
from trtlab.core.errors import first_line
from trtlab.core.facts import Fact, fact, quoted
from trtlab.core.findings import Finding, FindingKind
from trtlab.frontends.onnx.custom.references import users_reference
from trtlab.frontends.onnx.graph import all_graphs, all_nodes, bodies, runtime_inputs, sources_of
from trtlab.frontends.onnx.inference import opset_of

FunctionKey = tuple[str, str, str]
"""A local function's domain, name and overload."""


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def function_key(member: onnx.FunctionProto | onnx.NodeProto) -> FunctionKey:
    """That of a local function, or of the one that a node would call."""
    return member.domain, member.name if isinstance(member, onnx.FunctionProto) else member.op_type, member.overload


def nodes_within(function: onnx.FunctionProto) -> list[onnx.NodeProto]:
    return [*function.node, *(inner for node in function.node for body in bodies(node) for inner in body.node)]


def attach_functions(model: onnx.ModelProto, functions: Iterable[onnx.FunctionProto]) -> None:
    """Gives a model that has none those of the functions that it calls, and those that they call."""
    left, calls = {function_key(function): function for function in functions}, list(all_nodes(model.graph))
    for node in calls:  # the list grows as it is read
        if function := left.pop(function_key(node), None):
            model.functions.append(function)
            calls += nodes_within(function)


def inlined(model: onnx.ModelProto, kept: Collection[FunctionKey] = ()) -> onnx.ModelProto:
    """A copy with each call of a local function replaced by its body; the model itself if it has none.

    Those that are `kept` stay, as do those for which the user has given a reference. Raises InvalidCase.
    """
    if not model.functions:
        return model
    written, model = model.functions, copy_of(model)
    # ONNX's inliner drops the defaults of a function's attributes, and the opsets that only a function imports.
    functions = {function_key(function): function for function in model.functions}
    staying = {key for key in functions if key in kept or users_reference(*key[:2])}
    for node in (*all_nodes(model.graph), *itertools.chain(*map(nodes_within, model.functions))):
        if function_key(node) not in staying and (function := functions.get(function_key(node))):
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(default for default in function.attribute_proto if default.name not in given)
    for entry in (entry for function in model.functions for entry in function.opset_import):
        if all(imported.domain != entry.domain for imported in model.opset_import):
            model.opset_import.append(entry)
    try:
        model = onnx.shape_inference.infer_shapes(model)
        for function in [function for function in model.functions if function_key(function) in staying]:
            model.functions.remove(function)
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError, ValueError) as error:
        raise InvalidCase(f"its local functions can't be expanded: {first_line(error)}") from None
    attach_functions(model, written if staying else ())
    return model


def free_name(wanted: str, taken: set[str]) -> str:
    """`wanted` or else a numbered form of it, which is then taken too."""
    numbered = (f"{wanted}_{number}" for number in itertools.count(2))
    name = next(name for name in itertools.chain([wanted], numbered) if name not in taken)
    taken.add(name)
    return name


def names_in(model: onnx.ModelProto) -> set[str]:
    """The names of all nodes and values."""
    names = {name for node in all_nodes(model.graph) for name in (node.name, *node.output)}
    return names | {value.name for graph in all_graphs(model.graph) for value in (*graph.input, *graph.initializer)}


def name_nodes(model: onnx.ModelProto) -> None:
    """Give each node a name of its own. One that has none is called by its operator and position."""
    taken = {node.name for node in all_nodes(model.graph)}
    seen = {""}
    for graph in all_graphs(model.graph):
        for position, node in enumerate(graph.node):
            if node.name in seen:
                node.name = free_name(node.name or f"{node.op_type}_{position}", taken)
            seen.add(node.name)


def replace_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    held = onnx.GraphProto(node=nodes)  # some may be the graph's own
    del graph.node[:]
    graph.node.extend(held.node)


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads, and otherwise keep the order. Runtimes do the same."""
    producers = {name: position for position, node in enumerate(graph.node) for name in node.output}
    order: dict[int, None] = {}
    entered: set[int] = set()
    pending = list(reversed(range(len(graph.node))))
    while pending:
        position = pending[-1]
        if position in entered:
            order.setdefault(pending.pop())
            continue
        entered.add(position)
        needed = (producers.get(name) for name in reversed(sources_of(graph.node[position])))
        pending += [earlier for earlier in needed if earlier is not None and earlier not in entered]
    if list(order) != list(range(len(order))):
        replace_nodes(graph, [graph.node[position] for position in order])


def tidied(model: onnx.ModelProto, kept: Collection[FunctionKey] = ()) -> onnx.ModelProto:
    """A copy that computes the same, with no local functions but those that `inlined` keeps. Raises InvalidCase."""
    tidy = inlined(model, kept) if model.functions else copy_of(model)
    name_nodes(tidy)
    for graph in reversed(list(all_graphs(tidy.graph))):
        sort_nodes(graph)
    return tidy


def flaws_of(model: onnx.ModelProto) -> list[Finding]:
    """The flaws of a tidied model: values that come from nowhere or twice, and nodes that don't fit their operator."""
    graph = model.graph
    opset = opset_of(model)
    defined = {value.name for value in (*graph.input, *graph.initializer)}
    defined |= {sparse.values.name for sparse in graph.sparse_initializer}
    produced = {name for node in graph.node for name in node.output}
    flaws: list[tuple[str | None, *tuple[Fact, ...]]] = []
    for node in graph.node:
        for name in (name for name in sources_of(node) if name not in defined):
            flaws.append((node.name, fact("circular_input" if name in produced else "dangling_input", tensor=name)))
        flaws += [(node.name, fact("repeated_output", tensor=name)) for name in node.output if name in defined]
        defined.update(filter(None, node.output))
        if complaint := complaint_about(node, opset):
            later = range(opset + 1, onnx.defs.onnx_opset_version() + 1)
            needed = next((version for version in later if not complaint_about(node, version)), None)
            if needed:
                flaws.append((node.name, fact("needs_opset", needed=needed, opset=opset), quoted(complaint)))
            else:
                flaws.append((node.name, quoted(complaint)))
    missing = (value.name for value in graph.output if value.name not in defined)
    flaws += [(None, fact("missing_output", tensor=name)) for name in missing]
    return [Finding(FindingKind.MALFORMED, flaw[0], flaw[1:]) for flaw in flaws]


def complaint_about(node: onnx.NodeProto, opset: int) -> str:
    """An operator that ONNX lacks, or an attribute for TensorRT, may still suit the parser."""
    is_for_tensorrt = any(attribute.name.startswith("TRT_") for attribute in node.attribute)
    if node.domain or not onnx.defs.has(node.op_type) or is_for_tensorrt or any(bodies(node)):
        return ""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        return "" if "deprecated" in str(error) else first_line(error)  # runtimes still take those
    return ""


def prune(graph: onnx.GraphProto) -> None:
    """Drop the nodes and weights that no output needs, but for the defaults of inputs. The nodes must be sorted."""
    needed = {value.name for value in graph.output}
    for position in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[position].output):
            needed.update(sources_of(graph.node[position]))
        else:
            del graph.node[position]
    needed.update(value.name for value in graph.input)
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]


def unlist_weights(model: onnx.ModelProto) -> None:
    """Bring a model to IR version 4, from which on a weight that is listed as an input would be no constant."""
    if model.ir_version < 4:
        inputs = onnx.GraphProto(input=runtime_inputs(model.graph))
        del model.graph.input[:]
        model.graph.input.extend(inputs.input)
        model.ir_version = 4
