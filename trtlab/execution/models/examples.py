"""Finding the smallest subgraph that shows a fault which its node alone does not."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from trtlab.core.case import Case, Kind, Subject
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.graph import Node
from trtlab.core.limits import MAX_KEPT_MODEL_BYTES
from trtlab.core.model import Model, ModelParts
from trtlab.core.outcome import Outcome
from trtlab.frontends.protocol import Tell
from trtlab.judge.models.subgraphs import edges_of, subgraphs_around
from trtlab.judge.models.tracing import truth_of

_MAX_EXAMPLES, _MAX_REFUSED_EXAMPLES = 8, 30  # subgraphs that are looked for in one model


class ExampleSearch:
    """`judge` takes a subgraph through a model's stages, to some depth at most."""

    def __init__(
        self, model: Model, whole: Case, parts: ModelParts, judge: Callable[[Case, str], Outcome], tell: Tell
    ) -> None:
        self._model, self._whole, self._parts, self._judge, self._tell = model, whole, parts, judge, tell

    def added_to(
        self, findings: list[Finding], nodes_alone: Sequence[Outcome], blockers: Mapping[str, Sequence[Node]]
    ) -> list[Finding]:
        """`blockers` has the subgraph to which each refusal has been narrowed down."""
        graph = self._model.graph
        failing_alone = {node for outcome in nodes_alone if outcome.is_fault for node in outcome.case.nodes}
        unshown = [finding for finding in findings if finding.is_fault and finding.node not in {*failing_alone, None}]
        traced = [finding for finding in unshown if finding.place is not None][:_MAX_EXAMPLES]
        refused = [finding for finding in unshown if finding.node in blockers][:_MAX_REFUSED_EXAMPLES]
        examples = {}
        for finding in (*traced, *refused):
            node = finding.node or ""
            subgraphs = [blockers[node]] if finding.place is None else subgraphs_around(graph, graph.named[node])
            cases = self._cases_of(subgraphs, finding.place)
            examples[finding.node] = next((case for case in cases if self._shows(finding, case)), None)
        return [replace(finding, example=examples.get(finding.node)) for finding in findings]

    def _shows(self, finding: Finding, example: Case) -> bool:
        outcome = self._judge(example, "build" if finding.kind is FindingKind.BUILD_FAILED else "convert")
        return any(found.is_fault and found.kind is finding.kind for found in outcome.findings)

    def _cases_of(self, subgraphs: Sequence[Sequence[Node]], place: int | None) -> Iterator[Case]:
        """Those that are small enough to keep, on the values that reach them at the point `place`.

        A refusal has no place. Each of its subgraphs is first given the dynamic sizes that it has in the model.
        """
        model, parts, whole = self._model, self._parts, self._whole
        needed = {name for nodes in subgraphs for name in edges_of(nodes)[0]}
        truths = truth_of(model, parts.points[parts.survey.best if place is None else place], needed, self._tell)
        for nodes, profile in itertools.product(subgraphs, (parts, None) if place is None else (None,)):
            reads, gives = edges_of(nodes)
            dtypes = {
                name: dtype for name in reads + gives if (dtype := model.dtype_of(name, parts.survey)) is not None
            }
            if not (truths.keys() >= set(reads) and dtypes.keys() >= {*reads, *gives}):
                continue
            if sum(truths[name].size * dtypes[name].itemsize for name in reads) > MAX_KEPT_MODEL_BYTES:
                continue
            with np.errstate(over="ignore"):
                values = {name: truths[name].astype(dtypes[name]) for name in reads}
            serialized, feed, dims = model.cut_out(nodes, {name: dtypes[name] for name in gives}, values, profile)
            config = whole.config | {"dims": dims or None, "against": None, "input_sets": 1}
            config.pop("variations", None)
            example = Case(Subject(Kind.MODEL, whole.op, serialized), config, input_sets=(feed,))
            if feed and example.data_bytes <= MAX_KEPT_MODEL_BYTES:
                yield example
