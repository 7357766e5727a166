"""What a model is compared with: its own truth, another model that the user names, or its float form."""

from dataclasses import replace

import numpy as np

from trtlab.core.facts import Facts, fact
from trtlab.core.findings import Finding, FindingKind
from trtlab.core.model import Model, ModelParts
from trtlab.core.values import Config
from trtlab.execution.models.standards import Standards
from trtlab.frontends.protocol import Tell
from trtlab.judge.models.partners import output_partners
from trtlab.judge.models.quantization import QuantizationJudge, QuantizationVerdict
from trtlab.judge.models.tracing import Trace, Tracer


class Comparison:
    """`other` is the model that the user has given as `against`."""

    def __init__(
        self, model: Model, other: Model | None, parts: ModelParts, config: Config, standards: Standards, tell: Tell
    ) -> None:
        self._model, self._parts, self._config, self._standards, self._tell = model, parts, config, standards, tell
        self.lacking_outputs = self._lacking_outputs(other) if other else []
        self.gaps: list[Finding] = []
        # What nothing computes is drawn at random, so the other model must have it, or can't be compared.
        self._drawn = drawn = _drawn_tensors(model, parts)
        if other and (missing := drawn - other.graph.producers.keys()):
            self.gaps.append(Finding(FindingKind.UNCHECKED, None, (fact("against_lacks", tensor=min(missing)),)))
            other = None
        self._other, self._quantization = other, model.quantization(None if drawn else other)
        # TensorRT is held to what a quantised file says. How far that is from the other model is a second question.
        truth = None if self._quantization and not drawn else other
        self._is_held_to_other = truth is not None
        self.tracer = Tracer(model, truth, standards.of, tell, drawn if truth else ())

    def _lacking_outputs(self, other: Model) -> list[Finding]:
        partners, against = output_partners(self._model.graph, other.graph).values(), self._config["against"]
        return [
            Finding(FindingKind.WRONG, None, (fact("output_lacking", output=name, against=against),))
            for name in dict.fromkeys(other.graph.outputs)
            if name not in partners
        ]

    def with_the_float_model(self, traces: list[Trace]) -> QuantizationVerdict:
        other = self._other
        if self._is_held_to_other and other and not other.unpaired:
            return QuantizationVerdict()
        unweighed = self._model.unpaired if not other or other.unpaired else []
        gaps = [Finding(FindingKind.UNCHECKED, name, (fact("unpaired"),)) for name in unweighed]
        if self._quantization is None or self._is_held_to_other:
            return QuantizationVerdict(gaps)
        if self._drawn:
            return QuantizationVerdict([*gaps, Finding(FindingKind.UNCHECKED, None, (fact("pairs_unweighed"),))])
        judge = QuantizationJudge(
            self._model, self._quantization, other, self._standards.of, self._config["max_error"], self._tell
        )
        verdict = judge.judge(self._parts, traces)
        return replace(verdict, findings=verdict.findings + gaps)

    def remedies(self, finding: Finding) -> Facts:
        """What a difference from another model calls for, where that is not what the finding's kind does."""
        if not self._is_held_to_other or finding.place is None:
            return ()
        if finding.kind is FindingKind.WRONG:
            return (fact("models_may_differ"),)
        point = self._parts.points[finding.place]
        for name in self._model.graph.named[finding.node or ""].inputs:
            fed, given = point.feed.get(name), point.given.get(name)
            if finding.kind is not FindingKind.DRIFT or fed is None or given is None:
                continue
            if fed.itemsize == 2 and (fed.astype(np.float32) != given.astype(np.float32)).any():
                return (fact("input_in_fp32", tensor=name, dtype=fed.dtype.name),)
        return ()


def _drawn_tensors(model: Model, parts: ModelParts) -> set[str]:
    graph, survey = model.graph, parts.survey
    failing = set().union(*(survey.failures[place] for place in parts.usable))
    return (
        {name for node in failing for name in graph.named[node].outputs} & graph.readers.keys() & survey.tensors.keys()
    )
