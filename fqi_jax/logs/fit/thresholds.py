"""The settings and thresholds of the fits, each with its reason."""

# Of a rule: what people take in at a glance, and what they can still follow.
DEPTH, MAX_DEPTH = 3, 6
# Numbers in the curvature of a feature model: a gigabyte.
MAX_CURVATURE = 2**28
# With 256, the policy depends visibly on the draw of the features.
RANDOM_FEATURES = 512
# A column is named in the summary if it has this share of the first one's relevance.
MATTERS = 0.1
# Multi-step targets are tried if this share of the rows that look ahead have a next row.
LINKED = 0.6
# The steps of `multi-step`; and those of `near-logger`, with its least caution. With more steps it
# gains less on most logs, and with less caution it gained far less on a lander.
N_STEP, NEAR_STEPS, NEAR_CAUTION = 2, 4, 2.0

# A log is narrow if its logger never takes this share of the actions, in the mean row. In so
# few columns, a tree draws that edge closely.
NARROW, FEW_COLUMNS = 0.1, 2
# The network. With fewer updates, values have not spread over a hundred steps.
HIDDEN, UPDATES, BATCH, RATE, POLYAK = (64, 64), 16_000, 128, 2e-3, 0.03
# CQL's weight and temperature, in the costs' standard deviations. With a third of this, a network
# overdosed some patients by many small steps; with much more it is a clone.
CQL, TEMPERATURE = 0.3, 0.25

# A level of caution that no gain outweighs, which makes a clone.
NEVER = 1e9
# A clone's rule has settled with so many rows and steps. With a tenth of this ridge on the summed
# loss, it follows the noise. The curvature is about one row's, and only scales the search.
CLONE_ROWS, CLONE_STEPS, CLONE_RIDGE, CLONE_CURVATURE = 20_000, 60, 0.3, 0.05

# A table is solved on so many rows in a few milliseconds.
SMALL_TABLE_ROWS = 4096
# A table with fewer states is read at a glance, so its lone ones need no warning.
FEW_STATES = 20
# A table with no more logged cells is taken at its word: by default it gets no caution, and no
# shrinkage.
FEW_CELLS = 32
# How many rows' worth a state's variance borrows from the typical state's.
POOLED_ROWS = 4

# Amounts. Rounds of policy iteration, which end once one promises under this share of the values'
# spread between actions.
ROUNDS, SETTLED = 6, 0.01
# More than the model's own: they must hold all that the state does to the curve's shape.
COSINES = 512

# Adjustment. With so many rows for each combination of columns and action, counting beats a tree.
CELL_ROWS = 10
# An action is unseen where the columns cut its chance to this share of that in the state, and no
# row weighs more than such a one would. Over this share of unseen actions is too little overlap.
RARE, MOST_UNSEEN = 0.05, 0.1
# The columns' effect is averaged over so many of the commonest actions.
AVERAGED_ACTIONS = 8

# History is suggested on the evidence of up to so many rows, and of at least so many.
HISTORY_ROWS, LEAST_ROWS = 10_000, 40
# It must pass a cheap test at this chance, and then gain so many standard errors on held-out rows.
CHANCE, STANDARD_ERRORS = 1e-4, 3.0
# Of the Bellman residuals' variance. Less would seldom change a decision.
EXPLAINED = 0.03
