"""A whole ONNX model in a worker, behind the contract of `core.model.Model`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import onnx
from onnx import helper

from trtlab.core.case import Case
from trtlab.core.dtypes import DType, Feed, with_fewer_bits
from trtlab.core.facts import Fact
from trtlab.core.findings import Finding
from trtlab.core.graph import PLUGINS, Node
from trtlab.core.model import Model, ModelParts, Point, SizeRanges, Survey
from trtlab.core.program import Program
from trtlab.core.quantization import Pair
from trtlab.frontends.onnx.models.cutting import cut, dims_in_profile, part, protos_of, served_program
from trtlab.frontends.onnx.models.flow import node_graph
from trtlab.frontends.onnx.models.lifting import Lifter, model_of
from trtlab.frontends.onnx.models.masks import may_hold_masks
from trtlab.frontends.onnx.models.node_runner import NodeRunner, Value
from trtlab.frontends.onnx.models.points import choose_points, points_of_a_scan, wide_feed
from trtlab.frontends.onnx.models.remedies import with_remedies
from trtlab.frontends.onnx.models.sizes import failures_to_run, input_order, undeclared_shapes
from trtlab.frontends.onnx.models.stepping import Stepper
from trtlab.frontends.onnx.models.structure import has_classes, precisions_before, round_trips, unequal_branches
from trtlab.frontends.onnx.models.variations import uneven_point, variations
from trtlab.frontends.onnx.opsets import with_needed_opset
from trtlab.frontends.onnx.pairs.finding import find_pairs, has_pairs, unpaired_quantizers
from trtlab.frontends.onnx.pairs.variants import Variants
from trtlab.frontends.onnx.parser import has_importer, opset_notes
from trtlab.frontends.onnx.reference import OnnxReference
from trtlab.frontends.onnx.tidying import flaws_of, tidied
from trtlab.frontends.protocol import Tell
from trtlab.trt.edition import TensorRT


class OnnxModel:
    def __init__(self, serialized: bytes, tell: Tell) -> None:
        """Raises InvalidCase."""
        written = onnx.ModelProto.FromString(serialized)
        self._written = written if written.functions else None
        self._model, self._tell = tidied(written), tell
        self._flaws = flaws_of(self._model)
        if self._flaws:  # it can then still give the truth for a fixed copy
            self._model = with_needed_opset(self._model, self._flaws) or self._model
        self._widened_runner = NodeRunner(self._model, is_widened=True)
        self.graph = node_graph(self._model.graph)

    @cached_property
    def masks(self) -> set[str]:
        return may_hold_masks(self._model.graph, self.graph)

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair.plain for pair in find_pairs(self._model) if not pair.is_bias]

    @property
    def unpaired(self) -> list[str]:
        return unpaired_quantizers(self._model, self.pairs)

    def split(self, case: Case, tensorrt: TensorRT, needs_cases: bool = True) -> ModelParts:
        if not case.is_model:
            return self._lifted(case, *points_of_a_scan(self._model, case))
        parts = self._as_served(case, tensorrt, doubles=False)
        # Where half of the user's sizes don't suit the model, twice them may.
        if case.input_sets and _fails_at_assumed_sizes(parts):
            doubled = self._as_served(case, tensorrt, doubles=True)
            parts = parts if _fails_at_assumed_sizes(doubled) else doubled
        absent = self._absent_plugins(tensorrt)
        cases = [case for case in parts.cases if case.node not in absent]
        return replace(parts, cases=cases, flaws=self._flaws, notes=[*opset_notes(self._model), *parts.notes])

    def node_cases(self, case: Case, parts: ModelParts, among: Collection[str]) -> list[Case]:
        return [own for own in parts.cases if own.node in among]

    def _absent_plugins(self, tensorrt: TensorRT) -> set[str]:
        """TensorRT-RTX has none, so it would refuse each alone. Its parser may have such an operator built in."""
        nodes = [node for node in self.graph.nodes if node.role in PLUGINS and tensorrt.edition == "rtx"]
        return {node.name for node in nodes if not has_importer(tensorrt, node.op)}

    def _as_served(self, case: Case, tensorrt: TensorRT, doubles: bool) -> ModelParts:
        self._tell("comparing shapes over the profile")
        ranges = case.config["dims"] or {}
        points, notes = choose_points(self._model, ranges, case.input_sets, doubles, None if self._flaws else tensorrt)
        varied = uneven_point(self._model, points) + variations(self._model, points, case.config.get("variations", ()))
        return self._lifted(case, points + varied, notes)

    def _lifted(self, case: Case, points: list[Point], notes: list[Fact]) -> ModelParts:
        parts = Lifter(self._model, self.graph, points, case, self._tell).lift()
        return replace(parts, notes=notes + parts.notes)

    def truth(self, point: Point, lost_bits: int = 0) -> Stepper:
        def roughened(name: str, value: Value) -> Value:
            is_rounded = lost_bits and name in self.graph.data
            return with_fewer_bits(value, lost_bits) if is_rounded and not isinstance(value, list) else value

        feed = {name: roughened(name, array) for name, array in wide_feed(self._model, point).items()}
        sources = [node.sources for node in self.graph.nodes]
        return Stepper(self._model.graph, self._widened_runner, feed, point.sizes, roughened, sources=sources)

    def quantization(self, against: Model | None) -> Variants | None:
        if not has_pairs(self._model):
            return None
        original = against._model if isinstance(against, OnnxModel) else None
        variants = Variants(self._model, original, self._tell)
        # Weights that are stored quantised differ only from a model that has them in float.
        has_float_twin = original is not None and not has_pairs(original)
        return variants if any(has_float_twin or not pair.is_stored for pair in variants.pairs) else None

    def plugin_outputs(self, node: str, inputs: Feed) -> Feed:
        proto = next(own for own in self._model.graph.node if own.name == node)
        computed = self._widened_runner.run(proto, dict(inputs))
        return {name: np.asarray(value) for name, value in computed.values.items()}

    def has_classes(self, output: str) -> bool:
        return has_classes(self._model.graph, self.graph, output)

    def program(self, parts: ModelParts, without: Collection[str]) -> Program | None:
        model = cut(self._model, self.graph, without, parts.survey)
        return served_program(model, parts) if model is not None else None

    def part(self, parts: ModelParts, nodes: Sequence[Node]) -> Program | None:
        model = part(self._model, self.graph, nodes, parts.survey)
        return served_program(model, parts) if model is not None else None

    def as_written(self, program: Program) -> Program | None:
        return replace(program, source=self._written) if self._written else None

    def cut_out(
        self, nodes: Sequence[Node], outputs: dict[str, DType], values: Feed, profile: ModelParts | None
    ) -> tuple[bytes, Feed, SizeRanges]:
        seen = profile.survey.tensors if profile else {}
        varying = {name for name in values.keys() & seen.keys() if not seen[name].is_steady}
        feed = {name: array for name, array in values.items() if name in self.graph.data or name in varying}
        dims, ranges = dims_in_profile(self._model.graph, feed, profile)
        protos = list(protos_of(self._model, self.graph, nodes))
        return model_of(protos, values, dims, outputs, self._model).SerializeToString(), feed, ranges

    def dtype_of(self, tensor: str, survey: Survey) -> DType | None:
        if tensor in survey.tensors:
            return survey.tensors[tensor].dtype
        codes = (weight.data_type for weight in self._model.graph.initializer if weight.name == tensor)
        return next(map(helper.tensor_dtype_to_np_dtype, codes), None)

    def cpu_time_ms(self, point: Point) -> float | None:
        reference = OnnxReference(self._model)
        return reference.cpu_time_ms(point.feed) if reference.onnx_runtimes_outputs(point.feed) else None

    def precisions(self, output: str, survey: Survey, has_tf32: bool) -> list[str]:
        return precisions_before(self._model.graph, self.graph, survey, output, has_tf32)

    def size_findings(self, parts: ModelParts) -> Iterator[Finding]:
        return failures_to_run(self.graph, parts, partial(input_order, self._model, parts.survey))

    def form_findings(self, parts: ModelParts) -> Iterator[Finding]:
        yield from undeclared_shapes(self._model.graph, parts.survey, parts.points)
        yield from round_trips(self._model.graph, self.graph, parts.survey)
        yield from unequal_branches(self._model)

    def with_remedies(self, findings: list[Finding], edition: str) -> list[Finding]:
        return with_remedies(findings, self._model, edition)


def _fails_at_assumed_sizes(parts: ModelParts) -> bool:
    return any(point.is_assumed and parts.survey.objections(place) for place, point in enumerate(parts.points))
