"""What one worker has learnt of one op's builds in a scan, and what it therefore dares to group."""

from collections import deque
from typing import Any

from trtlab.core.network import Network

Traits = frozenset[tuple[Any, ...]]

FIRST_GROUP, LARGEST_GROUP = 8, 64
_SMALLEST_GROUP = 4
_GROWTH = 8
# In fixed costs of a build. A longer group saves little more, and TensorRT's time grows faster than its size.
_GROUP_TIME = 16
_MAX_LOSS = 0.05  # of the op's time, beyond which grouping pauses
_KEPT_FAILURES, _KEPT_SUCCESSES = 32, 512


def traits_of(network: Network) -> Traits:
    """A network's layers, types and settings, with numbers blurred to "none", "one" and "more"."""
    traits: set[tuple[Any, ...]] = set()
    for layer in network.layers:
        traits.add((layer.type,))
        for slot, index in enumerate(layer.inputs):
            if index is not None:
                tensor = network.tensors[index]
                shape = tensor.shape or ()
                traits |= {(layer.type, slot, tensor.dtype), (layer.type, slot, len(shape), -1 in shape, 0 in shape)}
        for name, value in layer.params.items():
            number = max(value, default=0) if isinstance(value, list) else value
            if isinstance(number, int):
                traits.add((layer.type, name, min(number, 2)))
            elif isinstance(value, str) and value.isupper():  # an enum's member
                traits.add((layer.type, name, value))
    return frozenset(traits)


class Experience:
    """`fixed_seconds` is what the builder takes for next to nothing, and so the least that sharing saves a case."""

    def __init__(self, fixed_seconds: float) -> None:
        self._fixed = fixed_seconds
        self._failed: deque[Traits] = deque(maxlen=_KEPT_FAILURES)
        self._built: deque[Traits] = deque(maxlen=_KEPT_SUCCESSES)
        self._limit = FIRST_GROUP
        self._built_count, self._own_seconds = 0, 0.0  # beyond the fixed cost
        self._spent = self._saved = 0.0

    @property
    def group_size(self) -> int:
        """1 where grouping would not pay."""
        if -self._saved > _MAX_LOSS * self._spent:
            return 1
        size = self._limit
        if self._own_seconds > 0:
            size = min(size, int(_GROUP_TIME * self._fixed * self._built_count / self._own_seconds))
        return size if size >= _SMALLEST_GROUP else 1

    def suspects(self, traits: Traits) -> bool:
        """A case is clear of a failure once all that the two have in common has been seen in a network that built."""
        return any(traits == failed or not self._has_built(traits & failed) for failed in self._failed)

    def _has_built(self, traits: Traits) -> bool:
        return any(traits <= built for built in self._built)

    def note_built(self, members: list[Traits], seconds: float) -> None:
        """One build of one network or of several."""
        self._built.extendleft(set(members).difference(self._built))
        self._fixed = min(self._fixed, seconds)  # it may have been measured on a busy machine
        self._built_count += len(members)
        self._own_seconds += max(seconds - self._fixed, 0)
        self._spent += seconds
        self._saved += self._fixed * (len(members) - 1)
        if len(members) > 1:
            self._limit = min(max(self._limit, _GROWTH * len(members)), LARGEST_GROUP)

    def note_failed_alone(self, traits: Traits, seconds: float) -> None:
        if traits not in self._failed:
            self._failed.appendleft(traits)
        self._spent += seconds

    def note_failed_group(self, seconds: float) -> None:
        self._limit = max(self._limit // 2, _SMALLEST_GROUP)
        self._spent += seconds
        self._saved -= seconds
