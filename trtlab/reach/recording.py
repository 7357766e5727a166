"""Recording which lines a converter runs, case by case, in a worker."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from trtlab.core.reach import Arc, Reach, Visit
from trtlab.reach.sources import TRTLAB, Library, Sources, plain_function, real_path

# Tracing these would only slow a case down.
_NOT_TRACED = [f"{TRTLAB}/*", *(f"*/site-packages/{name}/*" for name in ("numpy", "torch", "sympy", "tensorrt*"))]


class Recording:
    """What the converters of one case have run so far. coverage.py writes to it in place of its database."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._arcs: dict[str, set[Arc]] = {}
        self._named: dict[str, frozenset[int]] = {}
        self._sourceless = ""
        self.is_used = False

    def note_converter(self, converter: Any) -> None:
        self.is_used = True
        function = plain_function(converter)
        named = self.sources.named_by(function) if function else {}
        for file, lines in named.items():
            self._named[file] = self._named.get(file, frozenset()) | lines
        if (
            function
            and real_path(function.__code__.co_filename) not in named
            and not _is_the_librarys(function, self.sources)
        ):
            self._sourceless = function.__name__

    def add_arcs(self, arcs: Mapping[str, Collection[Arc]]) -> None:
        for file in arcs:
            self._arcs.setdefault(file, set()).update(arcs[file])

    def add_file_tracers(self, tracers: object) -> None:
        """coverage.py tells of its plugins here."""

    @property
    def reach(self) -> Reach | None:
        """None if no converter in Python was called."""
        files = sorted({file for file, arcs in self._arcs.items() if arcs} | self._named.keys())
        visits = (
            Visit(source, frozenset(self._arcs.get(source.file, ())), self._named.get(source.file, frozenset()))
            for source in filter(None, map(self.sources.of, files))
        )
        return Reach(tuple(visits), self._sourceless) if self.is_used else None


def _is_the_librarys(function: Any, sources: Sources) -> bool:
    return bool(sources.library and real_path(function.__code__.co_filename).startswith(sources.library.package))


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recording(sources: Sources) -> Iterator[Recording]:
    """Within this, each `converter_call` is recorded."""
    token = _current.set(made := Recording(sources))
    try:
        yield made
    finally:
        _current.reset(token)


@cache
def _tracer() -> Any:
    import coverage

    tracer = coverage.Coverage(data_file=None, config_file=False, branch=True, include=["*"], omit=_NOT_TRACED)
    tracer.set_option("run:core", "ctrace")  # the other core reports a line only the first time that it runs
    tracer.set_option("run:disable_warnings", ["no-data-collected", "no-ctracer"])
    return tracer


@contextmanager
def converter_call(converter: Any, library: Library | None = None) -> Iterator[None]:
    """Goes around the call of a converter that is written in Python."""
    current = _current.get()
    if current is None or converter is None:
        yield
        return
    current.sources.library = library
    current.note_converter(converter)
    tracer = _tracer()
    tracer.start()
    try:
        yield
    finally:
        tracer.stop()
        # A trip through coverage.py's database would take as long as the whole case.
        tracer._collector.covdata = current
        tracer._collector.flush_data()
