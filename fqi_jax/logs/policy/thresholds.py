"""The thresholds of this folder, each with its reason."""

# A number is outside the log if it is beyond the logged range by its margin, which is at least
# this share of the width and at most all of it. Fresh rows from the same source seldom are.
OUTSIDE = 0.1
# A column runs one way, like age or wear, if this share of the steps move it so. Noise moves half.
ONE_WAY = 0.75
# A range of amounts is in ranks of the levels, and reaches each level that it rounds to.
REACH = 0.5
# Steps count from 0 or 1. Larger numbers are times, which cannot tell where an episode starts.
COUNTED_STEPS = 1000
# A linear program over so many kinds of row is quick. Of more, a sample of one in so many prices
# the places.
EXACT_ROWS, THINNING = 2000, 8
