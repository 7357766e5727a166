"""An audit as JUnit XML, which CI systems show as tests."""

import re
from pathlib import Path
from xml.etree import ElementTree

from trtlab.core.files import PathLike, write_own
from trtlab.core.findings import FindingKind
from trtlab.present.audit_text import as_text, model_of, output_in_words
from trtlab.store.table import Table

SIGNATURE = b'<testsuites name="trtlab audit"'
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(path: PathLike, table: Table) -> Path:
    """A failure fails its test, a gap is an error, a known issue is skipped, and a warning passes."""
    title, model = table.title, model_of(table)
    root = ElementTree.Element("testsuites", name="trtlab audit")
    suite = ElementTree.SubElement(root, "testsuite", name=title)

    def add(name: str, tag: str, text: str, **attributes: str) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=title, name=name)
        ElementTree.SubElement(case, tag, attributes).text = text

    for finding in model.findings:
        name, text = finding.title, f"{finding.message}\n{finding.advice}"
        if finding.known:
            add(name, "skipped", text, message=finding.known)
        elif finding.fails or finding.kind is FindingKind.UNCHECKED:
            add(name, "failure" if finding.fails else "error", text, message=finding.message, type=finding.kind.value)
        else:
            add(name, "system-out", text)
    for output in (output for output in model.figures.outputs if output.ratio <= 1):
        add(f"output {output.name}", "system-out", output_in_words(output))
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(query))) for name, query in counts.items()}
    ElementTree.SubElement(suite, "system-out").text = as_text(table)
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", ElementTree.tostring(root, encoding="unicode"))
    return write_own(path, f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n', SIGNATURE, "JUnit file")
