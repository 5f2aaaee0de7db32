"""What needs both fitting and estimating: `auto`, budgets, rules and cross-fitting."""
