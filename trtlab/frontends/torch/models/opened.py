"""A whole PyTorch model in a worker, behind the contract of `core.model.Model`."""

import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from trtlab.core.case import Case
from trtlab.core.dtypes import DType, Feed
from trtlab.core.facts import Facts, fact, quoted
from trtlab.core.findings import BLOCKERS, PRECISION_FAULTS, Finding, FindingKind
from trtlab.core.graph import Node, Role
from trtlab.core.model import ModelParts, Point, SizeRanges, Survey
from trtlab.core.program import NoReference, Program
from trtlab.core.quantization import Pair
from trtlab.core.values import Config
from trtlab.frontends.protocol import Tell
from trtlab.frontends.torch.models.cutting import all_but, alone, as_an_input
from trtlab.frontends.torch.models.flow import may_hold_masks, node_graph
from trtlab.frontends.torch.models.lifting import node_cases, surveyed
from trtlab.frontends.torch.models.points import points_of
from trtlab.frontends.torch.models.programs import whole_program
from trtlab.frontends.torch.models.record import Record, from_bytes, to_bytes
from trtlab.frontends.torch.models.replacements import REPLACEMENTS
from trtlab.frontends.torch.models.settings import MODEL_SETTINGS
from trtlab.frontends.torch.models.truth import Stepper, widened
from trtlab.frontends.torch.tensors import all_cores
from trtlab.trt.edition import TensorRT

_KEPT_TRUTHS = 3  # those of one point: as it is, and roughened twice
_PRECISIONS = {"float16": "fp16", "bfloat16": "bf16"}


class TorchModel:
    def __init__(self, serialized: bytes, config: Config, tell: Tell) -> None:
        """Raises InvalidCase."""
        self.record, self._config, self._tell = from_bytes(serialized), config, tell
        self.graph = node_graph(self.record)
        self._truths: dict[tuple[Point, int], Stepper] = {}
        self._lending = threading.Lock()

    @cached_property
    def masks(self) -> set[str]:
        return may_hold_masks(self.record, self.graph)

    @cached_property
    def _wide(self) -> Record:
        return widened(self.record)

    def split(self, case: Case, tensorrt: TensorRT, needs_cases: bool = True) -> ModelParts:
        points = points_of(self.record, case.input_sets or [case.tensors], case.config.get("variations", ()))
        with all_cores():
            parts = ModelParts(points, surveyed(self.record, points, self._tell))
        if not needs_cases:
            return parts
        return replace(parts, cases=self.node_cases(case, parts, self.graph.named))

    def node_cases(self, case: Case, parts: ModelParts, among: Collection[str]) -> list[Case]:
        settings = {name: case.config[name] for name in MODEL_SETTINGS}
        # Alone, any op is too small a block. Options that go by a module's name mean nothing to it.
        options = (settings["compile_options"] or {}).items()
        kept = {
            name: value
            for name, value in options
            if name not in ("min_block_size", "require_full_compilation") and "autocast" not in name
        }
        settings["compile_options"] = kept or None
        return node_cases(self.record, self.graph, parts, settings, among, self._tell)

    def truth(self, point: Point, lost_bits: int = 0) -> Stepper:
        """The search behind a fault asks for the same truths again and again."""
        with self._lending:
            self._truths = {key: truth for key, truth in self._truths.items() if truth.has_dropped_nothing}
            truth = self._truths.pop((point, lost_bits), None)
            truth = truth or Stepper(self._wide, point.feed, lost_bits, self.graph.data)
            self._truths = dict([*self._truths.items(), ((point, lost_bits), truth)][-_KEPT_TRUTHS:])
        return truth

    @property
    def pairs(self) -> list[Pair]:
        return []

    @property
    def unpaired(self) -> list[str]:
        return []

    def quantization(self, against: object) -> None:
        return None

    def plugin_outputs(self, node: str, inputs: Feed) -> Feed:
        raise NoReference("a PyTorch model has no plugin nodes")

    def has_classes(self, output: str) -> bool:
        node = self.graph.producers.get(output)
        is_scores = "logits" in output or (node is not None and node.op in ("torch.softmax", "torch.log_softmax"))
        return is_scores and len(self.record.values[output].dims or ()) > 1 if output in self.record.values else False

    def program(self, parts: ModelParts, without: Collection[str]) -> Program | None:
        record = all_but(self.record, without, parts, self.graph.data) if without else self.record
        return whole_program(record, self._config) if record else None

    def part(self, parts: ModelParts, nodes: Sequence[Node]) -> Program | None:
        if any(node.inputs != self.graph.named[node.name].inputs for node in nodes):
            return None
        others = {node.name for node in self.graph.nodes if node.role is not Role.CONSTANT}
        record = all_but(self.record, others.difference(node.name for node in nodes), parts, self.graph.data)
        return whole_program(replace(record, is_part=True), self._config) if record else None

    def as_written(self, program: Program) -> None:
        return None

    def cut_out(
        self, nodes: Sequence[Node], outputs: dict[str, DType], values: Feed, profile: ModelParts | None
    ) -> tuple[bytes, Feed, SizeRanges]:
        names, known = {node.name for node in nodes}, self.record.values
        steps = [step for step in self.record.steps if step.name in names]
        values = {name: values[name] for step in steps for name in step.reads if name in values}
        feed = {
            name: array for name, array in values.items() if name in self.graph.data and known[name].dims is not None
        }
        inputs = {name: replace(known[name], dims=list(array.shape)) for name, array in feed.items()}
        ranges: SizeRanges = {}
        if profile:
            inputs = {name: as_an_input(known[name], profile, ranges) for name in feed}
        tensors = [name for name in outputs if known[name].is_a_real_tensor]
        record = replace(alone(self.record, steps, tensors, values, inputs), ranges=ranges, is_part=True)
        has_real_edges = tensors and all(known[name].is_a_real_tensor for name in feed)
        return to_bytes(record), feed if has_real_edges else {}, {}

    def dtype_of(self, tensor: str, survey: Survey) -> DType:
        return self.record.values[tensor].numpy_dtype

    def cpu_time_ms(self, point: Point) -> None:
        return None

    def precisions(self, output: str, survey: Survey, has_tf32: bool) -> list[str]:
        before = self.graph.upstream([output], lambda node: node.role is not Role.MEASURES) & self.record.values.keys()
        dtypes = {self.record.values[name].dtype for name in before}
        options = self._config["compile_options"] or {}
        if options.get("enable_autocast"):
            dtypes.add(str(options.get("autocast_low_precision_type")).removeprefix("torch."))
        return ["tf32" if has_tf32 else "fp32", *(_PRECISIONS[dtype] for dtype in dtypes & _PRECISIONS.keys())]

    def size_findings(self, parts: ModelParts) -> Iterator[Finding]:
        for place, point in enumerate(parts.points):
            for node, error in parts.survey.objections(place).items() if not point.is_variation else ():
                if point.is_between:
                    yield Finding(
                        FindingKind.SIZES, node, (fact("cannot_run_between", point=str(point)), quoted(error))
                    )
                else:
                    yield Finding(FindingKind.SHAPE, node, (fact("cannot_run", point=str(point)), quoted(error)))

    def form_findings(self, parts: ModelParts) -> Iterator[Finding]:
        return iter(())

    def with_remedies(self, findings: list[Finding], edition: str) -> list[Finding]:
        return [replace(finding, remedies=finding.remedies or _remedies(finding)) for finding in findings]


def _is_replaceable(finding: Finding) -> bool:
    return (finding.op or "").removeprefix("torch.") in REPLACEMENTS


def has_a_cure(finding: Finding) -> bool:
    """Whether keeping its node out of TensorRT, or decomposing it anew, may help."""
    is_a_fault = finding.kind in (FindingKind.WRONG, *BLOCKERS)
    return finding.node is not None and (is_a_fault or (_is_replaceable(finding) and finding.kind in PRECISION_FAULTS))


def _remedies(finding: Finding) -> Facts:
    code = "fix_replaces_or_excludes" if _is_replaceable(finding) else "fix_excludes"
    return (fact(code),) if has_a_cure(finding) else ()
