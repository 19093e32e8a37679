"""A reader who has learned what a class name means must not meet it with another meaning."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_public_class_shares_its_name_with_a_class_or_a_type_alias():
    files, classes = defaultdict(list), set()
    for path in [*ROOT.glob("service/**/*.py"), *ROOT.glob("sim_ioc/**/*.py")]:
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                classes.add(node.name)
                files[node.name].append(str(path.relative_to(ROOT)))
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                files[node.targets[0].id].append(str(path.relative_to(ROOT)))
    assert {"Guard", "SimulatedRing"} <= classes
    assert "Floats" in files
    assert {name: files[name] for name in classes if len(files[name]) > 1} == {}
