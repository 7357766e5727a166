"""Running a graph node by node.

That keeps few values alive, names the node that fails, and lets such a node hold up only what comes after it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx
from onnx import helper

from trtlab.core.dtypes import Array
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import TrtlabError
from trtlab.core.program import NoReference
from trtlab.frontends.onnx.graph import dims_of, sources_of
from trtlab.frontends.onnx.model import DEFAULT_BATCH, DEFAULT_LENGTH
from trtlab.frontends.onnx.models.node_runner import Computed, NodeRunner, Value
from trtlab.space.data import Operand, fill, indices
from trtlab.space.layout import check_size


@dataclass(frozen=True)
class Step:
    node: onnx.NodeProto
    sources: dict[str, Value] | None  # None where an earlier node left one missing
    computed: Computed = field(default_factory=lambda: Computed({}))
    failure: TrtlabError | None = None  # InvalidCase or NoReference; any values in `computed` are then drawn


class Stepper:
    """`sizes` are those of the symbolic dimensions. A value is dropped once all its readers have run.

    `adjust` may change each computed value, by its name, before other nodes read it. `nodes` take the place of the
    graph's own. The `feed` may hold inner tensors too, which are then not computed. `sources` has what each node
    reads, where that is known already.
    """

    def __init__(
        self,
        graph: onnx.GraphProto,
        runner: NodeRunner,
        feed: Mapping[str, Value],
        sizes: Mapping[str, int],
        adjust: Callable[[str, Value], Value] | None = None,
        nodes: Sequence[onnx.NodeProto] | None = None,
        sources: Sequence[Sequence[str]] = (),
    ) -> None:
        self._adjust = adjust
        self._runner, self._sizes, self._values = runner, sizes, dict(feed)
        self._nodes = list(graph.node if nodes is None else nodes)
        self._sources = sources or [sources_of(node) for node in self._nodes]
        self._producers = {
            name: position for position, node in enumerate(self._nodes) for name in node.output if name not in feed
        }
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        self._reads_left = Counter(name for sources in self._sources for name in sources)
        self._reads_left.update(value.name for value in graph.output)
        self._done: set[int] = set()
        self.failures: dict[str, TrtlabError] = {}  # by node

    @property
    def live(self) -> dict[str, Value]:
        """The values that later nodes will read."""
        return dict(self._values)

    def keep(self, names: Iterable[str]) -> "Stepper":
        """These values are never dropped."""
        self._reads_left.update(names)
        return self

    def steps(self) -> Iterator[Step]:
        return map(self._step, range(len(self._nodes)))

    def value(self, name: str) -> Value | None:
        """Runs only what it needs. None for what the graph lacks, can't compute or has dropped."""
        pending = [self._producers[name]] if name in self._producers else []
        while pending:
            needed = (self._producers.get(source) for source in self._sources[pending[-1]])
            if missing := [earlier for earlier in needed if earlier is not None and earlier not in self._done]:
                pending += missing
            elif (position := pending.pop()) not in self._done:
                self._step(position)
        return self._held(name)

    def _held(self, name: str) -> Value | None:
        if name in self._values or name not in self._weights:
            return self._values.get(name)
        return self._runner.weight(self._weights[name])

    def _step(self, position: int) -> Step:
        node, names = self._nodes[position], self._sources[position]
        self._done.add(position)
        sources: dict[str, Value] = {}
        try:
            sources = {name: value for name in names if (value := self._held(name)) is not None}
            is_ready = len(sources) == len(names)
            step = Step(node, sources, self._runner.run(node, sources)) if is_ready else Step(node, None)
        except (InvalidCase, NoReference) as failure:
            self.failures[node.name] = failure.with_traceback(None)
            drawn = {name: value for name in node.output if (value := self._drawn(name)) is not None}
            step = Step(node, sources if len(sources) == len(names) else None, Computed(dict(drawn)), failure)
        for name, computed in step.computed.values.items():
            self._values[name] = self._adjust(name, computed) if self._adjust else computed
        self._reads_left.subtract(names)
        for name in names:
            if not self._reads_left[name]:
                self._values.pop(name, None)
        return step

    def _drawn(self, name: str) -> Array | None:
        """Past a node that nothing can run, go on with drawn values where the file gives their type and shape."""
        declared = self._declared.get(name)
        if not declared or not declared.type.tensor_type.elem_type or (dims := dims_of(declared)) is None:
            return None
        dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        symbols = [dim.dim_param for dim in declared.type.tensor_type.shape.dim]
        shape = tuple(
            self._sizes.get(symbols[axis], DEFAULT_LENGTH if axis else DEFAULT_BATCH) if size is None else size
            for axis, size in enumerate(dims)
        )
        check_size(name, shape)
        operand = Operand(shape, domain=indices(0, 2) if dtype.kind in "iu" else None)
        return None if dtype.kind in "OUc" else fill(name, operand, dtype, "signed", 0)
