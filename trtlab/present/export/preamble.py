"""The top of an exported module: its imports, and the user's functions and op."""

import ast
import os
import re
import sys
from pathlib import Path

from trtlab.core.errors import UsageError
from trtlab.core.literals import Call, Code, source
from trtlab.core.origin import OpOrigin, Origin

# Where TensorRT is missing the tests must skip, and not fail on import.
_TENSORRT_IMPORT = re.compile(r"import (tensorrt\w*)(?: as (\w+))?")


class Preamble:
    def __init__(self, folder: Path) -> None:
        """`folder` is where the module will stand."""
        self._folder = folder
        self.imports = {"import pytest", "import sys"}
        self._setup: list[str] = []  # lines that must run before the user's code
        self._statements: list[str] = []

    def define(self, origin: Origin) -> Code:
        """Add one of the user's functions, and return the name that it goes by."""
        name = origin.name
        if origin.obstacle or not name.isidentifier():
            raise UsageError(f"the function {name} can't be exported: {origin.obstacle}")
        for root in reversed(origin.roots):
            self._put_on_path(root)
        if origin.module:
            self.imports.add("import importlib")
            alias = f"_{name}" if _looks_like_a_test(name) else name
            call = Call("importlib.import_module", (origin.module,))
            self._statements.append(source(call, f"{alias} = ", suffix=f".{name}"))
            return Code(alias)
        for line in origin.imports:
            if found := _TENSORRT_IMPORT.fullmatch(line):
                self._setup.append(source(Call("pytest.importorskip", (found[1],)), f"{found[2] or found[1]} = "))
            else:
                self.imports.add(line)
        self._statements += origin.statements
        for bound in filter(_looks_like_a_test, _bound_names("\n".join(origin.statements))):
            if any(line.startswith((f"def {bound}(", f"{bound} = _make_")) for line in origin.statements):
                self._statements.append(f"{bound}.__test__ = False")
        return Code(name)

    def declare_op(self, origin: OpOrigin) -> None:
        values = {key: value for key, value in origin.values.items() if value not in (None, [])}
        functions = {key: self.define(function) for key, function in origin.functions.items()}
        self._statements.append(source(Call("trtlab.define_op", (), values | functions)))

    def _put_on_path(self, root: str) -> None:
        self.imports.add("from pathlib import Path")
        relative = Path(os.path.relpath(root, self._folder.resolve())).as_posix()
        path = Call("Path", (Code("Path(__file__).resolve().parent"), relative))
        self._setup.append(source(Call("sys.path.insert", (0, Call("str", (path,))))))

    def free_name(self, name: str) -> str:
        """`name`, or one like it that the user's code does not use."""
        taken = set(_bound_names("\n".join([*self.imports, *self._statements])))
        while name in taken:
            name += "_"
        return name

    def before(self, rest: str) -> str:
        """The preamble's source and then `rest`, spaced as ruff formats them."""
        blocks = [*filter(None, ["\n".join(dict.fromkeys(self._setup))]), *dict.fromkeys(self._statements), rest]
        gap = "\n\n\n" if blocks[0].startswith(("def ", "@")) else "\n\n"
        return self._import_block() + gap + "\n\n\n".join(blocks)

    def _import_block(self) -> str:
        lines = sorted(self.imports - {"import trtlab"}, key=lambda line: (line.startswith("from"), line.split()[1]))
        standard = [line for line in lines if line.split()[1].partition(".")[0] in sys.stdlib_module_names]
        others = [line for line in lines if line not in standard]
        # trtlab is first-party in some projects and third-party in others; the split suits both.
        return "\n\n".join("\n".join(section) for section in (standard, others, ["# isort: split", "import trtlab"]))


class ScriptPreamble(Preamble):
    """The start of a script that may be pasted anywhere, so it carries a function's source where it can."""

    def __init__(self) -> None:
        super().__init__(Path())
        self.imports = set()

    def define(self, origin: Origin) -> Code:
        if not origin.statements:
            return super().define(origin)
        for root in origin.roots:
            self._put_on_path(root)
        self.imports |= {*origin.imports}
        self._statements += origin.statements
        return Code(origin.name)

    def _put_on_path(self, root: str) -> None:
        self.imports.add("import sys")
        self._setup.append(source(Call("sys.path.insert", (0, root))))

    def before(self, rest: str) -> str:
        blocks = [
            "\n".join(dict.fromkeys(self._setup)),
            "\n".join(sorted({*self.imports - {"import sys"}, "import trtlab"})),
        ]
        head = ["import sys"] if "import sys" in self.imports else []
        return "\n\n".join(filter(None, [*head, *blocks, *dict.fromkeys(self._statements), rest]))


def _looks_like_a_test(name: str) -> bool:
    return name.startswith("test")


def _bound_names(code: str) -> list[str]:
    """Those that a module's statements bind at its top."""
    names = []
    for statement in ast.parse(code).body:
        if isinstance(statement, ast.FunctionDef):
            names.append(statement.name)
        elif isinstance(statement, ast.Assign):
            names += [target.id for target in statement.targets if isinstance(target, ast.Name)]
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            names += [alias.asname or alias.name for alias in statement.names]
    return names
