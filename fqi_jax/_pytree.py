"""Frozen dataclasses that pass through jit and vmap."""

import dataclasses
import importlib
import re
from dataclasses import MISSING
from pathlib import Path
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")

CLASSES: dict[str, type] = {}
"""Every decorated class by qualified name. A policy file can hold only these."""


def static(*, default: Any = MISSING, kw_only: Any = MISSING) -> Any:
    """Mark a field as part of the compiled program, as sizes and switches must be."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


def is_static(field: dataclasses.Field[Any]) -> bool:
    return bool(field.metadata.get("static"))


def default_fields(cls: Any) -> dict[str, Any]:
    """The value of each field that has a default."""
    return {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in dataclasses.fields(cls)
        if field.default is not MISSING or field.default_factory is not MISSING
    }


def find_class(name: str) -> type | None:
    """The class in `CLASSES`, after importing whichever module of this package defines it.

    Searching the source takes a millisecond or two, where importing every module takes seconds,
    and leaves no list to keep up when a class is added or moved.
    """
    if name not in CLASSES:
        package = Path(__file__).parent
        definition = re.compile(rf"\nclass {re.escape(name)}[(:]".encode())
        for path in package.rglob("*.py"):
            if definition.search(path.read_bytes()):
                parts = path.relative_to(package.parent).with_suffix("").parts
                importlib.import_module(".".join(parts).removesuffix(".__init__"))
    return CLASSES.get(name)


def assemble(cls: type[T], fields: dict[str, Any]) -> T:
    """Build an instance without validation: JAX also rebuilds trees around placeholders."""
    instance = object.__new__(cls)
    instance.__dict__.update(fields)
    return instance


def replace(instance: T, **changes: Any) -> T:
    return assemble(type(instance), vars(instance) | changes)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass whose fields are traced unless marked `static()`.

    `register_dataclass` is avoided on purpose: it gives two classes with the same fields
    equal tree structures, and jit may then run the other class's code.
    """
    dataclasses.dataclass(frozen=True)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    fixed = [field.name for field in fields if is_static(field)]
    traced = [field.name for field in fields if not is_static(field)]

    def flatten(instance: T) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(instance)
        return [values[name] for name in traced], tuple(values[name] for name in fixed)

    def flatten_with_names(instance: T) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children, settings = flatten(instance)
        return list(zip(map(jax.tree_util.GetAttrKey, traced), children, strict=True)), settings

    def unflatten(settings: tuple[Any, ...], children: Any) -> T:
        return assemble(cls, dict(zip(fixed + traced, (*settings, *children), strict=True)))

    jax.tree_util.register_pytree_node(cls, flatten, unflatten, flatten_with_names)
    built_in = cls.__module__.startswith("fqi_jax.")
    CLASSES[cls.__name__ if built_in else f"{cls.__module__}.{cls.__qualname__}"] = cls
    return cls
