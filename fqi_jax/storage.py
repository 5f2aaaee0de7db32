"""Policy and checkpoint files: safetensors arrays, and a JSON outline of what holds them."""

import dataclasses
import json
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from fqi_jax._files import PathLike, atomic
from fqi_jax._pytree import CLASSES, assemble
from fqi_jax.logs.policy import TablePolicy
from fqi_jax.models import Model
from fqi_jax.policy import Policy

VERSION = 1


def save(path: PathLike, policy: Any) -> None:
    """Write a `Policy` or a `TablePolicy` to one file, atomically."""
    if not isinstance(policy, Policy | TablePolicy):
        raise ValueError(f"policy must be a Policy or a TablePolicy, got {type(policy).__name__}")
    _write(path, "policy", policy)


def load(path: PathLike, *, model: Model | None = None) -> Any:
    """Read what `save` wrote.

    A file holds no code. For `Features` and `Neural`, pass the `model` again.
    """
    return _read(path, "policy", model)


def save_checkpoint(path: PathLike, state: Any) -> None:
    """Write a `Learner`, or any nest of learners, arrays and plain values, atomically."""
    _write(path, "checkpoint", state)


def load_checkpoint(path: PathLike, *, model: Model | None = None) -> Any:
    return _read(path, "checkpoint", model)


def _write(path: PathLike, kind: str, content: Any) -> None:
    arrays: dict[str, np.ndarray] = {}
    outline = json.dumps(_encode(content, arrays)).encode()
    arrays["outline"] = np.frombuffer(outline, np.uint8)
    header = {"format": f"fqi_jax.{kind}", "version": str(VERSION), "crc32": _checksum(arrays)}
    with atomic(path) as file:
        file.write(safetensors.numpy.save(arrays, header))


def _read(path: PathLike, kind: str, model: Model | None) -> Any:
    Path(path).open("rb").close()  # so that a missing file is an ordinary OSError
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") != f"fqi_jax.{kind}":
                raise ValueError(f"{path} is a safetensors file, but not an fqi_jax {kind}")
            if header.get("version") != str(VERSION):
                raise ValueError(
                    f"{path} has format version {header.get('version')}, but this release reads "
                    f"version {VERSION}: upgrade fqi-jax"
                )
            arrays = file.get_tensors()
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a {kind} file ({error})") from None
    if header.get("crc32") != _checksum(arrays):
        raise ValueError(f"{path} is damaged: its checksum does not match")
    return _decode(json.loads(arrays["outline"].tobytes()), arrays, model)


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].tobytes(), total)
    return str(total)


def _encode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(node, np.generic):
        node = node.item()
    if node is None or isinstance(node, bool | int | float | str):
        return node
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


def _decode(node: Any, arrays: dict[str, np.ndarray], model: Model | None) -> Any:
    def decode(item: Any) -> Any:
        return _decode(item, arrays, model)

    match node:
        case {"array": name}:
            return jnp.asarray(arrays[name])
        case {"tuple": items}:
            return tuple(map(decode, items))
        case {"list": items}:
            return list(map(decode, items))
        case {"dict": items}:
            return {name: decode(item) for name, item in items}
        case {"class": name, "fields": fields}:
            if name not in CLASSES:
                raise ValueError(f"the policy uses the class {name}: import it before loading")
            code = [field for field, item in fields.items() if item == {"code": None}]
            if code and not isinstance(model, CLASSES[name]):
                raise ValueError(f"a file holds no code: pass model={name}({code[0]}) to load")
            values = {f: getattr(model, f) if f in code else decode(x) for f, x in fields.items()}
            return assemble(CLASSES[name], values)
    return node
