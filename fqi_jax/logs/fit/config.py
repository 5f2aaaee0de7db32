"""What a fit is asked for."""

import dataclasses
import math
from numbers import Integral, Real
from typing import Any

from fqi_jax._checks import Checks
from fqi_jax.logs import MODELS
from fqi_jax.logs.fit.thresholds import DEPTH, MAX_DEPTH
from fqi_jax.logs.log import Log


@dataclasses.dataclass(frozen=True)
class FitConfig:
    """The arguments of `fit_log` that do not change the log."""

    loss: str = "log"
    model: str = "auto"
    discount: float = 1.0
    caution: float | None = None
    min_count: float = 0
    pessimism: float = 0
    iterations: int | None = None
    ridge: float = 1e-3
    seed: int = 0
    padded: bool = False
    devices: Any = None
    budget: float | None = None
    depth: int | None = None
    half_life: float | None = None

    def __post_init__(self) -> None:
        check_seed(self.seed)
        Checks().number("discount", self.discount, 0, 1)
        if self.caution is not None:
            Checks().number("caution", self.caution, 0)
        if self.model not in MODELS:
            raise ValueError(f"model must be one of {', '.join(MODELS)}, got {self.model!r}")
        if self.model == "clone" and self.budget is not None:
            raise ValueError("a clone does as the logger did, so it cannot keep to a `budget`")
        if (depth := self.depth) is not None and self.model != "rule":
            raise ValueError("`depth` needs `model='rule'`")
        if depth is not None and not (isinstance(depth, Integral) and 1 <= depth <= MAX_DEPTH):
            raise ValueError(f"`depth` must be a whole number from 1 to {MAX_DEPTH}, got {depth!r}")

    @property
    def full_model(self) -> str:
        """A rule is drawn from the default's policy."""
        return "auto" if self.model == "rule" else self.model

    @property
    def rule_depth(self) -> int:
        """Or 0, if the model is no rule."""
        return int(self.depth or DEPTH) if self.model == "rule" else 0

    @property
    def needs_table(self) -> bool:
        return bool(self.min_count or self.pessimism)

    def but(self, **changes: Any) -> "FitConfig":
        return dataclasses.replace(self, **changes)


def check_seed(seed: Any) -> None:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise ValueError(f"seed must be a whole number from 0 to {2**32 - 1}, got {seed!r}")


def check_budget(log: Log, budget: Any) -> None:
    if budget is not None and not (isinstance(budget, Real) and math.isfinite(budget)):
        raise ValueError(f"`budget` must be a finite number, got {budget!r}")
    if budget is not None and log.spend is None:
        raise ValueError("`budget` needs `spend`, the column of what each row's action spent")
