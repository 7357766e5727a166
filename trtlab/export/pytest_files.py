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
from trtlab.dtypes import Array, portable
from trtlab.errors import UsageError
from trtlab.export.files import Files
from trtlab.export.literals import Call, Code, docstring, identifier, source
from trtlab.export.repro import Repro
from trtlab.limits import MAX_KEPT_MODEL_BYTES
from trtlab.ops.params import label
from trtlab.scanning.outcome import Outcome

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
_FUSION = """\
    assert result.kernel_count <= most_kernels, f"a fusion is lost: {result.kernels}"
    assert result.ran_quantized or not quantized, f"runs in float: {result.kernels}"
"""


def render_tests(repros: Sequence[Repro], folder: Path, xfail: bool = False, kernels: bool = False) -> Files:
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
        files |= _Module(stem + (f"_{used[stem]}" if used[stem] > 1 else ""), group, folder, xfail, kernels).files
    return files


def stem_of(repro: Repro) -> str:
    # The catalog's pad and ONNX's Pad must not share a file, even where file names ignore case.
    op, converter = repro.outcome.op, repro.outcome.config["converter"]
    prefix = "onnx " if op[:1].isupper() else ""
    return (
        "test_"
        + identifier(f"{prefix}{op} {'' if converter == 'onnx' else converter}")
        + f"_{identifier(repro.outcome.status)}"
    )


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


class _Module:
    def __init__(self, name: str, repros: list[Repro], folder: Path, xfail: bool, kernels: bool) -> None:
        self._name, self._folder = name, folder
        self.files: Files = {}
        self._imports = {"import pytest"}
        first = repros[0]
        configs = [self._keywords(each) for each in repros]
        common = {
            key: value for key, value in configs[0].items() if all(each.get(key, ...) == value for each in configs)
        }
        cases = []
        for repro, config in zip(repros, configs, strict=True):
            own = {key: value for key, value in config.items() if key not in common}
            arguments: list[Any] = [self._model(repro)] if first.is_model else []
            arguments += [own, *(_fusion(repro.outcome) if kernels else ())]
            cases.append(Call("pytest.param", tuple(arguments), {"id": _case_id(repro, own)}))
        names = ["model"] * first.is_model + ["config"] + ["most_kernels", "quantized"] * kernels
        marks = [
            source(
                Call(
                    "@pytest.mark.parametrize",
                    (names[0] if len(names) == 1 else Code(_tuple(names)), Code("CASES")),
                )
            )
        ]
        if xfail and first.outcome.status not in ("passed", "disputed"):
            marks.append(
                f'@pytest.mark.xfail(strict=True, raises=AssertionError, reason="{identifier(first.outcome.status)}")'
            )
        subject = Code("model") if first.is_model else first.outcome.op
        call = source(Call("trtlab.check", (subject, Code("**COMMON"), Code("**config"))), "result = ", depth=2)
        signature = source(Call(name[:70], tuple(map(Code, names))), "def ", suffix=":")
        test = "\n".join([*marks, signature, _BODY.format(call=call) + _FUSION * kernels])
        definitions = self._op(first.spec.get("definition")) + (self._function(first.origin) if first.origin else [])
        closing = "These tests assert the right behaviour, so they pass once TensorRT or the converter gives it."
        head = docstring(observation(repros) + [closing] * first.outcome.failed) + "\n\n" + self._import_block()
        rest = [
            *dict.fromkeys(definitions),
            source(common, "COMMON = ") + "\n" + source(cases, "CASES = "),
            test,
        ]
        gap = "\n\n\n" if rest[0].startswith(("def ", "@")) else "\n\n"
        self.files[f"{name}.py"] = head + gap + "\n\n\n".join(rest)

    def _import_block(self) -> str:
        def is_standard(line: str) -> bool:
            return line.split()[1].partition(".")[0] in sys.stdlib_module_names

        lines = sorted(self._imports - {"import trtlab"}, key=lambda line: (line.startswith("from"), line.split()[1]))
        sections = [
            [each for each in lines if is_standard(each)],
            [each for each in lines if not is_standard(each)],
        ]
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

    def _op(self, definition: dict[str, Any] | None) -> list[str]:
        """The statements that declare a user's op."""
        if not definition:
            return []
        statements, arguments = [], {}
        for key, value in definition["arguments"].items():
            if key in ("inputs", "valid", "lower", "reference") and isinstance(value, dict):
                statements += self._function(value["origin"])
                arguments[key] = Code(value["origin"]["name"])
            elif value not in (None, []):
                arguments[key] = value
        return [*statements, source(Call("trtlab.define_op", (), arguments))]

    def _function(self, origin: dict[str, Any]) -> list[str]:
        """The statements that define one of the user's functions."""
        name = origin["name"]
        if "obstacle" in origin or not name.isidentifier():
            raise UsageError(f"the function {name} can't be exported: {origin.get('obstacle')}")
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


def _tuple(names: list[str]) -> str:
    return "(" + ", ".join(f'"{name}"' for name in names) + ")"


def _fusion(outcome: Outcome) -> tuple[int, bool]:
    if outcome.kernel_count is None:
        raise UsageError(
            f"a {outcome.status} case at depth {outcome.depth} has no engine whose kernels could be asserted"
        )
    return outcome.kernel_count, bool(outcome.ran_quantized)


def _case_id(repro: Repro, own: dict[str, Any]) -> str:
    if repro.is_model:
        text = repro.outcome.config.get("node") or repro.outcome.op
    else:
        text = "-".join(f"{key}={label(value)}" for key, value in own.items() if key not in ("tensors", "expected"))
    return re.sub(r"[^\w=.,-]", "", text.replace(",", "x"), flags=re.ASCII)[:_MAX_ID] or "case"
