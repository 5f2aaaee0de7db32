"""The thresholds of this folder, each with its reason."""

# The inputs are held as one dense array.
MAX_INPUTS, MAX_NUMBERS = 2000, 2**29
# The commonest labels of a column that get an indicator: in the self-tuning model, whose time grows
# with its inputs, and in the others.
KEPT_CATEGORIES, MAX_CATEGORIES = 200, 1000
# A column with more labels, or with this share of its rows under rare ones, will bring new ones.
FEW_CATEGORIES, POOLED = 32, 0.05

# A leaf of the logger's tree needs so many rows, and more for many actions, for its shares to mean
# something. More leaves would seldom be significant.
LEAF_ROWS, ROWS_PER_ACTION, MAX_LEAVES = 50, 5, 64
# In a table, so few kinds of mask can each have shares of their own.
FEW_MASKS = 8
# Rows that stray across a leaf's edge bring an action at about this share of the rate of exploring.
# One that was tried so often has evidence of its own, however rare it is.
TRACE, ENOUGH_TRIES = 0.03, 10
# Iterative scaling, or a mixture's shares, will have settled long before so many rounds.
SCALINGS = 50

# More folds cost time in proportion. A fifth of each training part stops the trees.
FOLDS, STOPPING = 3, 5
# A side of a split in time needs this part of its even share of the rows, or else so many.
THIN_SIDE, ENOUGH_SIDE = 0.25, 500
# Small trees suffice, since they only correct a linear model.
MOST_TREES, TREE_LEAVES = 200, 12

# The horizon at discount 1, where a chain that never ends would make the system singular.
LONGEST = 1e9
# More states are tried by iteration first. Well-mixed ones would fill the factors in, and those
# are the ones that iterate well.
FACTORISED_STATES = 2000
# Far below any interval's width; and enough steps to get there at a discount of 0.998.
TOLERANCE, KRYLOV_STEPS, BACKUPS = 1e-5, 300, 5000
