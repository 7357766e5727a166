"""From a refusal of a whole model to the few nodes that are refused in the same way.

A build takes time by its nodes, so the search halves what it builds. It is bounded by a count of builds: a clock would
give other answers each time.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from trtlab.core.endings import BuildFailed, NoOutputShape, Rejected
from trtlab.core.graph import Node, NodeGraph, Role
from trtlab.core.model import Survey
from trtlab.core.verdict import signature_of
from trtlab.frontends.protocol import Tell
from trtlab.judge.models.subgraphs import matches, subgraphs_around
from trtlab.trt.messages import without_names, words_in

_SMALL = 64  # nodes
_MAX_LARGE_BUILDS, _MAX_SMALL_BUILDS = 150, 1500
_MAX_SHORTCUTS = 24
_MAX_LIKE = 8
_FEW = 10  # nodes, up to which a subgraph keeps those that compute its sizes

Refusal = Rejected | BuildFailed
TryAlone = Callable[[Sequence[Node], bool], Refusal | None]
"""Converts some nodes as a model of their own and, if told to, builds that too."""


@dataclass(frozen=True)
class Blocker:
    node: Node
    refusal: Refusal
    subgraph: Sequence[Node] = ()  # the smallest that is refused so; empty if none was found

    @property
    def is_alone(self) -> bool:
        return len(self.subgraph) == 1


class Reducer:
    """`cuts` are the nodes that are left out by now. Nodes of one of the `kinds` differ only in their weights."""

    def __init__(
        self,
        graph: NodeGraph,
        survey: Survey,
        cuts: set[str],
        kinds: Mapping[str, Hashable],
        attempt: TryAlone,
        tell: Tell,
    ) -> None:
        self._graph, self._survey, self._cuts, self._kinds = graph, survey, cuts, kinds
        self._attempt, self._tell = attempt, tell
        self._large_left, self._small_left = _MAX_LARGE_BUILDS, _MAX_SMALL_BUILDS
        self._computing = [node for node in graph.nodes if node.role is not Role.CONSTANT]
        self._computed = {name for node in self._computing for name in node.outputs}
        self._all_names = graph.named.keys() | graph.producers.keys() | set(graph.inputs)

    def is_alike(self, first: Refusal | None, second: Refusal) -> bool:
        if first is None:
            return False
        return type(first) is type(second) and not self._signatures(first).isdisjoint(self._signatures(second))

    def _signatures(self, refusal: Refusal) -> set[str]:
        """The parser may refuse several nodes at once."""
        messages = [str(refusal), *(refusal.by_node.values() if isinstance(refusal, Rejected) else ())]
        return {signature_of(without_names(message, self._all_names)).removeprefix("# ") for message in messages}

    def _refusal_of(self, nodes: Sequence[Node], like: Refusal | None) -> Refusal | None:
        """That of these nodes by themselves. None also once the builds are used up."""
        if len(nodes) <= _SMALL:
            left = self._small_left = self._small_left - 1
        else:
            left = self._large_left = self._large_left - 1
        builds = like is None or (isinstance(like, BuildFailed) and not isinstance(like, NoOutputShape))
        return self._attempt(nodes, builds) if left >= 0 else None

    def _shows(self, nodes: Sequence[Node], refusal: Refusal) -> bool:
        return self.is_alike(self._refusal_of(nodes, refusal), refusal)

    def search(self, refusal: Refusal, likely_ops: Collection[str]) -> Blocker | list[Node]:
        """For a refusal that names no node: its blocker, or else the stretch of the model in which that lies."""
        nodes = [node for node in self._computing if node.name not in self._cuts]
        for node in [node for node in nodes if node.op in likely_ops][:_MAX_LIKE]:
            self._tell(f"trying what leads to {node.name}")
            if self._shows(before := self._leading_to(node), refusal) and not self._shows(before[:-1], refusal):
                return self.reduced(node, refusal, before)
        stretch = nodes
        while len(stretch) > 2:
            self._tell(f"looking for the refused node among {len(stretch):,}, from {stretch[0].name} on")
            half = next((half for half in _halves(stretch) if self._shows(self._with_sizes(half), refusal)), None)
            if half is None:
                break
            stretch = half
        # Here the shortest start decides. That of the whole model has no made-up input, so any refusal of it counts.
        is_whole, stretch = stretch is nodes, self._with_sizes(stretch)
        passing, failing = 0, len(stretch)
        while failing - passing > 1 and self._large_left > 0 and self._small_left > 0:
            middle = (passing + failing) // 2
            self._tell(f"looking for the refused node among {failing - passing:,}, from {stretch[passing].name} on")
            earlier = self._refusal_of(stretch[:middle], refusal)
            if earlier and (is_whole or self.is_alike(earlier, refusal)):
                failing, refusal = middle, earlier
            else:
                passing = middle
        if failing - passing != 1:
            return stretch[passing:failing] if failing - passing < len(nodes) else []
        return self.reduced(stretch[failing - 1], refusal, stretch[:failing])

    def _with_sizes(self, nodes: list[Node]) -> list[Node]:
        """With the nodes that compute their shapes and weights, which an input could not stand in for."""
        graph = self._graph
        before = graph.upstream(
            (name for node in nodes for name in node.sources),
            lambda node: graph.data.isdisjoint(node.outputs) and node.name not in self._cuts,
        )
        others = (node for node in graph.giving(before - graph.data) if node.name not in self._cuts)
        return graph.in_order({*nodes, *(node for node in others if node.role is not Role.CONSTANT)})

    def reduced(self, node: Node, refusal: Refusal, failing: Sequence[Node] = ()) -> Blocker:
        """With the smallest subgraph around the node that is refused so. `failing` is a larger one that is."""
        self._tell(f"looking for the smallest example of the refusal of {node.name}")
        around = subgraphs_around(self._graph, node, self._computed)
        named = self._graph.downstream(set(words_in(str(refusal))) & set(self._graph.inputs))
        from_an_input = [[own for own in self._leading_to(node) if named.intersection(own.outputs)]] if named else []
        groups = ([member for member in group if member.name not in self._cuts] for group in around + from_an_input)
        nodes = next((group for group in groups if self._shows(group, refusal)), list(failing))
        if not nodes:
            # All that leads to it has no made-up input, so its refusal counts even in other words.
            nodes = self._leading_to(node)
            own = self._refusal_of(nodes, refusal) if node in nodes else None
            if own is None or (not self.is_alike(own, refusal) and self._refusal_of(nodes[:-1], refusal)):
                return Blocker(node, refusal)
            refusal = own
        if len(nodes) > _FEW:
            nodes = self._shortened(nodes, node.name, refusal)
        nodes = self._thinned(nodes, node.name, refusal, keeps_sizes=True)
        if len(nodes) > _FEW:
            nodes = self._thinned(nodes, node.name, refusal, keeps_sizes=False)
        # A converter may trip over what an earlier node gave it, such as a wrong type. Then that one is to blame.
        while (others := [member for member in nodes if member.name != node.name]) and self._shows(others, refusal):
            node, nodes = self._graph.named[others[-1].name], others
        return Blocker(node, refusal, nodes)

    def _leading_to(self, node: Node) -> list[Node]:
        before = self._graph.upstream(node.outputs, lambda earlier: earlier.name not in self._cuts)
        return [own for own in self._computing if own.name not in self._cuts and before.intersection(own.outputs)]

    def _thinned(self, nodes: list[Node], culprit: str, refusal: Refusal, keeps_sizes: bool) -> list[Node]:
        """Takes out shorter and shorter stretches, as long as the rest is refused."""
        length = len(nodes)
        while length > 1:
            length = (length + 1) // 2
            self._tell(f"making the example of the refusal of {culprit} smaller than {len(nodes):,} nodes")
            for stretch in [nodes[start : start + length] for start in reversed(range(0, len(nodes), length))]:
                rest = self._without(nodes, {node for node in stretch if node.name != culprit}, keeps_sizes)
                if len(rest) < len(nodes) and self._shows(rest, refusal):
                    nodes = rest
        return nodes

    def _without(self, nodes: list[Node], leaving: set[Node], keeps_sizes: bool) -> list[Node]:
        """With `keeps_sizes`, a node stays if another reads a size from it, as an input would not follow the sizes."""
        rest, read = [], set[str]()
        for node in reversed(nodes):
            if node not in leaving or (
                keeps_sizes and any(map(self._is_a_varying_size, read.intersection(node.outputs)))
            ):
                rest.append(node)
                read.update(node.sources)
        return rest[::-1]

    def _shortened(self, nodes: list[Node], culprit: str, refusal: Refusal) -> list[Node]:
        """Lets nodes read an earlier tensor, and so skips what lies between. It works back from the culprit."""
        tried: set[str] = set()
        while len(nodes) > _FEW and len(tried) < _MAX_SHORTCUTS:
            self._tell(f"making the example of the refusal of {culprit} shorter than {len(nodes):,} nodes")
            part = NodeGraph(nodes, [], list(NodeGraph(nodes, [], []).named[culprit].outputs))
            read = (name for node in reversed(nodes) for name in node.inputs if name in part.producers)
            if (name := next((name for name in read if name in self._graph.data and name not in tried), None)) is None:
                break
            tried.add(name)
            for earlier in _farthest_first(self._stand_ins(name, part, culprit)):
                rewired = NodeGraph([node.reading(earlier, in_place_of=name) for node in nodes], [], [])
                if self._shows(rest := rewired.giving(rewired.upstream(part.outputs)), refusal):
                    nodes = rest
                    break
        return nodes

    def _stand_ins(self, tensor: str, part: NodeGraph, culprit: str) -> list[str]:
        """The earlier tensors of its type and shape. For the culprit's own and only input, the rank will do."""
        tensors, data, before = self._survey.tensors, self._graph.data, part.upstream([tensor]) - {tensor}
        is_free = all(
            node.name == culprit and data.intersection(node.sources) == {tensor} for node in part.readers[tensor]
        )

        def kind_of(name: str) -> object:
            seen = tensors[name]
            return seen.dtype, len(seen.dims or ()) if is_free else seen.shapes

        earlier = (name for name in part.producers if name in before and name in data and name in tensors)
        return [name for name in earlier if tensor in tensors and kind_of(name) == kind_of(tensor)]

    def _is_a_varying_size(self, tensor: str) -> bool:
        seen = self._survey.tensors.get(tensor)
        return tensor not in self._graph.data and seen is not None and not seen.is_steady

    def repeats(self, blocker: Blocker) -> list[Node]:
        """The other nodes at which the same subgraph stands and is refused."""
        self._tell(f"looking for repeats of the refusal of {blocker.node.name}")
        anchor = next((node for node in blocker.subgraph if node.name == blocker.node.name), blocker.node)
        places = self._refused_places(blocker.subgraph, anchor, blocker.refusal)
        return [found.node for found in places if found.node is not blocker.node]

    def known(self, pattern: NodeGraph) -> list[Blocker]:
        """The places at which a known blocker stands and is refused."""
        self._tell("trying the known blockers")
        nodes = [node for node in pattern.nodes if node.role is not Role.CONSTANT]
        return list(self._refused_places(nodes, nodes[-1], None))

    def _refused_places(self, pattern: Sequence[Node], anchor: Node, like: Refusal | None) -> Iterator[Blocker]:
        refusals: dict[Hashable, Refusal | None] = {}
        for node, nodes in matches(self._graph, pattern, anchor).items() if pattern else ():
            if self._cuts.intersection(member.name for member in nodes):
                continue
            kind = tuple(self._kinds.get(member.name, member.name) for member in nodes)
            if kind not in refusals:
                refusals[kind] = self._refusal_of(nodes, like)
            if (refusal := refusals[kind]) and (like is None or self.is_alike(refusal, like)):
                yield Blocker(node, refusal, nodes)


def _halves(nodes: list[Node]) -> list[list[Node]]:
    """The first, the second, and that in the middle, for nodes that fail together and lie on both sides."""
    count = len(nodes)
    return [nodes[: count // 2], nodes[count // 2 :], nodes[count // 4 : count // 4 + (count + 1) // 2]]


def _farthest_first(tensors: list[str]) -> list[str]:
    """The first, and then each one that is half as far from the end."""
    return [tensors[-(len(tensors) >> halvings)] for halvings in range(len(tensors).bit_length())]
