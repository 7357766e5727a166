"""The subgraphs around a node that may show a fault which the node alone does not, and their repeats."""

from collections.abc import Callable, Container, Iterable, Sequence

from trtlab.core.graph import Node, NodeGraph

_SIZES = (1, 2, 4, 8, 16, 32)


def subgraphs_around(graph: NodeGraph, node: Node, followed: Container[str] | None = None) -> list[list[Node]]:
    """The smallest first: the node with more and more of what leads to it, then also with what follows from it.

    They reach back through the `followed` tensors, which are by default those that depend on data.
    """
    tensors = graph.data if followed is None else followed

    def before(member: Node) -> Iterable[Node]:
        return (graph.producers[name] for name in member.sources if name in tensors and name in graph.producers)

    def after(member: Node) -> Iterable[Node]:
        return (reader for name in member.outputs for reader in graph.readers.get(name, ()))

    earlier, later = _nearest(node, before), _nearest(node, after)
    groups = [frozenset(earlier[:size]) for size in _SIZES]
    groups += [frozenset(earlier[:size] + later[:size]) for size in _SIZES]
    return [graph.in_order(group) for group in sorted(dict.fromkeys(groups), key=len)]


def matches(graph: NodeGraph, pattern: Sequence[Node], anchor: Node) -> dict[Node, list[Node]]:
    """Each place at which nodes have the operators and the edges of `pattern`, by its counterpart of `anchor`."""
    shape = NodeGraph(list(pattern), [], [])
    found = {node: _match_at(graph, shape, anchor, node) for node in graph.nodes if node.op == anchor.op}
    return {node: graph.in_order(nodes) for node, nodes in found.items() if len(nodes) == len(pattern)}


def _match_at(graph: NodeGraph, pattern: NodeGraph, anchor: Node, start: Node) -> set[Node]:
    """The counterparts of as many of the pattern's nodes as have one."""
    counterparts, reached = {anchor: start}, [anchor]
    for own in reached:  # the list grows as it is read
        twin = counterparts[own]
        pairs = [
            (pattern.producers[name], graph.producers.get(theirs))
            for name, theirs in zip(own.inputs, twin.inputs, strict=False)
            if name in pattern.producers
        ]
        for name, theirs in zip(own.outputs, twin.outputs, strict=False):
            for reader in (reader for reader in pattern.readers.get(name, ()) if reader not in counterparts):
                alike = (other for other in graph.readers.get(theirs, ()) if other.op == reader.op)
                pairs.append((reader, next(alike, None)))
        for neighbour, other in pairs:
            if other is None or other.op != neighbour.op or counterparts.setdefault(neighbour, other) is not other:
                return set()
            reached += [] if neighbour in reached else [neighbour]
    return set(counterparts.values())


def _nearest(node: Node, neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
    reached = [node]
    for member in reached:  # the list grows as it is read
        if len(reached) < _SIZES[-1]:
            reached += [neighbour for neighbour in dict.fromkeys(neighbours(member)) if neighbour not in reached]
    return reached


def edges_of(nodes: Sequence[Node]) -> tuple[list[str], list[str]]:
    """The tensors that some nodes read from outside, and those that they give and none of them reads."""
    given = dict.fromkeys(name for node in nodes for name in node.outputs)
    read = dict.fromkeys(name for node in nodes for name in node.sources)
    return [name for name in read if name not in given], [name for name in given if name not in read]
