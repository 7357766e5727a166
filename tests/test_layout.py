import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "trtlab"
ORDER = [
    *("version", "errors", "limits", "dtypes", "edition", "ops", "converters", "layers", "engine", "judge"),
    *("scanning", "analysis", "plots", "export", "result", "run", "api", "widgets", "cli", "__main__", "__init__"),
]


def test_a_module_imports_only_from_those_above_it():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = ORDER.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("trtlab"):
                parts = node.module.split(".")[1:2] or [each.name for each in node.names]
                upward += [(path.name, part) for part in parts if ORDER.index(part) > own]
    assert upward == []
