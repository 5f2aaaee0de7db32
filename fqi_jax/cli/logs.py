"""`fqi-jax fit`, `act`, `evaluate`, `report` and `export`."""

import argparse
import contextlib
import os
import stat
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fqi_jax as fj
from fqi_jax._files import check_writable, printable
from fqi_jax.cli._arguments import Once, OneColumn, as_json, capacity, first_devices, names
from fqi_jax.cli._progress import showing
from fqi_jax.logs import IDS, LISTS, MODELS, SECONDS, WEIGHT_KINDS, with_flags

LOG = "CSV, JSON Lines, Parquet or a workbook; a folder of them, or Minari's; - for standard input"
COLUMNS = {
    "state": "the state, in numbers, categories, or nested objects and lists",
    "action": "the action; A,B for the combinations of several columns",
    "cost": "the cost, to minimise",
    "reward": "the reward, to maximise; with --cost, net of that",
    "outcome": "or else one result for each episode, to maximise, in its last row that has one",
    "spend": "what the row's action spent, which --budget limits",
    "adjust": "columns that confound the log, but that the policy may not read",
    "next_state": "the next state; without it, the episode's next row",
    "episode": "the episode's id",
    "step": "the order within an episode, as numbers or dates; without it, the file's",
    "terminal": "true where nothing follows; without it, an episode's last row",
    "continues": "the opposite: 0 where nothing follows, as in a mask or a column of discounts",
    "time": "when the decision was made; by default, dates or steps that all episodes share",
    "truncated": "true where a time-out cut the episode short",
    "categorical": "state columns to read as labels, though they look like numbers",
    "allowed": "the actions allowed in the row: a list, or labels joined by |",
    "duration": "how long the row lasts; its discount is --discount to this power",
    "weight": "how many rows this one stands for",
    "propensity": "the logger's probability of the action taken",
    "cluster": "episodes with one value are not independent, as in a trial randomised by school",
}
SETTINGS = "max_steps", "date_format", "weight_kind", "ids", "duration_unit", "wait"
OF_FILES = "encoding", "decimal", "sheet"
READING = (*COLUMNS, *SETTINGS, "horizon", "history", "amounts", "accept", *OF_FILES)
FITTING = (
    *("loss", "model", "discount", "caution", "min_count", "pessimism", "iterations", "ridge"),
    *("budget", "depth", "half_life"),
)


def add_commands(commands: Any) -> None:
    def command(run: Any, summary: str) -> Any:
        parser = commands.add_parser(run.__name__, help=summary, description=summary)
        parser.register("action", None, Once)
        parser.set_defaults(run=run)
        return parser

    parser = command(fit, "fit a policy to a log of decisions")
    add = parser.add_argument
    add("paths", type=Path, nargs="+", metavar="LOG", help=LOG)
    add("--out", type=Path, required=True, metavar="POLICY", help="the file to write")
    add("--discount", type=float, metavar="G", help="default: 0.99, or 1 with --outcome")
    add("--loss", default="log", metavar="NAME", help="log (the default), squared, ...")
    add("--model", choices=MODELS, default="auto", help="default: auto, which tries a few")
    add("--depth", type=int, metavar="D", help="of --model rule: how many questions (default: 3)")
    add("--caution", type=float, metavar="B", help="leave the logger's habit only for a gain of B "
        "standard errors, and tilt auto towards it (default: chosen from the log)")  # fmt: skip
    add("--min-count", type=int, default=0, metavar="N", help="tables: ignore rarer actions")
    add("--pessimism", type=float, default=0.0, metavar="B",
        help="tables: add B * range / sqrt(count) to each cost")  # fmt: skip
    add("--iterations", type=int, metavar="N", help="default: until the values settle")
    add("--ridge", type=float, default=1e-3, help="the penalty on weights (default: 0.001)")
    add("--levels-of", type=Path, metavar="POLICY", help="bin the amounts as this policy does")
    add("--folds", type=int, metavar="K", help="also estimate the value, by cross-fitting")
    add("--devices", type=int, default=1, metavar="N", help="share the rows between this many")
    _add_log_flags(parser)

    parser = command(act, "print states as CSV, with each one's best action and the model's value")
    add = parser.add_argument
    add("policy", type=Path)
    add("states", type=Path, help="a table with the state columns; - for standard input")
    add("--allowed", metavar="COL", help="default: the column that the fit used")
    add("--values", action="store_true", help="add each action's value; and if the policy has "
        "caution, its gain over the usual action, with a standard error")  # fmt: skip
    add("--at-most", type=capacity, action="append", metavar="LABEL=N",
        help="give this action to at most N rows, those that gain most; repeatable")  # fmt: skip
    add("--explore", type=float, metavar="P", help="draw a random action with chance P, and add "
        "each action's propensity")  # fmt: skip
    add("--seed", type=int, help="of those draws (default: new ones each time)")
    add("--out", type=Path, metavar="FILE", help="write .csv, .parquet or .jsonl instead")
    _add_file_flags(add)

    for run, summary in (
        (evaluate, "estimate a policy's value from a held-out log"),
        (report, "write a page about a policy and its value, from a held-out log"),
    ):
        parser = command(run, summary)
        add = parser.add_argument
        add("paths", type=Path, nargs="+", metavar="[POLICY] LOG",
            help="a log has the training log's columns, unless flags name others")  # fmt: skip
        add("--rule", metavar="COL", help="in place of POLICY, a column of the actions to take")
        add("--against", type=Path, metavar="POLICY", help="also compare with this policy")
        add("--by", action=OneColumn, metavar="COL", help="also give the gain in each group")
        add("--discount", type=float, metavar="G", help="default: the policy's, or as in fit")
        _add_log_flags(parser)
        parser.set_defaults(out=None)
    add("--out", type=Path, required=True, metavar="FILE.html", help="the page to write")

    add = command(export, "write a policy as an ONNX model, for a service with no JAX").add_argument
    add("policy", type=Path)
    add("--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write")


def _add_log_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--resamples", type=int, metavar="N", help="take intervals from N refits, not one solve")
    add("--seed", type=int, default=0, help="of random features and resamples")
    add("--budget", type=float, metavar="B", help="the most --spend in a mean episode, discounted")
    add("--half-life", type=float, metavar="D", help="a row's weight halves every D of --time")
    add("--json", action="store_true", help="print JSON")
    add = parser.add_argument_group("the log").add_argument
    for role, text in COLUMNS.items():
        kind: dict[str, Any] = {"action": "append" if role == "action" else OneColumn}
        kind["metavar"] = "COL"
        if role in LISTS:
            kind = {"action": "extend", "type": names, "metavar": "A,B"}
        add(f"--{role.replace('_', '-')}", help=text, **kind)
    add("--weight-kind", choices=WEIGHT_KINDS, help="a weight counts observed rows, or unobserved "
        "ones as in a survey (default: sampling)")  # fmt: skip
    add("--max-steps", type=int, metavar="N", help="episodes of N decisions timed out")
    add("--horizon", type=int, metavar="H", help="episodes end after H decisions")
    add(
        "--wait",
        type=float,
        metavar="D",
        help="an outcome takes D to arrive: days, or --time's own units",
    )
    add("--history", type=int, metavar="K", help="add the episode's last K actions to the state")
    add("--amounts", action="store_true", default=None,
        help="the action is a number, such as a dose or a price: use its order")  # fmt: skip
    add("--date-format", metavar="FORMAT", help="of --step and --time, such as %%d/%%m/%%Y")
    add("--duration-unit", choices=SECONDS, help="of --discount, if --duration holds spans of time")
    add("--ids", choices=IDS, help="whether an episode goes on in another file (default: if its "
        "steps do)")  # fmt: skip
    _add_file_flags(add)


def _add_file_flags(add: Any) -> None:
    add("--accept", action="append", metavar="CODE", help="vouch that this doubt is harmless here; "
        "repeatable")  # fmt: skip
    add("--encoding", metavar="NAME", help="of text files (default: utf-8)")
    add("--decimal", choices=(".", ","), metavar="MARK", help=". or , where a file leaves it open")
    add("--sheet", metavar="NAME", help="of a workbook (default: the first that is visible)")


def fit(arguments: argparse.Namespace) -> None:
    from fqi_jax.logs.output.text import accepted_lines, estimate_lines, policy_lines, summary_lines
    from fqi_jax.storage import private_path

    for out in (arguments.out, private_path(arguments.out)):
        _check_out(out, [], arguments.paths)
    reading = _reading(arguments)
    if arguments.levels_of:
        if not (earlier := _load(arguments.levels_of).advisor).schema.preparation.amounts:
            raise ValueError(f"{arguments.levels_of} was not fitted with --amounts")
        reading |= {"amounts": True, "levels": sorted(map(float, earlier.labels))}
    devices = first_devices(arguments.devices)
    with showing("Reading the log"):
        log = fj.read_log(arguments.paths, **reading)
    options: dict[str, Any] = {name: getattr(arguments, name) for name in FITTING}
    options["devices"] = devices
    estimate = None
    if arguments.folds is not None:
        estimate = fj.cross_fit(log, arguments.folds, **_resampling(arguments), **options)
    with showing(f"Fitting {len(log.cost):,} rows"):
        policy = fj.fit_log(log, seed=arguments.seed, progress=sys.stderr.isatty(), **options)
    fj.save(arguments.out, policy)
    found = [*policy.diagnostics, *log.diagnostics, *(estimate.diagnostics if estimate else ())]
    if arguments.json:
        _print_json(policy.summary | (vars(estimate) if estimate else {}), found)
    else:
        hint = "Its value is not known yet: use --folds, or `fqi-jax evaluate` on a held-out log."
        value = ["Cross-fitted:", *estimate_lines(estimate, log.roles)] if estimate else [hint]
        lines = summary_lines(policy.summary) + policy_lines(policy)
        _print(*lines, *accepted_lines(found), f"Wrote {arguments.out}.", *value)


def act(arguments: argparse.Namespace) -> None:
    from fqi_jax.logs.doubts import accepted_codes, warn
    from fqi_jax.logs.output.advice import Wish, write_advice
    from fqi_jax.logs.policy.advice import NO_CAUTION
    from fqi_jax.logs.tables.writing import SUFFIXES

    if (out := arguments.out) is not None:
        if out.suffix.lower() not in SUFFIXES:
            raise ValueError(f"--out must end in one of {', '.join(SUFFIXES)}, got {out}")
        _check_out(out, [arguments.policy], [arguments.states])
        if arguments.states.resolve() in out.resolve().parents:
            text = f"{out} lies in {arguments.states}, so it will count as more rows of that folder"
            warnings.warn(text, fj.FitWarning, stacklevel=1)
    else:
        _check_stdout(arguments.states)
    at_most = dict(arguments.at_most or ())
    if len(at_most) < len(arguments.at_most or ()):
        raise ValueError("--at-most names an action twice")
    wish = Wish(
        arguments.allowed,
        arguments.values,
        arguments.explore,
        arguments.seed,
        at_most,
        accepted_codes(arguments.accept),
    )
    reading = {name: getattr(arguments, name) for name in OF_FILES}
    advisor = _load(arguments.policy).advisor
    warn(write_advice(out, advisor, arguments.states, wish, **reading))
    if wish.values and not advisor.scorer.caution and sys.stderr.isatty():  # scripts stay quiet
        print(f"fqi-jax: note: {NO_CAUTION.replace('`caution`', '--caution')}", file=sys.stderr)


def evaluate(arguments: argparse.Namespace) -> None:
    policy, log, options = _to_evaluate(arguments)
    with showing(f"Evaluating on {len(log.cost):,} rows"):
        estimate = fj.evaluate_log(policy, log, **options)
    _print_estimate(arguments, estimate, log)


def report(arguments: argparse.Namespace) -> None:
    name = "" if arguments.rule else arguments.paths[0].name
    _check_out(arguments.out, [arguments.against, arguments.paths[0]], arguments.paths)
    policy, log, options = _to_evaluate(arguments)
    with showing(f"Evaluating on {len(log.cost):,} rows"):
        estimate = fj.write_report(arguments.out, policy, log, name=name, **options)
    _print_estimate(arguments, estimate, log)
    if not arguments.json:
        print(f"Wrote {arguments.out}.")


def export(arguments: argparse.Namespace) -> None:
    _check_out(arguments.out, [arguments.policy])
    fj.export_onnx(arguments.out, _load(arguments.policy))
    print(f"Wrote {arguments.out}.")


def _to_evaluate(arguments: argparse.Namespace) -> tuple[Any, Any, dict[str, Any]]:
    from fqi_jax.logs.api import read_for

    paths, rule = arguments.paths, arguments.rule
    if rule is None and len(paths) < 2:
        raise ValueError("name a policy and then a log, or give --rule with a column of the log")
    policy, paths = (rule, paths) if rule is not None else (_load(paths[0]), paths[1:])
    against = arguments.against and _load(arguments.against)
    fitted = [x for x in (policy, against) if isinstance(x, fj.TablePolicy)]
    reading = _reading(arguments) | {"rule": rule, "by": arguments.by}
    with showing("Reading the log"):
        log = read_for(fitted, paths, **reading) if fitted else fj.read_log(paths, **reading)
    options = {"against": against, "discount": arguments.discount, "budget": arguments.budget}
    options["half_life"] = arguments.half_life
    return policy, log, _resampling(arguments) | options


def _print_estimate(arguments: argparse.Namespace, estimate: Any, log: Any) -> None:
    from fqi_jax.logs.output.text import accepted_lines, estimate_lines, summary_lines

    if arguments.json:
        _print_json(vars(estimate) | log.summary(), estimate.diagnostics)
    else:
        about = summary_lines(log.summary()) + accepted_lines(estimate.diagnostics)
        _print(*about, *estimate_lines(estimate, log.roles))


def _print(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def _print_json(result: dict[str, Any], diagnostics: Sequence[Any]) -> None:
    by_code = {(x.code, str(x.figures)): x for x in diagnostics}.values()
    told = [
        {"code": x.code, "outcome": x.outcome, "message": with_flags(x.message)} for x in by_code
    ]
    print(as_json(result | {"diagnostics": told}))


def _reading(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in READING}


def _resampling(arguments: argparse.Namespace) -> dict[str, Any]:
    progress = sys.stderr.isatty()
    return {"resamples": arguments.resamples, "seed": arguments.seed, "progress": progress}


def _check_out(out: Path, policies: Sequence[Path | None], logs: Sequence[Path] = ()) -> None:
    if out.is_dir():
        raise ValueError(f"--out must name a file, but {out} is a folder")
    target = Path(os.path.realpath(out))  # `new/../log.csv` exists only once `new` is made
    if target.exists() and _is_read(target.stat(), policies, logs):
        raise ValueError(f"--out must name a file other than the input, got {out}")
    check_writable(out)


def _is_read(file: os.stat_result, policies: Sequence[Path | None], logs: Sequence[Path]) -> bool:
    """Under any of its names: in a folder, through a link, or as standard input."""
    from fqi_jax.logs.tables.folders import files_of
    from fqi_jax.storage import private_path

    found = [x for path in filter(None, policies) for x in (path, private_path(path))]
    found += [*(files_of(logs, []) if logs else ())]
    for path in [*found, *(x for folder in found if folder.is_dir() for x in folder.rglob("*"))]:
        with contextlib.suppress(OSError):  # reading it will say what is wrong
            read = os.fstat(sys.stdin.fileno()) if str(path) == "-" else path.stat()
            if stat.S_ISREG(read.st_mode) and os.path.samestat(read, file):
                return True
    return False


def _check_stdout(states: Path) -> None:
    """`act` would read the rows that it has just appended, without end."""
    with contextlib.suppress(OSError):
        if _is_read(os.fstat(sys.stdout.fileno()), [], [states]):
            raise ValueError("the output must go to a file other than the input")


def _load(path: Path) -> Any:
    policy = fj.load(path)
    if not isinstance(policy, fj.TablePolicy):
        raise ValueError(f"{path} was not fitted to a log, so it has no columns: use fqi_jax.load")
    return policy
