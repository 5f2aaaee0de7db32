"""The limits on a table, and the other thresholds of this folder, each with its reason."""

# What is past these is refused before it is allocated.
MAX_FILES, MAX_COLUMNS, MAX_CELLS = 10_000, 10_000, 2**29
# Real logs shrink 5 to 50 times when compressed. Up to so many bytes, nothing is refused.
EXPANSION, ALWAYS_EXPANDED = 200, 2**26
# A sheet may span so many places for each filled cell, and the second number in any case.
SPARSENESS, ALWAYS_SPANNED = 50, 2**20
# Characters of text that are parsed at once. No line or cell up to this length is refused.
BLOCK = 2**21
# Cells of Parquet in one batch of `act`, which then needs well under a gigabyte.
BATCH_CELLS = 2**21
# Rows of JSON that are Python objects at once.
JSON_ROWS = 4096
# The header is sought among so many lines. Titles and notes above it are shorter.
HEAD_LINES = 100
# So many cells nearly always show what a column holds and how it is spelled.
SCREENED = 256
# Longer text is a note, and names no group of rows.
LONGEST_NAME = 100
# A spreadsheet rounds away any more digits.
EXACT_DIGITS = 15
# Every decimal of so many characters survives single precision. Longer ones are measurements.
SHORT_DECIMAL = 7
