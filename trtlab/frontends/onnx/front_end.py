"""The ONNX front end, and what it shares with the others that lower their ops to ONNX."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from trtlab.core.case import Case, Subject, WeightFile
from trtlab.core.dtypes import Dims
from trtlab.core.graph import NodeGraph
from trtlab.core.literals import Call
from trtlab.core.model import Model
from trtlab.core.outcome import Outcome
from trtlab.core.program import Program
from trtlab.core.status import Status
from trtlab.core.values import Config
from trtlab.faults.table import all_faults
from trtlab.frontends.onnx import lowering, operators, weights
from trtlab.frontends.onnx.case_files import input_files
from trtlab.frontends.onnx.commands import model_files
from trtlab.frontends.onnx.conformance import conformance_cases
from trtlab.frontends.onnx.custom import references
from trtlab.frontends.onnx.graph import all_nodes, dims_of, is_custom
from trtlab.frontends.onnx.model import MODEL_SETTINGS, model_config, model_programs
from trtlab.frontends.onnx.models import files, reading, sharing
from trtlab.frontends.onnx.models.flow import node_graph
from trtlab.frontends.onnx.models.keywords import op_keywords
from trtlab.frontends.onnx.models.lifting import is_cut_out_node
from trtlab.frontends.onnx.operators.from_schema import make_op
from trtlab.frontends.onnx.operators.schema import versions
from trtlab.frontends.onnx.parser import parse, parse_fixed
from trtlab.frontends.onnx.standalone import model_source, standalone_test
from trtlab.frontends.onnx.tidying import nodes_within
from trtlab.frontends.protocol import (
    Converter,
    FixedCopy,
    FixOrder,
    FrontEnd,
    ModelFrontEnd,
    References,
    Standalone,
    Tell,
)
from trtlab.space.op import Op
from trtlab.trt.edition import TensorRT


class LowersToOnnx(FrontEnd):
    """A front end whose ops add nodes to a `Graph`."""

    def output_shapes(self, case: Case) -> list[Dims | None]:
        return [dims_of(output) for output in lowering.outline(self.op_of(case), case).model.graph.output]

    def prepare(self, case: Case) -> Iterator[Program]:
        yield lowering.lower(self.op_of(case), case)

    def converters(self, op: str) -> dict[str, Converter]:
        return {"onnx": parse, "fixed": parse_fixed}

    def files(self, program: Program, outcome: Outcome, shape_inputs: Collection[str]) -> dict[str, bytes]:
        return input_files(program) | model_files(program, outcome, shape_inputs)

    def standalone_test(self, outcome: Outcome, tolerance: float) -> Standalone:
        return standalone_test(outcome, tolerance)


@cache
def _operator(name: str) -> Op:
    return make_op(name, *operators.DECLARED.get(name, ("other", None)))


class OnnxFrontEnd(LowersToOnnx, ModelFrontEnd):
    """ONNX's operators by name, and whole models."""

    name = "onnx"
    model_settings, suffix = MODEL_SETTINGS, ".onnx"

    def op_names(self, with_grid: bool = False) -> list[str]:
        return sorted(name for name in versions() if name in operators.DECLARED or not with_grid)

    def op(self, name: str) -> Op | None:
        return _operator(name) if name in versions() else None

    def prepare(self, case: Case) -> Iterator[Program]:
        return super().prepare(case) if case.is_op else model_programs(case)

    def install(self, payload: References | None) -> None:
        references.install(payload or {})

    def custom_ops(self, model: bytes) -> dict[str, list[str]]:
        proto = onnx.ModelProto.FromString(model)
        nodes = [*all_nodes(proto.graph), *(node for function in proto.functions for node in nodes_within(function))]
        return {node.op_type: references.spellings(node.domain, node.op_type) for node in nodes if is_custom(node)}

    def versions(self) -> dict[str, str]:
        return {"onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}

    def conformance(self, keywords: Mapping[str, Any]) -> list[Case]:
        return list(conformance_cases(model_config(keywords)))

    def takes(self, source: object) -> bool:
        return isinstance(source, onnx.ModelProto)

    def read(self, source: Any, keywords: dict[str, Any], tensors: Any) -> tuple[Subject, Any]:
        return reading.read(source, keywords, tensors)

    def source_of(self, model: bytes) -> onnx.ModelProto:
        proto = onnx.ModelProto.FromString(model)
        weights.embed(weights.mapped_weights(proto))
        return proto

    def allow_files(self, files: Iterable[WeightFile]) -> None:
        weights.allow(files)

    def self_contained(self, subject: Subject) -> Subject:
        if not subject.mapped_bytes:
            return subject
        weights.allow(subject.weight_files)
        return weights.subject_of(weights.embedded(onnx.ModelProto.FromString(subject.model or b"")), subject)

    def write_copy(self, copy: Subject, path: Path, data_file: Path | None, mark: str) -> None:
        files.write_copy(copy, path, data_file)

    def source_code(self, model: bytes) -> Call:
        return model_source(self.source_of(model))

    def open(self, model: bytes, config: Config, tell: Tell) -> Model:
        from trtlab.frontends.onnx.models.opened import OnnxModel  # slow to import, and ops don't need it

        return OnnxModel(model, tell)

    def part_of(self, case: Case, start: Sequence[str], end: Sequence[str], tell: Tell) -> Case:
        from trtlab.frontends.onnx.models.parts import part_of

        return part_of(case, start, end, tell)

    def known_blockers(self) -> list[NodeGraph]:
        faults = (fault for fault in all_faults().values() if fault.status == Status.BUILD_FAILED and fault.model)
        return [node_graph(onnx.parser.parse_graph(f"fault {fault.model}")) for fault in faults]

    def fix(self, order: FixOrder, tensorrt: TensorRT, tell: Tell) -> FixedCopy:
        from trtlab.frontends.onnx.models import fixing

        return fixing.fix(order, tell)

    def op_keywords(self, node: Case) -> Config:
        return op_keywords(node, self.op_of(node))

    title_of = staticmethod(reading.title_of)
    files_of = staticmethod(files.files_of)
    model_config = staticmethod(model_config)
    check_case = staticmethod(reading.check_case)
    is_cut_out_node = staticmethod(is_cut_out_node)
    public_config = staticmethod(sharing.public_config)
    without_remarks = staticmethod(sharing.without_remarks)
    with_drawn_data = staticmethod(sharing.with_drawn_data)
    mark_of = staticmethod(files.mark_of)
    data_file_of = staticmethod(files.data_file_of)
