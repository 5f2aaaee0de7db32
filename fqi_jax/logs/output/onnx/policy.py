"""From raw columns to a label, as an `Advisor` goes."""

import json

import numpy as np
import onnx

from fqi_jax.logs.log.actions import by_column
from fqi_jax.logs.nuisance.encoders import Standardiser, StateNumbers
from fqi_jax.logs.output.onnx.graph import Graph, Value
from fqi_jax.logs.output.onnx.models import (
    Predicted,
    costs_and_ranks,
    ranks_are_costs,
    table_charges,
    within_support,
)
from fqi_jax.logs.policy import Advisor
from fqi_jax.logs.policy.advice import action_names
from fqi_jax.logs.policy.rule import Rule
from fqi_jax.logs.policy.scorers import Scorer, TableScorer


def as_model(advisor: Advisor) -> onnx.ModelProto:
    roles, inputs, actions = advisor.schema.roles, advisor.schema.inputs, len(advisor.labels)
    graph, policy = Graph([*inputs, roles.allowed or "", "rows"]), advisor.scorer.policy
    columns = [graph.input(name, object if text else float) for name, text in advisor.kinds.items()]
    if not columns:  # a policy with no state needs only to be told how many rows there are
        columns = [(graph.input("rows", np.int64) * 0).rows_of([""])]
    familiar = graph.node("Identity", np.asarray(policy.logged)[None])
    allowed = graph.node("Identity", np.ones((1, actions), bool))
    if roles.allowed is not None:
        name = f"{roles.allowed}_mask" if roles.allowed in inputs else roles.allowed
        allowed = graph.input(name, bool, actions)
        familiar = allowed.Where(familiar, -1.0)
    (costs, ranks, habit), usable = _predicted(advisor.scorer, columns, allowed)
    if (price := advisor.price) is not None:
        spends = graph.node("Identity", np.zeros(1))
        if isinstance(price.spend, Scorer):
            anything = graph.node("Identity", np.ones((1, actions), bool))
            (spent, *_), known = _predicted(price.spend, columns, anything)
            spends = known.Where(spent, spends)
        else:
            spends += np.asarray(price.spend, float)[None]
        ranks = ranks if ranks_are_costs(policy) else costs
        ranks += spends * (price.rate - price.fitted_at)
        costs -= spends * float(price.fitted_at)

    any_usable = usable.to(np.float32).ReduceMax([1]).Greater(0.0)
    best = any_usable.Where(usable.Where(ranks, np.inf), familiar.Neg()).ArgMin(axis=1, keepdims=0)
    if advisor.rule is not None:
        best = allowed.Where(_preferences(advisor.rule, columns), np.inf).ArgMin(axis=1, keepdims=0)
    habit = habit if habit is not None and advisor.scorer.caution else familiar
    usual = any_usable.Where(usable.Where(habit, -np.inf), familiar).ArgMax(axis=1, keepdims=0)
    for at, (low, high) in advisor.reach().items():
        far = columns[at].Less(graph.exact(low)).Or(columns[at].Greater(graph.exact(high)))
        best = far.Where(usual, best)
    if (offset := advisor.offset) is not None:
        amounts = np.array([*offset.amounts, offset.otherwise])
        codes = _codes(columns[offset.column], offset.levels) if offset.levels else None
        costs += amounts if codes is None else codes.rows_of(amounts).with_axis()
    # A graph cannot raise an error, so a mask that allows nothing gets a label that is no action.
    best = allowed.to(np.float32).ReduceMax([1], keepdims=0).Greater(0.0).Where(best, actions)
    parts = by_column(advisor.labels, roles.action)
    for name, labels in zip(action_names(advisor, "best"), parts, strict=True):
        graph.output(name, best.rows_of([*labels, ""]), object)
    graph.output("values", usable.Where(costs * float(roles.sign), np.nan), np.float32, actions)
    return graph.model({"actions": json.dumps(advisor.labels)})


def _predicted(scorer: Scorer, columns: list[Value], allowed: Value) -> tuple[Predicted, Value]:
    """With the actions [N, A] that it may take."""
    if isinstance(scorer, TableScorer):
        encoder, table, charges = scorer.lookup()
        state = _state_numbers(encoder, columns)
        costs = state.rows_of(table)
        usable = costs.Less(np.inf).And(allowed)
        if charges is None:
            return Predicted(costs, costs), usable
        ranks = costs + table_charges(charges, state, costs, usable)
        return Predicted(costs, ranks, state.rows_of(charges.preference)), usable
    obs = _inputs(scorer.encoder, columns)
    if scorer.support is not None:
        allowed = within_support(scorer.support, obs, allowed)
    usable = allowed.And(np.asarray(scorer.policy.permitted)[None])
    return costs_and_ranks(scorer.policy, obs, usable), usable


def _preferences(rule: Rule, columns: list[Value]) -> Value:
    """Each action's place [N, A] in the order of a row's leaf."""
    if (question := rule.question) is None:
        first = columns[0].Shape().ConstantOfShape().to(np.int64)  # a 0 for each row
        return first.rows_of(np.argsort(rule.actions)[None].astype(float))
    column, graph = columns[question.column], columns[0].graph
    if question.labels:
        yes = column.position_in(question.labels).GreaterOrEqual(0)
    else:
        yes = column.LessOrEqual(graph.exact(-np.inf if question.cut is None else question.cut))
        yes = yes.Or(column.IsNaN()) if question.blank else yes
    return yes.with_axis().Where(_preferences(rule.yes, columns), _preferences(rule.no, columns))


def _codes(column: Value, levels: list) -> Value:
    if isinstance(levels[0], str):
        return column.position_in(levels)
    numbers = [x for x in levels if x == x]  # a blank is the last level, if it is one
    found = column.position_in(np.array(numbers or [np.inf], float))
    return found if len(numbers) == len(levels) else column.IsNaN().Where(len(numbers), found)


def _state_numbers(encoder: StateNumbers, columns: list[Value]) -> Value:
    """Numbered one column at a time, so that no key overflows. -1, for unknown, is the last row."""
    states, number = np.asarray(encoder.states, np.int64), None
    numbers = np.zeros(len(states), np.int64)
    for column, levels, codes in zip(columns, encoder.levels, states.T, strict=True):
        key, base = _codes(column, levels) + 1, len(levels) + 1
        keys, numbers = np.unique(numbers * base + codes + 1, return_inverse=True)
        number = (key if number is None else number * base + key).position_in(keys)
    assert number is not None
    return number.rows_of(np.append(np.argsort(numbers), len(states)))


def _inputs(encoder: Standardiser, columns: list[Value]) -> Value:
    graph, parts = columns[0].graph, []
    for column, rule in zip(columns, encoder.columns, strict=True):
        if not isinstance(rule, list):
            centred = (column - graph.exact(rule[0])).Div(graph.exact(rule[1])).to(np.float32)
            parts.append(centred.IsNaN().Where(0.0, centred).Clip(-1e6, 1e6).with_axis())
        elif rule:
            parts.append(
                _codes(column, rule).with_axis().Equal(np.arange(len(rule))).to(np.float32)
            )
    parts += [columns[at].IsNaN().to(np.float32).with_axis() for at in encoder.gaps]
    return graph.joined(parts or [(_codes(columns[0], [""]) * 0).to(np.float32).with_axis()])
