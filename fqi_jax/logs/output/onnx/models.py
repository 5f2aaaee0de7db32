"""The models' arithmetic in ONNX. The tests hold each to the model that it copies."""

from typing import Any, NamedTuple

import jax
import numpy as np

from fqi_jax.logs.output.onnx.graph import Value
from fqi_jax.logs.policy.amounts import OverAmounts, Ranges
from fqi_jax.logs.policy.support import Support
from fqi_jax.logs.policy.thresholds import REACH
from fqi_jax.losses import Loss, ScalarLoss
from fqi_jax.losses.categorical import CategoricalLoss
from fqi_jax.models import Adaptive, Fourier, Linear, RandomFourier, Trees
from fqi_jax.models.caution import TIE
from fqi_jax.models.linear.adaptive import constants as c
from fqi_jax.models.linear.adaptive.features import Basis, Scores
from fqi_jax.models.neural import MLP
from fqi_jax.models.tables import TableCharges
from fqi_jax.models.trees.ensemble import Ensemble
from fqi_jax.policy import Policy


class Predicted(NamedTuple):
    """Each is [N, A]. The policy takes the usable action of least rank."""

    costs: Value
    ranks: Value
    habit: Value | None = None  # highest for the logger's usual action


def costs_and_ranks(policy: Policy, obs: Value, usable: Value) -> Predicted:
    model, params = policy.model, policy.params
    if isinstance(model, Adaptive):
        return _adaptive(params, obs, usable)
    if isinstance(model, OverAmounts):
        return Predicted(costs := _over_amounts(params, np.asarray(model.levels), obs), costs)
    if isinstance(model, Trees) and params.base is not None:
        trees = _trees(params.ensemble, obs, len(params.intercept))
        return _adaptive(params.base, obs, usable, trees)
    if isinstance(model, MLP) and not model.layer_norm:
        outputs, actions = _perceptron(model, params, obs), policy.num_actions
        start = 0.0 if policy.offset is None else np.tile(policy.offset, actions)
        return _linked(policy.link, outputs + start, actions)
    if isinstance(model, Linear):
        features = obs.graph.joined([_ones(obs), obs])  # a log's inputs are standardised already
    elif isinstance(model, RandomFourier) and model.waves is not None:
        frequencies, phases = map(np.asarray, model.waves)
        amplitude = np.append(1.0, np.full(model.features, min(1, (2 / model.features) ** 0.5)))
        features = _cos_turns(obs @ frequencies.T + phases) * amplitude
    elif isinstance(model, Fourier):
        low, high = map(np.asarray, model.bounds)
        grid = np.indices((model.order + 1,) * len(low)).reshape(len(low), -1)
        scale = np.divide(0.5, high - low, out=np.zeros(len(low)), where=high > low)
        features = _cos_turns((obs - low) * scale @ grid.astype(float))
    else:
        raise ValueError(f"{type(model).__name__} cannot be exported")
    weights = np.asarray(params)
    return _linked(policy.link, features @ weights.reshape(-1, weights.shape[-1]).T, len(weights))


def ranks_are_costs(policy: Policy) -> bool:
    """Or else they are the outputs before a link, and hold no charges."""
    return policy.model.holds_values or policy.model.outputs_values


def _perceptron(model: MLP, params: Any, obs: Value) -> Value:
    assert model.scaling is not None
    x = (obs - np.asarray(model.scaling[0])).Div(np.asarray(model.scaling[1]))
    for at in range(len(params)):
        layer = jax.tree.map(np.asarray, params[f"Dense_{at}"])
        x = (x.Relu() if at else x) @ layer["kernel"] + layer["bias"]
    return x


def _over_amounts(params: Any, levels: np.ndarray, obs: Value) -> Value:
    """Each row becomes one for each level."""
    inputs = len(params.relevance)
    amount = np.eye(inputs)[-1] * levels[:, None]
    pairs = (obs.Pad([0, 0, 0, 1]).with_axis(1) + amount).Reshape([-1, inputs])
    costs = _adaptive(params, pairs, obs.graph.node("Identity", np.ones((1, 1), bool)))[0]
    return costs.Reshape([-1, len(levels)])


def within_support(support: Support | Ranges, obs: Value, allowed: Value) -> Value:
    if isinstance(support, Ranges):
        return _within_ranges(support, obs, allowed)
    leaf = _trees(support.tree, obs, 1) or obs.columns([0]) * 0.0
    both = leaf.to(np.int64).Reshape([-1]).rows_of(np.asarray(support.masks)).And(allowed)
    return both.Or(both.to(np.float32).ReduceMax([1]).Less(0.5).And(allowed))


def _within_ranges(ranges: Ranges, obs: Value, allowed: Value) -> Value:
    ends, trees = obs.columns([0, 0]) * 0.0 + np.asarray(ranges.start), _trees(ranges.trees, obs, 2)
    ends, rank = ends if trees is None else ends + trees, np.asarray(ranges.rank)
    outside = (ends.columns([0]) - rank).Max((ends.columns([1]) - rank).Neg(), REACH)
    outside = allowed.Where(outside, np.inf)
    return outside.LessOrEqual(outside.ReduceMin([1])).And(allowed)


def _linked(link: Loss, outputs: Value, actions: int) -> Predicted:
    if isinstance(link, CategoricalLoss):
        chances = outputs.Reshape([-1, actions, link.width]).Softmax(axis=2)
        return Predicted(costs := chances @ np.asarray(link.support()), costs)
    if type(link).forecast is not ScalarLoss.forecast:
        raise ValueError(f"the link of {type(link).__name__} cannot be exported")
    if not link.saturates:
        return Predicted(outputs, outputs)
    low, high = map(float, link.value_range)
    return Predicted(_sigmoid(outputs) * (high - low) + low, outputs)


def _adaptive(params: Any, obs: Value, usable: Value, trees: Value | None = None) -> Predicted:
    scale, actions = params.scale, len(params.weights)

    def values(outputs: Value) -> Value:
        share = _sigmoid(outputs) if scale.squashed else outputs
        return share * float(scale.high - scale.low) + float(scale.low)

    features = _basis(params.basis, _scores(params.scores, obs, np.asarray(params.basis.columns)))
    outputs, errors = features @ np.asarray(params.weights).T, np.asarray(params.errors)
    usual = _usual(habit := features @ np.asarray(params.habit).T, usable, actions)
    draws = (features @ errors.reshape(-1, errors.shape[2]).T).Reshape([-1, *errors.shape[:2]])
    gaps = draws - usual.with_axis(1) @ draws
    doubt = (gaps * gaps).ReduceMean([2], keepdims=0).Sqrt() * float(params.caution)
    plain = features @ np.asarray(params.value_weights).T
    costs = values(plain)
    ranks = values(outputs + doubt) + _tie_break(costs, usual) * float(params.caution != 0)
    if trees is None:
        return Predicted(costs, ranks, habit)
    return Predicted(boosted := values(plain + trees), boosted + (ranks - costs), habit)


def _trees(ensemble: Ensemble, obs: Value, actions: int) -> Value | None:
    """Their sum [N, A], if there are any."""
    trees = jax.tree.map(np.asarray, ensemble)
    splits = trees.left > np.arange(trees.left.shape[1])
    size = 2 * splits.sum(1) + 1
    tree, node = np.nonzero((np.arange(splits.shape[1]) < size[:, None]) & splits[:, :1])
    if not len(tree):
        return None
    leaf, left = ~splits[tree, node], trees.left[tree, node].astype(int)
    lists = {
        "nodes_treeids": tree, "nodes_nodeids": node, "nodes_featureids": trees.column[tree, node],
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_values": np.where(leaf, 0, trees.threshold[tree, node]),
        "nodes_truenodeids": left * ~leaf, "nodes_falsenodeids": (left + 1) * ~leaf,
        "target_treeids": tree[leaf], "target_nodeids": node[leaf],
        "target_ids": trees.action[tree[leaf]], "target_weights": trees.value[tree, node][leaf],
    }  # fmt: skip
    attributes = {name: x.tolist() for name, x in lists.items()}
    return obs.TreeEnsembleRegressor(domain="ai.onnx.ml", n_targets=actions, **attributes)


def table_charges(charges: TableCharges, state: Value, costs: Value, usable: Value) -> Value:
    usual = _usual(state.rows_of(charges.preference), usable, charges.preference.shape[1])
    variance = state.rows_of(charges.variance)
    gap = (variance + (variance * usual).ReduceSum([1])).Sqrt() * (usual.Neg() + 1.0)
    return state.rows_of(charges.later) + gap + _tie_break(costs, usual)


def _usual(preference: Value, usable: Value, actions: int) -> Value:
    """1 for the logger's usual action, and 0 for the others."""
    return usable.Where(preference, -np.inf).ArgMax(axis=1, keepdims=0).rows_of(np.eye(actions))


def _tie_break(costs: Value, usual: Value) -> Value:
    return (costs.Abs() * TIE[0] + TIE[1]) * (usual.Neg() + 1.0)


def _scores(scores: Scores, obs: Value, columns: np.ndarray) -> Value:
    """Interpolation, as a sum of ramps."""
    knots, heights = (np.asarray(x, float)[columns] for x in (scores.knots, scores.scores))
    width = np.diff(knots)
    slope = np.divide(1, width, out=np.zeros_like(width), where=width > 1e-30)
    ramps = ((obs.columns(columns).with_axis() - knots[:, :-1]) * slope).Clip(0.0, 1.0)
    return (ramps * np.diff(heights)).ReduceSum([2], keepdims=0) + heights[:, 0]


def _basis(basis: Basis, z: Value) -> Value:
    strong, on = z.columns(basis.curved), np.asarray(basis.graded, float)
    hinges = [
        ((strong - at).Abs() - (c.HINGE_MEAN[0] + c.HINGE_MEAN[1] * abs(at)))
        * (on * c.HINGE_HEIGHT)
        for at in c.HINGES
    ]
    above = strong.Tile([1, c.STEPS]).Greater(np.asarray(basis.cuts).T.ravel()).to(np.float32)
    steps = (above * 2.0 - 1.0) * (np.tile(on, c.STEPS) * c.STEP_HEIGHT)
    first, second = basis.pairs
    products = [z.columns(first).Tanh() * z.columns(second).Tanh()] if len(first) else []
    turns = z @ np.asarray(basis.frequency) + np.asarray(basis.phase)
    cosines = _cos_turns(turns) * (2 / len(basis.phase)) ** 0.5
    return z.graph.joined([_ones(z), z, *hinges, steps, *products, cosines])


def _ones(x: Value) -> Value:
    return x.columns([0]) * 0.0 + 1.0


def _cos_turns(turns: Value) -> Value:
    return ((turns - turns.Round()) * (2 * np.pi)).Cos()


def _sigmoid(z: Value) -> Value:
    """A runtime's own Sigmoid is rough in the tail, where small values lie."""
    return (z.Neg().Exp() + 1.0).Reciprocal()
