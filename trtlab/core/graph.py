"""A model's nodes and the tensors between them, whatever format the model came in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

WHOLE = "/whole"
"""After the name that a write to a view gives, it names all of the tensor that has been written to."""


class Role(Enum):
    """What a node does with values, as far as locating a fault needs to know."""

    COMPUTES = auto()
    MOVES = auto()  # rearranges values, and changes none
    MAGNIFIES = auto()  # turns a value that has become zero into a large error, as a division does
    MEASURES = auto()  # reads only its input's shape
    DRAWS = auto()  # gives random numbers
    CONSTANT = auto()
    QUANTIZES = auto()
    PLUGIN = auto()  # TensorRT needs a plugin for it, and a reference says what it computes
    SELECTING_PLUGIN = auto()  # such a one that chooses among its inputs, so that any rounding may change its outputs


PLUGINS = (Role.PLUGIN, Role.SELECTING_PLUGIN)


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str
    role: Role
    inputs: tuple[str, ...]  # by slot; an optional one that is left out is empty
    outputs: tuple[str, ...]
    sources: tuple[str, ...]  # all tensors that it reads, also from within its branches and loops
    sizing: frozenset[str]  # the inputs whose values decide the size of an output
    inner: tuple["Node", ...] = ()  # the nodes of its branches and loops, at any depth
    module: str | None = None  # such as encoder.layer.3.attention
    source: str | None = None  # such as net.py:5

    def reading(self, new: str, in_place_of: str) -> "Node":
        if in_place_of not in self.inputs:
            return self
        inputs, sources = (
            tuple(new if name == in_place_of else name for name in own) for own in (self.inputs, self.sources)
        )
        return replace(self, inputs=inputs, sources=tuple(dict.fromkeys(sources)))


NodeTest = Callable[[Node], bool]


def _any_node(node: Node) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class NodeGraph:
    """Tensors go by name, and each node comes after the nodes that it reads."""

    nodes: list[Node]
    inputs: list[str]  # those given at run time
    outputs: list[str]

    @cached_property
    def named(self) -> dict[str, Node]:
        """All nodes by name, the inner ones too."""
        return {member.name: member for node in self.nodes for member in (node, *node.inner)}

    @cached_property
    def owners(self) -> dict[str, Node]:
        """For the name of any node, the outermost node that it is or lies in."""
        return {member.name: node for node in self.nodes for member in (node, *node.inner)}

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for tensor in node.sources:
                readers.setdefault(tensor, []).append(node)
        return readers

    @cached_property
    def depths(self) -> dict[Node, int]:
        return {node: depth for depth, node in enumerate(self.nodes)}

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.depths.__getitem__)

    @cached_property
    def varying(self) -> set[str]:
        """The tensors that depend on the values or the sizes of a runtime input, or on chance."""
        return self.downstream(self.data)

    def downstream(self, tensors: Iterable[str], passes: NodeTest = _any_node) -> set[str]:
        """The tensors, and all that follows from them through nodes that pass the test."""
        reached = set(tensors)
        for node in self.nodes:
            if not reached.isdisjoint(node.sources) and passes(node):
                reached.update(node.outputs)
        return reached

    def upstream(self, tensors: Iterable[str], passes: NodeTest = _any_node) -> set[str]:
        """The tensors, and all that they come from through nodes that pass the test."""
        reached = set(tensors)
        for node in reversed(self.nodes):
            if not reached.isdisjoint(node.outputs) and passes(node):
                reached.update(node.sources)
        return reached

    def giving(self, tensors: set[str]) -> list[Node]:
        """The nodes that give any of these tensors, in the graph's order."""
        return [node for node in self.nodes if tensors.intersection(node.outputs)]

    def counts_steps(self, tensor: str) -> bool:
        """Whether a tensor holds quantised values, and not indices or labels."""
        moved = self.upstream([tensor], lambda node: node.role is Role.MOVES)
        return any(node.role is Role.QUANTIZES for node in self.giving(moved))

    def data_of(self, inputs: Iterable[str]) -> set[str]:
        """The tensors that depend on the values of these inputs or on chance, and not just on weights and shapes."""
        drawn = [tensor for node in self.nodes if node.role is Role.DRAWS for tensor in node.outputs]
        return self.downstream([*inputs, *drawn], lambda node: node.role is not Role.MEASURES)

    @cached_property
    def data(self) -> set[str]:
        """The tensors that depend on the values of any runtime input, or on chance."""
        return self.data_of(self.inputs)
