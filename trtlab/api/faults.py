"""Looking up what is known to go wrong with an op under the installed tools."""

from contextlib import suppress

from trtlab.api.calls import check
from trtlab.api.result import Result
from trtlab.core.errors import TrtlabError
from trtlab.execution.workers import machine
from trtlab.faults.table import Fault, faults_of
from trtlab.frontends.registry import get_op, versions


def run_repro(fault: Fault, depth: str | None = "build") -> Result:
    """Judges a fault's repro here. Its text comes from trtlab's own table."""
    return eval(f"check({fault.repro}, depth=depth)", {"check": check, "depth": depth})


def known_faults(op: str) -> list[str]:
    """Lines of text. Under a release that the table does not list, each repro is run to see whether it still fails."""
    faults = faults_of(get_op(op).name)
    if not faults:
        return []
    release, depth = _installed(faults[0])
    lines = []
    for fault in faults:
        remark = ""
        if not any(release.startswith(version) for version in fault.versions):
            if release and fault.repro and not fault.ends_as(run_repro(fault, depth).status):
                continue
            remark = (
                "" if release and fault.repro else f" Confirmed in {', '.join(fault.versions) or 'no release here'}."
            )
        lines += [
            f"  {fault.status}" + ("" if fault.when == "always" else f" when {fault.when}"),
            f"      {fault}{remark}",
        ]
    under = f" under {faults[0].tool} {release}" if release else ""
    return [f"Known faults and refusals{under}:", *(lines or ["  None of those that trtlab knows."])]


def _installed(fault: Fault) -> tuple[str, str | None]:
    """The release of the tool that a fault is about, or nothing, and the depth at which to try its repro."""
    with suppress(TrtlabError):
        found = machine.environment()
        release = found.version if fault.converter == "onnx" else versions().get("torch-tensorrt", "")
        return release, "convert" if found.deepest == "convert" else "build"
    return "", None
