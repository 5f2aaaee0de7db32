"""The thresholds of what is shown, each with its reason."""

# An interval's width has two digits that mean anything. An exact figure is shown with four.
WIDTH_DIGITS, EXACT_DIGITS = 2, 4
# A width under this share of a figure comes from float32 arithmetic, and not from the log.
NOISE = 1e-7
# Two estimates that differ by less than this share of the width are one.
SAME = 0.05
# A short rule that agrees with a policy in a smaller share of rows is no version of it.
LEAST_AGREEMENT = 0.5
# Beyond these, an exponent is easier to read than the zeros.
LARGEST, MOST_DECIMALS = 1e15, 9
# Of ticks' labels, across a plot on a phone.
CHARACTERS = 38
# More actions than this that are all numbers are probably amounts.
MANY_NUMBERS = 10
# Lines of one kind, and budgets, that fit on a screen.
SHOWN, BUDGETS = 12, 7
# So many rows give the share of the advice that a shuffle changes to within two percent.
SHUFFLED_ROWS = 2000
# A part of the log is thin if under this share of its rows match the policy, and that is so many
# standard errors under the whole log's share.
THIN_SHARE, STANDS_OUT = 0.1, 3.0
# Endings that are this much rarer than the discount's own take as little off a value for each step.
NEVER_ENDS = 0.05
