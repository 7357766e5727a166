"""What a run remembers of each scan that went into it."""

from dataclasses import dataclass, field
from typing import Any

from trtlab.core.case import Kind
from trtlab.core.facts import Facts
from trtlab.core.findings import Change
from trtlab.core.options import Options
from trtlab.core.origin import OpOrigin, Origin
from trtlab.core.values import Config
from trtlab.store.known import KnownIssue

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
    free: tuple[str, ...] = ()  # the parameters to which a refinement may have given any value
    converters: dict[str, Origin] = field(default_factory=dict)
    user_ops: dict[str, OpOrigin] = field(default_factory=dict)
    model_file: ModelFile | None = None
    notes: Facts = ()
    model_digest: str = ""  # of the model with its weights; older runs have only that of its file
    is_audit: bool = False
    against_file: ModelFile | None = None
    original: tuple[str, ModelFile | None] | None = None  # the title and file of the model that `fix` started from
    changes: tuple[Change, ...] = ()  # what `fix` did to it

    @property
    def subjects(self) -> list[tuple[str, ModelFile | None]]:
        """The titles and files under which it may share a run file with another scan."""
        return [(self.title, self.model_file), *filter(None, [self.original])]

    def has_same_model(self, other: "Scope") -> bool:
        """Whether both are of the very same model. Many models share a name, and a file may be written anew."""
        if self.model_digest and other.model_digest:
            return self.model_digest == other.model_digest
        return bool(self.model_file and other.model_file and self.model_file.digest == other.model_file.digest)


@dataclass(frozen=True)
class Scan:
    """One step of a run's history: a scan or an audit."""

    scope: Scope
    options: Options
    tensorrt: str | None  # edition and version; format 1 tells them only through its results
    issues: tuple[KnownIssue, ...] = ()
    id: int = 0
    started: str = ""
    finished: bool = False
