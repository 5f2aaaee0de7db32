"""From a table of past decisions to a policy, and to an estimate of its value."""
