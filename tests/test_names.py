"""A reader who has learned what a class name means must not meet it with another meaning."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_public_class_name_is_defined_twice():
    files = defaultdict(list)
    for path in [*ROOT.glob("service/**/*.py"), *ROOT.glob("sim_ioc/**/*.py")]:
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                files[node.name].append(str(path.relative_to(ROOT)))
    assert "Guard" in files
    assert "SimulatedRing" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
