"""What takes the place of an engine in a compiled module: the network that Torch-TensorRT would have built it from."""

import operator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from unittest import mock

import torch

from trtlab.core.case import name_of
from trtlab.core.dtypes import Array
from trtlab.core.errors import UsageError, first_line
from trtlab.frontends.torch import install
from trtlab.frontends.torch.hooks import HookError, hooks
from trtlab.frontends.torch.models.running import TAG
from trtlab.frontends.torch.own_code import is_built_in, place_of
from trtlab.reach.recording import converter_call
from trtlab.reach.sources import Library


@dataclass
class Progress:
    """What one compile has done so far."""

    steps: list[dict[str, Any]] = field(default_factory=list)  # each ATen op after lowering, and what became of it
    converting: Any = None  # the node, while its converter runs
    made: dict[Any, Any] = field(default_factory=dict)  # as in the latest part


def origin_of(node: Any) -> str | None:
    """The step of the exported program that a node was lowered from."""
    return (node.meta.get("custom") or {}).get(TAG)


def is_an_op(node: Any) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem


def step_of(node: Any) -> dict[str, Any]:
    return {"node": node.name, "op": str(node.target), "origin": origin_of(node)}


class Part(torch.nn.Module):
    """It keeps the interpreter, which holds the weights."""

    def __init__(self, module: Any, inputs: Any, settings: Any, progress: Progress) -> None:
        super().__init__()
        self._progress, self.lowered = progress, module.graph
        self.makers: list[Any] = []  # for each layer, its node or None
        self.made: dict[Any, Any] = {}  # for each node, what its converter returned
        progress.made = self.made
        try:
            dtypes = hooks().infer_module_output_dtypes(module, truncate_double=settings.truncate_double)
            interpreter = hooks().TRTInterpreter(module, inputs, output_dtypes=dtypes, compilation_settings=settings)
            self.definition, self.builder = interpreter.ctx.net, interpreter.builder
        except (AttributeError, TypeError) as error:
            if isinstance(error, AttributeError) or any(
                f"{kind} argument" in str(error) for kind in ("keyword", "positional")
            ):
                raise HookError(first_line(error)) from error
            raise
        self._kept, self._run_node = [interpreter], interpreter.run_node
        interpreter.run_node = self._watch
        interpreter._construct_trt_network_def()
        try:
            self.builder_config()
        except (AssertionError, TypeError, ValueError) as error:
            reason = " ".join(str(error).split()).partition(" Invoked with")[0]
            raise UsageError(f"Torch-TensorRT's builder refuses these compile_options: {reason}") from None

    def builder_config(self, with_profile: bool = False) -> Any:
        (interpreter,) = self._kept
        with nullcontext() if with_profile else mock.patch.object(interpreter, "optimization_profiles", None):
            return interpreter._populate_trt_builder_config()

    def _watch(self, node: Any) -> Any:
        chosen = hooks().DYNAMO_CONVERTERS.get(node) if is_an_op(node) else None
        step = step_of(node)
        if chosen:
            step |= {
                "converter": name_of(chosen[0]),
                "place": place_of(chosen[0]),
                "is_users": not is_built_in(chosen[0]),
            }
        if is_an_op(node):
            self._progress.steps.append(step)
        self._progress.converting = node
        try:
            with _recorded(chosen) if chosen else nullcontext():
                self.made[node] = self._run_node(node)
        finally:
            new = range(len(self.makers), self.definition.num_layers)
            self.makers += [node if is_an_op(node) else None] * len(new)
            step["layers"] = [self.definition.get_layer(index).type.name for index in new]
        self._progress.converting = None
        return self.made[node]

    @property
    def aliased_io(self) -> Any:
        """From 2.14 on, the outputs that the engine writes into its own inputs."""
        return getattr(self._kept[0], "_aliased_io", None)

    @property
    def weights(self) -> list[Array]:
        """The bytes that the definition was lent."""
        held = getattr(self._kept[0].ctx, "cpu_weights_reference_holder", ())
        tensors = (own for own in held if torch.is_tensor(own) and own.is_cpu and own.numel() and own.is_contiguous())
        return [tensor.detach().reshape(-1).view(torch.uint8).numpy() for tensor in tensors]

    @property
    def results(self) -> list[Any]:
        return self.made[self.lowered.output_node()]

    def set_output_tensors_as_unowned(self, enabled: bool) -> None:
        """Torch-TensorRT calls this on an engine."""

    def setup_engine(self) -> None:
        """And this, with `lazy_engine_init`."""


def _recorded(chosen: tuple[Any, ...]) -> AbstractContextManager[Any]:
    """The interpreter asks the registry for a node's converter, and within this gets one whose lines are recorded."""
    converter, *details = chosen

    def recorded(*arguments: Any) -> Any:
        with converter_call(converter, _library()):
            return converter(*arguments)

    return mock.patch.object(hooks().DYNAMO_CONVERTERS, "get", lambda node: (recorded, *details))


@cache
def _library() -> Library:
    package = install.folder().resolve()
    return Library(str(package), str(package / "dynamo" / "conversion"))
