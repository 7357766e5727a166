"""What makes two cases, or two results, the same."""

import hashlib
import json
import os
from dataclasses import replace

from trtlab.engine.environment import Environment
from trtlab.limits import MAX_KEPT_MODEL_BYTES
from trtlab.ops.case import Case
from trtlab.scanning.options import Options
from trtlab.scanning.outcome import Outcome
from trtlab.scanning.store import Entry, pack_tensors
from trtlab.scanning.task import Task


def _digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(parts), digest_size=16).digest()


def _describe(options: Options) -> bytes:
    libraries = [os.stat(path).st_mtime_ns for path in options.plugins if os.path.exists(path)]
    return repr([replace(options, timeout=1), libraries]).encode()  # a timeout changes no result that is reused


class Keys:
    """Keys for the tasks of one scan."""

    def __init__(self, environments: list[Environment]) -> None:
        self._machines = repr(environments).encode()
        self._packed: tuple[object, bytes, bytes] = (None, b"", b"")

    def _tensors(self, case: Case) -> tuple[bytes, bytes]:
        """Packed, and their digest. The cases of a grid share one dict."""
        if case.tensors is not self._packed[0]:
            packed = pack_tensors(case.tensors)
            self._packed = (case.tensors, packed, _digest(packed))
        return self._packed[1:]

    def of(self, task: Task) -> tuple[bytes, bytes]:
        """The identity of the case, and the fingerprint of its result."""
        case = task.case
        config = json.dumps([case.op, case.config], sort_keys=True).encode()
        data = _digest(self._tensors(case)[1], case.model or b"")
        identity = _digest(config) if case.model else _digest(config, data)
        return identity, _digest(identity, data, self._machines, _describe(task.options), task.code_digest.encode())

    def entry(self, task: Task, outcome: Outcome) -> Entry:
        case, blobs = task.case, {}
        # A model's data are kept only where someone will want to reproduce the case.
        if case.tensors and (case.model is None or outcome.status != "passed"):
            blobs["tensors"] = self._tensors(case)[0]
        if case.model is not None and outcome.status != "passed":
            blobs["model"] = case.model
            if case.expected:
                blobs["expected"] = pack_tensors({str(index): each for index, each in enumerate(case.expected)})
            blobs = blobs if sum(map(len, blobs.values())) <= MAX_KEPT_MODEL_BYTES else {}
        return Entry(outcome, *self.of(task), blobs)
