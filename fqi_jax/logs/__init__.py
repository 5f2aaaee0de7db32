"""From a table of past decisions to a policy, and to an estimate of its value.

Messages put an argument in backticks, as `next_state` or `model='linear'`. The command line turns
those into its flags.
"""

import re

# These are here because `--help` needs them, and must not wait for JAX.
MODELS = (
    "auto", "adaptive", "trees", "multi-step", "near-logger", "clone", "tabular", "linear",
    "fourier", "random-fourier", "mlp", "neural", "rule",
)  # fmt: skip
WEIGHT_KINDS = ("counts", "sampling")
IDS = ("shared", "per-file")
SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
LISTS = ("state", "next_state", "categorical", "adjust")
"""The roles that take several columns."""

_ARGUMENT = re.compile(r"`(\w+)(?:='?([^'`]+)'?)?`")


def with_flags(text: str, flags: set[str] | None = None) -> str:
    """`next_state` becomes --next-state, and `model='mlp'` becomes --model mlp; but only the
    `flags` that are given, if any are."""

    def as_flag(argument: re.Match[str]) -> str:
        flag = "--" + argument[1].replace("_", "-")
        known = flags is None or flag in flags
        return f"{flag} {argument[2] or ''}".rstrip() if known else argument[0]

    return _ARGUMENT.sub(as_flag, text)
