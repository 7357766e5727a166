"""The subgraphs around a node that may show a fault which the node alone does not."""

from collections.abc import Callable, Iterable

from trtlab.core.graph import Node, NodeGraph

_SIZES = (1, 2, 4, 8, 16, 32)


def subgraphs_around(graph: NodeGraph, node: Node) -> list[list[Node]]:
    """The smallest first: the node with more and more of what leads to it, then also with what follows from it."""

    def before(member: Node) -> Iterable[Node]:
        return (graph.producers[name] for name in member.sources if name in graph.data and name in graph.producers)

    def after(member: Node) -> Iterable[Node]:
        return (reader for name in member.outputs for reader in graph.readers.get(name, ()))

    earlier, later = _nearest(node, before), _nearest(node, after)
    groups = [frozenset(earlier[:size]) for size in _SIZES]
    groups += [frozenset(earlier[:size] + later[:size]) for size in _SIZES]
    return [[member for member in graph.nodes if member in group] for group in sorted(dict.fromkeys(groups), key=len)]


def _nearest(node: Node, neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
    reached = [node]
    for member in reached:  # the list grows as it is read
        if len(reached) < _SIZES[-1]:
            reached += [neighbour for neighbour in dict.fromkeys(neighbours(member)) if neighbour not in reached]
    return reached


def edges_of(nodes: list[Node]) -> tuple[list[str], list[str]]:
    """The tensors that some nodes read from outside, and those that they give and none of them reads."""
    given = [name for node in nodes for name in node.outputs]
    read = list(dict.fromkeys(name for node in nodes for name in node.sources))
    return [name for name in read if name not in given], [name for name in given if name not in read]
