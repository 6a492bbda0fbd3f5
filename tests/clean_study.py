"""One small study as a clean array, which its messy forms must equal."""

from functools import cache, partial

import numpy as np
import panel

FRAME, LABELS, OUTCOMES = panel.panel()
# Equal data take equal steps, so a few are enough.
classifier, regressor = (
    partial(make, tol=1e-2) for make in (panel.classifier, panel.regressor)
)
CLEAN = np.ascontiguousarray(FRAME.to_numpy())
IDS, TIMES = FRAME["id"].to_numpy(), FRAME["t"].to_numpy()
POSITIONS = {"sequence_col": 0, "time_col": 1}
SHUFFLE = np.random.default_rng(0).permutation(len(FRAME))


@cache
def expected():
    return classifier(**POSITIONS).fit(CLEAN, LABELS).predict_proba(CLEAN, LABELS)
