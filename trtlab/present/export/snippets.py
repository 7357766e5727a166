"""A case as a short script that runs as pasted."""

from dataclasses import dataclass

from trtlab.core.errors import UsageError
from trtlab.core.literals import Call, Code, array_source, source
from trtlab.core.values import upper_first
from trtlab.frontends.registry import model_front_end_of
from trtlab.present.export.preamble import ScriptPreamble
from trtlab.present.export.repro import Repro
from trtlab.present.export.subjects import registrations_of, subject_of

MAX_DATA_BYTES = 200_000
TOO_LARGE = "Its data are too large to print. Export it as a test, which writes them to files."
_IMPORTS = {"base64.": "import base64", "io.": "import io", "np.": "import numpy as np", "onnx.": "import onnx"}


@dataclass(frozen=True)
class Snippet:
    code: str = ""
    obstacle: str = ""  # why there is none


def snippet_of(repro: Repro) -> Snippet:
    if repro.lacking:
        return Snippet(obstacle=f"{upper_first(repro.lacking)}.")
    if repro.case.data_bytes > MAX_DATA_BYTES:
        return Snippet(obstacle=TOO_LARGE)
    try:
        return Snippet(_script(repro))
    except UsageError as reason:
        return Snippet(obstacle=str(reason))


def _script(repro: Repro) -> str:
    case, preamble = repro.case, ScriptPreamble()
    subject, keywords = subject_of(repro, preamble)
    keywords |= repro.data_keywords(array_source, model_front_end_of(case).source_code)
    registrations = registrations_of(repro)
    lines = ["trtlab.import_torch_tensorrt()\n", registrations] if registrations else []
    if case.subject.model is not None:
        subject = Code(preamble.free_name("model"))
        lines.append(source(model_front_end_of(case).source_code(case.subject.model), f"{subject.text} = "))
    result = preamble.free_name("result")
    lines += [source(Call("trtlab.check", (subject,), keywords), f"{result} = "), f"print({result})"]
    body = "\n".join(lines)
    preamble.imports |= {line for use, line in _IMPORTS.items() if use in body}
    return preamble.before(body)
