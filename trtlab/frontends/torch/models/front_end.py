"""PyTorch's side of the contract for whole models. It imports PyTorch only where a call needs it."""

import base64
import io
import os
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from trtlab.core.case import Case, Kind, Subject, name_of
from trtlab.core.endings import InvalidCase
from trtlab.core.errors import UsageError
from trtlab.core.files import write_file
from trtlab.core.literals import Call
from trtlab.core.model import Model
from trtlab.core.values import Config
from trtlab.frontends.protocol import FixedCopy, FixOrder, ModelFrontEnd, Tell
from trtlab.frontends.torch.install import require_torch
from trtlab.frontends.torch.models import record, settings, sharing
from trtlab.frontends.torch.models.aligning import has_other_steps, named_like
from trtlab.frontends.torch.models.points import sizes_of
from trtlab.trt.edition import TensorRT

_MARK = "trtlab_fix"
_MANY_STEPS = 100  # to compile each kind alone then takes several times as long as to compile them together
_PRECISIONS = {"float16": "fp16", "bfloat16": "bf16"}


class TorchModels(ModelFrontEnd):
    model_settings, suffix, fixes_by_trial = settings.MODEL_SETTINGS, record.SUFFIX, True

    def takes(self, source: object) -> bool:
        if isinstance(source, str | os.PathLike):
            return os.fspath(source).lower().endswith((".pt2", record.SUFFIX))
        if isinstance(source, bytes):
            return source.startswith(record.MAGIC)
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)

    def title_of(self, source: Any) -> str:
        if isinstance(source, str | os.PathLike):
            return Path(source).name
        return name_of(source) if callable(source) and not hasattr(source, "graph_signature") else "program"

    def read(self, source: Any, keywords: dict[str, Any], tensors: Any) -> tuple[Subject, Any]:
        require_torch()
        from trtlab.frontends.torch.models import reading

        in_fp32 = {name: value for name, value in keywords.items() if name != "precision"}
        recorded, sets = reading.read(source, keywords, tensors)
        original = reading.read_in_fp32(source, in_fp32, tensors) if recorded.has_halves else None
        # A module may clamp its values only in 16 bits, say. Its own graph would then hide the overflow.
        if original and has_other_steps(recorded, original):
            keywords["against"] = Subject(
                Kind.MODEL, f"{self.title_of(source)} in fp32", record.to_bytes(named_like(original, recorded))
            )
        if not sets:
            raise UsageError(
                f"give the model's inputs as tensors: {', '.join(value.name for value in recorded.inputs)}"
            )
        keywords.pop("dims", None)
        return Subject(Kind.MODEL, self.title_of(source), record.to_bytes(recorded)), sets if sets[1:] else sets[0]

    def source_of(self, model: bytes) -> Any:
        require_torch()
        from trtlab.frontends.torch.models import running

        return running.as_a_program(record.from_bytes(model))

    def source_code(self, model: bytes) -> Call:
        return Call("base64.b64decode", (base64.b64encode(model).decode(),))

    def write_copy(self, copy: Subject, path: Path, data_file: Path | None, mark: str) -> None:
        program, file = self.source_of(copy.model or b""), io.BytesIO()
        sys.modules["torch"].export.save(program, file, extra_files={_MARK: mark})
        write_file(path, file.getvalue(), overwrite=True)

    def mark_of(self, path: Path) -> str | None:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return next(
                (archive.read(name).decode() for name in archive.namelist() if name.endswith(f"/{_MARK}")), None
            )
        return None

    def files_of(self, path: Path) -> list[Path]:
        return [path]

    def check_case(self, case: Case) -> None:
        try:
            own = record.from_bytes(case.subject.model or b"")
            other = case.against and record.from_bytes(case.against.model or b"")
        except InvalidCase as error:
            raise UsageError(str(error)) from None
        for feed in case.input_sets or [case.tensors]:
            sizes_of(own, feed)
        if other and [value.name for value in other.inputs] != [value.name for value in own.inputs]:
            raise UsageError(f"{case.op} and the model that it is held against take different inputs")
        if other and len(other.outputs) < len(own.outputs):
            raise UsageError(f"{case.op} has more outputs than the model that it is held against")

    def is_first_judged_whole(self, model: bytes) -> bool:
        return len(record.from_bytes(model).steps) > _MANY_STEPS

    def is_cut_out_node(self, model: bytes) -> bool:
        return record.from_bytes(model).is_node

    def open(self, model: bytes, config: Config, tell: Tell) -> Model:
        from trtlab.frontends.torch.models.opened import TorchModel

        return TorchModel(model, config, tell)

    def fix(self, order: FixOrder, tensorrt: TensorRT, tell: Tell) -> FixedCopy:
        from trtlab.frontends.torch.models import fixing

        return fixing.fix(order, tensorrt, tell)

    def op_keywords(self, node: Case) -> Config:
        op, first = self.op_of(node), node.config["inputs"][0]
        dtype = first["dtype"]
        keywords = {"precision": _PRECISIONS[dtype]} if dtype in _PRECISIONS else {"input_dtype": dtype}
        # ATen spells an argument that was left out as an empty list.
        attributes = {name: value for name, value in node.config["attributes"].items() if value != []}
        keywords |= {"input_shape": first["shape"], "compile_options": node.config["compile_options"], **attributes}
        return {name: op.parse(name, value) for name, value in keywords.items() if name in op.params}

    def public_config(self, case: Case) -> Config:
        return case.config  # it holds no weights

    def without_remarks(self, model: bytes) -> bytes:
        return model  # it holds no folders or stack traces

    model_config = staticmethod(settings.model_config)
    with_drawn_data = staticmethod(sharing.with_drawn_data)
