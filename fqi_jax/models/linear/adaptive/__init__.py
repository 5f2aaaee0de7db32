"""The model that tunes itself on the log. docs/adaptive.md explains it.

N counts rows, D columns of the observation, F features and A actions.
"""
