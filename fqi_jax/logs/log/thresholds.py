"""The limits on a log, and the other thresholds of this folder, each with its reason."""

# Time and memory grow with each of these.
MAX_STATE_COLUMNS, MAX_ACTIONS, MAX_HISTORY = 1000, 1000, 100
# Squares of larger numbers overflow single precision when they are summed.
LARGEST = 1e15
# Above so many cells, states are held in single precision where that loses nothing.
LARGE = 2**26
# So many cells show a column's spread. Single precision serves one within so many spreads of 0.
SAMPLED, OFFSET = 4096, 16
# A model of the logger, or a rule, gains little from more rows than this.
ENOUGH_ROWS = 50_000
# So many rows show whether a state column tells the time.
TIMED_ROWS = 2**17

# More different numbers than this look like doses. Those that count up by one may be ids, so they
# are doubted only if there are more still, with few rows each.
MANY_AMOUNTS, MANY_IDS, ID_ROWS = 20, 30, 50
# Amounts get a level for so many rows, within these. A finer grid would fit as well, but leave
# `evaluate` too few rows at each level.
LEVEL_ROWS, LEAST_LEVELS, MOST_LEVELS = 150, 5, 20
# Amounts that may not be binned are each an action, whose values need rows of their own.
MOST_EXACT = 100
# A column with more values is no stage, and could tell the allowed actions only by chance.
MAX_STAGES = 64
# If more of the actions taken are not allowed, the lists are more likely misspelled than new.
MOST_BARRED = 0.5

# So many rows with no outcome, after the ends of episodes that have some, are no accident.
IDLE_ROWS = 20
# Leaving out this share of the decisions raises the apparent chance of ending by as much.
MANY_UNFINISHED = 0.05
# A fault in a smaller share of the episodes moves a mean by less than its noise, as a rule. A row
# joined across a missing step is only blurred, so there may be more of those.
FEW_EPISODES, FEW_SKIPS = 0.01, 0.1
# Costs are centred if their size is this many times their spread. Single precision, and tolerances
# that go by the size, would blur the differences.
OFFSET_RATIO = 30
# With fewer episodes an interval is not sound. Fewer that average so many rows are cut into blocks.
MIN_EPISODES, LONG_EPISODE, BLOCKS = 20, 100, 50

# A total may be shown with fewer digits than its terms. With fewer terms than this that are not 0,
# an outcome may equal their sum by chance.
TOTAL_ROUNDING, TOTAL_TERMS = 5e-3, 4
# A spreadsheet has no more rows, so a longer file's earlier ones hold no totals.
SHEET_ROWS = 2**20

# States recur if this share of the rows have one that another row has too.
RECURRING = 0.5
# With no more states than this, there is nothing to carry from one to another.
HANDFUL = 8
# With more values than this in one column, counting it alone is worth the shortcut.
MANY_VALUES = 1000
# What fewer episodes have is not stored: the usual minimum cell size in disclosure control.
CROWD = 5
# A smaller log has too few rows to hide any among the others, and is often a worked example.
PRIVATE_ROWS = 100

# Steps are a calendar if this share of the episodes start late. Fewer may only lack a first row.
STAGGERED = 0.1
# An episode may still be running after any gap but the longest few.
LONGEST_GAP = 0.999
# Gaps within this factor are one gap, as months are.
REGULAR = 1.15
# Endings that surge by so many standard errors cost one more period, which biases nothing.
SURGE = 3.5
# So many of the latest dates may be slips. A column with fewer dates may tell of some later event.
STRAY_DATES, MOSTLY_DATED = 2, 0.9
# So may this share of them, after a gap so many times as long as any other.
STRAY_SHARE, STRAY_GAP = 0.02, 3
# Numbers that span more of their least value are no dates: 30 years of serials, 13 of seconds.
COUNTED_SPAN = 0.25
# With more blank rewards, or in a worked example, a blank more likely means 0 or a mistake. If no
# reward is 0, so do fewer.
MOST_BLANK, MOST_BLANK_WITHOUT_ZERO = 0.5, 0.25

# Vector environments. So many rows show how they follow one another, as all but a stray few must.
TURN_ROWS, CHAINED = 8192, 0.98
# Fewer resets could be a coincidence, as could fewer visits to a known start.
RESETS, VISITS = 3, 10
# A next state that goes with its state by so many standard errors was not drawn afresh.
DEPENDENT = 5
# After so many half-lives a row weighs nothing beside others, yet still shows its state's actions.
HALVINGS = 40
