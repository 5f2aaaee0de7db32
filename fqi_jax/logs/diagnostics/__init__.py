"""Signs that a log is not what its roles say. Each check returns diagnostics, and prints none."""
