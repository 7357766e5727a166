"""The two contracts that keep each source format within its own folder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtlab.core.case import Case, Subject, WeightFile
from trtlab.core.dtypes import Dims
from trtlab.core.environment import Environment
from trtlab.core.errors import UsageError
from trtlab.core.facts import Facts
from trtlab.core.findings import Change, Finding
from trtlab.core.graph import NodeGraph
from trtlab.core.literals import Call
from trtlab.core.model import Model
from trtlab.core.network import Conversion
from trtlab.core.origin import OpOrigin
from trtlab.core.outcome import Outcome
from trtlab.core.program import Program
from trtlab.core.values import Config
from trtlab.space.op import Op
from trtlab.space.params import Param
from trtlab.trt.edition import TensorRT

Converter = Callable[[TensorRT, Program], Conversion]
"""Raises Rejected."""
Tell = Callable[[str], None]
"""Is told what long work is doing, in words that follow "while". A timeout counts from their last change."""
References = Mapping[str, Callable[..., Any]]
"""By custom operator, the user's function of its input arrays and then its attributes."""


@dataclass(frozen=True, eq=False)
class UsersPart:
    """The user's own code in the cases of an op, such as its definition or their registered converters."""

    title: str
    payload: Any  # is pickled for `FrontEnd.install`; None if the user has added nothing
    functions: Collection[Any]  # those in the payload that travel as they are in memory
    origin: OpOrigin


@dataclass(frozen=True)
class Standalone:
    """A test that needs no trtlab."""

    needs: str  # the packages, in words
    code: str
    sure_to_fail: str = ""  # the name of the test that shows the case's fault, if that is certain


class FrontEnd(ABC):
    """What every front end does: it names its ops, prepares their programs, and offers converters."""

    name: str
    is_framework = False  # its cases need workers of their own, and are in an atlas only when asked for

    @abstractmethod
    def op_names(self, with_grid: bool = False) -> list[str]:
        """All of its ops, or those that have a default grid."""

    @abstractmethod
    def op(self, name: str) -> Op | None: ...

    @abstractmethod
    def output_shapes(self, case: Case) -> list[Dims | None]:
        """Checks an op's case without drawing its data. Raises InvalidCase."""

    @abstractmethod
    def prepare(self, case: Case) -> Iterator[Program]:
        """Forms of the case's program, to try until the converter takes one. Raises InvalidCase."""

    @abstractmethod
    def converters(self, op: str) -> dict[str, Converter]:
        """Those that it has built in, by name."""

    @abstractmethod
    def files(self, program: Program, outcome: Outcome, shape_inputs: Collection[str]) -> dict[str, bytes]:
        """The program and its inputs, for other tools. TensorRT takes the values of `shape_inputs` for shapes."""

    @abstractmethod
    def standalone_test(self, outcome: Outcome, tolerance: float) -> Standalone:
        """A test for a bug report, from an outcome that has its files. Raises UsageError."""

    def op_of(self, case: Case) -> Op:
        op = self.op(case.op)
        assert op
        return op

    def claims(self, name: str) -> bool:
        """Whether a name is spelt like one of its ops, whether or not there is such an op."""
        return self.op(name) is not None

    def check_installed(self) -> None:
        """Raises UnavailableError."""
        return None

    def versions(self) -> dict[str, str]:
        """The versions of the packages that can change its results."""
        return {}

    def tools_title(self, environment: Environment) -> str:
        """The TensorRT that its cases meet, and what else converts them."""
        return environment.title

    def conformance(self, keywords: Mapping[str, Any]) -> list[Case] | list[str]:
        """The cases of its format's own test suite, or the ops whose default grids hold them."""
        return []

    def check_request(self, case: Case, function: Any, converters: Iterable[Any]) -> None:
        """Raises UsageError where the user's function under test, or a converter of theirs, does not suit a case."""
        return None

    def is_users_op(self, op: str) -> bool:
        return False

    def holds_weights(self, evidence: Mapping[str, Any]) -> bool:
        """Whether a case's evidence shows that the user's function under test has tensors of its own."""
        return False

    def where_it_starts(self, program: Program, conversion: Conversion) -> Facts:
        """For a user's function whose outputs are wrong, the op within it at which that starts."""
        return ()

    def users_part(self, op: str, function: Any, scripts: tuple[str, ...]) -> UsersPart | None:
        """The user's code in an op, as it is now. All built-in ops share one. Workers are to run the `scripts`."""
        return None

    def load(self) -> None:
        """Loads the framework in a framework's worker, before its first case. Raises UnavailableError."""
        return None

    def install(self, payload: Any) -> None:
        """In a worker, before each case: take in the payload of the user's part, or None where there is none."""
        return None


ModelSource = Any
"""A model as a user gives it: a path, or an object of a front end's own."""


@dataclass(frozen=True)
class Failure:
    """What the audit of an earlier copy found at one node."""

    finding: Finding
    case: Case | None  # the node alone, if that fails too
    lowered_ops: list[str]  # those that a framework gave TensorRT for it
    op_counts: Mapping[str, int]  # how often the whole model has each


@dataclass(frozen=True)
class FixOrder:
    """What to change in a copy of a model."""

    case: Case
    precision: str | None  # to cast to
    target: float  # the error that a cast must stay within
    refused: frozenset[str]  # nodes that may get a last resort
    pinned: frozenset[str]  # nodes that must stay fp32
    mark: str  # to write into the copy, so that a later fix knows whose copy it is
    variations: range  # the numbers of those variations of the inputs that may guide a cast
    drifts: int = 0  # how many earlier copies lost too much accuracy
    failures: tuple[Failure, ...] = ()
    has_lost_its_engines: bool = False  # in an earlier copy, nothing was left for TensorRT
    expands_functions: bool = False  # TensorRT failed at the local functions of an earlier copy


@dataclass(frozen=True)
class FixedCopy:
    subject: Subject
    changes: list[Change]
    narrowed: set[str]  # the nodes that now compute in 16 bits
    last_resort_ops: frozenset[str]  # a node of one of these can be rewritten once it is known to be refused
    settings: Config = field(default_factory=dict)  # to audit the copy with
    truth: Subject | None = None  # to hold the copy to in place of the original, which is quantised


class ModelFrontEnd(FrontEnd):
    """What a front end that takes whole models does besides. `core.model.Model` is the rest of this contract."""

    model_settings: dict[str, Param]  # of a model that is judged as one program
    suffix: str  # of a file that holds a case's serialized model
    fixes_by_trial = False  # it learns what to change from the failures of an audit, and not from rules

    @abstractmethod
    def takes(self, source: object) -> bool:
        """Whether an object in memory, or a path, is one of its models."""

    @abstractmethod
    def title_of(self, source: ModelSource) -> str:
        """What a model in memory is called."""

    @abstractmethod
    def read(self, source: ModelSource, keywords: dict[str, Any], tensors: Any) -> tuple[Subject, Any]:
        """The model with its weights, under its title, and the tensors for it. Raises UsageError.

        It removes those of the call's keywords that have gone into the model, and may add the `Subject` to hold it
        `against`.
        """

    @abstractmethod
    def source_of(self, model: bytes) -> ModelSource:
        """A model as the object that users know."""

    @abstractmethod
    def source_code(self, model: bytes) -> Call:
        """Python that gives that object."""

    @abstractmethod
    def files_of(self, path: Path) -> list[Path]:
        """A model's own file, and those of its weights."""

    @abstractmethod
    def model_config(self, keywords: Mapping[str, Any]) -> Config:
        """A value for each of `model_settings`. Raises UsageError."""

    @abstractmethod
    def check_case(self, case: Case) -> None:
        """Raises UsageError for a tensor or size that does not fit the model, or a truth that can't stand for it."""

    def is_first_judged_whole(self, model: bytes) -> bool:
        """Whether its nodes take so long alone that this is left for when the whole can't vouch for them."""
        return False

    @abstractmethod
    def is_cut_out_node(self, model: bytes) -> bool:
        """Whether a model is a single node that trtlab cut out of another, as an exported test holds one."""

    @abstractmethod
    def open(self, model: bytes, config: Config, tell: Tell) -> Model:
        """Opens a serialized model, in a worker. Raises InvalidCase."""

    @abstractmethod
    def op_keywords(self, node: Case) -> Config:
        """The keywords that give a node's operator the same attributes, shapes and small constants."""

    @abstractmethod
    def public_config(self, case: Case) -> Config:
        """The config of a model or node, without the values of any weights."""

    @abstractmethod
    def without_remarks(self, model: bytes) -> bytes:
        """A model without what its exporter noted in it, such as stack traces."""

    @abstractmethod
    def with_drawn_data(self, case: Case, scale: float) -> Case | None:
        """The case without remarks, and with drawn weights and inputs, of which the latter are scaled.

        None if some of those can't be replaced.
        """

    @abstractmethod
    def fix(self, order: FixOrder, tensorrt: TensorRT, tell: Tell) -> FixedCopy:
        """Makes the changed copy, in a worker. Raises InvalidCase."""

    def custom_ops(self, model: bytes) -> dict[str, list[str]]:
        """The operators of a model for which the user may give a reference, each with the ways to spell it."""
        return {}

    def part_of(self, case: Case, start: Sequence[str], end: Sequence[str], tell: Tell) -> Case:
        """The case of a model's part between some tensors, made in a worker. Raises UsageError or InvalidCase."""
        raise UsageError("start and end are for an ONNX model; of a PyTorch model, give a submodule")

    def known_blockers(self) -> list[NodeGraph]:
        """Groups of nodes that TensorRT is known to refuse only together. The last of each is at fault."""
        return []

    def allow_files(self, files: Iterable[WeightFile]) -> None:
        """Lets this process map weights from the files of a subject."""
        return None

    def self_contained(self, subject: Subject) -> Subject:
        """The subject with its mapped weights inside its model. Raises UsageError."""
        return subject

    def data_file_of(self, path: Path, original: Subject) -> Path | None:
        """The file for the weights of a model's copy, where that needs one."""
        return None

    @abstractmethod
    def write_copy(self, copy: Subject, path: Path, data_file: Path | None, mark: str) -> None:
        """Writes a fixed copy as the file that users know. Raises UsageError."""

    @abstractmethod
    def mark_of(self, path: Path) -> str | None:
        """The mark in a file that `fix` wrote; None for any other file."""
