"""Moving the borders between fp32 and 16 bits to where they need few casts."""

import onnx

from trtlab.frontends.onnx.casts.casting import TAKE_ANY_TYPE
from trtlab.frontends.onnx.models.flow import MOVES


class Borders:
    """`tensors` has, for each node that may be cast, the activations that would change their type with it.

    `heavy` nodes are worth any casts. `edges` has the types of the model's float inputs and outputs.
    """

    def __init__(
        self, graph: onnx.GraphProto, tensors: dict[str, list[str]], heavy: set[str], edges: dict[str, int]
    ) -> None:
        self._tensors, self._heavy, self._edges = tensors, heavy, edges
        self._moving = {node.name for node in graph.node if node.op_type in MOVES}
        self._users: dict[str, list[str]] = {}  # of each tensor: the nodes that give it, or read it in a type of theirs
        for node in graph.node:
            for tensor in (*(() if node.op_type in TAKE_ANY_TYPE else node.input), *node.output):
                self._users.setdefault(tensor, []).append(node.name)

    def with_few_casts(self) -> list[str]:
        """The nodes, without the light ones whose casts would cost more than they gain."""
        names = list(self._tensors)
        narrow = set(names)
        for name in (*names, *reversed(names)):
            if name in narrow and name not in self._heavy and self._casts_for([name], narrow) > 0:
                narrow.remove(name)
        for island in self._islands(narrow):
            if self._heavy.isdisjoint(island) and self._casts_for(island, narrow) > len(set(island) - self._moving):
                narrow.difference_update(island)
        return [name for name in names if name in narrow]

    def _casts_for(self, group: list[str], narrow: set[str]) -> int:
        """How many more there are with the group in 16 bits than without."""
        tensors = {tensor for name in group for tensor in self._tensors[name]}
        without = narrow.difference(group)
        return sum(self._is_cast(tensor, narrow) - self._is_cast(tensor, without) for tensor in tensors)

    def _is_cast(self, tensor: str, narrow: set[str]) -> bool:
        sides = {user in narrow for user in self._users[tensor]}
        if tensor in self._edges:
            sides.add(self._edges[tensor] != onnx.TensorProto.FLOAT)
        return len(sides) > 1

    def _islands(self, narrow: set[str]) -> list[list[str]]:
        left, islands = set(narrow), []
        for first in (name for name in self._tensors if name in left):
            island = [first]
            left.remove(first)
            for name in island:
                joined = sorted({user for tensor in self._tensors[name] for user in self._users[tensor]} & left)
                left.difference_update(joined)
                island += joined
            islands.append(island)
        return islands
