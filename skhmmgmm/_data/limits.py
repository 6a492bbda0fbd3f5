"""The largest data that are accepted. More is taken for a mistake, and refused early."""

MOST_CLASSES = 100_000
MOST_COLUMNS = 2**21
MOST_OUTPUTS = 1000
