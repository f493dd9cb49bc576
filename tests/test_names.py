import ast
import collections
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("streamreg", "connectors/streamreg_connectors", "base/streamreg_base")


def test_no_two_classes_have_one_name():
    places = collections.defaultdict(list)
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(str(path.relative_to(ROOT)))
    assert "Trainer" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
