"""
Live filtering
==============

A machine reports how many faults it had each minute. Faults grow with the load, and are
more frequent while it runs hot. A stream follows its state as the counts arrive, in
constant memory.
"""

# %%
# Learn from the log
# ------------------
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skhmmgmm import ConditionalHMMRegressor
from skhmmgmm.plot import state_colors

minutes = np.arange(5300)
X = pd.DataFrame({"minute": minutes, "load": 0.5 + 0.4 * np.sin(minutes / 15)})
columns = {"family": "poisson", "time_col": "minute", "transition_features": None}
machine = ConditionalHMMRegressor.from_parameters(
    X,
    transition_intercept=np.log([[0.985, 0.015], [0.04, 0.96]]),
    emission_intercept=[[0.0], [1.0]],
    emission_coef=[[[1.0]], [[1.0]]],
    **columns,
)
y, is_hot = machine.sample(X, random_state=0)

model = ConditionalHMMRegressor(2, random_state=0, **columns).fit(X[:5000], y[:5000])

# %%
# Follow the next five hours
# --------------------------
# Predict a minute, then learn its count. A count that never arrives is NaN, and the belief
# drifts towards what is usual. The stream can be pickled at any point and carried on.
live, counts = X[5000:], y[5000:].astype(float)
counts[200:230] = np.nan

stream, expected, belief = model.stream(), [], []
for row, count in zip(live.to_dict("records"), counts, strict=True):
    expected.append(stream.predict(row))
    belief.append(stream.update(row, count).state_proba[1])
    if stream.n_steps == 150:
        stream = pickle.loads(pickle.dumps(stream))

difference = np.abs(model.predict(live, counts) - expected).max()
print(f"Largest difference from the batch prediction: {difference:.0e}")

# %%
# What the stream knew at each minute
# -----------------------------------
_, (top, bottom) = plt.subplots(2, figsize=(9, 4.5), sharex=True, layout="constrained")
top.plot(live["minute"], counts, ".", color="0.6", label="observed")
top.plot(live["minute"], expected, color="0.1", label="predicted")
top.set_ylabel("faults")
bottom.fill_between(live["minute"], is_hot[5000:], step="mid", color="0.88", label="truly hot")
bottom.plot(live["minute"], belief, color=state_colors(2)[1], label="belief")
bottom.set(xlabel="minute", ylabel="P(hot)")
for ax in top, bottom:
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
plt.show()
