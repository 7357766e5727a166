"""What a call should give: eager PyTorch's answer on the CPU."""

import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from trtlab.core.dtypes import Array, Feed, is_float, widen
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import first_line
from trtlab.core.program import Reference
from trtlab.frontends.torch.tensors import HALVES, to_array, to_tensor

_FAR = 1 / 8  # of a value's size


def refusal(error: BaseException) -> InvalidCase:
    trace = "".join(traceback.format_exception(error))
    return InvalidCase(f"eager PyTorch raises {type(error).__name__}: {first_line(error)}", trace)


class _Widening(TorchDispatchMode):
    """Computes in a wider type whatever narrow tensors a function holds or makes. Its own casts still round."""

    def __init__(self, narrow: tuple[Any, ...], wide: Any) -> None:
        super().__init__()
        self._narrow, self._wide = narrow, wide

    def widened(self, arguments: Any) -> Any:
        return _pytree.tree_map_only(
            torch.Tensor, lambda own: own.to(self._wide) if own.dtype in self._narrow else own, arguments
        )

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A copy would break the link between a view, or a tensor that is written to, and its source.
        if not any(result.alias_info for result in op._schema.returns):
            args, kwargs = self.widened((args, kwargs))
        elif op._schema.is_mutable and torch.is_tensor(args[0]) and args[0].is_floating_point():
            target = args[0]
            args = _pytree.tree_map_only(
                torch.Tensor, lambda own: own.to(target.dtype) if own.is_floating_point() else own, args
            )
        return op(*args, **kwargs or {})


class _MixedTypes(TorchFunctionMode):
    """Some functions refuse a narrow tensor beside a widened one before they get as far as `_Widening`."""

    def __init__(self, widening: _Widening) -> None:
        super().__init__()
        self._widening = widening

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return function(*args, **kwargs or {})
        except RuntimeError:
            args, kwargs = self._widening.widened((args, kwargs or {}))
            return function(*args, **kwargs)


@contextmanager
def _widening(narrow: tuple[Any, ...], wide: Any) -> Iterator[None]:
    with _Widening(narrow, wide) as mode, _MixedTypes(mode):
        yield


class TieWatch(TorchDispatchMode):
    """PyTorch leaves open which of several equal values comes first."""

    has_ties = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_ordering = op.overloadpacket in (torch.ops.aten.topk, torch.ops.aten.sort)
        if is_ordering and not kwargs.get("stable") and args[0].dim():
            given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
            dim, is_topk = given.get("dim", -1), "k" in given
            ordered = args[0].sort(dim, given.get("largest", is_topk)).values.movedim(dim, 0)
            chosen = ordered[: given["k"] + 1] if is_topk else ordered
            self.has_ties |= bool((chosen[1:] == chosen[:-1]).any())
        return op(*args, **kwargs)


def _reconciled(wide: Array, narrow: Array) -> Array:
    """Where the two differ by more than rounding, the type itself matters, as in `finfo(x.dtype).min` or an index."""
    narrow = widen(narrow)
    if not is_float(narrow.dtype) or narrow.shape != wide.shape:
        return narrow
    with np.errstate(all="ignore"):
        finite = np.abs(narrow[np.isfinite(narrow)])
        size = np.maximum(np.abs(narrow), np.median(finite) if finite.size else 0)
        return np.where(np.isfinite(narrow) & (np.abs(narrow - wide) <= _FAR * size), wide, narrow)


class EagerReference(Reference):
    """A 16-bit case runs twice: in fp32, to be free of the CPU's own rounding, and in its own types."""

    is_sound_in_float64 = True

    def __init__(self, module: Any, main: Feed) -> None:
        """Raises InvalidCase."""
        self._module, self._main = module, main
        self.written: set[str] = set()  # the inputs and buffers that it writes to, and does not return
        outputs = self._in_own_types(main)
        self._has_halves = any(array.dtype.itemsize == 2 for array in (*main.values(), *(outputs or ())))
        self._has_halves |= any(tensor.dtype in HALVES for tensor in module.state_dict().values())

    def _call(self, feed: Feed, convert: Callable[[Array], Array] = np.asarray, mode: Any = None) -> list[Array]:
        inputs = [to_tensor(convert(array)) for array in feed.values()]
        watched = dict(zip(feed, inputs, strict=True)) | dict(self._module.named_buffers())
        before = {name: tensor.clone() for name, tensor in watched.items()}
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"), mode or nullcontext():
                outputs = self._module(*inputs)
            arrays = list(map(to_array, outputs))
            returned = {array.tobytes() for array in arrays}
            written = {name: to_array(tensor).tobytes() for name, tensor in watched.items() if tensor._version}
            self.written |= {
                name for name, data in written.items() if data not in {*returned, to_array(before[name]).tobytes()}
            }
        except (MemoryError, InvalidCase):
            raise
        except (Exception, SystemExit) as error:
            raise refusal(error) from None
        finally:  # every run, and the export, must start from the same state
            for name, buffer in self._module.named_buffers():
                if buffer._version and name in before and buffer.shape == before[name].shape:
                    buffer.copy_(before[name])
        return arrays

    def _in_own_types(self, feed: Feed) -> list[Array] | None:
        """None where only the CPU lacks a 16-bit kernel."""
        try:
            return self._call(feed)
        except InvalidCase as error:
            if "not implemented for 'Half'" in str(error) or "not implemented for 'BFloat16'" in str(error):
                return None
            raise

    def run(self, feed: Feed) -> list[Array]:
        if not self._has_halves:
            return self._call(feed)
        wide = list(map(widen, self._call(feed, widen, _widening(HALVES, torch.float32))))
        with np.errstate(over="ignore"):
            narrow = self._in_own_types({name: array.astype(self._main[name].dtype) for name, array in feed.items()})
        return list(map(_reconciled, wide, narrow)) if narrow else wide

    @property
    def strays_in_own_types(self) -> bool:
        """Whether some float that `run` gives is not that of fp32, as after an overflow."""
        if not self._has_halves:
            return False
        wide = map(widen, self._call(self._main, widen, _widening(HALVES, torch.float32)))
        pairs = zip(wide, self.run(self._main), strict=True)
        return any(is_float(own.dtype) and not np.array_equal(fp32, widen(own), equal_nan=True) for fp32, own in pairs)

    def run_in_float64(self, feed: Feed) -> list[Array] | None:
        def doubled(array: Array) -> Array:
            return array.astype(np.float64) if is_float(array.dtype) else array

        with suppress(InvalidCase):
            return self._call(feed, doubled, _widening((*HALVES, torch.float32), torch.float64))
        return None

    def doubt(self, feed: Feed) -> str | None:
        watch = TieWatch()
        with suppress(InvalidCase):
            self._call(feed, mode=watch)
        return "the values differ, but there are ties, whose order PyTorch leaves open" if watch.has_ties else None

    @cached_property
    def obstacle(self) -> str | None:
        first, second = self.run(self._main), self.run(self._main)
        is_steady = all(one.tobytes() == other.tobytes() for one, other in zip(first, second, strict=True))
        return None if is_steady else "eager PyTorch gives other values each time"
