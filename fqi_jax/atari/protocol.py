"""The settings of an Atari run. `--help` lists them, so importing this must not import JAX."""

import dataclasses

from fqi_jax.tasks import MAX_ATARI_STEPS


@dataclasses.dataclass(frozen=True)
class Protocol:
    """All that decides a run. The defaults are the paper's."""

    loss: str = "log"
    seed: int = 0
    files: int = 5  # per epoch, as are the next three
    transitions: int = 500_000
    updates: int = 100_000
    eval_steps: int = 125_000
    max_steps: int = MAX_ATARI_STEPS  # per episode
    batch_size: int = 32
    target_period: int = 2000
    discount: float = 0.99
    solver: str = "auto"
    double_q: bool = False
    cql: float = 0.0
    min_return: float | None = None  # 0, or minus `max_return` if the replay has a negative reward
    max_return: float = 10.0
    initial_return: float | None = None  # this and the next are as in `dqn_start`
    common_scale: bool = False

    def __post_init__(self) -> None:
        from fqi_jax._checks import check_count

        for field in dataclasses.fields(self):
            if field.type is int:
                check_count(field.name, getattr(self, field.name), int(field.name != "seed"))
