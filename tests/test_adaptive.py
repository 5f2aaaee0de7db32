"""The self-tuning model. Most logs here have the same columns, so that they share its kernels."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import fqi_jax as fj
from experiments import sepsis
from fqi_jax import _random
from fqi_jax.cli import main
from fqi_jax.models import caution, tiles
from fqi_jax.models.linear.adaptive import constants, evidence
from tests.problems import advised

ROWS, DISCOUNT = 1000, 0.8
COLUMNS = ["stock", "size", "kind", "spare", "other"]
ROLES = {"state": COLUMNS, "action": "a", "reward": "r", "episode": "ep"}
ACTIONS = np.array(["wait", "sell", "grow"])


def states(rng, count):
    return pd.DataFrame({
        "stock": np.zeros(count), "size": rng.lognormal(0, 1, count),
        "kind": rng.choice(["u", "v"], count), "spare": rng.normal(size=count),
        "other": rng.random(count),
    })  # fmt: skip


def mean_reward(frame, action):
    """Selling pays above size 1. Growing costs now, and pays at the next step for kind u."""
    sale = np.tanh(2 * np.log(frame["size"]))
    return (action == 1) * sale - 0.5 * (action == 2) + 2 * frame["stock"]


def shop(seed=0, noise=0.5, explore=1.0):
    """Episodes of two steps."""
    rng, steps = np.random.default_rng(seed), []
    frame = states(rng, ROWS // 2)
    for _ in range(2):
        action = rng.integers(3, size=len(frame)) * (rng.random(len(frame)) < explore)
        reward = mean_reward(frame, action) + noise * rng.normal(size=len(frame))
        steps.append(frame.assign(ep=frame.index, a=ACTIONS[action], r=reward))
        frame = frame.assign(stock=((action == 2) & (frame["kind"] == "u")) + 0.01)
    return pd.concat(steps).sort_values("ep", kind="stable").reset_index(drop=True)


PROBE = states(np.random.default_rng(99), 1000)


def share_of_best(advice):
    """The first step's gain over a random action, as a share of the best one's."""
    q = np.stack([mean_reward(PROBE, np.full(len(PROBE), a)) for a in range(3)], 1)
    q[:, 2] += DISCOUNT * 2 * (PROBE["kind"] == "u")
    taken = q[advice[:, None] == ACTIONS[None]]
    return (taken.mean() - q.mean()) / (q.max(1).mean() - q.mean())


def fitted(log, **options):
    options = {"model": "adaptive"} | options
    return fj.fit_log(fj.read_log(log, **ROLES), discount=DISCOUNT, **options)


@pytest.fixture(scope="module")
def policy():
    return fitted(shop())


def test_the_default_finds_a_delayed_reward_and_names_the_columns(policy):
    summary = policy.summary
    assert (summary["model"], summary["settled"]) == ("adaptive", True)
    assert share_of_best(policy.act(PROBE)) > 0.95
    assert set(summary["columns_that_matter"]) == {"stock", "size", "kind"}
    assert summary["departures"] == pytest.approx(2 / 3, abs=0.05)
    assert summary["caution"] < 0.15
    # Growing costs 0.5, and leads to 2 and no sale.
    value = advised(policy, [[0, 0.2, "u", 0, 0.5]])[1]
    assert value == pytest.approx(-0.5 + DISCOUNT * 2.02, abs=0.25)


def test_seeds_units_and_labels_hardly_change_the_advice(policy):
    advice = policy.act(PROBE)
    assert (fitted(shop(), seed=1).act(PROBE) == advice).mean() > 0.93

    def rescaled(frame):
        return frame.assign(size=1e12 * frame["size"] - 7e12, spare=np.exp(9 * frame["spare"]))

    log = rescaled(shop()).assign(r=1e-6 * shop()["r"])
    with pytest.warns(fj.FitWarning, match="1 of 1,000 states.*lie outside"):
        assert (fitted(log).act(rescaled(PROBE)) == advice).mean() > 0.99
    names = {"u": "z", "wait": "a", "sell": "b", "grow": "c"}
    renamed = fitted(shop().replace(names)).act(PROBE.replace(names))
    assert (renamed == pd.Series(advice).replace(names)).mean() > 0.95


@pytest.mark.parametrize(
    "other",
    [7.0, shop()["size"], shop()["ep"], np.arange(ROWS), np.where(np.arange(ROWS), 0.5, 1e300)],
    ids=["constant", "duplicate", "episode id", "row id", "one outlier"],
)
def test_a_useless_column_costs_little(policy, other):
    probe = PROBE.assign(other=np.resize(other, len(PROBE)))
    if isinstance(other, pd.Series) and other.name == "size":
        probe["other"] = probe["size"]
    advice = fitted(shop().assign(other=other)).act(probe)
    assert share_of_best(advice) > share_of_best(policy.act(PROBE)) - 0.05


def test_a_text_id_is_ignored_with_a_warning(policy):
    log = shop().assign(who=lambda x: "id" + x["ep"].astype(str))
    with pytest.warns(fj.FitWarning, match="'who' looks like an id"):
        read = fj.read_log(log, **ROLES | {"state": [*COLUMNS, "who"]})
        found = fj.fit_log(read, model="adaptive", discount=DISCOUNT)
    assert (found.act(PROBE.assign(who="new")) == policy.act(PROBE)).all()


def test_a_rare_category_or_action_gives_finite_values():
    log = shop().assign(kind="v").replace({"grow": "wait"})
    log.loc[4, "kind"], log.loc[9, "a"] = "u", "grow"
    found = fitted(log)
    with pytest.warns(fj.FitWarning, match="never seen, or too seldom"):
        assert np.isfinite(advised(found, PROBE)[1]).all()
        assert (found.act(PROBE)[PROBE["size"] > 2] == "sell").mean() > 0.95


@pytest.mark.parametrize("reward", [0.0, 3.0])
def test_constant_rewards_give_their_sum_and_a_warning(reward):
    log = shop(explore=0.5).assign(r=reward)
    with pytest.warns(fj.FitWarning, match="every row has the same"):
        found = fitted(log, accept="outcomes")
    assert advised(found, PROBE)[1] == pytest.approx((1 + DISCOUNT) * reward, abs=0.15)
    if not reward:  # nothing speaks for any action, so the habit stands
        assert (found.act(PROBE) == "wait").mean() > 0.95


def test_caution_grows_as_the_logger_stops_exploring_and_can_be_set():
    log = shop(explore=0.05)
    assert 0.7 < fitted(log).summary["caution"] < 1.5
    bold, wary = (fitted(log, caution=level) for level in (0, 20))
    assert (bold.summary["caution"], wary.summary["caution"]) == (0, 20)
    assert (bold.act(PROBE) != "wait").mean() > 0.3
    assert (wary.act(PROBE) == "wait").all()


def test_a_handful_of_failures_calls_for_caution():
    def level(failures):
        residual = np.where(np.arange(4000) < failures, 1.0, 0.001)
        return caution.default_caution(residual, np.ones(4000), np.array(1200.0))

    assert level(1000) < 0.1 < 1 < level(10) < 10


def test_ridge_still_has_its_effect(policy):
    flat = fitted(shop(), ridge=1e6)
    assert advised(flat, PROBE)[1].std() < 0.01 * advised(policy, PROBE)[1].std()


def test_the_commands_report_save_and_load(tmp_path, capsys, policy):
    shop().to_csv(log := tmp_path / "log.csv", index=False)
    flags = f"--state {','.join(COLUMNS)} --action a --reward r --episode ep --discount {DISCOUNT}"
    words = ["fit", str(log), "--out", str(tmp_path / "policy"), *flags.split()]
    assert main(words) == 0
    printed = capsys.readouterr().out
    assert "Model: adaptive" in printed
    assert f"departs from the log in {policy.summary['departures']:.0%} of rows" in printed
    assert "Columns that matter, in order: " in printed
    np.testing.assert_allclose(advised(fj.load(words[3]), PROBE), advised(policy, PROBE), atol=1e-3)
    assert main([*words, "--caution", "2", "--model", "adaptive", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["caution"] == 2
    assert main([*words, "--caution", "2", "--model", "linear"]) == 2
    assert "--caution needs the adaptive model" in capsys.readouterr().err


def drift(seed=0, count=600):
    """x costs itself, plus 0.2 for action 1, which halves it. Action 0 redraws it."""
    rng = np.random.default_rng(seed)
    x, action = rng.random((count, 1)), rng.integers(2, size=count)
    after = np.where(action[:, None], x / 2, rng.random((count, 1)))
    return x, action, x[:, 0] + 0.2 * action, after, np.zeros(count, bool), 2


GRID = np.linspace(0.1, 0.9, 9)[:, None]


def test_evaluation_under_jit_and_vmap_with_weights_on_a_sampled_log(key, monkeypatch):
    """Also takes the paths of a huge log: tuning on a sample, and features that are not kept."""
    monkeypatch.setattr(constants, "TUNING_ROWS", 256)
    monkeypatch.setattr(tiles, "KEPT_NUMBERS", 256 * 128)
    x, action, cost, *rest = drift()
    weight = np.arange(len(x)) % 5 > 0
    data = fj.Transitions.from_arrays(x, action, np.where(weight, cost, 50), *rest, weight=weight)

    def values(discount):
        result = fj.fqe_run(
            key, data, lambda obs: jnp.ones(len(obs), int), "squared", model=fj.Adaptive(),
            discount=discount,
        )  # fmt: skip
        return result.policy.q(GRID)[:, 1], result.status

    found, status = jax.jit(jax.vmap(values))(discounts := jnp.array([0.3, 0.6]))
    exact = GRID.T / (1 - discounts[:, None] / 2) + 0.2 / (1 - discounts[:, None])
    np.testing.assert_allclose(found, exact, atol=0.03)
    assert not status.any()
    np.testing.assert_allclose(values(0.6)[0], found[1], atol=2e-3)  # from the host's loop


def test_a_traced_fit_is_the_hosts_and_other_lengths_compile_nothing(key):
    def fit(data):
        policy = fj.fqi_run(key, data, model=fj.Adaptive(caution=1), discount=0.8).policy
        return policy.decide(GRID)

    data = fj.Transitions.from_arrays(*drift())
    (q, action), (traced_q, traced_action) = fit(data), jax.jit(fit)(data)
    np.testing.assert_allclose(traced_q, q, atol=5e-3)
    np.testing.assert_array_equal(traced_action, action)
    np.testing.assert_allclose(jax.jit(lambda: fit(data))()[0], q)  # constants in a caller's jit
    shorter = fj.Transitions.from_arrays(*drift(count=317))
    with jax.no_tracing():
        np.testing.assert_allclose(fit(shorter)[0], q, rtol=0.15)


def test_the_hosts_draws_are_those_of_jax(key):
    for ours, theirs in zip(_random.split(key), jax.random.split(key), strict=True):
        assert ours == theirs
        np.testing.assert_allclose(
            _random.normal(ours, (30, 7)), jax.random.normal(theirs, (30, 7)), atol=1e-4
        )


def test_tiles_hold_each_used_row_once_with_its_own_group():
    rng = np.random.default_rng(0)
    group, used, x = rng.choice([0, 2, 3], 700), rng.random(700) < 0.9, rng.random((700, 2))

    def sums(group, used, x):
        laid = tiles.Tiles(group, used, 5, 8)
        column = laid.place(x)
        return laid.sum(lambda tile: tile.sum(0), column), laid.by_row(lambda tile: tile, column)

    for total, back in (sums(group, used, x), jax.jit(sums)(group, used, x)):
        np.testing.assert_allclose(total, [x[used & (group == g)].sum(0) for g in range(5)], 1e-5)
        np.testing.assert_allclose(np.asarray(back)[used], x[used], 1e-6)


def test_iterations_take_that_many_steps(key):
    data = fj.Transitions.from_arrays(*drift())
    for count, ahead in [(1, 0), (2, 0.9 * GRID[:, 0] / 2)]:
        result = fj.fqi_run(
            key, data, model=fj.Adaptive(), discount=0.9, iterations=count, max_iterations=2
        )
        np.testing.assert_allclose(result.policy.q(GRID)[:, 1], GRID[:, 0] + 0.2 + ahead, atol=0.03)


def test_episodes_get_a_fit_for_each_step(key):
    x, action, cost, after, *_ = drift()
    second = 1 - action
    obs, costs = np.stack([x, after, after], 1), np.stack([cost, after[:, 0] + 0.2 * second], 1)
    data = fj.Episodes.from_arrays(obs, np.stack([action, second], 1), costs, 2)
    policy = fj.fqi_run(key, data, model=fj.Adaptive(caution=0)).policy
    np.testing.assert_allclose(policy.q(GRID, 0)[:, 1], 1.5 * GRID[:, 0] + 0.2, atol=0.05)


def test_what_it_cannot_serve_is_refused(key):
    data = fj.Transitions.from_arrays(*drift())
    with pytest.raises(ValueError, match="one bounded value"):
        fj.fqi_run(key, data, "c51", model=fj.Adaptive())
    with pytest.raises(ValueError, match="one device"):
        jax.jit(lambda x: fj.fqi_run(key, x, model=fj.Adaptive(), devices=jax.devices()[:2]))(data)
    with pytest.raises(ValueError, match="caution"):
        fj.Adaptive(-1)


def test_the_posterior_in_pieces_is_the_inverse_of_the_whole_hessian():
    rng = np.random.default_rng(0)
    x, penalty = rng.normal(size=(3, 20, 4)), rng.uniform(0.5, 5, (4, 4))
    gram, summed = x.mT @ x, np.kron(np.c_[np.ones(3), np.eye(3)], np.eye(4))
    hessian = summed.T @ jax.scipy.linalg.block_diag(*gram) @ summed + np.diag(penalty.ravel())
    covariance, gradient = np.linalg.inv(hessian), rng.normal(size=(4, 4))
    posterior = jax.jit(evidence.Posterior.of)(gram, penalty)
    solved, measured = jax.jit(lambda p: (p.solve(gradient), p.measured()))(posterior)
    np.testing.assert_allclose(solved.ravel(), covariance @ gradient.ravel(), atol=1e-4)
    np.testing.assert_allclose(
        measured.ravel(), 1 - penalty.ravel() * covariance.diagonal(), atol=1e-4
    )


@pytest.mark.parametrize("penalty", [-1e4, -1e9])
def test_one_huge_penalty_hides_nothing(penalty):
    episodes = 10 * [[("take", 1)], [("wait", 0), ("take", 3)], [("wait", 0), ("wait", 0)]]
    rows = [
        {"e": e, "x": 0.5 + t, "a": a, "r": r}
        for e, episode in enumerate([*episodes, [("wait", 0), ("wait", penalty)]])
        for t, (a, r) in enumerate(episode)
    ]
    found = fj.fit_log(fj.read_log(rows, episode="e", state="x", action="a", reward="r"))
    assert found.act([[0.5]]).tolist() == ["wait"]
    assert advised(found, [[0.5]])[1] == pytest.approx(2.97, abs=0.01)


def test_a_thin_table_is_cautious_by_default():
    pytest.importorskip("icu_sepsis")
    log = fj.read_log(sepsis.clinicians_log(0), **sepsis.ROLES)
    found = fj.fit_log(log, discount=1)
    assert (found.summary["model"], found.summary["caution"] > 0.5) == ("tabular", True)
    assert sepsis.exact_survival(found) > 0.80
    assert fj.fit_log(log, discount=1, model="tabular").summary["caution"] == 0
