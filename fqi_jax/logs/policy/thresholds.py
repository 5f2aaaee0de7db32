"""The limits on a policy's inputs, and the other thresholds of this folder, with their reasons."""

# The inputs are held as one dense array.
MAX_INPUTS, MAX_NUMBERS = 2000, 2**29
# The commonest labels of a column that get an indicator: in the self-tuning model, whose time grows
# with its inputs, and in the others.
KEPT_CATEGORIES, MAX_CATEGORIES = 200, 1000
# A column with more labels, or with this share of its rows under rare ones, will bring new ones.
FEW_CATEGORIES, POOLED = 32, 0.05
# A range of amounts is in ranks of the levels, and reaches each level that it rounds to.
REACH = 0.5
# Steps count from 0 or 1. Larger numbers are times, which cannot tell where an episode starts.
COUNTED_STEPS = 1000
# A linear program over so many kinds of row is quick. Of more, a sample of one in so many prices
# the places.
EXACT_ROWS, THINNING = 2000, 8
