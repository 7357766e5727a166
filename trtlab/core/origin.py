"""What a run remembers of the user's code, so that an exported test can get at it again."""

from dataclasses import dataclass
from typing import Any

from trtlab.core.case import names_a_function


@dataclass(frozen=True)
class Origin:
    """Where a function comes from: a module to import, source to carry, or the obstacle to both."""

    name: str
    module: str | None = None
    imports: tuple[str, ...] = ()
    statements: tuple[str, ...] = ()  # they define the function, after all that it uses
    roots: tuple[str, ...] = ()  # folders of the user's own modules, to put on the import path
    obstacle: str | None = None


@dataclass(frozen=True)
class OpOrigin:
    """The user's part in an op: the arguments of `define_op`, or what they added to a framework."""

    values: dict[str, Any]
    functions: dict[str, Origin]

    @property
    def framework(self) -> str:
        """Set for a framework's op. It changes with any edit to the framework's files."""
        return self.values.get("stamp", "")

    @property
    def has_registrations(self) -> bool:
        """Whether the user had registered converters or custom ops with the framework."""
        return bool(self.framework and self.values.keys() & {"registrations", "obstacle"})

    @property
    def referenced_ops(self) -> list[str]:
        """For a model, the custom operators of which the user has said what they compute."""
        return self.values.get("references", [])

    @property
    def references(self) -> dict[str, Origin]:
        """The functions that were given for some of those."""
        return {op: self.functions[f"for {op}"] for op in self.referenced_ops if f"for {op}" in self.functions}

    @property
    def declared_ops(self) -> list["OpOrigin"]:
        """The others, which come from `define_op`."""
        roles = [(key.partition(" "), origin) for key, origin in self.functions.items()]
        return [
            OpOrigin(values, {role: origin for (op, _, role), origin in roles if op == values["name"]})
            for values in self.values.get("declared", [])
        ]

    @property
    def has_users_code(self) -> bool:
        return bool(self.values.keys() - {"name", "stamp"}) or names_a_function(self.values["name"])
