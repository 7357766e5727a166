"""Cases as pytest files, one file for each cause."""

import io
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.analysis.causes import group_by_cause
from trtlab.dtypes import Array, is_float
from trtlab.errors import UsageError
from trtlab.export.files import Files
from trtlab.export.literals import Call, Code, docstring, identifier, source
from trtlab.export.repro import Repro
from trtlab.limits import MAX_KEPT_MODEL_BYTES
from trtlab.ops.params import label

_MAX_INLINE_VALUES = 32
_MAX_ID = 60
_BODY = """\
    try:
{call}
    except trtlab.UnavailableError as reason:
        pytest.skip(str(reason))
    # "disputed" means that TensorRT agrees with ONNX itself against ONNX Runtime.
    assert result.status in ("passed", "disputed"), f"{{result.status}}: {{result.message}}"
"""


def render_tests(repros: Sequence[Repro], folder: Path, xfail: bool = False) -> Files:
    """File contents by name. `folder` is where they will stand."""
    by_outcome = {id(each.outcome): each for each in repros}
    files: Files = {}
    used: Counter[str] = Counter()
    for cause in group_by_cause(each.outcome for each in repros):
        if cause.status == "invalid":
            raise UsageError(f"an invalid case can't be a test: {cause.message}")
        group = [by_outcome[id(each)] for each in cause.cases]
        stem = stem_of(group[0])
        used[stem] += 1
        files |= _Module(stem + (f"_{used[stem]}" if used[stem] > 1 else ""), group, folder, xfail).files
    return files


def stem_of(repro: Repro) -> str:
    # The catalog's pad and ONNX's Pad must not share a file, even where file names ignore case.
    op, converter = repro.outcome.op, repro.outcome.config["converter"]
    prefix = "onnx " if op[:1].isupper() else ""
    return "test_" + identifier(f"{prefix}{op} {'' if converter == 'onnx' else converter}") + f"_{repro.outcome.status}"


def observation(repros: Sequence[Repro]) -> list[str]:
    """Docstring paragraphs on what happened, and with which versions."""
    outcome, count = repros[0].outcome, len(repros)
    environment = outcome.environment
    versions = ", ".join(f"{name} {version}" for name, version in environment.packages.items())
    return [
        f"{outcome.op}: {outcome.status} in {count} case{'s' * (count > 1)}.",
        *([f"Observed{' in the first' * (count > 1)}: {outcome.message}"] if outcome.message else []),
        f"Seen with {environment.title} at depth {outcome.depth}, {environment.gpu or 'no GPU'}; {versions}.",
    ]


def portable(array: Array) -> Array:
    """In a type that plain NumPy has. `check` casts it back without loss."""
    return array.astype(np.float32 if is_float(array.dtype) else np.int8) if array.dtype.kind == "V" else array


class _Module:
    def __init__(self, name: str, repros: list[Repro], folder: Path, xfail: bool) -> None:
        self._name, self._folder = name, folder
        self.files: Files = {}
        self._imports = {"import pytest"}
        first = repros[0]
        configs = [self._keywords(each) for each in repros]
        common = {key: value for key, value in configs[0].items() if all(each.get(key, ...) == value for each in configs)}
        own = [{key: value for key, value in each.items() if key not in common} for each in configs]
        subject = Code('config["model"]') if first.is_model else first.outcome.op
        if first.is_model:
            own = [{"model": self._model(repro), "config": each} for repro, each in zip(repros, own, strict=True)]
        cases = [Call("pytest.param", (each,), {"id": _case_id(r, each)}) for r, each in zip(repros, own, strict=True)]
        varying = Code('**config["config"]' if first.is_model else "**config")
        definitions = self._converter(first.origin) if first.origin else []
        marks = ['@pytest.mark.parametrize("config", CASES)']
        if xfail and first.outcome.status not in ("passed", "disputed"):
            reason = f"known {first.outcome.status}"
            marks.append(source(Call("@pytest.mark.xfail", (), {"strict": True, "raises": Code("AssertionError"), "reason": reason})))
        call = source(Call("trtlab.check", (subject, Code("**COMMON"), varying)), "result = ", depth=2)
        closing = "These tests assert the right behaviour, so they pass once TensorRT or the converter gives it."
        head = docstring(observation(repros) + [closing] * first.outcome.failed) + "\n\n" + self._import_block()
        data = source(common, "COMMON = ") + "\n" + source(cases, "CASES = ")
        test = "\n".join([*marks, f"def {name[:70]}(config):", _BODY.format(call=call)])
        rest = [*definitions, data, test]
        gap = "\n\n\n" if rest[0].startswith(("def ", "@")) else "\n\n"
        self.files[f"{name}.py"] = head + gap + "\n\n\n".join(rest)

    def _import_block(self) -> str:
        def is_standard(line: str) -> bool:
            return line.split()[1].partition(".")[0] in sys.stdlib_module_names

        lines = sorted(self._imports - {"import trtlab"}, key=lambda line: (line.startswith("from"), line.split()[1]))
        sections = [[each for each in lines if is_standard(each)], [each for each in lines if not is_standard(each)]]
        # trtlab is first-party in some projects and third-party in others; the split suits both.
        return "\n\n".join("\n".join(each) for each in [*sections, ["# isort: split", "import trtlab"]] if each)

    def _beside(self, suffix: str, content: bytes) -> Call:
        """A data file beside the module, shared by the cases that have the same."""
        name = next((name for name, held in self.files.items() if held == content), None)
        name = name or f"{self._name}.{len(self.files)}{suffix}"
        self.files[name] = content
        self._imports.add("from pathlib import Path")
        return Call("Path(__file__).with_name", (name,))

    def _array(self, array: Array) -> Call:
        self._imports.add("import numpy as np")
        array = portable(array)
        if 0 < array.size <= _MAX_INLINE_VALUES:
            return Call("np.array", (array.tolist(), array.dtype.name))
        buffer = io.BytesIO()
        np.save(buffer, array)
        return Call("np.load", (self._beside(".npy", buffer.getvalue()),))

    def _model(self, repro: Repro) -> Call:
        if repro.case.model is None:
            raise UsageError(
                f"the run does not hold the model of case {repro.outcome.id}: "
                f"it keeps those of cases that did not pass, up to {MAX_KEPT_MODEL_BYTES // 2**20} MiB each"
            )
        return self._beside(".onnx", repro.case.model)

    def _keywords(self, repro: Repro) -> dict[str, Any]:
        keywords = repro.keywords()
        if repro.case.tensors:
            keywords["tensors"] = {name: self._array(each) for name, each in repro.case.tensors.items()}
        if repro.case.expected:
            keywords["expected"] = [self._array(each) for each in repro.case.expected]
        return keywords

    def _converter(self, origin: dict[str, Any]) -> list[str]:
        """The statements that define a user's converter."""
        name = origin["name"]
        if "obstacle" in origin or not name.isidentifier():
            raise UsageError(f"the converter {name} can't be exported: {origin.get('obstacle')}")
        if "source" in origin:
            return self._carried(origin["imports"], origin["source"])
        self._imports.add("import importlib")
        statements = [source(Call("importlib.import_module", (origin["module"],)), f"{name} = ", suffix=f".{name}")]
        if "root" in origin:
            self._imports |= {"import sys", "from pathlib import Path"}
            relative = Path(os.path.relpath(origin["root"], self._folder.resolve())).as_posix()
            root = Call("Path", (Code("Path(__file__).resolve().parent"), relative))
            statements.insert(0, source(Call("sys.path.insert", (0, Call("str", (root,))))))
        return ["\n".join(statements)]

    def _carried(self, imports: list[str], definitions: list[str]) -> list[str]:
        skips = []
        for line in imports:
            # Where TensorRT is missing the tests must skip, and not fail on import.
            if found := re.fullmatch(r"import (tensorrt\w*)(?: as (\w+))?", line):
                skips.append(source(Call("pytest.importorskip", (found[1],)), f"{found[2] or found[1]} = "))
            else:
                self._imports.add(line)
        return ["\n".join(skips), *definitions] if skips else definitions


def _case_id(repro: Repro, own: dict[str, Any]) -> str:
    if repro.is_model:
        text = repro.outcome.config.get("node") or repro.outcome.op
    else:
        text = "-".join(f"{key}={label(value)}" for key, value in own.items() if key not in ("tensors", "expected"))
    return re.sub(r"[^\w=.,-]", "", text.replace(",", "x"), flags=re.ASCII)[:_MAX_ID] or "case"
