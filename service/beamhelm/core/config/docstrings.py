"""The docstring under each field of a class, which Python itself does not keep."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise


def field_docstrings(cls: type) -> dict[str, str]:
    """By name, with the inherited fields. A class that has no source file gives none."""
    found = {name: text for one in reversed(cls.__mro__) for name, text in _own(one).items()}
    return {name: text for name, text in found.items() if text}


@cache
def _own(cls: type) -> dict[str, str]:
    found = dict.fromkeys(inspect.get_annotations(cls), "")
    if cls.__module__.startswith("pydantic") or not found:
        return {}
    try:
        (source,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    except (OSError, TypeError):
        return found
    for pair in pairwise(ast.iter_child_nodes(source)):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
