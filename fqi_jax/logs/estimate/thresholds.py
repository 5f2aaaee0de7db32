"""The settings and thresholds of an estimate, each with its reason."""

# What a verdict needs. With fewer clusters, Student's bound is too rough.
ERROR_RATE, MIN_CLUSTERS = 0.05, 6
# Effective rows, for the normal approximation: in all, and for each of an episode's decisions.
MIN_ROWS, MIN_PATHS = 30, 10
# With a larger share of decisions that follow the logger, or of states that are new to the policy,
# the estimate would be of another policy.
MAX_UNSUPPORTED = 0.1
# The log's own share of far steps is under 1%. For borrowed ones the interval has an allowance.
MAX_FAR, MAX_BORROWED = 0.1, 0.25
# Standard errors between two estimates of one thing. The test of unexplained gains also feels the
# errors of the logger's fitted values, so it asks for more.
DISAGREE, UNEXPLAINED = 3.0, 4.0
# An interval that spans this share of the possible returns says nothing.
WHOLE_RANGE = 0.9
# A policy whose episodes last this many times the log's longest is taken never to end.
ENDLESS = 20
# Differences under these shares of a value, and of a budget, come from rounding.
ROUNDING, BUDGET_ROUNDING = 1e-4, 1e-3
# If more of the inferred episodes stop with no flag, the rows are shuffled or interleaved.
BROKEN_OFF = 0.5
# A long tail puts this share of any fresh log outside the training log's range.
STRAYS = 0.01
# Each baseline and group costs a solve. An action with fewer rows has no variance to speak of.
MAX_BASELINES, BASELINE_ROWS, MAX_GROUPS = 100, 6, 50

# Tables. With so many rows for each state and action, means need no help from a model.
WELL_COVERED = 100
# Fewer rows than this, and than the discount's horizon, cannot show that a loop has no exit.
LOOP_ROWS = 20

# LSTD. Rows whose features are in memory at once.
CHUNK = 4096
# Single decisions are cross-fitted from so many episodes. On fewer the model is nearly a constant.
CROSS_FITTED = 200
# A correction pays a tenth of the model's own penalties, but no less than this many rows.
WEAKER, LEAST_PENALTY = 10, 0.3
# A feature is dropped if all the rows together weigh this little beside its penalty.
NEGLIGIBLE = 0.01

# The forest. More trees, or more rows for each, hardly change its means.
TREES, GROWN_ON = 10, 25_000
# A leaf's rows in the half that its tree is grown on. The means are over both halves.
LEAF_ROWS, LOGGER_LEAF_ROWS = 2, 10
# Of the targets' spread. Without it, states with equal targets would never be told apart.
JITTER = 1e-3
# Beside a cell's own rows, leaves count for so many, times the share whose next states differ.
BORROWED_ROWS = 2
# The weight of an episode that a resample leaves out, so that no leaf is empty.
UNDRAWN = 1e-6

# The networks. With fewer departures from the logger in an episode, the forest has little bias.
DEPARTURES = 1.0
# Wider ones, or more of them, were no closer for their time.
NETWORKS, HIDDEN, NETWORK_INPUTS, RATE, BATCH = 4, (32, 32), 64, 4e-3, 128
# A round backs up so many runs of so many rows. Values need a few rounds for each step of the
# horizon, but a small log is soon learnt by heart.
RUNS, RUN, ROUNDS, ROWS_PER_ROUND = 384, 8, (60, 400), 50
# Where they only second LSTD, they stop at what the horizon needs, taken to be at least so long.
ROUNDS_PER_STEP, SHORT_HORIZON = 5, 20
# The sigmoid's ends lie so many of the returns' deviations from their mean, at least and at most.
LINK_ENDS = 0.1, 1e3

# Influence. A row with this leverage has a residual of 0, whatever happened.
ALONE = 0.99
# Beyond these, the corrections for a row's pull on its own fit would be mostly noise.
MAX_LEVERAGE, MAX_JACKKNIFE = 0.75, 0.5
# A surprise ends a loop once, however often the policy would pass through it. So a row in a loop
# counts for no more than this towards the surprises that may be missing.
LOOP_SHARE = 1 / 30
# The doubly robust estimate follows episodes until their weights rest on fewer than this.
FEW_PATHS = 5

# Simulated paths: enough for a share to within a few percent. They are followed until their
# discount, times their chance of lasting, has faded to this.
PATHS, MAX_STEPS, FADED = 100, 120, 0.2
# A step is far if its nearest rows are further off than for this share of the log's own, by a
# factor that allows for the drift of a simulated path.
NEIGHBOURS, FAR, DRIFT = 3, 0.99, 1.25
# The log's own distances come from so many rows of each action, among so many neighbours, of which
# those from the same episode do not count. In more inputs than these, all rows are far apart.
PROBES, LOOKED_AT, INPUTS = 400, 24, 10
# A column with no more values is a code, which moves to the neighbour's, and not by its change.
FEW_VALUES = 32

# Drift. A page has room for so many periods, and each needs so many rows to say anything.
PERIODS, PERIOD_ROWS = 8, 50
# Standard errors by which an end of the log must deny the whole: under 2% of steady logs do.
DENIED = 2.5

# The next log. With this much exploring, a policy keeps most of its gain and can be compared.
EXPLORE = 0.2
# Standard errors of a gain that is found four times in five; and the least gain worth planning for,
# in standard deviations of a return.
POWERFUL, SMALL_GAIN = 2.8, 0.2
