"""Everything that it takes to repeat one case."""

from dataclasses import asdict, dataclass
from typing import Any

from trtlab.export.literals import Call, Code, source
from trtlab.ops.case import Case
from trtlab.ops.model import MODEL_SETTINGS
from trtlab.ops.params import Config
from trtlab.ops.registry import get_op, op_names
from trtlab.ops.settings import SETTINGS
from trtlab.scanning.options import Options
from trtlab.scanning.outcome import Outcome
from trtlab.scanning.table import Table

_ALWAYS_SPELT = ("precision", "converter", "opset", "arch", "data_seed")


@dataclass(frozen=True)
class Repro:
    outcome: Outcome
    case: Case
    options: Options
    spec: dict[str, Any]  # of the scan or check that it came from

    @property
    def origin(self) -> dict[str, Any] | None:
        """Where the user's converter came from, if the case has one."""
        return self.spec.get("converters", {}).get(self.outcome.config["converter"])

    @property
    def is_model(self) -> bool:
        return self.case.is_model

    def keywords(self) -> Config:
        """The keywords of `trtlab.check`: all but those left out, or at a default that says nothing."""
        settings = MODEL_SETTINGS if self.is_model else SETTINGS
        config = {
            name: value
            for name, value in self.outcome.config.items()
            if (name in settings or not self.is_model)
            and (
                name in _ALWAYS_SPELT
                or value != (settings[name].default if name in settings else None)
                or self._overrides(name)
            )
        }
        if self.origin:
            config["converter"] = Code(self.origin["name"] if self.origin["name"].isidentifier() else "converter")
        defaults = asdict(Options()) | {"driver": "cuda-bindings"}
        options = {name: value for name, value in asdict(self.options).items() if value != defaults[name]}
        if self.outcome.depth != "run":
            options.pop("driver", None)
        return config | {name: value for name, value in options.items() if name != "baseline"}

    def _overrides(self, name: str) -> bool:
        """Whether an unset or usual value must be spelt out, since this op's default is another."""
        if self.is_model:
            return False
        if "definition" in self.spec:
            return name in self.spec["definition"]["arguments"]["axes"]
        return self.outcome.op in op_names() and get_op(self.outcome.op).defaults.get(name) != self.outcome.config[name]

    def snippet(self) -> str:
        """A call for people to read and paste."""
        subject = Code("model") if self.is_model else self.outcome.op
        tensors = {"tensors": Code("tensors")} if self.case.tensors else {}
        call = source(Call("trtlab.check", (subject,), tensors | self.keywords()))
        given = " and ".join(["model"] * self.is_model + list(tensors))
        return f"# Exporting this case writes its {given}.\n{call}" if given else call


def repro_of(table: Table, outcome: Outcome) -> Repro:
    return Repro(outcome, table.store.case(outcome), table.options_of(outcome), table.spec_of(outcome))
