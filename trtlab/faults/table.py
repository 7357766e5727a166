"""The one table of known faults. The manual, the rules of `fix`, an audit's advice and the tests all read it."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from trtlab.core.case import Case
from trtlab.core.status import SILENT_FAULTS, Status
from trtlab.core.values import Config
from trtlab.space.conditions import parse_condition
from trtlab.space.quantities import QUANTITIES

# For each converter, its file and the tool that is at fault.
_TABLES = {"onnx": ("onnx.toml", "TensorRT"), "torch_tensorrt": ("torch.toml", "Torch-TensorRT")}
_REFUSALS = (Status.REJECTED, Status.BUILD_FAILED)
_MOST = 0.8  # of a cause's cases, for which a fault's rule must hold


@dataclass(frozen=True)
class Fault:
    name: str
    converter: str
    group: str  # "fault", "accepted" although it is unsupported, "open" in the specification, or "refusal"
    ops: list[str]
    when: str  # a rule that holds wherever it strikes, and perhaps elsewhere too
    status: str
    versions: list[str]  # of the tool, in which its repro has been run
    reason: str  # what the tool does, worded to follow its name
    right: str = ""  # what the specification says
    why: str = ""  # in the tool's source
    where: str = ""  # the file of that
    workaround: str = ""
    repro: str = ""  # the arguments of `trtlab.check`
    model: str = ""  # or else a graph in ONNX's text syntax, at opset 21
    on_a_gpu: bool = False  # a real engine has shown it too

    @property
    def tool(self) -> str:
        return _TABLES[self.converter][1]

    def __str__(self) -> str:
        return f"{self.tool} {self.reason}." + (f" Workaround: {self.workaround}." if self.workaround else "")

    def holds_for(self, config: Config) -> bool:
        """A parameter that the config lacks counts as unset."""
        condition = parse_condition(self.when)
        names = {name for clause in condition.clauses for name in clause.names} - QUANTITIES.keys()
        return condition.holds_for(dict.fromkeys(names) | config)

    def ends_as(self, status: str) -> bool:
        """Whether the parser or the builder refuses a case, or how a silent fault shows, varies with the sizes."""
        return any(self.status in alike and status in alike for alike in (SILENT_FAULTS, _REFUSALS))


@cache
def all_faults() -> dict[str, Fault]:
    return {
        name: Fault(name, converter, **entry)
        for converter, (file, _) in _TABLES.items()
        for name, entry in tomllib.loads((files(__package__) / file).read_text(encoding="utf-8")).items()
    }


def faults_of(op: str) -> list[Fault]:
    return [fault for fault in all_faults().values() if op in fault.ops]


def config_of(case: Case) -> Config:
    """A case as rules see it. A model's node tells its shape and type through its first input."""
    first = next(iter(case.config["inputs"]), None) if case.node_attributes is not None else None
    return case.parameters | ({"input_shape": first["shape"], "input_dtype": first["dtype"]} if first else {})


def fault_behind(cases: Sequence[Case], status: str) -> Fault | None:
    """The known fault whose rule fits these cases of one op and one status best, and of two the narrower."""
    configs, converter = list(map(config_of, cases)), cases[0].settings.converter
    fitting = [fault for fault in faults_of(cases[0].op) if fault.converter == converter and fault.ends_as(status)]
    fitting = [fault for fault in fitting if fault.status == status or status not in _REFUSALS]
    shares = {fault.name: sum(map(fault.holds_for, configs)) / len(configs) for fault in fitting}
    return max(
        (fault for fault in fitting if shares[fault.name] >= _MOST and fault.repro),
        key=lambda fault: (fault.status == status, shares[fault.name], len(parse_condition(fault.when).clauses)),
        default=None,
    )
