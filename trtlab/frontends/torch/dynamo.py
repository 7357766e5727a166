"""Torch-TensorRT as a converter: its own compile pipeline, stopped where each part would become an engine."""

import logging
import operator
import traceback
import typing
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any
from unittest import mock

import torch

from trtlab.core.endings import Rejected
from trtlab.core.errors import TrtlabError, UnavailableError, first_line
from trtlab.core.facts import Facts, fact, quoted
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import Role
from trtlab.core.network import Conversion, Layer, Network, Partition, TensorInfo
from trtlab.core.program import Program
from trtlab.core.status import Reason, Stage
from trtlab.core.verdict import Verdict, signature_of
from trtlab.frontends.torch import compile_options, partition, stand_ins
from trtlab.frontends.torch.hooks import HookError, broken, hooks
from trtlab.frontends.torch.joining import Joiner, Origin, places_in
from trtlab.frontends.torch.misfits import lacks_a_shape, misfit_before
from trtlab.frontends.torch.models.flow import node_graph
from trtlab.frontends.torch.models.running import no_stacks
from trtlab.frontends.torch.naming import names_of
from trtlab.frontends.torch.parts import Part, Progress, origin_of, step_of
from trtlab.trt.convert import conversion_of
from trtlab.trt.edition import TensorRT, joined

_NOISE = "Failed attempt to rename"
_MAX_RANK = 8


@cache
def _forward_errors(tensorrt: TensorRT) -> None:
    """The interpreter's builder tells Torch-TensorRT's logger, and trtlab looks for reasons in its own."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if _NOISE not in record.getMessage():
                tensorrt.logger.log(tensorrt.trt.ILogger.Severity.ERROR, record.getMessage())

    logger = logging.getLogger("torch_tensorrt [TensorRT Conversion Context]")
    logger.addHandler(Forward(logging.ERROR))
    logger.propagate = False  # printed, an error would be taken for the rest of itself


def _without_noise(complaints: str) -> str:
    return joined([part for part in complaints.split("; ") if _NOISE not in part])


def _listing_ops_once() -> AbstractContextManager[Any]:
    """PyTorch lists all composite ops anew for each namespace, which takes a third of a small compile."""
    listing = getattr(torch._export.utils, "_materialize_cpp_cia_ops", None)
    return mock.patch.object(torch._export.utils, listing.__name__, cache(listing)) if listing else nullcontext()


def _with_cached_annotations() -> AbstractContextManager[Any]:
    """PyTorch registers some 10,000 kernels for each compile, and builds the same type annotations anew for each."""
    return mock.patch("torch._ops.Callable", typing.Callable, create=True)


def _compile(program: Program, progress: Progress) -> Any:
    source = program.source
    # A whole model is compiled as its user will compile it. A single op would be too small a block.
    options = ({} if source.is_whole else {"min_block_size": 1}) | compile_options.keywords_of(
        source.config["compile_options"]
    )
    if source.is_whole and source.record.is_part:  # in their model, its steps were in a block that was large enough
        options["min_block_size"] = 1

    def convert_module(module: Any, inputs: Any, settings: Any, **_: Any) -> Part:
        return Part(module, inputs, settings, progress)

    with (
        stand_ins.for_compiling(),
        _listing_ops_once(),
        _with_cached_annotations(),
        no_stacks() if source.given_record else nullcontext(),
        mock.patch("torch_tensorrt.dynamo._compiler.convert_module", convert_module),
        warnings.catch_warnings(action="ignore"),
    ):
        return hooks().compile(source.exported, arg_inputs=list(source.example), **options)


def _is_the_hooks_fault(error: BaseException) -> bool:
    """Torch-TensorRT expects more of an engine, or of the machine, than what stands in for them."""
    text = str(error)
    return isinstance(error, HookError) or any(
        words in text for words in ("'Part' object", "convert_module()", "not compiled with CUDA", "NVIDIA driver")
    )


def convert(tensorrt: TensorRT, program: Program) -> Conversion:
    """Raises Rejected or UnavailableError."""
    if hooks().is_rtx != (tensorrt.edition == "rtx"):
        raise UnavailableError(f"this Torch-TensorRT is for the edition {'rtx' if hooks().is_rtx else 'tensorrt'}")
    progress, source = Progress(), program.source
    _forward_errors(tensorrt)
    try:
        compiled = _compile(program, progress)
    except (MemoryError, TrtlabError):
        raise
    except (Exception, SystemExit) as error:
        if _is_the_hooks_fault(error):
            raise broken(first_line(error)) from error
        raise _refusal(error, _without_noise(tensorrt.take_errors()), progress, program) from None
    parts = [child for child in compiled.modules() if isinstance(child, Part)]
    left = {node: partition.why_left(node) for node in partition.left_in_pytorch(compiled)}
    progress.steps += [step_of(node) | {"stayed": str(why)} for node, why in left.items()]
    origin: Origin = origin_of if source.is_whole else operator.attrgetter("name")
    if len(parts) == 1 and not left and not source.is_whole and _connect(compiled, parts[0], program):
        conversion = _read(tensorrt, origin, parts[0], with_profile=False)
        places = places_in(parts[0], conversion.network)
        conversion = conversion if source.config["compile_options"] else replace(conversion, configure=None)
    else:
        joiner = Joiner(_input_infos(program), partial(_read, tensorrt, origin), origin)
        network, places = joiner.network(compiled), joiner.places
        complaints = joined([part.conversion.warnings for part in joiner.parts if part.conversion.warnings])
        conversion = Conversion(None, None, network, complaints, parts=tuple(joiner.parts))
    if program.model_rules and source.is_whole and conversion.lacks_shapes:
        _refuse_misfits(parts, conversion, progress)
    names = names_of(places, source.record) if source.record else {}
    converted = frozenset(step["origin"] for step in progress.steps if "converter" in step)
    findings = (
        *partition.findings_of(left),
        *_lost_writes(compiled, program),
        *(_lost_draws(conversion.network, program) if source.is_whole else ()),
    )
    return replace(
        conversion,
        network=_named(conversion.network, names, source.record.outputs) if source.is_whole else conversion.network,
        evidence={"aten_ops": progress.steps},
        notes=compile_options.notes_on(source.config["compile_options"]),
        partition=Partition(len(parts), converted, findings, _fallback(left, bool(parts)), names),
    )


def _input_infos(program: Program) -> list[TensorInfo]:
    return [
        TensorInfo(own.name, own.dtype, tuple(-1 if size is None else size for size in own.dims))
        for own in program.inputs
    ]


def _read(tensorrt: TensorRT, origin: Origin, part: Part, with_profile: bool = True) -> Conversion:
    conversion = conversion_of(tensorrt, part.definition, lasting=part.weights)
    makers = [*part.makers, *[None] * len(conversion.network.layers)]
    layers = [
        replace(layer, origin=node and origin(node))
        for layer, node in zip(conversion.network.layers, makers, strict=False)
    ]
    network, complaints = replace(conversion.network, layers=layers), _without_noise(conversion.warnings)
    return Conversion(
        part.builder,
        part.definition,
        network,
        complaints,
        keeps=part,
        configure=partial(part.builder_config, with_profile),
    )


def _named(network: Network, names: dict[int, str], outputs: list[str]) -> Network:
    """With the model's own names, by which its tensors are followed."""
    names = names | dict(zip(network.outputs, outputs, strict=True))
    names = {index: name for index, name in names.items() if index not in network.inputs}
    return replace(
        network, tensors=[replace(info, name=names.get(index, info.name)) for index, info in enumerate(network.tensors)]
    )


def _fallback(left: dict[Any, Any], has_engines: bool) -> Verdict | None:
    """The verdict of an op's case whose values are right, but not all computed by TensorRT."""
    telling = [node for node in left if not partition.is_bookkeeping(node)] or list(left)
    reasons = dict.fromkeys(f"{fact('stayed', op=str(node.target))}{left[node]}" for node in telling)
    if not reasons and has_engines:
        return None
    text = "; ".join(reasons) or str(fact("nothing_converted"))
    return Verdict(Reason.FELL_BACK, Stage.CONVERTING, (quoted(text),), signature_of(text))


def _lost_writes(compiled: Any, program: Program) -> Iterator[Finding]:
    record, modules = program.source.record, list(compiled.modules())
    nodes = (node for module in modules if isinstance(module, torch.fx.GraphModule) for node in module.graph.nodes)
    is_stored = any(map(partition.is_a_write_back, nodes)) or any(
        own.aliased_io for own in modules if isinstance(own, Part)
    )
    if record and record.written and not is_stored:
        yield Finding(FindingKind.LOST_WRITE, None, (fact("write_dropped", names=list(record.written.values())),))


def _lost_draws(network: Network, program: Program) -> Iterator[Finding]:
    """A converter may draw the numbers itself and make a constant of them, or leave a dropout out."""
    record = program.source.record
    if not record or not any(step.draws for step in record.steps):
        return
    origins = {layer.origin for layer in network.layers if _may_draw(layer)}
    graph = node_graph(record)
    for node in graph.giving(graph.upstream(graph.outputs)):
        if node.role is Role.DRAWS and origins.isdisjoint({node.name, None}):
            yield Finding(FindingKind.WRONG, node.name, (fact("draws_nothing"),))


def _may_draw(layer: Layer) -> bool:
    return layer.type == "PYTORCH" or (layer.type == "FILL" and layer.params["operation"].startswith("RANDOM"))


def _refusal(error: BaseException, said: str, progress: Progress, program: Program) -> Rejected:
    node, record = progress.converting, program.source.record
    if node is None and (node := _node_in_a_validator(error)):
        progress.steps.append(step_of(node) | {"layers": []})
    message = "; ".join(filter(None, [said, f"{type(error).__name__}: {first_line(error)}"]))
    examples = [own.meta.get("val") for own in ([node, *node.all_input_nodes] if node else ())]
    rank = max((example.dim() for example in examples if torch.is_tensor(example)), default=0)
    if rank > _MAX_RANK:
        message = f"{fact('rank_too_high', op=str(node.target), rank=rank, most=_MAX_RANK)}; {message}"
    elif node and (misfit := misfit_before(progress.made, [node])):
        node, message = misfit[0], f"{misfit[1]}; {message}"
    refusal = Rejected(message, "".join(traceback.format_exception(error, limit=-8)), {"aten_ops": progress.steps})
    if any(frame.name == "post_lowering" for frame in traceback.extract_tb(error.__traceback__)):
        refusal.remedies = (fact("fails_in_lowering"),)
    step = next((step for step in record.steps if step.name == origin_of(node)), None) if node and record else None
    if step:
        refusal.by_node = {step.name: message}
        refusal.facts = () if program.source.call.spelling or program.model_rules else place_facts(step)
    return refusal


def _node_in_a_validator(error: BaseException) -> Any:
    """The node that a converter's validator was asked about, if that is what has raised."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    asking = (frame for frame in frames if frame.f_code is type(hooks().DYNAMO_CONVERTERS).__getitem__.__code__)
    return next((frame.f_locals.get("node") for frame in asking), None)


def _refuse_misfits(parts: list[Part], conversion: Conversion, progress: Progress) -> None:
    """Raises Rejected where a network lacks shapes for a misfit. TensorRT would name the layer that reads that."""
    for part in parts:
        misfit = misfit_before(part.made, [node for node, result in part.made.items() if lacks_a_shape(result)])
        if misfit and (origin := origin_of(misfit[0])):
            refusal = Rejected(f"{misfit[1]}; {conversion.warnings}", "", {"aten_ops": progress.steps})
            refusal.by_node = {origin: str(refusal)}
            raise refusal


def place_facts(step: Any) -> Facts:
    """Where in the user's function an op stands."""
    return (
        fact("starts_at", op=step.op, place=", ".join(filter(None, [step.module, step.source])) or "your function"),
    )


def _connect(compiled: Any, part: Part, program: Program) -> bool:
    """Gives the one engine's network the program's inputs by name, and its outputs in order. False if it lacks some."""
    definition, graph = part.definition, compiled.graph
    names = dict(zip(graph.find_nodes(op="placeholder"), program.main_feed, strict=False))
    (call,) = (node for node in graph.nodes if node.op == "call_module" and compiled.get_submodule(node.target) is part)
    returned = torch.utils._pytree.tree_leaves(graph.output_node().args)
    picked = {node: node.args[1] for node in call.users if node.target is operator.getitem} | {call: 0}
    if any(argument not in names for argument in call.args) or any(
        node not in (*picked, *call.args) for node in returned
    ):
        return False
    shapes = {info.name: info.shape for info in _input_infos(program)}
    if any(tuple(definition.get_input(index).shape) != shapes[names[own]] for index, own in enumerate(call.args)):
        return False  # lowering has frozen a size
    for index, argument in enumerate(call.args):
        definition.get_input(index).name = names[argument]
    wanted = [
        part.results[picked[node]]
        if node in picked
        else definition.add_identity(definition.get_input(call.args.index(node))).get_output(0)
        for node in returned
    ]
    marked = [definition.get_output(index) for index in range(definition.num_outputs)]
    if len(marked) != len(wanted) or not all(map(operator.is_, marked, wanted)):
        for tensor in marked:
            definition.unmark_output(tensor)
        for tensor in wanted:
            definition.mark_output(
                definition.add_identity(tensor).get_output(0) if tensor.is_network_output else tensor
            )
    return True
