"""One opened case, and the cases that were found from it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from markupsafe import Markup

from trtlab.api import Result, Run, causes_of
from trtlab.core.files import short, user_path
from trtlab.core.outcome import Outcome
from trtlab.core.status import FAILURES
from trtlab.core.values import label
from trtlab.lab.state import keeping
from trtlab.lab.state.part import Memo, Part, unquoted


@dataclass(frozen=True)
class Found:
    result: Result
    basis: object  # of the case that it was found from


class OpenCase(Part):
    """`result` is what is on screen, and what every button acts on."""

    def __init__(self, identity: bytes, run: Callable[[], Run]) -> None:
        super().__init__(variant="", limit_of="", low="", high="", folder="")
        self.identity, self._run = identity, run
        self._found: dict[str, Found] = {}
        self._spoke_of: object = None
        self._scanned, self._html = Memo(), Memo()

    @property
    def outcome(self) -> Outcome:
        """The open case, as the run has it."""
        return self._run().table.by_identity[self.identity]

    @property
    def _basis(self) -> object:
        """Changes when the case becomes another network or is judged otherwise, as after an edit of its converter."""
        return self._run().table.tolerance, self.outcome.status, self.outcome.digests

    @property
    def has_current_message(self) -> bool:
        return self._spoke_of == self._basis

    @contextmanager
    def acting(self) -> Iterator[None]:
        with super().acting():
            self._spoke_of = self._basis
            yield

    @property
    def variants(self) -> dict[str, Result]:
        """Those that shrinking and bisecting gave. They go when the case or the tolerance changes."""
        return {name: found.result for name, found in self._found.items() if found.basis == self._basis}

    @property
    def variant(self) -> str:
        return self.fields["variant"] if self.fields["variant"] in self.variants else ""

    @property
    def result(self) -> Result:
        run = self._run()
        if self.variant:
            return self.variants[self.variant]
        return self._scanned.get((run.table, run.code), lambda: run.result(self.outcome.id))

    @property
    def html(self) -> Markup:
        result = self.result
        cause = causes_of(self._run().table).by_case.get(result.id)
        outcome = self.variants[self.variant].outcome if self.variant else self.outcome
        key = (
            outcome.row,
            self.variant and result,
            outcome.verdict,
            outcome.known,
            cause and (cause.letter, cause.title),
        )
        return self._html.get((key, result.repro.options), result.html)

    @property
    def can_shrink(self) -> bool:
        return self.result.status in FAILURES and self.outcome.case.is_op

    @property
    def integers(self) -> list[str]:
        """The parameters whose limit can be bisected."""
        config = self.result.config if self.outcome.case.is_op else {}
        return [name for name, value in config.items() if type(value) is int and name != "data_seed"]

    @property
    def limit_of(self) -> str:
        return self.fields["limit_of"] if self.fields["limit_of"] in self.integers else self.integers[0]

    def _add(self, results: dict[str, Result]) -> None:
        self._found |= {name: Found(result, self._basis) for name, result in results.items()}

    def shrink(self) -> None:
        small = self.result.shrink()
        passing = small.nearest_passing()
        self._add({"shrunk": small})
        self.fields["variant"] = "shrunk"
        if passing is None:
            return self.say("This is the simplest case found with the same cause. None within two changes passes.")
        self._add({"nearest passing": passing})
        changes = {name: value for name, value in passing.config.items() if value != small.config[name]}
        return self.say(f"This is the simplest case found with the same cause. It passes with {label(changes)}.")

    def bisect(self) -> None:
        result, name = self.result, self.limit_of
        ends = result.bisect(name, self.integer("low", "the lower end"), self.integer("high", "the upper end"))
        self._add({f"{name}={value}": end for value, end in ends})
        self.fields["variant"] = next(f"{name}={value}" for value, end in ends if end.failed)
        self.say("; ".join(f"{name}={value}: {end.status}" for value, end in ends) + ".")

    @property
    def usual_folder(self) -> str:
        return "-".join(["case", str(self.outcome.id), *self.variant.replace("=", " ").split()])

    def save_files(self) -> None:
        folder, files = user_path(unquoted(self.fields["folder"]) or self.usual_folder), self.result.case_files()
        keeping.write(
            self,
            folder.parent,
            {f"{folder.name}/{name}": content for name, content in files.items()},
            lambda: {f"{keeping.free(folder).name}/{name}": content for name, content in files.items()},
            lambda paths: self.say(f"Wrote {', '.join(path.name for path in paths)} to {short(paths[0].parent)}."),
        )
