"""What a sweep's folder must match, less what changes as code is moved or extended."""

import ast
import dataclasses
import re
from typing import Any

from fqi_jax._pytree import CLASSES, default_fields

_ENCLOSING_FUNCTIONS = re.compile(r"[\w.]+\.<locals>\.")


def comparable(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` with functions under their bare names, and components without their defaults."""
    functions = [name.rpartition(".")[2] for name in settings.get("functions", [])]
    described = {name: _without_defaults(settings.get(name)) for name in ("losses", "about")}
    return settings | described | {"functions": functions}


def _without_defaults(value: Any) -> Any:
    """Shorten each component's `repr` in `value` to its name and the fields that were changed.

    The folder keeps every field, so a default that changes still counts as another setting.
    """
    if isinstance(value, list):
        return [_without_defaults(item) for item in value]
    if isinstance(value, dict):
        return {name: _without_defaults(item) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    try:
        tree = ast.parse(_ENCLOSING_FUNCTIONS.sub("", value), mode="eval")
    except (SyntaxError, ValueError):  # plain text
        return value
    classes = {cls.__name__: cls for cls in CLASSES.values()}
    calls = [x for x in ast.walk(tree) if isinstance(x, ast.Call) and _callee(x) in classes]
    for call in reversed(calls):  # inner ones first
        defaults = default_fields(classes[_callee(call)])
        unchanged = {(name, _spelling(default)) for name, default in defaults.items()}
        call.func = ast.Name(_callee(call))
        call.keywords = [x for x in call.keywords if (x.arg, ast.unparse(x.value)) not in unchanged]
    return ast.unparse(tree) if calls else value


def _callee(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _spelling(default: Any) -> str:
    return _without_defaults(repr(default)) if dataclasses.is_dataclass(default) else repr(default)
