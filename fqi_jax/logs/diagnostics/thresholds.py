"""The thresholds of the checks, each with its reason."""

# A column is tried on so many rows before it is tried on them all.
SCREENED = 256
# So many agreements are no luck, if each had at best an even chance.
EVIDENCE = 20
# The chance of a false alarm in one test. A log meets many, and a user many logs.
CHANCE = 1e-6
# Nats of surprise. Of a trillion pairs, two so unlikely agree in under one log in 100,000.
TELLING = 40.0

# Leaks. So many rows stand for a larger log, and pairs are sought among so many columns, since
# their number grows with the square.
LEAK_ROWS, PAIRED_COLUMNS = 2**20, 24
# In a process with so few states, each may well have a cost of its own.
FEW_STATES = 20
# A copy in other units may be rounded by this share of the usual spread.
ROUNDING = 0.01
# The state fixes the action if a logit on so many rows gets this share right. With fewer rows for
# each weight, or one action this common, it would do so anyway; and more weights are slow.
FIXED, FITTED_ROWS, WEIGHT_ROWS, USUAL, MAX_WEIGHTS = 0.995, 3000, 10, 0.95, 200

# Propensities that were estimated or rounded may be off by this share.
SLACK = 0.1
# An action with fewer rows suggests others that the log happens to lack.
COMMON = 10
# Shares of the stake. Large ones suit gross faults in short logs, and small ones the reverse.
BETS = tuple(0.7 * 0.4**k for k in range(8))

# Clusters with fewer episodes on average hardly narrow an interval. Some stray actions within
# them are usual: up to this share of the actions' whole variety.
GROUP_EPISODES, IMPURITY = 4, 0.15

# Copies. The chance that any two files of a log agree by luck.
FILE_CHANCE = 1e-4
# A log is seldom pasted, or joined, more often than this.
MOST_COPIES = 50
# An episode with so many states that no other has is not met again by chance.
OWN_STATES = 5
# Copies must outnumber by this much the subjects that came twice and fared otherwise.
NEAR_MISSES = 500
# A mistake copies nearly all that it touches alike, and the same subjects seldom fare so alike.
NEARLY_ALL = 0.95

# Outliers need so many rows to stand out from, and are at most this share of them. One value that
# recurs may be a code for "missing", which can be far more common.
LEAST_ROWS, RARE, COMMON_CODE = 100, 0.005, 0.3
# They are this many times further from the median than any other row. Fewer different rewards than
# `VARIED` say little of how far they can range, so the gap is then squared.
GAP, VARIED = 20, 30
# A value such as 9999 or -99 is seldom a real one, so a smaller gap will do.
CODE_GAP = 3
# Below this chance that slips all fall on the last rows of episodes, they are results.
AT_ENDS = 0.01

# Drop-out. Missing an uneven one costs more than a needless "cannot tell" in one log of a hundred.
DROPOUT_CHANCE = 0.01

# Overlap. The different rows and episodes that are kept in all, at 16 bytes each; and the most
# that are episodes, or ids.
KEPT, KEPT_EPISODES = 20_480, 8_192
# Rare outcomes need long stretches of rows to be telling. So many are kept of each span.
SPANS, KEPT_STRETCHES = (16, 32, 64, 128, 256, 1024), 1024
# A state with more rows is sampled row by row. Any other is kept whole, or not at all.
CROWDED = 16
# Episodes of at least each length are tested apart, since chance twins are mostly short.
LENGTHS = (1, 2, 4, 8, 16)
# A small log may meet a large one's rows this much more often than its size suggests.
DRIFT = 4
# The chance that a copied episode was cut or corrected, and so differs under its old id.
EDITED = 1e-3

# Time. A period needs so many rows on average for its shares to show, and this many rows show them.
PERIOD_ROWS, TIMED_ROWS = 5, 100_000
# A needless adjustment, in one log of so many, only widens an interval.
TIME_CHANCE = 0.005
# Stretches to adjust for: at most so many, with so many rows for each action. Where a period has
# one action, a stretch needs several periods to hold a comparison.
STRETCHES, STRETCH_ROWS, STRETCH_PERIODS = 20, 40, 5
# Faster changes are followed in at most so many short times, with so many rows of a typical action.
# If there is something to adjust for anyway, weak evidence of them will do.
SHORT_TIMES, SHORT_ROWS, SHORT_CHANCE = 1000, 20, 0.2
# So many stretches show whether the actions' effects move. More would each have too little power.
EFFECT_STRETCHES = 6
# Times are joined until their shares differ by this part of the variance that chance would give.
UNLIKE = 0.1
# An action that varies by less than this share of another's does not make periods the evidence.
NOTABLE = 0.2

# Blank rewards. No row stands for more than five, or its noise would swamp the rest.
LEAST_SEEN = 0.2
