"""What a call should give: eager PyTorch's answer on the CPU."""

import traceback
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from trtlab.core.dtypes import Array, Feed, is_float, widen
from trtlab.core.errors import InvalidCase, first_line
from trtlab.core.program import Reference
from trtlab.frontends.torch.tensors import HALVES, to_array, to_tensor


def refusal(error: BaseException) -> InvalidCase:
    trace = "".join(traceback.format_exception(error))
    return InvalidCase(f"eager PyTorch raises {type(error).__name__}: {first_line(error)}", trace)


class _Widening(TorchDispatchMode):
    """Computes in a wider type whatever narrow tensors a function holds or makes. Its own casts still round."""

    def __init__(self, narrow: tuple[Any, ...], wide: Any) -> None:
        super().__init__()
        self._narrow, self._wide = narrow, wide

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(tensor: Any) -> Any:
            return tensor.to(self._wide) if tensor.dtype in self._narrow else tensor

        # A copy would break the link between a view, or a tensor that is written to, and its source.
        if not any(result.alias_info for result in op._schema.returns):
            args, kwargs = _pytree.tree_map_only(torch.Tensor, widened, (args, kwargs))
        return op(*args, **kwargs or {})


class EagerReference(Reference):
    """Floats come from a run in at least fp32. Indices and masks come from one in the case's own types."""

    def __init__(self, module: Any, main: Feed) -> None:
        """Raises InvalidCase."""
        self._module, self._main = module, main
        self.own_outputs = self._in_own_types(main)
        self._has_halves = any(array.dtype.itemsize == 2 for array in (*main.values(), *(self.own_outputs or ())))
        self._has_halves |= any(tensor.dtype in HALVES for tensor in module.state_dict().values())

    def _call(self, feed: Feed, convert: Callable[[Array], Array] = np.asarray, mode: Any = None) -> list[Array]:
        inputs = [to_tensor(convert(array)) for array in feed.values()]
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"), mode or nullcontext():
                outputs = self._module(*inputs)
        except (MemoryError, InvalidCase):
            raise
        except (Exception, SystemExit) as error:
            raise refusal(error) from None
        return list(map(to_array, outputs))

    def _in_own_types(self, feed: Feed) -> list[Array] | None:
        """None where only the CPU lacks a 16-bit kernel."""
        try:
            return self._call(feed, np.asarray)
        except InvalidCase as error:
            if "not implemented for 'Half'" in str(error) or "not implemented for 'BFloat16'" in str(error):
                return None
            raise

    def run(self, feed: Feed) -> list[Array]:
        if not self._has_halves:
            return self._call(feed)
        wide = list(map(widen, self._call(feed, widen, _Widening(HALVES, torch.float32))))
        is_as_fed = all(array.dtype == self._main[name].dtype for name, array in feed.items())
        if is_as_fed and not all(is_float(array.dtype) for array in wide) and (own := self._in_own_types(feed)):
            return [array if is_float(array.dtype) else exact for array, exact in zip(wide, own, strict=True)]
        return wide

    def run_in_float64(self, feed: Feed) -> list[Array] | None:
        def doubled(array: Array) -> Array:
            return array.astype(np.float64) if is_float(array.dtype) else array

        with suppress(InvalidCase):
            return self._call(feed, doubled, _Widening((*HALVES, torch.float32), torch.float64))
        return None

    @cached_property
    def obstacle(self) -> str | None:
        first, second = self.run(self._main), self.run(self._main)
        is_steady = all(one.tobytes() == other.tobytes() for one, other in zip(first, second, strict=True))
        return None if is_steady else "eager PyTorch gives other values each time"
