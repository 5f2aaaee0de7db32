"""Policy and checkpoint files: safetensors arrays, and a JSON outline of what holds them."""

import contextlib
import dataclasses
import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from fqi_jax._files import PathLike, atomic
from fqi_jax._pytree import CLASSES, assemble, default_fields, find_class, replace
from fqi_jax.backups import FunctionBackup
from fqi_jax.models import Model
from fqi_jax.policy import Policy
from fqi_jax.solvers import as_stochastic

VERSION = 3
"""It adds random keys, and has a new layout for a log's policy. A file with neither is written as
version 2, which more releases can read."""

READABLE_VERSIONS = ("1", "2", "3")

Arrays = dict[str, np.ndarray]

_KEY = "key"
"""How the name of an array of random keys begins. The other names are numbers."""

PRIVATE = ".private"
"""Ends the name of a second file, for the fields that would show a log's rows."""


def save(path: PathLike, policy: Any) -> None:
    """Write a `Policy` or a `TablePolicy` to one file, atomically.

    A `TablePolicy` also gets `path` + ".private", which recognises parts of its training log. Only
    its owner can read that, and it should not be handed on.
    """
    if isinstance(policy, Policy):
        _write(path, "policy", policy)
        return
    # TablePolicy belongs to a higher layer. Whoever holds one has imported it.
    if CLASSES.get("TablePolicy") not in type(policy).__mro__:
        raise ValueError(f"policy must be a Policy or a TablePolicy, got {type(policy).__name__}")
    shared = replace(policy, training=replace(policy.training, sketch=None))
    content, checksum = _serialised("policy", shared)
    with atomic(path) as file:  # which is not replaced unless both can be written
        file.write(content)
        if policy.training.sketch is not None:
            with atomic(private_path(path), private=True) as second:
                second.write(_serialised("private", (checksum, policy.training.sketch))[0])


def load(path: PathLike, *, model: Model | None = None) -> Any:
    """Read what `save` wrote.

    A file holds no code. For `Features` and `Neural`, pass the `model` again.
    """
    policy, checksum = _read(path, "policy", [model])
    if not isinstance(policy, Policy):
        with contextlib.suppress(OSError, ValueError):  # `evaluate` says when there is none
            owner, sketch = _read(private_path(path), "private", [])[0]
            if owner == checksum:
                return replace(policy, training=replace(policy.training, sketch=sketch))
    return policy


def private_path(path: PathLike) -> Path:
    return Path(f"{Path(path).resolve()}{PRIVATE}")


def save_checkpoint(path: PathLike, state: Any) -> None:
    """Write a `Learner`, or any nest of learners, arrays, keys and plain values, atomically."""
    _write(path, "checkpoint", state)


def load_checkpoint(
    path: PathLike, *, model: Model | None = None, solver: Any = None, backup: Any = None
) -> Any:
    """Pass again what holds code: a `model`, an optax `solver`, a function `backup`.

    Every array keeps its type. Outside JAX's 64-bit mode, those of 64 bits come back as NumPy's.
    """
    given = [model, solver and as_stochastic(solver), backup and FunctionBackup(backup)]
    return _read(path, "checkpoint", given)[0]


def _write(path: PathLike, kind: str, content: Any) -> None:
    data = _serialised(kind, content)[0]
    with atomic(path) as file:
        file.write(data)


def _serialised(kind: str, content: Any) -> tuple[bytes, str]:
    """A file's bytes, and their checksum."""
    arrays: Arrays = {}
    outline = json.dumps(_encode(content, arrays)).encode()
    arrays["outline"] = np.frombuffer(outline, np.uint8)
    newer = any(name.startswith(_KEY) for name in arrays) or b'"class": "Advisor"' in outline
    header = {"format": f"fqi_jax.{kind}", "version": str(VERSION if newer else 2)}
    header["crc32"] = _checksum(arrays, header["version"])
    return safetensors.numpy.save(arrays, header), header["crc32"]


def _read(path: PathLike, kind: str, given: list[Any]) -> tuple[Any, str]:
    """The content, and its checksum."""
    Path(path).open("rb").close()  # so that a missing file is an ordinary OSError
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") != f"fqi_jax.{kind}":
                raise ValueError(f"{path} is a safetensors file, but not an fqi_jax {kind}")
            if (version := header.get("version")) not in READABLE_VERSIONS:
                raise ValueError(
                    f"{path} has format version {version}, but this release reads "
                    f"versions up to {VERSION}: upgrade fqi-jax"
                )
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a {kind} file ({error})") from None
    if header.get("crc32") != _checksum(arrays, version):
        raise ValueError(f"{path} is damaged: its checksum does not match")
    outline = json.loads(arrays["outline"].tobytes())
    place = _exactly if kind == "checkpoint" else _on_device
    return _decode(outline, arrays, given, place), header["crc32"]


def _checksum(arrays: Arrays, version: str) -> str:
    """Of each array's name, type and shape, and then its bytes. Version 1 has the bytes only."""
    layout = [(name, arrays[name].dtype.name, arrays[name].shape) for name in sorted(arrays)]
    total = 0 if version == "1" else zlib.crc32(json.dumps(layout).encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].tobytes(), total)
    return str(total)


def _encode(node: Any, arrays: Arrays) -> Any:
    if isinstance(node, np.generic):
        node = node.item()
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, jax.Array) and jnp.issubdtype(node.dtype, jax.dtypes.prng_key):
        generator = jax.random.key_impl(node)
        if not isinstance(generator, str):
            raise ValueError("a file holds no code, so it cannot hold a key of a custom generator")
        name = f"{_KEY}{len(arrays)}"
        arrays[name] = np.array(jax.random.key_data(node), order="C")
        return {"key": name, "generator": generator}
    if isinstance(node, jax.Array | np.ndarray):
        name = str(len(arrays))
        arrays[name] = np.array(node, order="C")
        return {"array": name}
    if type(node) in (tuple, list):
        return {type(node).__name__: [_encode(item, arrays) for item in node]}
    if isinstance(node, dict):
        return {"dict": [[name, _encode(item, arrays)] for name, item in node.items()]}
    for name, cls in CLASSES.items():
        if type(node) is cls:
            fields = [field.name for field in dataclasses.fields(cls)]
            return {"class": name, "fields": {f: _encode(getattr(node, f), arrays) for f in fields}}
    if callable(node):
        return {"code": None}
    raise ValueError(f"a policy file cannot hold a {type(node).__name__}")


def _decode(node: Any, arrays: Arrays, given: list[Any], place: Callable[[np.ndarray], Any]) -> Any:
    """`given` are the caller's objects, which supply the fields that are code."""

    def decode(item: Any) -> Any:
        return _decode(item, arrays, given, place)

    match node:
        case {"array": name}:
            return place(arrays[name])
        case {"key": name, "generator": generator}:
            return jax.random.wrap_key_data(jax.device_put(arrays[name]), impl=generator)
        case {"tuple": items}:
            return tuple(map(decode, items))
        case {"list": items}:
            return list(map(decode, items))
        case {"dict": items}:
            return {name: decode(item) for name, item in items}
        case {"class": name, "fields": fields}:
            cls = _saved_class(name)
            code = [field for field, item in fields.items() if item == {"code": None}]
            owner = next((x for x in given if isinstance(x, cls)), None)
            if code and owner is None:
                others = {"Optax": "solver=optimiser", "FunctionBackup": "backup=function"}
                wanted = others.get(name, f"model={name}({code[0]})")
                raise ValueError(f"a file holds no code: pass {wanted} to load")
            values = {f: getattr(owner, f) if f in code else decode(x) for f, x in fields.items()}
            # A class whose fields have changed rebuilds itself from the earlier ones.
            upgraded = cls.upgraded(values) if hasattr(cls, "upgraded") else None
            return _assembled(name, cls, values) if upgraded is None else upgraded
    return node


def _exactly(array: np.ndarray) -> jax.Array | np.ndarray:
    """A type that JAX would narrow stays in NumPy, so that a resumed run loses no digits."""
    return jax.device_put(array) if jnp.result_type(array) == array.dtype else array


def _on_device(array: np.ndarray) -> jax.Array | np.ndarray:
    """Integers too large for JAX's types stay in NumPy, since JAX would wrap them around."""
    narrowed = array.astype(jnp.result_type(array), copy=False)
    wraps = array.dtype.kind in "iu" and not np.array_equal(narrowed, array)
    return array if wraps else jax.device_put(narrowed)


def _saved_class(name: str) -> Any:
    cls = find_class(name)
    if cls is None:
        remedy = "import it before loading" if "." in name else "upgrade fqi-jax"
        raise ValueError(f"the file uses the class {name}, which is not known here: {remedy}")
    return cls


def _assembled(name: str, cls: Any, values: dict[str, Any]) -> Any:
    """The class may have gained fields with defaults since the `values` were saved."""
    saved, fields = set(values), {field.name for field in dataclasses.fields(cls)}
    if unknown := saved - fields:
        raise ValueError(
            f"the file gives {name} a field {min(unknown)!r} that it does not have here: "
            "load the file with the version that saved it, or a later one"
        )
    if missing := fields - saved - set(default_fields(cls)):
        raise ValueError(
            f"the file was saved before {name} had the field {min(missing)!r}: "
            "give that field a default"
        )
    return assemble(cls, default_fields(cls) | values)
