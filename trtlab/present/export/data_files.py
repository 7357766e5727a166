"""The tensors and models of exported tests: inline where small, and otherwise in files beside them."""

from collections import Counter
from functools import partial
from typing import Any

from trtlab.core.dtypes import Array, npy_of
from trtlab.core.errors import UsageError
from trtlab.core.files import Files
from trtlab.core.literals import Call, array_source, is_small
from trtlab.frontends.registry import model_front_end_of, self_contained
from trtlab.present.export.preamble import Preamble
from trtlab.present.export.repro import Repro
from trtlab.present.export.subjects import registrations_of


class DataFiles:
    """What several cases of a module share is encoded and held once."""

    def __init__(self) -> None:
        self.files: Files = {}
        self._names: dict[tuple[str, bytes], str] = {}
        self._counts: Counter[str] = Counter()
        self._encoded: dict[int, bytes] = {}  # by the array's id; the cases keep the arrays alive

    def keywords(self, repro: Repro, module: str, preamble: Preamble) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        if registrations := registrations_of(repro):
            # Only the workers of these tests run it, so no other test meets its converters.
            keywords["plugins"] = [
                *repro.options.plugins,
                self._beside(module, ".converters.py", registrations.encode(), preamble),
            ]
        array = partial(self._array, module=module, preamble=preamble)
        return keywords | repro.data_keywords(
            array, partial(self._beside, module, model_front_end_of(repro.case).suffix, preamble=preamble)
        )

    def model(self, repro: Repro, module: str, preamble: Preamble) -> Call:
        if repro.lacking:
            raise UsageError(repro.lacking)
        return self._beside(
            module, model_front_end_of(repro.case).suffix, self_contained(repro.case).subject.model or b"", preamble
        )

    def _array(self, array: Array, module: str, preamble: Preamble) -> Call:
        preamble.imports.add("import numpy as np")
        if is_small(array):
            return array_source(array)
        if id(array) not in self._encoded:
            self._encoded[id(array)] = npy_of(array)
        return Call("np.load", (self._beside(module, ".npy", self._encoded[id(array)], preamble),))

    def _beside(self, module: str, suffix: str, content: bytes, preamble: Preamble) -> Call:
        if (module, content) not in self._names:
            stem = module.removeprefix("test_") if suffix.endswith(".py") else module  # or pytest would collect it
            name = self._names[module, content] = f"{stem}.{self._counts[module]}{suffix}"
            self._counts[module] += 1
            self.files[name] = content
        preamble.imports.add("from pathlib import Path")
        return Call("Path(__file__).with_name", (self._names[module, content],))
