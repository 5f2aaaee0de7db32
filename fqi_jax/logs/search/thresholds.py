"""The settings and thresholds of the searches, each with its reason."""

# The trial of `auto`. Below so many rows the halves also swap roles, so that every row is evidence.
BOTH_WAYS = 6_000
# More rows than this in a half would seldom change the choice.
HALF_ROWS = 100_000
# Simulated paths; and the share of their decisions that may be far from any row before they are no
# longer trusted alone.
PATHS, NEAR = 300, 0.2
# Standard errors by which a candidate must lead the standing one. Estimates are biased towards
# the logger, so with less the best fit is often given up for a timid one.
MARGIN = 3.0
# A fit overpromises if held-out episodes deny this share of the gain over the logger that it
# predicts, by so many standard errors. It trails the logger by as many.
SHORTFALL, SURE = 0.5, 2.5
# So many rows give the share of departures from the log to within a percent.
COMPARED_ROWS = 16_384

# Budgets. Each round is a fit, and one at a far higher price than the last would tell little.
ROUNDS, GROWTH = 6, 4
# A price is final if it changes the advice of the fit in under this share of the rows.
SETTLED = 0.03
# Prices are sought within so many doublings of a typical one, until the spend is this close. For a
# rule there are fewer halvings, since each grows a tree.
OCTAVES, HALVINGS, RULE_HALVINGS, CLOSE = 12, 22, 9, 0.002
# Standard errors of its estimated spend by which a policy stays under: the normal's 90% point.
ROOM = 1.28
# So much of the log's mean spend in a row, over the budget, is rounding.
ROUNDING = 1e-4
# A binding budget with more than this share left over is worth a warning.
UNSPENT = 0.1

# Rules. The time of the search grows with the square of the cuts of a column, of the labels that
# are asked for by name, and of the axes; and in step with the roots that a deep tree tries.
BINS, LABELS, AXES, ROOTS = 32, 32, 24, 6
# A leaf with a smaller share, or fewer rows, is not worth a line.
LEAF_SHARE, LEAF_ROWS = 0.005, 5
# A split that gains fewer standard errors is pruned.
STANDARD_ERRORS = 1.5
# An estimated chance is no surer than this, so no row's residual counts as if it were rarer.
LEAST_CHANCE = 0.02
