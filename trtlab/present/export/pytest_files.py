"""Cases as pytest files, one file for each cause."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trtlab.core.errors import UsageError
from trtlab.core.files import Files
from trtlab.core.literals import SAME_NAME_HOOK, Call, Code, docstring, identifier, source
from trtlab.core.outcome import SCREENED
from trtlab.core.status import Status
from trtlab.core.values import counted, label
from trtlab.frontends.protocol import Standalone
from trtlab.frontends.registry import front_end_of, is_framework_op
from trtlab.present.export.data_files import DataFiles
from trtlab.present.export.preamble import Preamble
from trtlab.present.export.repro import Data, Repro
from trtlab.present.export.subjects import is_traced, subject_of

SEEN_WITH = "Seen with"  # stands in every exported module
_MAX_ID = 60
_MAX_FUNCTION_NAME = 70
_CLOSING = "These tests assert the right behaviour, so they pass once TensorRT or the converter gives it."
_BODY = """\
    try:
{call}
    except trtlab.UnavailableError as reason:
        pytest.skip(str(reason))
"""
_OF_AN_OP = """\
    # "disputed" means that TensorRT agrees with ONNX itself against ONNX Runtime.
    assert result.status in ("passed", "disputed"), f"{result.status}: {result.message}"
"""
_OF_A_MODEL = """\
    assert result.status == "passed", f"{result.status}: {result.message}"
"""
_FUSION = """\
    assert result.kernel_count <= most_kernels, f"a fusion is lost: {result.kernels}"
    assert result.ran_quantized or not quantized, f"runs in float: {result.kernels}"
"""


@dataclass(frozen=True)
class Style:
    xfail: bool = False
    kernels: bool = False  # also assert the fusion that was seen
    standalone: bool = False  # needs no trtlab


def module_prefix(repro: Repro) -> str:
    """The start of the name of its file, which tells its op and converter."""
    op, converter = repro.case.op, repro.case.settings.converter
    usual = "torch_tensorrt" if is_framework_op(op) else "onnx"
    # The catalog's pad and ONNX's Pad must not share a file, even where file names ignore case.
    words = ["onnx" if op[:1].isupper() and usual == "onnx" else "", op, "" if converter == usual else converter]
    if repro.case.is_model:
        words = [
            re.sub(r"\.(onnx|pt2)$", "", op),
            *(finding.node or "" for finding in repro.outcome.findings[:1] if finding.example),
        ]
    return f"test_{identifier(' '.join(words))}"


def module_names(groups: Sequence[Sequence[Repro]], suffix: str = "", taken: Collection[str] = ()) -> list[str]:
    """A name for each group's file, without `.py`."""
    names: list[str] = []
    for first, *_ in groups:
        stem = f"{module_prefix(first)}_{first.outcome.status}{suffix}"
        numbered = (stem if number == 1 else f"{stem}_{number}" for number in itertools.count(1))
        names.append(next(name for name in numbered if name not in names and name not in taken))
    return names


def observation(repros: Sequence[Repro]) -> list[str]:
    """Docstring paragraphs on what happened, and with which versions."""
    outcome = repros[0].outcome
    environment = outcome.environment
    versions = ", ".join(f"{name} {version}" for name, version in environment.packages.items())
    paragraphs = [f"{outcome.op}: {outcome.status} in {counted(len(repros), 'case')}."]
    if repros[0].cause:
        paragraphs.append(f"Cause: {repros[0].cause}")
    if outcome.message:
        paragraphs.append(f"Observed{' in the first' if len(repros) > 1 else ''}: {outcome.message}")
    held = {repro.data for repro in repros}
    paragraphs += [data.value for data in (Data.USERS, Data.DRAWN) if data in held][:1]
    return [
        *paragraphs,
        f"{SEEN_WITH} {environment.title} at depth {outcome.depth}, {environment.gpu or 'no GPU'}; {versions}.",
    ]


def render_tests(groups: Sequence[Sequence[Repro]], folder: Path, style: Style, taken: Collection[str] = ()) -> Files:
    """A module for each group of cases, with its data files. `folder` is where they will stand."""
    files: Files = {}
    data = DataFiles()
    if style.kernels:
        groups = _apart_by_engine(groups)
    for name, repros in zip(module_names(groups, taken=taken), groups, strict=True):
        if repros[0].outcome.status == Status.INVALID and not repros[0].outcome.is_fault:
            raise UsageError(f"an invalid case can't be a test: {repros[0].outcome.message}")
        own_style = replace(style, kernels=style.kernels and _has_engine(repros[0]))
        files[f"{name}.py"] = _module(name, repros, Preamble(folder), data, own_style)
    return files | data.files


def render_standalone(repros: Sequence[Repro], xfail: bool, taken: Collection[str] = ()) -> Files:
    """A module for each case that needs no trtlab, for a bug report. Each outcome has its case's files."""
    files: Files = {}
    for name, repro in zip(module_names([[repro] for repro in repros], "_standalone", taken), repros, strict=True):
        if repro.outcome.config["converter"] != "onnx" and (repro.has_registrations or repro.options.scripts):
            raise UsageError("a standalone test has Torch-TensorRT's own converters only, and this scan had yours")
        test = front_end_of(repro.case).standalone_test(repro.outcome, repro.options.tolerance)
        needs = f"Needs {test.needs}. Run it with pytest or python."
        code = test.code
        if xfail and _should_fail(repro):
            needs, code = f"Needs {test.needs}. Run it with pytest.", _expecting_failure(test, repro.outcome.status)
        files[f"{name}.py"] = f"{docstring([*observation([repro]), needs])}\n\n{code}"
    return files


def _should_fail(repro: Repro) -> bool:
    return repro.outcome.is_fault or repro.outcome.status not in (Status.PASSED, Status.DISPUTED)


def _expecting_failure(test: Standalone, status: str) -> str:
    """A fault may stop any of the file's tests. The one that shows it is strict, so that a fix is noticed."""
    *_, last_import = re.finditer(r"^(import|from) .*\n", test.code, re.MULTILINE)
    marks = f'import pytest\n\npytestmark = pytest.mark.xfail(reason="{status}")\n'
    code = test.code[: last_import.end()] + marks + test.code[last_import.end() :]
    if not test.sure_to_fail:
        return code
    strict = rf'\1@pytest.mark.xfail(strict=True, reason="{status}")\n\g<0>'
    return re.sub(rf"^( *)def {test.sure_to_fail}\(", strict, code, flags=re.MULTILINE)


def _has_engine(repro: Repro) -> bool:
    return repro.outcome.build.kernel_count is not None


def _apart_by_engine(groups: Sequence[Sequence[Repro]]) -> list[list[Repro]]:
    """A case with no engine has no kernels, and its test asserts the rest."""
    if groups and all(repro.outcome.depth == "convert" for group in groups for repro in group):
        raise UsageError("at depth convert there is no engine whose kernels could be asserted")
    for repro in itertools.chain(*groups):
        if repro.outcome.is_screened:
            raise UsageError(f"case {repro.outcome.id} has no kernels to assert. {SCREENED}")
    parts = ([repro for repro in group if _has_engine(repro) == wanted] for group in groups for wanted in (True, False))
    return list(filter(None, parts))


def _module(name: str, repros: Sequence[Repro], preamble: Preamble, data: DataFiles, style: Style) -> str:
    """The docstring, the preamble, what all cases share, what sets each apart, and one parametrized test."""
    first = repros[0]
    subjects, calls = [], []
    for number, repro in enumerate(repros, 1):
        subject, keywords = subject_of(repro, preamble, number)
        subjects.append(subject)
        calls.append(keywords | data.keywords(repro, name, preamble))
    common = {
        key: value for key, value in calls[0].items() if all(key in call and call[key] == value for call in calls)
    }
    rows = []
    for repro, subject, call in zip(repros, subjects, calls, strict=True):
        differing = {key: value for key, value in call.items() if key not in common}
        model = [subject] if is_traced(repro) else [] if repro.case.is_op else [data.model(repro, name, preamble)]
        fusion = (repro.outcome.build.kernel_count, bool(repro.outcome.build.ran_quantized)) if style.kernels else ()
        rows.append(Call("pytest.param", (*model, differing, *fusion), {"id": _test_id(repro, differing)}))
    common_name, cases_name = preamble.free_name("COMMON"), preamble.free_name("CASES")
    tables = f"{source(common, f'{common_name} = ')}\n{source(rows, f'{cases_name} = ')}"
    head = docstring([*observation(repros), *([_CLOSING] if first.outcome.failed else [])])
    test = _test_function(name, first, subjects[0], common_name, cases_name, style)
    return f"{head}\n\n{preamble.before(tables)}\n\n\n{test}\n\n{SAME_NAME_HOOK}"


def _test_function(name: str, first: Repro, subject: Any, common_name: str, cases_name: str, style: Style) -> str:
    is_shared = first.case.is_op and not is_traced(first)
    arguments = ["config"] if is_shared else ["model", "config"]
    if style.kernels:
        arguments += ["most_kernels", "quantized"]
    quoted = ", ".join(f'"{argument}"' for argument in arguments)
    names = Code(quoted if len(arguments) == 1 else f"({quoted})")
    lines = [source(Call("@pytest.mark.parametrize", (names, Code(cases_name))))]
    if style.xfail and _should_fail(first):
        lines.append(f'@pytest.mark.xfail(strict=True, raises=AssertionError, reason="{first.outcome.status}")')
    lines.append(source(Call(name[:_MAX_FUNCTION_NAME], tuple(map(Code, arguments))), "def ", suffix=":"))
    subject = subject if is_shared else Code("model")
    call = source(Call("trtlab.check", (subject, Code(f"**{common_name}"), Code("**config"))), "result = ", depth=2)
    assertion = _OF_A_MODEL if first.case.is_model else _OF_AN_OP
    return "\n".join([*lines, _BODY.format(call=call)]) + assertion + (_FUSION if style.kernels else "")


def _test_id(repro: Repro, differing: dict[str, Any]) -> str:
    if repro.case.is_op:
        text = "-".join(
            f"{key}={label(value)}" for key, value in differing.items() if key not in ("tensors", "expected")
        )
    else:
        text = repro.case.node or repro.case.op
    return re.sub(r"[^\w=.,-]", "", text.replace(",", "x"), flags=re.ASCII)[:_MAX_ID] or "case"
