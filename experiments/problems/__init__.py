"""Made-up decision problems that write a log and tell any policy's true value."""

from experiments.problems.development import DEVELOPMENT
from experiments.problems.held_out import HELD_OUT
from experiments.problems.scoring import score
from experiments.problems.simulator import Advice, Simulator

__all__ = ["DEVELOPMENT", "HELD_OUT", "Advice", "Simulator", "score"]
