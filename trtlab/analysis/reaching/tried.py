"""What a probe did, as the search sees it."""

import ast
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from trtlab.analysis.reaching.distances import ORDERINGS, is_number, result_of
from trtlab.analysis.reaching.knobs import Knobs
from trtlab.analysis.reaching.mentions import Mentions
from trtlab.analysis.reaching.variety import Trait, traits_of
from trtlab.core.case import Case
from trtlab.core.outcome import Outcome
from trtlab.core.reach import Reach, Sighting, Source, Visit
from trtlab.core.status import SILENT_FAULTS, Reason, Stage, Status
from trtlab.core.values import Config
from trtlab.reach.outline import outline_of

Feature = tuple[Hashable, ...]
"""Something that a probe did. Its first item is its kind: arc, result, edge, loss or empty."""


@dataclass(frozen=True, eq=False)
class Tried:
    case: Case
    features: frozenset[Feature]
    sightings: tuple[Sighting, ...]
    status: str
    config: Config  # the case's, as the search drafted it

    @property
    def is_wrong(self) -> bool:
        return self.status in SILENT_FAULTS

    @property
    def is_refused(self) -> bool:
        """Or in some other way it tells nothing of the values."""
        return self.status != Status.PASSED and not self.is_wrong

    @property
    def size(self) -> int:
        return math.prod(self.case.config.get("input_shape") or ())

    @cached_property
    def traits(self) -> frozenset[Trait]:
        return traits_of(self.config)


def is_empty(config: Config) -> bool:
    return 0 in (config.get("input_shape") or ())


class Reader:
    """Reads outcomes. The constants and words of each source that they show go to the knobs."""

    def __init__(self, knobs: Knobs, is_users: bool) -> None:
        """With `is_users`, a framework's own sources don't count."""
        self._knobs, self._is_users = knobs, is_users
        self._sources: set[Source] = set()
        self.mentions = Mentions()

    def tried(self, case: Case, config: Config, outcome: Outcome) -> Tried | None:
        """None for a case that never got to the converter, or that took more memory than a probe may."""
        if outcome.verdict.reason is Reason.OUT_OF_MEMORY or outcome.verdict.stage is Stage.REFERENCE:
            return None
        if outcome.is_lost:
            return Tried(case, frozenset({("loss", outcome.status)}), (), outcome.status, config)
        if not outcome.reach:
            return None
        features = set(self.arcs(outcome.reach))
        files = {source.file for source in self._sources}
        sightings = tuple(seen for seen in outcome.sightings if seen.site[0] in files and result_of(seen) is not None)
        features.update(("result", seen.site, result_of(seen)) for seen in sightings)
        features.update(
            ("edge", seen.site) for seen in sightings if seen.operator in ORDERINGS and seen.left == seen.right
        )
        if is_empty(case.config):  # it has no value to get wrong, so it stands in for no other case
            features = {("empty", feature) for feature in features if feature[0] == "arc"}
        return Tried(case, frozenset(features), sightings, outcome.status, config)

    def arcs(self, reach: Reach) -> Iterator[Feature]:
        for visit in (visit for visit in reach.visits if visit.source.is_users or not self._is_users):
            self._note_source(visit)
            yield from (("arc", visit.source.file, arc) for arc in sorted(outline_of(visit.source).arcs(visit.arcs)))

    def _note_source(self, visit: Visit) -> None:
        if visit.source not in self._sources:
            self._sources.add(visit.source)
            self.mentions.read(visit.source)
            outline = outline_of(visit.source)
            functions = outline.functions(outline.lines(visit.arcs), set(visit.named))
            nodes = [node for function in functions for node in ast.walk(function.node)]
            names = {node.id for node in nodes if isinstance(node, ast.Name)}
            for statement in (own for own in outline.tree.body if isinstance(own, ast.Assign)):
                if any(isinstance(target, ast.Name) and target.id in names for target in statement.targets):
                    nodes += ast.walk(statement.value)
            values = [node.value for node in nodes if isinstance(node, ast.Constant)]
            self._knobs.words += (value for value in values if isinstance(value, str) and value.isidentifier())
            self._knobs.constants += dict.fromkeys(
                value for value in values if isinstance(value, int | float) and is_number(value)
            )
