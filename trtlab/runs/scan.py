"""What a run remembers of each scan that went into it."""

from dataclasses import dataclass, field
from typing import Any

from trtlab.core.audit import Examination
from trtlab.core.case import Kind
from trtlab.core.options import Options
from trtlab.core.values import Config
from trtlab.runs.known import KnownIssue
from trtlab.workers.origins import OpOrigin, Origin

Axes = dict[str, list[Any]]


@dataclass(frozen=True)
class ModelFile:
    """Tells a model from another of the same name."""

    path: str
    digest: str
    from_run: str = ""  # the path as seen from the run file's folder


@dataclass(frozen=True)
class Scope:
    """Which cases a scan covers."""

    title: str
    kind: Kind
    axes: Axes
    fixed: Config = field(default_factory=dict)
    grids: dict[str, Axes] = field(default_factory=dict)  # in an atlas, each op's own axes
    grid_size: int | None = None
    sample: int | None = None
    sample_seed: int = 0
    converters: dict[str, Origin] = field(default_factory=dict)
    user_ops: dict[str, OpOrigin] = field(default_factory=dict)
    model_file: ModelFile | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scan:
    scope: Scope
    options: Options
    tensorrt: str | None  # edition and version; format 1 tells them only through its results
    issues: tuple[KnownIssue, ...] = ()
    id: int = 0
    started: str = ""
    finished: bool = False
    examination: Examination | None = None  # where the scan was of the nodes of an audited model
