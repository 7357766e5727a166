"""Running a record step by step: once in fp32 as its truth, and once in its own types for the survey."""

import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from trtlab.core.dtypes import Array, Feed, is_float, widen, with_fewer_bits
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import TrtlabError, first_line
from trtlab.core.graph import WHOLE
from trtlab.frontends.torch.models.record import HALF_NAMES, Record, Step, Value
from trtlab.frontends.torch.models.running import arguments_of, by_name, function_of, weights_of
from trtlab.frontends.torch.reference import TieWatch
from trtlab.frontends.torch.tensors import eagerly, in_fp32, shared_array, to_tensor, torch_dtype

_ORDERING = ("argsort", "sort", "topk")
_KEPT_BYTES = 2**28  # of values that may still be asked for, since the layers are evaluated in another order


def widened(record: Record) -> Record:
    """The same model with no 16-bit rounding."""

    def wide(value: Value) -> Value:
        return replace(value, dtype="float32") if value.dtype in HALF_NAMES else value

    steps = [
        replace(step, outputs=[value and wide(value) for value in step.outputs]).with_arguments(
            lambda argument: {"torch": "float32"} if argument.get("torch") in HALF_NAMES else argument
        )
        for step in record.steps
    ]
    weights = {name: widen(array) for name, array in record.weights.items()}
    return replace(record, inputs=list(map(wide, record.inputs)), steps=steps, weights=weights)


class Stepper:
    """With `lost_bits`, each fp32 tensor among `rough` is rounded to that many fewer."""

    def __init__(self, record: Record, feed: Feed, lost_bits: int = 0, rough: set[str] | None = None) -> None:
        self._record, self._lost_bits, self._rough = record, lost_bits, rough or set()
        self._feed = {value.name: feed[value.name].astype(value.numpy_dtype, copy=False) for value in record.inputs}
        self._live = weights_of(record) | {
            name: self._roughened(name, to_tensor(array)) for name, array in self._feed.items()
        }
        self._reads_left = Counter(name for step in record.steps for name in step.reads)
        self._steps = self.steps()
        self._kept: dict[str, Array] = {}
        self._outputs: dict[str, Array] = {}
        self._passed: set[str] = set()
        self._kept_bytes = 0
        self.failures: dict[str, TrtlabError] = {}
        self.ties: set[str] = set()  # the steps that have ordered equal values

    def steps(self) -> Iterator[tuple[Step, Feed, Feed]]:
        """Each step that has its inputs, with those and its outputs. A step that fails has none of the latter."""
        for step in self._record.steps:
            if self._live.keys() >= set(step.reads):
                read = {name: self._array(name, self._live[name]) for name in step.reads}
                results = {name: self._roughened(name, result) for name, result in self._computed(step).items()}
                self._live |= results
                yield step, read, {name: self._array(name, result) for name, result in results.items()}
            self._reads_left.subtract(step.reads)
            for name in (name for name in step.reads if not self._reads_left[name]):
                self._live.pop(name, None)

    def value(self, name: str) -> Array | None:
        if name in self._feed or name in self._record.weights:
            return self._feed.get(name, self._record.weights.get(name))
        own = name.removesuffix(WHOLE)
        while own not in self._passed and own in self._record.values and (following := next(self._steps, None)):
            step, _, given = following
            self._keep(given | self._whole_after(step))
        return self._outputs.get(name, self._kept.get(name))

    def _whole_after(self, step: Step) -> Feed:
        whole = self._record.whole_after(step)
        if not whole or (root := self._record.roots[step.reads[0]]) not in self._live:
            return {}
        return {whole.name: self._array(root, self._live[root])}

    @property
    def has_dropped_nothing(self) -> bool:
        return len(self._kept) == len(self._passed)

    def _keep(self, arrays: Feed) -> None:
        while self._kept_bytes > _KEPT_BYTES:
            self._kept_bytes -= self._kept.pop(next(iter(self._kept))).nbytes
        self._passed |= arrays.keys()
        self._kept |= arrays
        self._kept_bytes += sum(array.nbytes for array in arrays.values())
        self._outputs |= {name: array for name, array in arrays.items() if name in self._record.outputs}

    def _array(self, name: str, value: Any) -> Array:
        array = shared_array(value) if torch.is_tensor(value) else np.array(value)
        return array.copy() if name in self._record.overwritten else array

    def _roughened(self, name: str, value: Any) -> Any:
        if not self._lost_bits or name not in self._rough or name in self._record.overwritten:
            return value
        is_fp32 = torch.is_tensor(value) and value.dtype is torch.float32
        return to_tensor(with_fewer_bits(shared_array(value), self._lost_bits)) if is_fp32 else value

    def _computed(self, step: Step) -> dict[str, Any]:
        try:
            args, kwargs = arguments_of(step, self._live)
            # A CPU is slow at 16 bits, or lacks the kernel. A view or a write must keep its own tensor.
            if not step.effect and step.target.startswith("aten."):
                args, kwargs = _pytree.tree_map_only(torch.Tensor, in_fp32, (args, kwargs))
            watch = TieWatch() if step.function in _ORDERING else None
            with eagerly(is_plain=step.target.startswith("aten.") and not step.draws), watch or nullcontext():
                if step.draws:  # the same numbers on every pass
                    torch.default_generator.manual_seed(zlib.crc32(step.name.encode()))
                results = by_name(step, function_of(step)(*args, **kwargs))
            if watch and watch.has_ties:
                self.ties.add(step.name)
        except MemoryError:
            raise
        except Exception as error:
            self.failures[step.name] = InvalidCase(f"eager PyTorch raises {type(error).__name__}: {first_line(error)}")
            return {}
        for value in (value for value in step.gives if value.dims is not None and is_float(value.numpy_dtype)):
            results[value.name] = results[value.name].to(torch_dtype(value.numpy_dtype))
        return results
