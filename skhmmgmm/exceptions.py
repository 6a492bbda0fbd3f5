"""The warnings of this package."""


class DegenerateWarning(UserWarning):
    """A fitted component or state has collapsed onto a few points or a flat subspace."""


class NoTransitionsWarning(UserWarning):
    """An HMM was fitted to rows with no declared order, so it learned no transitions."""
