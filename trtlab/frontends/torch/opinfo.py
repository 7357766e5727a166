"""The sample calls of PyTorch's own operator tests."""

import itertools
import warnings
from functools import cache
from typing import Any

import torch

from trtlab.core.endings import InvalidCase
from trtlab.frontends.torch.calls import Tensor, TorchCall
from trtlab.frontends.torch.lookup import find_function
from trtlab.frontends.torch.tensors import to_array
from trtlab.space.data import Operand

_MAX_SAMPLES, _MAX_ELEMENTS = 60, 100_000


@cache
def _infos() -> dict[str, list[Any]]:
    """PyTorch's OpInfo entries, by the names that `find_function` takes."""
    # Importing PyTorch's test helpers would otherwise lock `torch.backends` for the rest of the process.
    with warnings.catch_warnings(), torch.backends.__allow_nonbracketed_mutation(), torch.random.fork_rng([]):
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db
    infos: dict[str, list[Any]] = {}
    for info in op_db:
        for spelling in (info.name, *(alias.name for alias in info.aliases)):
            name = spelling.removeprefix("nn.functional.")
            found = None if name.startswith("_") else find_function(name)
            if found and (
                found[0].startswith("F.") == (spelling != name) or found[1] is info.op or spelling != info.name
            ):
                infos.setdefault(name, []).append(info)
    return infos


def names() -> list[str]:
    """The functions that have samples, without the aliases."""
    return sorted(name for name, infos in _infos().items() if infos[0].name.removeprefix("nn.functional.") == name)


class _Operands:
    def __init__(self) -> None:
        self.found: dict[str, Operand] = {}

    def taken_from(self, value: Any) -> Any:
        """A sample's arguments, with stand-ins for tensors. Raises InvalidCase for one that can't be printed or fed."""
        if isinstance(value, torch.Tensor):
            name, array = f"x{len(self.found) or ''}", to_array(value)
            if array.size > _MAX_ELEMENTS:
                raise InvalidCase("too large")
            self.found[name] = Operand(
                array.shape, dtype=None if array.dtype == "float32" else array.dtype, value=array
            )
            return Tensor(name)
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self.taken_from, value))
        if value is None or isinstance(value, int | float | str | torch.dtype | torch.memory_format):
            return value
        raise InvalidCase("no plain value")


def _words(call: TorchCall) -> str:
    shapes = " ".join(
        f"{name}:{operand.dtype or ''}{list(operand.shape)}".replace(" ", "") for name, operand in call.operands.items()
    )
    return f"{str(call).partition('(')[2][:-1]}; {shapes}"


@cache
def samples(name: str) -> dict[str, TorchCall]:
    """A function's sample calls, by their descriptions. One that takes no floats gets the first type that it does."""
    found = find_function(name)
    if found is None:
        return {}
    spelling, function = found
    calls: dict[str, TorchCall] = {}
    for info in _infos().get(name, ()):
        supported = [dtype for dtype in (torch.float32, torch.int64, torch.bool) if info.supports_dtype(dtype, "cpu")]
        for dtype in supported[:1]:
            with warnings.catch_warnings(), torch.random.fork_rng([]):
                warnings.simplefilter("ignore")
                drawn = list(itertools.islice(info.sample_inputs("cpu", dtype), _MAX_SAMPLES))
            for sample in drawn:
                operands = _Operands()
                try:
                    arguments = operands.taken_from((sample.input, *sample.args))
                    keywords = {key: operands.taken_from(value) for key, value in sample.kwargs.items()}
                except InvalidCase:
                    continue
                if operands.found:
                    call = TorchCall(function, spelling, operands.found, arguments, keywords)
                    calls.setdefault(_words(call), call)
    return calls
