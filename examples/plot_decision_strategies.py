"""
Switching decision strategies
=============================

A subject sees a stimulus on the left or right and reports its side. Sometimes it attends;
sometimes it just repeats its last choice. A logistic regression per hidden state, often
called a GLM-HMM, tells these strategies apart.
"""

# %%
# Simulate the sessions
# ---------------------
# Each choice depends on the one before, so the trials are simulated one at a time. The
# subject drifts off more readily as a session wears on.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

from skhmmgmm import ConditionalHMMClassifier
from skhmmgmm.plot import CoefficientDisplay, StateDisplay, TransitionDisplay

random = np.random.default_rng(0)
WEIGHTS = {True: (4.0, 0.0), False: (0.5, 1.5)}  # on the stimulus and the last choice
rows = []
for session in range(30):
    attends, last = True, 0
    for trial in range(300):
        attends ^= random.random() < (expit(-5 + trial / 150) if attends else 0.04)
        stimulus = random.uniform(-1, 1)
        last = 1 if random.random() < expit(np.dot(WEIGHTS[attends], (stimulus, last))) else -1
        rows.append((session, trial, stimulus, "right" if last > 0 else "left"))
trials = pd.DataFrame(rows, columns=["session", "trial", "stimulus", "choice"])

# %%
# Build the history without leaking
# ---------------------------------
# Sort by time, shift within each session, and give a session's first trial a neutral 0.
# Filling it backwards would copy that trial's own choice into its inputs, and shifting the
# whole column would carry one session's last choice into the next.
trials = trials.sort_values(["session", "trial"])
side = trials["choice"].map({"left": -1, "right": 1})
trials["last_choice"] = side.groupby(trials["session"]).shift(fill_value=0)
X, y = trials.drop(columns="choice"), trials["choice"]

# %%
# Fit
# ---
# The time column is no input unless it is named as one, as it is here for the transitions.
model = ConditionalHMMClassifier(
    2,
    sequence_col="session",
    time_col="trial",
    transition_features=["trial"],
    emission_features=["stimulus", "last_choice"],
    random_state=0,
).fit(X, y)

table = pd.DataFrame(model.coef_table(X, y)).query("part != 'start'")
print(table.drop(columns=["z", "p_value", "std_error"]).round(3).to_string(index=False))

# %%
# One state follows the stimulus, with a true weight of 4; the other follows the last choice,
# with a true weight of 1.5.
CoefficientDisplay.from_estimator(model, X, y)

# %%
# The chance of drifting off grows with the trial.
TransitionDisplay.from_estimator(model, X, feature="trial", staying=False)

# %%
# One session.
StateDisplay.from_estimator(model, X, y, sequence=3)
plt.show()
