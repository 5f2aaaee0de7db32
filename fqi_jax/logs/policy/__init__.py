"""What a fit leaves behind: encoders, scorers, prices and rules, and the advice that they give."""

from fqi_jax.logs.policy.advisor import Advisor
from fqi_jax.logs.policy.table_policy import TablePolicy

__all__ = ["Advisor", "TablePolicy"]
