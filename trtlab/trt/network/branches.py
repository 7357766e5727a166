"""Which branches of a network's conditionals have run."""

from trtlab.core.dtypes import Array
from trtlab.core.facts import Fact, fact
from trtlab.core.network import Layer


class Branches:
    """`see` is an observer for the evaluator."""

    def __init__(self) -> None:
        self._taken: dict[str, set[bool]] = {}
        self._names: dict[str, str] = {}

    def see(self, layer: Layer, values: list[Array]) -> None:
        if layer.type == "CONDITION":
            self._taken.setdefault(layer.params["conditional"], set()).add(bool(values[0]))
        elif layer.type == "CONDITIONAL_OUTPUT" and layer.origin:
            self._names[layer.params["conditional"]] = layer.origin

    @property
    def notes(self) -> list[Fact]:
        return [
            fact("branch_not_taken", branch="else" if True in taken else "then", node=self._names.get(owner, owner))
            for owner, taken in sorted(self._taken.items())
            if len(taken) == 1
        ]
