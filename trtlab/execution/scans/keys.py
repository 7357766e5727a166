"""What makes two results the same, and what the file keeps of a case."""

import os
from dataclasses import replace
from functools import cache

from trtlab.core.case import Case
from trtlab.core.environment import Environment
from trtlab.core.limits import MAX_KEPT_MODEL_BYTES, MAX_KEPT_PASS_BYTES
from trtlab.core.options import Options
from trtlab.core.outcome import Outcome
from trtlab.core.status import Status
from trtlab.core.task import Task
from trtlab.frontends.registry import model_front_end_of, self_contained
from trtlab.store import codec
from trtlab.store.rows import Entry


def _describe(options: Options) -> bytes:
    libraries = [os.stat(path).st_mtime_ns for path in options.plugins if os.path.exists(path)]
    # A timeout changes no result that is reused, and a timing budget only those at depth run.
    ignored = {"timeout"} if options.depth == "run" else {"timeout", "timing_budget"}
    return repr([{name: value for name, value in vars(options).items() if name not in ignored}, libraries]).encode()


class Keys:
    """Gives each task of one scan its identity and fingerprint, and each result its entry for the file."""

    def __init__(self, environments: list[Environment], keeps_passes: bool = False, keeps_data: bool = True) -> None:
        """`keeps_passes` makes the run hold the data of small passing nodes too."""
        self._keeps_passes, self._keeps_data = keeps_passes, keeps_data
        self._machines = repr(environments).encode()
        self._describe = cache(_describe)
        self._packed: tuple[object, bytes, bytes] = (None, b"", b"")

    def _tensors(self, case: Case) -> tuple[bytes, bytes]:
        """Packed, and their digest. The cases of a grid share one dict."""
        if case.tensors is not self._packed[0]:
            packed = codec.pack_tensors(case.tensors)
            self._packed = (case.tensors, packed, codec.digest(packed))
        return self._packed[1:]

    def identity(self, case: Case) -> bytes:
        return codec.identity(case, self._tensors(case)[1] if case.is_op else b"")

    def fingerprint(self, task: Task, identity: bytes) -> bytes:
        """Covers all that can change a result but users' code, whose effect only converting again can tell."""
        framework = [f"{task.framework} {task.runs_users_code}".encode()] if task.framework else []
        # A whole model is always judged anew, and to hash it takes long.
        data = [] if task.case.is_model else [self._tensors(task.case)[1], task.case.subject.model or b""]
        if self._keeps_passes:
            data.append(b"kept")
        return codec.digest(identity, *data, self._machines, self._describe(task.options), *framework)

    def entry(self, task: Task, outcome: Outcome) -> Entry:
        identity = self.identity(task.case)
        return Entry(
            outcome,
            identity,
            self.fingerprint(task, identity),
            self._blobs(task.case, outcome) if self._keeps_data else {},
        )

    def _blobs(self, case: Case, outcome: Outcome) -> dict[str, bytes]:
        """A model's data are kept only where someone will want to reproduce the case."""
        if case.is_model:  # a cast may have made it small enough to keep
            is_small = case.subject.size <= MAX_KEPT_MODEL_BYTES
            subject = model_front_end_of(case).self_contained(case.subject) if is_small else case.subject
            return codec.model_blobs(replace(case, subject=subject))
        if (
            not case.is_op
            and outcome.status == Status.PASSED
            and (not self._keeps_passes or case.data_bytes > MAX_KEPT_PASS_BYTES)
        ):
            return {}
        blobs = {"tensors": self._tensors(case)[0]} if case.tensors else {}
        if case.subject.model is None:
            return blobs
        if case.data_bytes > MAX_KEPT_MODEL_BYTES:
            return {}
        blobs["model"] = self_contained(case).subject.model or b""
        if case.expected:
            blobs["expected"] = codec.pack_tensors({str(index): array for index, array in enumerate(case.expected)})
        return blobs if sum(map(len, blobs.values())) <= MAX_KEPT_MODEL_BYTES else {}
