"""A case as a short script that runs as pasted."""

from dataclasses import dataclass

import onnx

from trtlab.core.errors import UsageError
from trtlab.export.inline import array_source, model_source
from trtlab.export.literals import Call, Code, source
from trtlab.export.preamble import ScriptPreamble
from trtlab.export.repro import Repro
from trtlab.export.subjects import registrations_of, subject_of

MAX_DATA_BYTES = 200_000
TOO_LARGE = "Its data are too large to print. Export it as a test, which writes them to files."
_IMPORTS = {"base64.": "import base64", "io.": "import io", "np.": "import numpy as np", "onnx.": "import onnx"}


@dataclass(frozen=True)
class Snippet:
    code: str = ""
    obstacle: str = ""  # why there is none


def snippet_of(repro: Repro) -> Snippet:
    case = repro.case
    if not case.is_op and case.subject.model is None:
        return Snippet(obstacle="A run keeps no model for a node that passes or is very large. Scan the model again.")
    arrays = [*case.tensors.values(), *(case.expected or ())]
    if len(case.subject.model or b"") + sum(array.nbytes for array in arrays) > MAX_DATA_BYTES:
        return Snippet(obstacle=TOO_LARGE)
    try:
        return Snippet(_script(repro))
    except UsageError as reason:
        return Snippet(obstacle=str(reason))


def _script(repro: Repro) -> str:
    case, preamble = repro.case, ScriptPreamble()
    subject, keywords = subject_of(repro, preamble)
    if case.tensors:
        keywords["tensors"] = {name: array_source(array) for name, array in case.tensors.items()}
    if case.expected:
        keywords["expected"] = list(map(array_source, case.expected))
    registrations = registrations_of(repro)
    lines = ["trtlab.import_torch_tensorrt()\n", registrations] if registrations else []
    if case.subject.model is not None:
        subject = Code(preamble.free_name("model"))
        lines.append(source(model_source(onnx.ModelProto.FromString(case.subject.model)), f"{subject.text} = "))
    result = preamble.free_name("result")
    lines += [source(Call("trtlab.check", (subject,), keywords), f"{result} = "), f"print({result})"]
    body = "\n".join(lines)
    preamble.imports |= {line for use, line in _IMPORTS.items() if use in body}
    return preamble.before(body)
