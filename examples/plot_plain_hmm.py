"""
A plain HMM: no inputs
======================

A casino now and then swaps its fair die for one that favours the six. With no inputs, the
conditional model is the textbook HMM, and its intercepts are log-probabilities.
"""

# %%
# Simulate the rolls
# ------------------
# X has only the column that orders the rows.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skhmmgmm import ConditionalHMMClassifier
from skhmmgmm.plot import ConvergenceDisplay, StateDisplay

X = pd.DataFrame({"roll": range(10_000)})
casino = ConditionalHMMClassifier.from_parameters(
    X,
    time_col="roll",
    classes=[1, 2, 3, 4, 5, 6],
    transition_intercept=np.log([[0.98, 0.02], [0.05, 0.95]]),
    emission_intercept=np.log([[1 / 6] * 6, [0.1] * 5 + [0.5]]),
)
y, true_states = casino.sample(X, random_state=0)

# %%
# Recover the dice
# ----------------
# States come out by their share of the rows, so the fair die is state 0. The tables are the
# same at every row; ask for the first.
model = ConditionalHMMClassifier(2, time_col="roll", random_state=0).fit(X, y)

print("transitions\n", model.transition_proba(X[:1])[0].round(3))
print("faces\n", model.emission_proba(X[:1])[0].round(3))
print(
    f"Viterbi finds the true die on {np.mean(model.decode(X, y) == true_states):.1%} of rolls"
)

# %%
# When was the die loaded?
# ------------------------
display = StateDisplay.from_estimator(model, X[:500], y[:500])
display.axes_[0].fill_between(
    X["roll"][:500], -5, 1, where=true_states[:500] == 1, color="#E69F00", alpha=0.25, lw=0
)
display.axes_[0].set(ylabel="face", title="Rolls, shaded where the die really was loaded")

# %%
# The winning start's climb
# -------------------------
ConvergenceDisplay.from_estimator(model)
plt.show()
