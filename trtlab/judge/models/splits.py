"""Where to split a model of which TensorRT can take only a part."""

from collections.abc import Iterator
from itertools import pairwise

from trtlab.core.facts import Fact, fact
from trtlab.core.graph import Node, NodeGraph
from trtlab.core.model import Survey
from trtlab.judge.models.subgraphs import edges_of

_LEAST_NODES = 2
_LEAST_SHARE = 0.08
_MOST_PARTS = 3
_MOST_TENSORS = 16


def split_notes(graph: NodeGraph, survey: Survey, blocked: set[str]) -> Iterator[Fact]:
    """For the longest stretches that hold none of the `blocked` nodes, the tensors at which to start and to end."""
    steady = {name for name, seen in survey.tensors.items() if name not in graph.data and seen.is_steady}
    changing = graph.varying - steady
    nodes = [node for node in graph.nodes if changing.intersection(node.outputs) or node.name in blocked]
    places = [place for place, node in enumerate(nodes) if node.name in blocked]
    if not places:
        return
    borders = _borders(graph, nodes)

    def narrowest(candidates: range) -> int | None:
        """Only tensors with data can be handed on: a shape would have to be computed again on the far side."""
        sound = [
            place
            for place in candidates
            if all(name in graph.data and name in survey.tensors for name in borders[place])
        ]
        return min(sound, key=lambda place: len(borders[place]), default=None)

    stretches = [range(before + 1, after) for before, after in pairwise([-1, *places, len(nodes)])]
    longest = sorted(stretches, key=len, reverse=True)[:_MOST_PARTS]
    for stretch in (
        stretch for stretch in stretches if stretch in longest and len(stretch) >= _LEAST_SHARE * len(nodes)
    ):
        room = len(stretch) // 3
        first = narrowest(range(stretch.start, stretch.start + room + 1)) if stretch.start else 0
        last = narrowest(range(stretch.stop, stretch.stop - room - 1, -1)) if stretch.stop < len(nodes) else len(nodes)
        if first is None or last is None or last - first < _LEAST_NODES:
            continue
        reads, gives = edges_of(nodes[first:last])[0], {name for node in nodes[first:last] for name in node.outputs}
        start = [name for name in borders[first] if name in reads and name not in graph.inputs]
        end = [name for name in borders[last] if name in gives]
        if len(start) + len(end) <= _MOST_TENSORS and (end or last == len(nodes)):
            ends = [f"{word} {','.join(names)}" for word, names in (("--start", start), ("--end", end)) if names]
            yield fact("part_builds", count=last - first, ends=" ".join(ends))


def _borders(graph: NodeGraph, nodes: list[Node]) -> list[list[str]]:
    """For each place, the tensors that are there before that node, and are read by it or by a later one."""
    last_reads = {name: place for place, node in enumerate(nodes) for name in node.sources}
    last_reads |= dict.fromkeys(graph.outputs, len(nodes))
    live, borders = list(graph.inputs), []
    for place, node in enumerate(nodes):
        borders.append(live := [name for name in live if last_reads.get(name, -1) >= place])
        live = [*live, *node.outputs]
    return [*borders, []]
