"""`fqi-jax fit`, `act` and `evaluate`."""

import argparse
import dataclasses
import itertools
import math
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import fqi_jax as fj
from fqi_jax._files import print_csv
from fqi_jax.cli._arguments import as_json, names
from fqi_jax.cli._progress import showing
from fqi_jax.logs import LISTS, MODELS

LOG = "CSV (also .gz), Parquet, JSON Lines, or a Minari folder"
COLUMNS = {
    "state": "the state, in numbers or categories",
    "action": "the action",
    "cost": "the cost, to minimise",
    "reward": "or else the reward, to maximise",
    "next_state": "the next state; without it, the episode's next row",
    "episode": "the episode's id",
    "step": "the order within an episode; without it, the file's",
    "terminal": "true where nothing follows; without it, an episode's last row",
    "truncated": "true where a time-out cut the episode short",
    "categorical": "state columns to read as labels, though they look like numbers",
}
OPTIONS = (
    "loss",
    "model",
    "discount",
    "caution",
    "min_count",
    "pessimism",
    "iterations",
    "ridge",
    "seed",
)


def add_commands(commands: Any) -> None:
    def command(run: Any, summary: str) -> Any:
        parser = commands.add_parser(run.__name__, help=summary, description=summary)
        parser.set_defaults(run=run)
        return parser.add_argument

    fit_flag = add = command(fit, "fit a policy to a log of decisions")
    add("log", type=Path, help=LOG)
    for role, text in COLUMNS.items():
        several = {"type": names, "metavar": "A,B"} if role in LISTS else {}
        add(f"--{role.replace('_', '-')}", help=text, **{"metavar": "COL"} | several)
    add("--max-steps", type=int, metavar="N", help="episodes of N decisions timed out")
    add("--out", type=Path, required=True, metavar="POLICY", help="the file to write")
    add("--discount", type=float, default=0.99, metavar="G", help="default: 0.99")
    add("--loss", default="log", metavar="NAME", help="log (the default), squared, ...")
    add("--model", choices=MODELS, default="auto", help="default: auto")
    add("--caution", type=float, metavar="B", help="leave the logger's habit only for a gain of B "
        "standard errors (default: chosen from the log)")  # fmt: skip
    add("--min-count", type=int, default=0, metavar="N", help="tables: ignore rarer actions")
    add("--pessimism", type=float, default=0.0, metavar="B",
        help="tables: add B * range / sqrt(count) to each cost")  # fmt: skip
    add("--iterations", type=int, metavar="N", help="default: until the values settle")
    add("--ridge", type=float, default=1e-3, help="the penalty on weights (default: 0.001)")
    add("--folds", type=int, metavar="K", help="also estimate the value, by cross-fitting")

    add = command(act, "print states as CSV, with each one's best action and the model's value")
    add("policy", type=Path)
    add("states", type=Path, help="a table with the state columns")

    evaluate_flag = add = command(evaluate, "estimate a policy's value from a held-out log")
    add("policy", type=Path)
    add("log", type=Path, help="with the same columns as the training log")
    for add in (fit_flag, evaluate_flag):
        add("--resamples", type=int, metavar="N", help="default: 100 for a table, else 20")
        add("--seed", type=int, default=0, help="of random features and resamples")
        add("--json", action="store_true", help="print JSON")


def fit(arguments: argparse.Namespace) -> None:
    given, out = vars(arguments), arguments.out
    if out.is_dir() or out.resolve() == arguments.log.resolve():
        raise ValueError(f"--out must name a file other than the log, got {out}")
    with showing(f"Reading {arguments.log}"):
        log = fj.read_log(arguments.log, **{role: given[role] for role in (*COLUMNS, "max_steps")})
    options = {name: given[name] for name in OPTIONS}
    estimate = None
    if arguments.folds is not None:
        estimate = fj.cross_fit(log, arguments.folds, **_resampling(arguments), **options)
    with showing(f"Fitting {len(log.cost):,} rows"):
        policy = fj.fit_log(log, **options)
    fj.save(out, policy)
    if arguments.json:
        print(as_json(policy.summary | (dataclasses.asdict(estimate) if estimate else {})))
    else:
        hint = "Its value is not known yet: use --folds, or `fqi-jax evaluate` on a held-out log."
        value = f"Cross-fitted:\n{_estimate_text(estimate, policy)}" if estimate else hint
        print(*_summary_lines(policy.summary), f"Wrote {out}.", value, sep="\n")


def act(arguments: argparse.Namespace) -> None:
    from fqi_jax.logs.readers import open_table

    policy, table = _load(arguments.policy), open_table(arguments.states)
    actions, values = policy.decide(table)
    added = ["best_action", "value"]
    for name in sorted(set(added) & set(table.columns)):
        warnings.warn(f"the output has two columns called {name!r}", fj.FitWarning, stacklevel=1)
    rows = (
        [*cells, policy.labels[action], "" if math.isnan(value) else f"{value:.6g}"]
        for cells, action, value in zip(table.rows(), actions, values, strict=True)
    )
    print_csv(sys.stdout, itertools.chain([[*table.columns, *added]], rows))


def evaluate(arguments: argparse.Namespace) -> None:
    policy = _load(arguments.policy)
    log = policy.read(arguments.log)
    estimate = fj.evaluate_log(policy, log, seed=arguments.seed, **_resampling(arguments))
    if arguments.json:
        print(as_json(dataclasses.asdict(estimate) | log.summary()))
    else:
        print(*_summary_lines(log.summary()), _estimate_text(estimate, policy), sep="\n")


def _resampling(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"resamples": arguments.resamples, "progress": sys.stderr.isatty()}


def _load(path: Path) -> Any:
    policy = fj.load(path)
    if not isinstance(policy, fj.TablePolicy):
        raise ValueError(f"{path} was not fitted to a log, so it has no columns: use fqi_jax.load")
    return policy


def _summary_lines(summary: dict[str, Any]) -> list[str]:
    lines = ["Used {rows_used:,} rows in {episodes:,} episodes; left out {rows_left_out:,}."]
    lines += [f"  {count:,}: {reason}" for reason, count in summary["left_out"].items()]
    if "model" in summary:
        lines.append(
            "Model: {model}, {actions:,} actions, {loss} loss, discount {discount:g}, "
            "{iterations:,} iterations."
        )
    if "states" in summary:
        lines.append(
            "{states:,} states. In {rows_into_unseen_states:,} rows, the next state never "
            "occurs as a state, and counts as the worst that the log allows."
        )
    if summary.get("categorical"):
        lines.append("Columns read as categories: {categorical}.")
    if "departures" in summary:
        lines.append(
            "The policy departs from the log in {departures:.0%} of rows. Caution: {caution:.2g}."
        )
    one = re.compile(r"(?<![\d,])(1 (?:row|episode|action|iteration|state))s\b")
    lines = [one.sub(r"\1", line.format(**summary)) for line in lines]
    if shares := summary.get("columns_that_matter"):
        listed = ", ".join(f"{name} ({share:.0%})" for name, share in shares.items())
        lines.append(f"Columns that matter, in order: {listed}.")
    return lines


def _estimate_text(estimate: Any, policy: Any) -> str:
    return (
        "Policy's value: {value:.4g}, 95% interval [{low:.4g}, {high:.4g}] (discounted {unit})\n"
        "Logged policy:  {logged_value:.4g}\n"
        "Improvement:    {improvement:.4g} [{improvement_low:.4g}, {improvement_high:.4g}]\n"
        "Unsupported:    {unsupported:.1%} of decisions, which follow the logged behaviour\n"
        "Verdict:        {verdict}"
    ).format(**vars(estimate), unit="cost" if policy.roles.sign > 0 else "reward")
