"""One self-contained page about a policy and its value."""

from fqi_jax.logs.output.report.page import render

__all__ = ["render"]
