"""Packages whose names are imported on first use, so that a program pays only for what it needs."""

import ast
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from typing import Any


def lazy_names(package: str) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """`__all__`, `__getattr__` and `__dir__`, from the imports under `if TYPE_CHECKING`.

    Type checkers read the same lines, so there is one list of names to keep.
    """
    module = sys.modules[package]
    (block,) = (x for x in ast.parse(inspect.getsource(module)).body if isinstance(x, ast.If))
    imports = [line for line in block.body if isinstance(line, ast.ImportFrom)]
    homes = {alias.name: str(line.module) for line in imports for alias in line.names}
    public = sorted(name for name, home in homes.items() if home != package)

    def find(name: str) -> Any:
        if name in public:
            vars(module)[name] = getattr(importlib.import_module(homes[name]), name)
            return vars(module)[name]
        may_be_a_module = name.isidentifier() and not name.startswith("_")
        if may_be_a_module and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return public, find, lambda: sorted({*vars(module), *homes})
