"""Writes the manual's tables of faults from `trtlab/faults/`: `make findings`."""

import re
from pathlib import Path

from trtlab.faults.table import all_faults

DOCS = Path(__file__).parents[1] / "docs"
TABLE = re.compile(r"^<!-- (\w+) (\w+) -->\n\n(?:\|.*\n)*", re.M)
CELLS = {
    "ops": lambda fault: ", ".join(op.removeprefix("torch.") for op in fault.ops[:4]) + ", ..." * (len(fault.ops) > 4),
    "it": lambda fault: fault.reason,
    "ONNX says": lambda fault: fault.right,
    "its limit": lambda fault: fault.right,
    "what is open": lambda fault: fault.right,
    "why, and where": lambda fault: f"{fault.why}; `{fault.where}`",
    "status": lambda fault: fault.status,
    "repro": lambda fault: f"`{fault.repro}`" if fault.repro else "",
    "workaround": lambda fault: fault.workaround,
    "releases": lambda fault: ", ".join(version.removesuffix(".0") for version in fault.versions),
    "GPU": lambda fault: "yes" if fault.on_a_gpu else "",
}
COLUMNS = {
    ("onnx", "fault"): ("ops", "it", "ONNX says", "status", "repro", "workaround", "GPU"),
    ("onnx", "accepted"): ("ops", "it", "its limit", "status", "repro", "workaround", "GPU"),
    ("onnx", "open"): ("ops", "it", "what is open", "status", "repro", "workaround", "GPU"),
    ("onnx", "refusal"): ("ops", "it", "workaround"),
    ("torch_tensorrt", "fault"): ("ops", "it", "why, and where", "status", "repro", "workaround", "releases"),
}


def table(marker):
    columns = COLUMNS[marker.groups()]
    faults = [fault for fault in all_faults().values() if (fault.converter, fault.group) == marker.groups()]
    rows = [columns, ["---"] * len(columns), *([CELLS[column](fault) for column in columns] for fault in faults)]
    return f"<!-- {marker[1]} {marker[2]} -->\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def pages():
    return {page: TABLE.sub(table, page.read_text()) for page in (DOCS / "findings.md", DOCS / "torch-findings.md")}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
