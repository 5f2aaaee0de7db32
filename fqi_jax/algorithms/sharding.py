"""One fit with its rows split across devices. Only sums of model size cross between them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from fqi_jax._backend import Params, Shards
from fqi_jax._pytree import replace
from fqi_jax.algorithms.problem import Problem, Result
from fqi_jax.data import Data, Episodes

AXIS = "rows"


def fit_sharded(
    loop: Callable[..., Result], problem: Problem, data: Data, start: Params,
    follow: jax.Array | None,
) -> Result:  # fmt: skip
    devices = problem.devices or ()
    if isinstance(data, Episodes):
        columns, row_axis, follow_axis = data.columns | {"length": data.length}, -1, 1
    else:
        columns, row_axis, follow_axis = data.columns() | {"weight": data.row_weight}, 0, 0

    def padded(x: jax.Array, axis: int) -> jax.Array:  # with rows of no length or no weight
        widths = [(0, 0)] * x.ndim
        widths[axis] = (0, -x.shape[axis] % len(devices))
        return jnp.pad(x, widths)

    def spec(x: jax.Array, axis: int) -> PartitionSpec:
        return PartitionSpec(*[None] * (axis % x.ndim), AXIS)

    def per_array(function: Callable[[jax.Array, int], object]) -> tuple[object, object]:
        return (
            jax.tree.map(lambda x: function(x, row_axis), columns),
            jax.tree.map(lambda x: function(x, follow_axis), follow),
        )

    def fit_shard(split: tuple, shared: tuple[Problem, Data, Params]) -> Result:
        (own, own_follow), (problem, shell, start) = split, shared
        rows = replace(shell, stored=own) if isinstance(shell, Episodes) else replace(shell, **own)
        return loop(replace(problem, shards=Shards(AXIS)), rows, start, own_follow)

    blank = {"stored": None, "kept": None} if isinstance(data, Episodes) else dict.fromkeys(columns)
    return jax.shard_map(
        fit_shard,
        mesh=Mesh(np.array(devices), (AXIS,)),
        in_specs=(per_array(spec), PartitionSpec()),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(per_array(padded), (problem, replace(data, **blank), start))
